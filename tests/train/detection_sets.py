"""Generated COCO-format sets, of coloured rectangles on noise, and runs on them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image
from runs import configure

# By category id, with the gaps that real sets have.
COLOURS = {2: (230, 30, 30), 5: (30, 220, 30), 9: (40, 60, 240)}


def random_scene(rng, width, height, most_objects):
    """Pixels, and the categories and boxes of rectangles that do not touch. The first three
    have different colours."""
    pixels = rng.integers(90, 140, (height, width, 3), dtype=np.uint8)
    free = np.ones((height, width), bool)
    objects = []
    for category in np.resize(rng.permutation(list(COLOURS)), rng.integers(most_objects + 1)):
        w, h = (int(rng.integers(side // 6, side // 2)) for side in (width, height))
        x, y = int(rng.integers(0, width - w + 1)), int(rng.integers(0, height - h + 1))
        if free[max(0, y - 2) : y + h + 2, max(0, x - 2) : x + w + 2].all():
            pixels[y : y + h, x : x + w] = COLOURS[category]
            free[y : y + h, x : x + w] = False
            objects.append((int(category), [x, y, w, h]))
    return pixels, objects


def write_set(name, count, seed=0, sides=(48, 96), most_objects=3, extension="png"):
    """Writes NAME/ and NAME.json, and returns the latter's content."""
    rng = np.random.default_rng(seed)
    Path(name).mkdir()
    coco = {"images": [], "annotations": []}
    coco["categories"] = [dict(id=n, name=f"kind {n}") for n in reversed(COLOURS)]
    for image in range(0, 3 * count, 3):
        width, height = rng.integers(sides[0], sides[1] + 1, 2).tolist()
        pixels, objects = random_scene(rng, width, height, most_objects)
        file_name = f"{image}.{extension}"
        Image.fromarray(pixels).save(Path(name, file_name))
        coco["images"].append(dict(id=image, file_name=file_name, width=width, height=height))
        for category, box in objects:
            record = dict(image_id=image, category_id=category, bbox=box, area=box[2] * box[3])
            coco["annotations"].append(dict(record, id=len(coco["annotations"]) + 1, iscrowd=0))
    save_set(name, coco)
    return coco


def save_set(name, coco):
    Path(f"{name}.json").write_text(json.dumps(coco))


def paths_of(name):
    return {"images": str(name), "annotations": f"{name}.json"}


def configure_detection(val="set", **sections):
    data = {"train": paths_of("set"), "val": val and paths_of(val)}
    configure(task="detection", **sections | {"data": data | sections.get("data", {})})


def predictions(out="out"):
    return json.loads(Path(out, "predictions.json").read_text())
