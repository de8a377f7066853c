"""The programs in docs/examples/, with Python on both sides."""

import subprocess

import pytest
import tiny_models
import torch
from oracle import load

from tools import BIN, CORPUS, digest

EXAMPLES = BIN.parent / "tests"
SAME_WEIGHTS = "state_dict.safetensors prefix_module.pt whole_module.pt torchscript.pt"
SAME_WEIGHTS += " exported.pt2 detectron2.pkl dcp_2ranks detr_ema.pth:model"


@pytest.mark.parametrize("name", SAME_WEIGHTS.split())
def test_libtorch_runs_pythons_weights_and_python_loads_libtorchs(name):
    subprocess.run([EXAMPLES / "predict", CORPUS / name, "out.pt"], check=True)
    state = torch.load("out.pt", weights_only=True)
    logits = state.pop("logits")
    net = tiny_models.Net().eval()
    net.load_state_dict(state)
    assert all(map(torch.equal, state.values(), load(CORPUS / "state_dict.pt").values()))
    torch.testing.assert_close(logits, net(torch.ones(1, 3, 6, 6)))


def test_strip_head():
    printed = subprocess.check_output(
        [EXAMPLES / "strip_head", CORPUS / "lightning.ckpt:state_dict.net", "out.pt"]
    )
    assert printed.decode().strip() == digest("out.pt")
    assert {key.partition(".")[0] for key in load("out.pt")} == {"backbone"}
