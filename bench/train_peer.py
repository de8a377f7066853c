"""The usual Python loop: `train_peer.py CONFIG MODEL DEVICE plain|tuned`.

`plain` has PyTorch's defaults and an EMA that loops over the state dict. `tuned` has fused AdamW,
foreach clipping and EMA, and Pillow's reduced JPEG decoding.
"""

import copy
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from train_models import build


class Batches:
    def __init__(self, path: str, size: int) -> None:
        from safetensors.torch import load_file

        self.data, self.size = load_file(path), size

    def __iter__(self) -> Iterator[Any]:
        for rows in torch.randperm(len(self.data["y"])).split(self.size):
            yield self.data["x"].index_select(0, rows), self.data["y"].index_select(0, rows)


def photos(data: dict[str, Any], device: str, is_tuned: bool) -> Any:
    from PIL import Image
    from torchvision import datasets, transforms

    size = data["image_size"]

    def load(path: str) -> Any:
        image = Image.open(path)
        if is_tuned:
            # Large enough for the smallest crop
            image.draft("RGB", (2 * size, 2 * size))
        return image.convert("RGB")

    steps = [transforms.RandomResizedCrop(size, data["crop_scale"])]
    steps += [transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    steps += [transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    return torch.utils.data.DataLoader(
        datasets.ImageFolder(data["train"], transforms.Compose(steps), loader=load),
        data["batch_size"],
        shuffle=True,
        num_workers=len(os.sched_getaffinity(0)),
        persistent_workers=True,
        pin_memory=device == "cuda",
    )


def main(config: dict[str, Any], name: str, device: str, is_tuned: bool) -> None:
    data, train = config["data"], config["train"]
    takes_images = config["task"] == "classification"
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = device == "cuda"
    layout = torch.channels_last if train["channels_last"] else torch.preserve_format
    loader: Iterable[Any] = (
        photos(data, device, is_tuned)
        if takes_images
        else Batches(data["train"], data["batch_size"])
    )
    model = build(name, takes_images).to(device, memory_format=layout)
    ema = copy.deepcopy(model)
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, fused=is_tuned or None)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1.0)
    live, averaged = (
        [t for t in [*each.parameters(), *each.buffers()] if t.is_floating_point()]
        for each in (model, ema)
    )

    def save() -> None:
        if device == "cuda":
            torch.cuda.synchronize()
        began = time.perf_counter()
        parts = {"model": model, "ema": ema, "optimizer": optimizer, "scheduler": scheduler}
        torch.save({key: part.state_dict() for key, part in parts.items()}, "out/next.pth")
        os.replace("out/next.pth", "out/last.pth")
        with open("out/train.log", "a") as log:
            print(f"training waited {time.perf_counter() - began} s", file=log)

    Path("out").mkdir()
    step = 0
    for epoch in range(train["epochs"]):
        total = torch.zeros((), device=device)
        for x, y in loader:
            x = x.to(device, non_blocking=True, memory_format=layout)
            y = y.to(device, non_blocking=True)
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=train["amp"] == "bfloat16"):
                loss = (
                    torch.nn.functional.cross_entropy(model(x), y) if takes_images else model(x, y)
                )
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, train["clip_norm"], foreach=is_tuned or None)
            optimizer.step()
            scheduler.step()
            with torch.no_grad():
                if is_tuned:
                    torch._foreach_lerp_(averaged, live, 1 - train["ema_decay"])
                else:
                    state = model.state_dict()
                    for key, value in ema.state_dict().items():
                        if value.is_floating_point():
                            value.lerp_(state[key], 1 - train["ema_decay"])
                        else:
                            value.copy_(state[key])
            total += loss.detach()
            step += 1
            if train["save_every_steps"] and step % train["save_every_steps"] == 0:
                save()
        print(json.dumps({"epoch": epoch + 1, "loss": total.item()}), flush=True)
    save()


if __name__ == "__main__":
    main(
        json.loads(Path(sys.argv[1]).read_text()), sys.argv[2], sys.argv[3], sys.argv[4] == "tuned"
    )
