"""Setting up runs of ckpt-train, and reading what they leave."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torch.utils import _pytree as pytree

from tools import command, run


class Regressor(nn.Module):
    def __init__(self, dropout=0.0, norm=False):
        super().__init__()
        middle = nn.BatchNorm1d(16) if norm else nn.Identity()
        # A bias before BatchNorm has a gradient of pure rounding noise, which Adam would amplify.
        self.backbone = nn.Sequential(
            nn.Linear(6, 16, bias=not norm), middle, nn.Tanh(), nn.Dropout(dropout)
        )
        self.neck = nn.Linear(16, 16)
        self.head = nn.Linear(16, 2)

    def forward(self, x, y):
        return nn.functional.mse_loss(self.head(self.neck(self.backbone(x)).tanh()), y)


def small_classifier(classes=3, channels=3, dropout=0.2):
    return nn.Sequential(
        nn.Conv2d(channels, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(dropout),
        nn.Linear(8, classes),
    )


def export(model, inputs, path="model.pt2", dynamic=(0,), training=True):
    """As a user would without ckpt-export. `inputs` is a dict of arguments, or a tuple."""
    inputs = pytree.tree_map_only(torch.Tensor, torch.clone, inputs)
    shapes = torch.export.ShapesCollection()
    for leaf in pytree.tree_leaves(inputs):
        if dynamic and torch.is_tensor(leaf):
            shapes[leaf] = {dim: torch.export.Dim.AUTO for dim in dynamic if dim < leaf.ndim}
    args, kwargs = ((), inputs) if isinstance(inputs, dict) else (inputs, {})
    was_training = model.training
    program = torch.export.export(model.train(training), args, kwargs, dynamic_shapes=shapes)
    model.train(was_training)
    torch.export.save(program, path)
    return program


def regression_data(samples, path="train.safetensors"):
    x = torch.randn(samples, 6)
    data = {"x": x, "y": torch.stack([x.sum(1).sin(), x[:, 0] * x[:, 1]], 1)}
    save_file(data, path)
    return data


def rows(data, start, stop):
    return {name: tensor[start:stop] for name, tensor in data.items()}


def configure(path="config.json", task="loss", **sections):
    config = {
        "task": task,
        "model": {"program": "model.pt2"},
        "data": {"train": "train.safetensors", "batch_size": 8, "shuffle": False},
        "train": {"epochs": 1},
    }
    for name, section in sections.items():
        config[name] = config.get(name, {}) | section
    Path(path).write_text(json.dumps(config))
    return config


def set_up(model=None, samples=40, **sections):
    """A regression in the current folder. Returns the model and the data."""
    model = model or Regressor()
    data = regression_data(samples)
    export(model, rows(data, 0, 4))
    configure(**sections)
    return model, data


def paint_classes(folder, per_class, classes=("blue", "green", "red"), size=(40, 30), seed=0):
    random = np.random.default_rng(seed)
    for channel, name in enumerate(classes):
        Path(folder, name).mkdir(parents=True)
        for i in range(per_class):
            pixels = random.integers(0, 130, (size[1], size[0], 3), dtype=np.uint8)
            pixels[..., 2 - channel % 3] += 120
            Image.fromarray(pixels).save(Path(folder, name, f"{i}.{'png' if i % 2 else 'jpg'}"))


def set_up_images(model=None, per_class=9, **sections):
    model = model or small_classifier()
    example = (torch.randn(2, 3, 16, 16),)
    export(model, example)
    export(model, example, "model.eval.pt2", training=False)
    paint_classes("train", per_class)
    paint_classes("val", 3, seed=1)
    sections["model"] = {"eval_program": "model.eval.pt2"} | sections.get("model", {})
    sections["data"] = {"train": "train", "val": "val", "shuffle": True} | sections.get("data", {})
    configure(task="classification", **sections)
    return model


def arguments(*options, out="out", device="cpu", **settings):
    """A setting such as `train__epochs=2` becomes `-u train.epochs=2`."""
    updates = [f"-u{key.replace('__', '.')}={json.dumps(value)}" for key, value in settings.items()]
    return ["-c", "config.json", "--output-dir", out, "--device", device, *options, *updates]


def train(*options, status=0, **settings):
    return run("train", *arguments(*options, **settings), status=status)


def start(*options, **settings):
    line = command("train", *arguments(*options, **settings))
    return subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert process is None or process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def saved(out="out", name="last.pth"):
    return torch.load(Path(out, name), weights_only=True)


def metrics(out="out"):
    return [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]


def assert_same_run(a, b):
    for name in ("last.pth", "best.pth"):
        assert Path(a, name).read_bytes() == Path(b, name).read_bytes(), name
    timeless = [[line | {"seconds": 0} for line in metrics(out)] for out in (a, b)]
    assert timeless[0] == timeless[1]


def assert_close(actual, expected, tolerance=1e-5):
    expected = expected.state_dict() if isinstance(expected, nn.Module) else expected
    torch.testing.assert_close(
        dict(actual), dict(expected), rtol=tolerance, atol=tolerance, check_device=False
    )


def python_steps(model, optimizer, data, epochs=1, batch=8, before_step=None, after_step=None):
    """The plain loop. Returns each step's loss."""
    losses = []
    for _ in range(epochs):
        for first in range(0, len(next(iter(data.values()))), batch):
            optimizer.zero_grad()
            loss = model(**rows(data, first, first + batch))
            loss.backward()
            if before_step:
                before_step()
            optimizer.step()
            if after_step:
                after_step()
            losses.append(loss.item())
    return losses
