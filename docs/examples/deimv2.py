"""DEIMv2 for ckpt-export, to be run in a checkout of it. docs/detectors.md has the commands."""

import torch
from engine.backbone import dinov3_adapter
from engine.core import YAMLConfig
from engine.deim import hybrid_encoder


def build(
    config: str = "configs/deimv2/deimv2_dinov3_s_coco.yml", classes: int = 80
) -> tuple[torch.nn.Module, torch.Tensor]:
    """Its weights are random: ckpt-train -t gives it the real ones."""
    model = YAMLConfig(config, num_classes=classes, DINOv3STAs={"weights_path": None}).model
    # Denoising would fix the number of objects in the graph. Its weights stay in the state dict.
    model.decoder.num_denoising = 0
    # Or eval mode would take the anchors and positions that are stored for 640 by 640.
    model.encoder.eval_spatial_size = model.decoder.eval_spatial_size = None
    # These call int() on sizes, which would freeze them in the graph.
    dinov3_adapter.int = hybrid_encoder.int = torch.sym_int
    return model, torch.randn(2, 3, 256, 320)
