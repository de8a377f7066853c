"""Classes that the pickles in testdata/corpus/ refer to by name."""

import collections
import dataclasses
import enum

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 6, 1)
        )
        self.head = nn.Linear(6, classes)

    def forward(self, x):
        return self.head(self.backbone(x).mean([2, 3]))


class TaggedTensor(torch.Tensor):
    pass


class Phase(enum.Enum):
    TRAIN = 1
    EVAL = 2


@dataclasses.dataclass
class Normalizer:
    mean: torch.Tensor
    phase: Phase


class Slotted:
    __slots__ = ("count", "total")

    def __init__(self, count, total):
        self.count, self.total = count, total


class AttrDict(dict):
    pass


Box = collections.namedtuple("Box", "low high")
