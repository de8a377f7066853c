"""The training benchmarks' models. As a program, it writes the data that its argument names."""

import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import nn

Data = dict[str, Any]


class WithLoss(nn.Module):  # type: ignore[misc]
    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Any, y: Any) -> Any:
        logits = self.net(x)
        logits = getattr(logits, "logits", logits)
        return nn.functional.cross_entropy(logits.flatten(0, -2), y.flatten())


def mlp() -> Any:
    blocks = [(nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU()) for _ in range(4)]
    return nn.Sequential(*sum(blocks, ()), nn.Linear(64, 10))


def cnn() -> Any:
    blocks = [
        (nn.Conv2d(a, b, 3, 2, 1, bias=False), nn.BatchNorm2d(b), nn.ReLU())
        for a, b in pairwise((3, 16, 32, 64))
    ]
    return nn.Sequential(*sum(blocks, ()), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def resnet(depth: int) -> Any:
    import torchvision

    return torchvision.models.get_model(f"resnet{depth}")


def gpt2(layers: int, width: int, words: int) -> Any:
    import transformers

    config = transformers.GPT2Config(
        n_layer=layers, n_embd=width, n_head=max(2, width // 64), vocab_size=words, use_cache=False
    )
    return transformers.GPT2LMHeadModel(config)


def floats(samples: int, *shape: int) -> Data:
    return {"x": torch.randn(samples, *shape), "y": torch.randint(10, (samples,))}


def tokens(samples: int, length: int) -> Data:
    return {name: torch.randint(256, (samples, length)) for name in "xy"}


# A network, and so many samples for it
MODELS: dict[str, tuple[Callable[[], Any], Callable[[int], Data]]] = {
    "mlp": (mlp, lambda samples: floats(samples, 64)),
    "cnn": (cnn, lambda samples: floats(samples, 3, 32, 32)),
    "tiny-gpt": (lambda: gpt2(4, 32, 256), lambda samples: tokens(samples, 16)),
    "resnet18": (lambda: resnet(18), lambda samples: floats(samples, 3, 224, 224)),
    "resnet50": (lambda: resnet(50), lambda samples: floats(samples, 3, 224, 224)),
    "gpt2": (lambda: gpt2(12, 768, 50257), lambda samples: tokens(samples, 256)),
}


def build(name: str, takes_images: bool) -> Any:
    net = MODELS[name][0]()
    return net if takes_images else WithLoss(net)


def to_export(name: str, image_size: int) -> tuple[Any, Any]:
    example = (torch.zeros(2, 3, image_size, image_size),) if image_size else MODELS[name][1](2)
    return build(name, image_size > 0), example


def write_photos(folder: Path, count: int, width: int, height: int) -> None:
    """Noise at every scale, with a photo's spectrum, so that it takes a photo's 2 bits a pixel."""
    import torchvision

    originals = []
    for _ in range(16):
        image = torch.zeros(1, 3, 1, 1)
        for level in range(7, -1, -1):
            size = (max(height >> level, 1), max(width >> level, 1))
            image = nn.functional.interpolate(image, size, mode="bilinear")
            image += torch.randn(1, 3 if level > 2 else 1, *size) * 4 * 1.35**level
        pixels = (image[0] + 128).clamp(0, 255).byte()
        originals.append(torchvision.io.encode_jpeg(pixels, quality=90).numpy().tobytes())
    for i in range(count):
        (folder / str(i % 10)).mkdir(parents=True, exist_ok=True)
        (folder / str(i % 10) / f"{i}.jpg").write_bytes(originals[i % len(originals)])


if __name__ == "__main__":
    from safetensors.torch import save_file

    torch.manual_seed(0)
    kind, *sizes = Path(sys.argv[1]).stem.split("_")
    if kind == "photos":
        write_photos(Path(sys.argv[1]), *map(int, sizes))
    else:
        save_file(MODELS[kind][1](int(sizes[0])), sys.argv[1])
