"""An epoch of loading and augmenting COCO-sized photos, in ckpt-train and with torchvision."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detection_inputs import CATEGORIES, HEIGHT, WIDTH, write_annotations
from PIL import Image
from sklearn.datasets import load_sample_image
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.transforms import v2

IMAGES, BATCH = 600, 4
SCALES = list(range(480, 801, 32))
FOLDER, ANNOTATIONS = Path("coco-photos"), Path("coco-photos.json")


class Idle(torch.nn.Module):  # type: ignore[misc]
    """Costs nearly nothing, so that an epoch's time is the loader's."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(3, CATEGORIES + 5)

    def forward(self, images: Any, mask: Any) -> dict[str, Any]:
        raw = self.linear(images[:, None, :, 0, 0])
        return {"pred_logits": raw[..., 4:], "pred_boxes": raw[..., :4].sigmoid()}


def prepare() -> None:
    write_annotations(ANNOTATIONS, IMAGES, 0)
    FOLDER.mkdir(exist_ok=True)
    photos = [load_sample_image(name) for name in ("china.jpg", "flower.jpg")]
    for number in range(1, IMAGES + 1):
        photo = Image.fromarray(np.roll(photos[number % 2], number, 1)).resize((WIDTH, HEIGHT))
        photo.save(FOLDER / f"{number}.jpg", quality=95)
    example = (torch.rand(2, 3, 40, 56), torch.zeros(2, 40, 56, dtype=torch.bool))
    shapes = [dict.fromkeys(dims, torch.export.Dim.AUTO) for dims in ((0, 2, 3), (0, 1, 2))]
    torch.export.save(torch.export.export(Idle(), example, dynamic_shapes=shapes), "idle.pt2")


def our_epoch(train: Path) -> float:
    data = {"train": {"images": str(FOLDER), "annotations": str(ANNOTATIONS)}, "batch_size": BATCH}
    augmentation = {"scales": SCALES, "max_size": 1333, "crop_scale": [0.5, 0.5], "flip": True}
    config = {"task": "detection", "model": {"program": "idle.pt2"}, "train": {"epochs": 1}}
    Path("idle.json").write_text(json.dumps(config | {"data": data | augmentation}))
    shutil.rmtree("out-idle", ignore_errors=True)
    line = [str(train), "-c", "idle.json", "--output-dir", "out-idle", "--device", "cpu", "--json"]
    return float(json.loads(subprocess.check_output(line, stderr=subprocess.DEVNULL))["seconds"])


class Photos:
    def __init__(self, decode: Callable[[Path], Any]) -> None:
        self.decode = decode
        self.boxes: list[list[list[float]]] = [[] for _ in range(IMAGES)]
        for annotation in json.loads(ANNOTATIONS.read_text())["annotations"]:
            self.boxes[annotation["image_id"] - 1].append(annotation["bbox"])
        self.transform = v2.Compose(
            [
                v2.RandomApply([v2.RandomCrop((392, 392))]),  # Half of the area.
                v2.RandomHorizontalFlip(),
                v2.RandomShortestSize(SCALES, 1333),
                v2.ClampBoundingBoxes(),
                v2.SanitizeBoundingBoxes(labels_getter=None),
                v2.ConvertBoundingBoxFormat("CXCYWH"),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], inplace=True),
            ]
        )

    def __len__(self) -> int:
        return IMAGES

    def __getitem__(self, index: int) -> Any:
        boxes = torch.tensor(self.boxes[index]).view(-1, 4)
        typed = tv_tensors.BoundingBoxes(boxes, format="XYWH", canvas_size=(HEIGHT, WIDTH))
        return self.transform(self.decode(FOLDER / f"{index + 1}.jpg"), typed)


def padded(samples: list[Any]) -> Any:
    height, width = (max(image.shape[dim] for image, _ in samples) for dim in (1, 2))
    images = torch.zeros(len(samples), 3, height, width)
    mask = torch.ones(len(samples), height, width, dtype=torch.bool)
    for at, (image, _) in enumerate(samples):
        images[at, :, : image.shape[1], : image.shape[2]] = image
        mask[at, : image.shape[1], : image.shape[2]] = False
    return images, mask, [boxes.as_subclass(torch.Tensor) for _, boxes in samples]


DECODERS: dict[str, Callable[[Path], Any]] = {
    "torchvision on Pillow": lambda path: Image.open(path).convert("RGB"),
    "torchvision on tensors": lambda path: decode_image(str(path)),
}


def torchvision_epoch(decode: Callable[[Path], Any]) -> float:
    """From the first batch on, so that starting the workers is free."""
    workers = torch.get_num_threads()
    loader = torch.utils.data.DataLoader(
        Photos(decode), BATCH, shuffle=True, num_workers=workers, collate_fn=padded
    )
    arrivals = [time.perf_counter() for _ in loader]
    return (arrivals[-1] - arrivals[0]) * len(arrivals) / (len(arrivals) - 1)
