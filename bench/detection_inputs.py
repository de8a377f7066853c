"""Generated annotations and detections with the proportions of COCO."""

import json
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT = 640, 480
CATEGORIES = 80
OBJECTS_AN_IMAGE = 7.3
Array: TypeAlias = NDArray[np.float64]


def random_categories(rng: np.random.Generator, count: int) -> NDArray[np.int64]:
    """Three in ten objects are of the first, as people are in COCO."""
    return np.where(rng.random(count) < 0.3, 0, rng.integers(1, CATEGORIES, count))


def random_boxes(rng: np.random.Generator, count: int) -> Array:
    size = np.exp(
        rng.uniform(np.log(8), np.log(350), (count, 1)) + rng.uniform(-0.3, 0.3, (count, 2))
    )
    return np.hstack([rng.random((count, 2)) * ([WIDTH, HEIGHT] - size), size])


def write_annotations(path: Path, images: int, polygon_points: int) -> Array:
    """Returns rows of image, category and box. Ids are indices plus one."""
    rng = np.random.default_rng(0)
    owners: Array = np.repeat(
        np.arange(images), rng.geometric(1 / (OBJECTS_AN_IMAGE + 1), images) - 1
    )
    categories = random_categories(rng, len(owners))
    boxes = random_boxes(rng, len(owners)).round(2)
    polygon = rng.uniform(0, HEIGHT, 2 * polygon_points).round(2).tolist()
    coco: dict[str, Any] = {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT}
            for n in range(1, images + 1)
        ],
        "annotations": [
            {
                "segmentation": [polygon] if polygon else [],
                "area": round(0.6 * box[2] * box[3], 4),
                "iscrowd": int(number % 80 == 0),
                "image_id": image + 1,
                "bbox": box,
                "category_id": category + 1,
                "id": number,
            }
            for number, (image, category, box) in enumerate(
                zip(owners.tolist(), categories.tolist(), boxes.tolist(), strict=True), 1
            )
        ],
        "categories": [{"id": n, "name": str(n)} for n in range(1, CATEGORIES + 1)],
    }
    path.write_text(json.dumps(coco))
    return np.column_stack([owners, categories, boxes])


def detections(objects: Array, images: int, each: int) -> Array:
    """Rows of image, category, score and box: three tries at each object, and then background."""
    rng = np.random.default_rng(1)
    rows = []
    for image in range(images):
        tries = np.tile(objects[objects[:, 0] == image], (3, 1))[:each]
        noise = rng.normal(0, 0.08, (len(tries), 4)) * np.tile(tries[:, 4:], 2)
        rest = each - len(tries)
        categories = np.concatenate([tries[:, 1], random_categories(rng, rest)])
        scores = np.concatenate([rng.random(len(tries)), rng.random(rest) ** 4 / 2])
        boxes = np.vstack([tries[:, 2:] + noise, random_boxes(rng, rest)])
        rows.append(np.column_stack([np.full(each, image), categories, scores, boxes]))
    return np.vstack(rows).astype(np.float32).astype(np.float64)
