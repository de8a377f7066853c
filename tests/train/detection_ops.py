"""The trainer's own matching, losses and evaluation, as operators that Python can call."""

import torch

from tools import BIN

torch.ops.load_library(BIN.parent / "tests" / "libckpt-detection-ops.so")
ops = torch.ops.ckpt_detection
