"""Write testdata/demo/: a small detector with an EMA, and a distilled backbone for it."""

from collections import OrderedDict
from pathlib import Path

import torch
from torch import nn

DEMO = Path(__file__).resolve().parents[2] / "testdata" / "demo"


def vit():
    model = nn.ModuleDict({"patch_embed": nn.Conv2d(3, 16, 4), "mlp": nn.Linear(16, 16)})
    model.cls_token = nn.Parameter(torch.randn(1, 1, 16))
    return model


def detector():
    backbone = nn.ModuleDict({"dinov3": nn.ModuleDict({"_model": vit()})})
    decoder = nn.ModuleDict({"score_head": nn.Linear(16, 80), "box_head": nn.Linear(16, 4)})
    decoder.register_buffer("anchors", torch.linspace(0, 1, 32).logit().reshape(1, 8, 4))
    return nn.ModuleDict(OrderedDict(backbone=backbone, decoder=decoder)).state_dict()


def main():
    torch.manual_seed(0)
    coco = {"model": detector(), "ema": {"module": detector(), "updates": 9000}, "last_epoch": 71}
    torch.save(coco, DEMO / "coco.pth")
    torch.save(vit().state_dict(prefix="module._model."), DEMO / "distilled.pt")


if __name__ == "__main__":
    main()
