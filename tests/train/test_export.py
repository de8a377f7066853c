"""ckpt-export, and the whole way from a pretrained model to a fine-tuned one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from models import download
from PIL import Image
from runs import configure, metrics, saved, train
from sklearn.datasets import load_digits
from torchvision import datasets, transforms

from tools import BIN, ROOT, run, run_the_examples_of

FACTORIES = """
import random
import torch
from torch import nn

class Masked(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.words, self.norm = nn.Embedding(9, width), nn.BatchNorm1d(width)

    def forward(self, tokens, mask):
        return self.norm((self.words(tokens) * mask[..., None]).mean(1)).square().mean()

class Frozen(Masked):
    def forward(self, tokens, mask):
        return super().forward(tokens, mask) / len(tokens)

class Random(Masked):
    def forward(self, tokens, mask):
        return super().forward(tokens, mask) + random.random()

class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 1)
    backward = staticmethod(lambda context, gradient: -gradient)

class Adversarial(Masked):
    def forward(self, tokens, mask):
        return Reverse.apply(super().forward(tokens, mask))

class Assigning(Masked):
    def forward(self, tokens, mask):
        self.norm.running_var.data = self.norm.running_var + 1
        return super().forward(tokens, mask)

class PartlyFrozen(Masked):
    def __init__(self, width):
        super().__init__(width)
        self.steady = nn.BatchNorm1d(1).eval()
        self.loaded = nn.Sequential(nn.BatchNorm1d(1)).eval()

    def forward(self, tokens, mask):
        extra = self.loaded(self.steady(mask[:, None].float()))
        return extra.mean() + super().forward(tokens, mask)

class Branching(Masked):
    def forward(self, tokens, mask):
        return super().forward(tokens, mask) if tokens.sum() > 3 else mask.sum()

def make(kind, width=2):
    tokens = torch.tensor([[1, 2, 3]])
    return globals()[kind](width), {"tokens": tokens, "mask": tokens}
"""


def export(*arguments, status=0):
    line = [sys.executable, BIN / "ckpt-export", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def test_both_graphs_take_other_sizes():
    Path("factories.py").write_text(FACTORIES)
    export("factories:make", "PartlyFrozen", "width=5", "--dynamic", 1, "-o", "model.pt2")
    assert "-f replaces" in export("factories:make", "-o", "model.pt2", status=2).stderr
    stored = torch.export.load("model.eval.pt2").state_dict
    assert stored["words.weight"].shape == (9, 5) and stored["norm.num_batches_tracked"] == 0
    torch.save({"tokens": torch.randint(9, (21, 7)), "mask": torch.randint(2, (21, 7))}, "data.pt")
    configure(model={"eval_program": "model.eval.pt2"}, data={"train": "data.pt", "val": "data.pt"})
    train()
    counts = [
        saved()["model"][f"{part}.num_batches_tracked"] for part in ("norm", "steady", "loaded.0")
    ]
    assert counts == [3, 0, 3]


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        ("Frozen", "is not the model"),
        ("Random", "output 0 differs"),
        ("Adversarial", "the gradient of"),
        ("Assigning", "the update of norm.running_var"),
        ("Branching", "cannot trace"),
    ],
)
def test_an_export_that_is_not_the_model_is_refused(kind, complaint):
    Path("factories.py").write_text(FACTORIES)
    assert complaint in export("factories.py:make", kind, "-o", "model.pt2", status=1).stderr
    assert not list(Path().glob("*.pt2")) and not list(Path().glob(".ckpt*"))


def test_the_demo_and_the_man_pages(monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}:{Path(sys.executable).parent}", prepend=":")
    subprocess.run([ROOT / "scripts" / "demo-train", "demo"], check=True)
    assert metrics("demo/run")[-1]["top1"] > 0.9
    monkeypatch.chdir("demo")
    for program in Path().glob("*.pt2"):
        program.unlink()
    run_the_examples_of("export")
    run_the_examples_of("train")


def test_resnet18_learns_digits():
    pretrained = download("timm/resnet18.a1_in1k")
    digits = load_digits()
    for i, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        folder = Path("val" if i % 5 == 0 else "train", str(label))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 255 / 16).astype(np.uint8)).save(folder / f"{i}.png")
    export(
        "timm:create_model", "resnet18", "num_classes=10", "--input", "3,32,32", "-o", "model.pt2"
    )
    new_head = ("--select", "fc.*", 0, "0", "--pad", "fc.*", 0, 10)
    run("edit", pretrained / "model.safetensors", *new_head, "-o", "init.pth")
    configure(
        task="classification",
        model={"eval_program": "model.eval.pt2"},
        data={"train": "train", "val": "val", "batch_size": 32, "shuffle": True},
        optimizer={"lr": 3e-3},
        schedule={"name": "cosine", "warmup_steps": 20},
        train={"epochs": 4, "eval_every": 4, "save_every_epochs": 4},
    )
    assert "122 of 122 tensors" in train("-t", "init.pth").stderr
    assert metrics()[-1]["top1"] >= 0.97

    run("convert", "out/best.pth", "-o", "digits.safetensors")
    model = timm.create_model("resnet18", num_classes=10, checkpoint_path="digits.safetensors")
    normalize = transforms.Normalize(
        timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    )
    prepare = transforms.Compose([transforms.Resize(32), transforms.ToTensor(), normalize])
    images, labels = next(
        iter(torch.utils.data.DataLoader(datasets.ImageFolder("val", prepare), 360))
    )
    with torch.no_grad():
        assert (model.eval()(images).argmax(1) == labels).float().mean() >= 0.97
