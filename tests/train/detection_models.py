"""Small detectors for the tests to export."""

import torch
from detection_sets import COLOURS
from torch import nn


def stage(inputs, outputs, stride, dilation=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def backbone():
    return nn.Sequential(stage(3, 16, 2), stage(16, 24, 2), stage(24, 32, 2))


class Detector(nn.Module):
    """Each cell of the feature map is a query, which learns in seconds where a transformer's
    queries take hours."""

    def __init__(self, width=4, dropout=0.0):
        super().__init__()
        self.backbone = backbone()
        self.layers = nn.ModuleList(stage(32, 32, 1) for _ in range(2))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(32, width + 4)
        self.head.bias.data[4 : 4 + len(COLOURS)] = -3

    def predict(self, features):
        rows, columns = (torch.arange(n).add(0.5) / n for n in features.shape[2:])
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1)
        raw = self.head(self.dropout(features.flatten(2).transpose(1, 2)))
        boxes = torch.cat([cells + 0.1 * raw[..., :2], (0.5 * raw[..., 2:4] - 1).sigmoid()], -1)
        return {"pred_logits": raw[..., 4:], "pred_boxes": boxes}

    def forward(self, images):
        first = self.layers[0](self.backbone(images))
        outputs = self.predict(first + self.layers[1](first))
        return outputs | {"aux_outputs": [self.predict(first)]} if self.training else outputs


class Table(nn.Module):
    """Predicts its own parameters, whatever the image."""

    def __init__(self, width, queries=12):
        super().__init__()
        self.logits = nn.Parameter(torch.randn(4, queries, width))
        self.boxes = nn.Parameter(torch.randn(4, queries, 4) * 0.7 - torch.tensor([0, 0, 1, 1]))

    def heads(self, batch):
        pairs = zip(self.logits, self.boxes.sigmoid(), strict=True)
        return [[tensor.expand(batch, -1, -1) for tensor in pair] for pair in pairs]

    def forward(self, images):
        last, aux, enc, pre = (
            {"pred_logits": logits, "pred_boxes": boxes}
            for logits, boxes in self.heads(images.shape[0])
        )
        return {"aux_outputs": [aux], "enc_aux_outputs": [enc], "pre_outputs": pre} | last


def coloured(images):
    """[batch, colour, height, width]: where the generated rectangles are, given levels 0 to 1."""
    return (images - images.mean(1, keepdim=True) > 0.25).float()


class Finder(nn.Module):
    """Reads the box of each colour off the pixels, so it is right if the loader is."""

    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(()))

    def find(self, images, height, width):
        hits = coloured(images)
        centres, sizes = [], []
        for lines, length in [(hits.amax(2), width), (hits.amax(3), height)]:
            count = lines.sum(2)
            middle = (lines * torch.arange(lines.shape[2]).add(0.5)).sum(2) / count.clamp(min=1)
            centres.append(middle / length)
            sizes.append(count / length)
        present = (count > 0)[..., None]
        logits = torch.where(present & torch.eye(3, dtype=torch.bool), 20.0, -20.0)
        logits = torch.cat([logits, torch.zeros_like(logits[..., :1])], -1)
        return {"pred_logits": logits + self.bias, "pred_boxes": torch.stack(centres + sizes, -1)}

    def forward(self, images):
        return self.find(images, images.shape[2], images.shape[3])


class MaskedFinder(Finder):
    def forward(self, images, mask):
        return self.find(images, (~mask[:, :, :1]).sum(1), (~mask[:, :1]).sum(2))


class PixelMaskedFinder(Finder):
    def forward(self, pixel_values, pixel_mask):
        return self.find(pixel_values, pixel_mask[:, :, :1].sum(1), pixel_mask[:, :1].sum(2))


class Inspector(MaskedFinder):
    """Computes its own losses, which tell what it was given."""

    def forward(self, images, mask, targets):
        found = super().forward(images, mask)
        labels, valid = targets["labels"], targets["valid"]
        own_boxes = found["pred_boxes"].gather(1, labels[..., None].expand(-1, -1, 4))
        error = (own_boxes - targets["boxes"]).abs().amax(2) * valid
        return found | {
            "loss_bias": (self.bias - 1) ** 2,
            "box_error": error.amax(1).mean(),
            "objects": valid.sum(1).float().mean(),
            "seen": coloured(images).amax((2, 3)).sum(1).mean(),
            "padding": (images * mask[:, None]).abs().amax(),
            "shorter_side": (~mask[:, :, 0]).sum(1).minimum((~mask[:, 0]).sum(1)).float().mean(),
            "centre_x": (targets["boxes"][..., 0] * valid).sum(1).mean(),
        }
