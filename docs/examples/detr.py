"""transformers' DETR for ckpt-export. docs/detectors.md has the commands."""

from typing import Any
from unittest import mock

import numpy as np
import torch
from transformers import DetrForObjectDetection


class Detr(torch.nn.Module):  # type: ignore[misc]
    """Holds the parts under their own names, so that transformers loads the trained weights."""

    def __init__(self, detr: DetrForObjectDetection) -> None:
        super().__init__()
        self.model = detr.model
        self.class_labels_classifier = detr.class_labels_classifier
        self.bbox_predictor = detr.bbox_predictor

    def predict(self, states: torch.Tensor) -> dict[str, Any]:
        return {
            "pred_logits": self.class_labels_classifier(states),
            "pred_boxes": self.bbox_predictor(states).sigmoid(),
        }

    def forward(self, images: torch.Tensor, mask: torch.Tensor) -> dict[str, Any]:
        # The encoder asks whether its values are finite, and a graph cannot branch on values.
        with mock.patch("torch.isfinite", return_value=np.True_):
            decoded = self.model(images, pixel_mask=~mask, output_hidden_states=True)
        outputs = self.predict(decoded.last_hidden_state)
        if self.training:
            # Not `auxiliary_loss=True`, which also changes what each layer passes to the next.
            earlier = map(self.model.decoder.layernorm, decoded.decoder_hidden_states[1:-1])
            outputs["aux_outputs"] = [self.predict(states) for states in earlier]
        return outputs


def build(name: str = "facebook/detr-resnet-50", classes: int = 0) -> tuple[Detr, Any]:
    """With `classes`, the class head is a new one of that size."""
    new_head = {"num_labels": classes, "ignore_mismatched_sizes": True} if classes else {}
    model = Detr(DetrForObjectDetection.from_pretrained(name, **new_head))
    return model, (torch.randn(2, 3, 160, 224), torch.zeros(2, 160, 224, dtype=torch.bool))
