"""The commands in the README and under docs/, run as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import models
import safetensors.torch
import torch

from tools import BIN, ROOT, TESTDATA


def block(page, beginning):
    blocks = re.findall(r"^```(?:sh|console)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    (found,) = (text for text in blocks if text.startswith(beginning))
    return found


def shell(script):
    path = {"PATH": f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(["bash", "-ec", script], env=os.environ | path, **merged)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_readme_opens_with_real_output():
    shutil.copytree(TESTDATA / "demo", ".", dirs_exist_ok=True)
    for step in block("README.md", "$ ckpt-merge").split("$ ")[1:]:
        line, _, shown = step.partition("\n")
        assert shell(line).split() == shown.split()


def test_the_readmes_real_graft():
    for model in ("facebook/detr-resnet-50", "timm/resnet50.a1_in1k"):
        models.download(model)
    assert re.search(r"matched=\d+ missing=0", shell(block("README.md", "detr=")))


def test_the_examples_of_blends_and_packs():
    def state():
        return {"net.q.weight": torch.randn(4, 4)}

    for name in ("epoch_48", "epoch_49", "epoch_50", "epoch1", "epoch2"):
        torch.save(state(), f"{name}.pth")
    for name in ("a", "b", "base", "math", "code"):
        os.mkdir(name)
        safetensors.torch.save_file(state(), f"{name}/model.safetensors")
    Path("base/config.json").write_text("{}")
    factors = {"up.weight": torch.ones(4, 1), "down.weight": torch.ones(1, 4)}
    torch.save(models.prefixed("net.q.lora_", factors), "adapter")
    assert "blend\tmatched=1" in shell(block("docs/blend.md", "ckpt-merge"))

    original = Path("epoch2.pth").read_bytes()
    # ckpt-diff finds the epochs different, and says so by its status.
    shell(
        re.sub(
            r"^ckpt-diff.*", r"\g<0> || [ $? = 1 ]", block("docs/pack.md", "ckpt-pack"), flags=re.M
        )
    )
    assert Path("epoch2.pth").read_bytes() == original
