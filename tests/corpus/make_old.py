"""Run by make_corpus.py under an old PyTorch; writes that version's files to the cwd."""

import inspect
import os
import types

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
version = ".".join(torch.__version__.split(".")[:2])
prefix = "torch" + version.replace(".", "_")
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 2, 1))
optimizer = torch.optim.Adam(model.parameters())
model(torch.randn(2, 3, 5, 5)).sum().backward()
optimizer.step()
training = {
    "epoch": 3,
    "state_dict": model.state_dict(),
    "best_prec1": np.float64(71.25),
    "optimizer": optimizer.state_dict(),
}

if version == "1.1":
    torch.save(training, prefix + "_training.pth.tar")
    # Whole-module files record each class's source file: keep only its base name.
    torch.serialization.inspect = types.SimpleNamespace(
        getsource=inspect.getsource,
        getsourcefile=lambda c: os.path.basename(inspect.getsourcefile(c)),
    )
    torch.save(model, prefix + "_whole_module.pt")
else:
    torch.save(training, prefix + "_training.pt")
    torch.save(model.state_dict(), prefix + "_legacy.pt", _use_new_zipfile_serialization=False)
