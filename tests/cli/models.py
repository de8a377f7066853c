"""Models and state dicts for the tests."""

from collections import OrderedDict
from pathlib import Path

import huggingface_hub
import pytest
import torch
from torch import nn

from tools import TESTDATA

DEIM_PREFIX = "backbone.dinov3._model."


def download(model):
    try:
        files = ["config.json", "model.safetensors"]
        return Path(huggingface_hub.snapshot_download(model, allow_patterns=files))
    except OSError as error:
        pytest.skip(f"{model} cannot be downloaded: {error}")


def backbone(blocks=2, width=4):
    layers = [nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width)) for _ in range(blocks)]
    model = nn.Sequential(OrderedDict(stem=nn.Linear(3, width), blocks=nn.Sequential(*layers)))
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.normal_()
    return model


def detector(**options):
    return nn.ModuleDict({"backbone": backbone(**options), "head": nn.Linear(4, 5)})


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def deim_state():
    state = OrderedDict()
    for line in (TESTDATA / "deimv2_s.tsv").read_text().splitlines():
        key, dtype, shape, tied_to = line.split("\t")
        sizes = [int(size) for size in shape.strip("[]").split(",") if size]
        fresh = (torch.randn(sizes) * 3).to(getattr(torch, dtype))
        state[key] = fresh if tied_to == "-" else state[tied_to].detach()
    state["decoder.anchors"][0, :100] = torch.inf
    return state


def deim_donor():
    return {
        "module._model." + key.removeprefix(DEIM_PREFIX): value
        for key, value in deim_state().items()
        if key.startswith(DEIM_PREFIX)
    }
