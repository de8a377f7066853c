"""Write the real weights that pack.py times, in the current folder."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
import torch
from sklearn.datasets import load_digits
from torch.nn import functional

MODELS = {
    "gpt2.safetensors": "openai-community/gpt2",
    "resnet50.safetensors": "timm/resnet50.a1_in1k",
    "smollm2.safetensors": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "resnet18.safetensors": "timm/resnet18.a1_in1k",
}


def epochs(model: Any, trained: list[Any], count: int) -> Iterator[Any]:
    """Fine-tunes on scikit-learn's digits, and yields the optimizer after each epoch."""
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 8 - 1
    # At this size every weight of the last 3x3 convolutions still gets a gradient.
    images = functional.interpolate(images, size=64, mode="bilinear").expand(-1, 3, -1, -1)
    labels = torch.tensor(digits.target)
    optimizer = torch.optim.AdamW(trained, lr=1e-4)
    for _ in range(count):
        for batch in torch.randperm(len(labels)).split(32):
            optimizer.zero_grad()
            functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        yield optimizer


def resnet18() -> Any:
    torch.manual_seed(0)
    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)


def train_everything() -> None:
    model = resnet18()
    for epoch, optimizer in enumerate(epochs(model, list(model.parameters()), 2), 1):
        weights = model.state_dict()
        torch.save(weights, f"weights{epoch}.pth")
        torch.save({"model": weights, "optimizer": optimizer.state_dict()}, f"epoch{epoch}.pth")


def train_the_last_block() -> None:
    model = resnet18().eval().requires_grad_(False)
    trained = torch.nn.ModuleList([model.layer4[1], model.fc]).requires_grad_(True)
    next(epochs(model, list(trained.parameters()), 1))
    torch.save(trained.state_dict(), "trained-part.pth")
    torch.save({"model": model.state_dict()}, "frozen.pth")


def main() -> None:
    for name, model in MODELS.items():
        shutil.copyfile(huggingface_hub.hf_hub_download(model, "model.safetensors"), name)
    train_everything()
    train_the_last_block()
    Path("complete").touch()


if __name__ == "__main__":
    main()
