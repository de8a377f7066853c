"""A small classifier. As a program, this writes scikit-learn's digits as class folders."""

from pathlib import Path
from typing import Any

import torch
from torch import nn


def classifier() -> tuple[Any, Any]:
    def block(inputs: int, outputs: int) -> Any:
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    model = nn.Sequential()
    model.add_module("backbone", nn.Sequential(block(1, 32), block(32, 64), nn.Flatten()))
    model.add_module("head", nn.Sequential(nn.Dropout(0.2), nn.Linear(64 * 4 * 4, 10)))
    return model, torch.randn(2, 1, 16, 16)


if __name__ == "__main__":
    from PIL import Image
    from sklearn.datasets import load_digits

    digits = load_digits()
    for i, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        folder = Path("val" if i % 5 == 0 else "train", str(label))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 255 / 16).astype("uint8")).save(folder / f"{i}.png")
