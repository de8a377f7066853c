"""Reading annotation files, and the twelve figures beside pycocotools."""

import json
import random
import re
from pathlib import Path

import pytest
import torch
from detection_ops import ops
from detection_oracles import pycocotools_figures


def random_case(seed):
    """Boxes on a coarse grid, so that overlaps tie and land on thresholds and limits of area."""
    rng = random.Random(seed)
    grid = rng.choice([0.37, 4, 16])
    image_ids = rng.sample(range(1000), rng.randint(1, 12))
    category_ids = rng.sample(range(20), rng.randint(1, 4))
    scores = [rng.random() for _ in range(rng.choice([2, 10, 1000]))]

    def random_box():
        return [grid * rng.randint(0, int(limit / grid)) for limit in (64, 64, 130, 130)]

    annotations, rows = [], []
    for index, image in enumerate(sorted(image_ids)):
        objects = []
        for _ in range(rng.choice([0, 1, 5, 20])):
            box = rng.choice(objects)["bbox"] if objects and rng.random() < 0.1 else random_box()
            area = box[2] * box[3] * rng.choice([1, 1, 0.6])
            crowd, category = int(rng.random() < 0.15), rng.choice(category_ids)
            objects.append(
                dict(image_id=image, category_id=category, bbox=box, area=area, iscrowd=crowd)
            )
        annotations += objects
        for _ in range(rng.choice([0, 3, 30, 250]) + (index == 0)):
            category, box = rng.choice(category_ids), random_box()
            if objects and rng.random() < 0.6:
                near = rng.choice(objects)
                category = near["category_id"]
                box = [max(0, side + grid * rng.choice([-1, 0, 0, 1])) for side in near["bbox"]]
            rows.append([index, sorted(category_ids).index(category), rng.choice(scores), *box])
    rng.shuffle(annotations)
    coco = {
        "images": [dict(id=i, file_name=f"{i}.jpg", width=200, height=200) for i in image_ids],
        "annotations": [dict(a, id=number) for number, a in enumerate(annotations, 1)],
        "categories": [dict(id=i, name=f"kind {i}") for i in category_ids],
    }
    return coco, torch.tensor(rows)


def read(content):
    if isinstance(content, dict):
        content = json.dumps(content)
    Path("coco.json").write_bytes(content.encode() if isinstance(content, str) else content)
    return ops.read_annotations("coco.json")


@pytest.mark.parametrize("seeds", [range(n, n + 20) for n in (0, 20, 40)], ids=str)
def test_figures_are_pycocotools(seeds):
    for seed in seeds:
        coco, rows = random_case(seed)
        read(coco)
        ranks = [rows[rows[:, 0] % 3 == rank] for rank in (2, 0, 1)]
        ops.write(ranks, "predictions.json")
        assert len(json.loads(Path("predictions.json").read_text())) == len(rows)
        expected = pycocotools_figures("coco.json", "predictions.json")
        assert ops.evaluate(ranks) == pytest.approx(expected, abs=1e-12), seed
        assert ops.evaluate([rows]) == ops.evaluate(ranks)


def small(**changes):
    annotation = dict(id=77, image_id=5, category_id=3, bbox=[1, 2, 30, 40]) | changes
    return {
        "images": [dict(id=5, file_name="a.jpg")],
        "annotations": [annotation],
        "categories": [dict(id=3)],
    }


def test_no_detections_score_zero():
    read(small())
    assert ops.evaluate([torch.empty(0, 7)]) == [0, 0, 0, -1, 0, -1, 0, 0, 0, -1, 0, -1]
    ops.write([], "predictions.json")
    assert json.loads(Path("predictions.json").read_text()) == []


def test_an_annotation_with_id_0_can_be_found():
    read(small(id=0))
    assert ops.evaluate([torch.tensor([[0, 0, 0.5, 1, 2, 30, 40]])])[0] == 1


def test_many_predictions_are_written_exactly():
    images = [dict(id='a "b"', file_name="a.jpg")]
    read(small(image_id='a "b"') | {"images": images, "categories": [dict(id="3")]})
    rows = torch.cat([torch.zeros(40_000, 2), torch.rand(40_000, 5) ** 9 * 1000], 1)
    ops.write([rows], "predictions.json")
    written = json.loads(Path("predictions.json").read_text())
    assert {(p["image_id"], p["category_id"]) for p in written} == {('a "b"', "3")}
    assert [p["bbox"] for p in written] == rows[:, 3:].tolist()
    assert torch.equal(torch.tensor([p["score"] for p in written]), rows[:, 2])


def each_annotation(change):
    return lambda coco: coco | {"annotations": [a | change(a) for a in coco["annotations"]]}


def with_string_ids(coco):
    images = [image | {"id": f"{image['id']:04}"} for image in coco["images"]]
    return each_annotation(lambda a: {"image_id": f"{a['image_id']:04}"})(coco) | {"images": images}


AWKWARD = '\\"]},[{ é \\'
SPELLINGS = {
    "BOM and CRLF": lambda coco: "\ufeff" + json.dumps(coco, indent=2).replace("\n", "\r\n"),
    "sorted keys": lambda coco: json.dumps(coco, sort_keys=True, separators=(" ,", " : ")),
    "other sections": lambda coco: {"info": {"images": [AWKWARD]}, AWKWARD: [[1], None]} | coco,
    "string ids": with_string_ids,
    "quoted ids": lambda coco: re.sub(r'id": (\d+)', r'id": "\1"', json.dumps(coco)),
    "half-quoted ids": each_annotation(lambda a: {"category_id": str(a["category_id"])}),
    "real ids": each_annotation(lambda a: {"image_id": float(a["image_id"])}),
    "repeated ids": each_annotation(lambda a: {"id": 1}),
    "quoted numbers": each_annotation(lambda a: {"bbox": [str(n) for n in a["bbox"]]}),
    "true and false": each_annotation(lambda a: {"iscrowd": bool(a["iscrowd"])}),
    "null for 0": each_annotation(lambda a: {"iscrowd": a["iscrowd"] or None}),
    "NaN elsewhere": each_annotation(lambda a: {"score": float("nan"), "more": {"bbox": []}}),
    "long polygons": each_annotation(lambda a: {"segmentation": [[1.5, 20.25] * 5000]}),
    "long strings": each_annotation(lambda a: {"segmentation": {"counts": AWKWARD * 30_000}}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_change_nothing(spelling):
    coco, rows = random_case(5)
    count = read(coco)
    expected = ops.evaluate([rows])
    assert count > 20 and expected[0] > 0
    assert read(SPELLINGS[spelling](coco)) == count
    assert ops.evaluate([rows]) == expected


TEXT = json.dumps(small())
BAD_FILES = {
    "annotation 77: its image_id is 6, but none of the images": small(image_id=6),
    'annotation 77: its image_id is "05", but none': small(image_id="05"),
    "annotation 77: its category_id is 0, but none of the categories": small(category_id=0),
    "annotation 77: it has no category_id": small(category_id=None),
    "annotation 77: its image_id should be a 64-bit integer or a string": small(image_id=5.5),
    "annotation 77: it needs a bbox": small(bbox=[1, 2, 3]),
    "annotation 78: it needs a bbox": small(id=78, bbox=[1, 2, 3, 4, 5]),
    "annotations[0]: it needs a bbox": small(id=None, bbox=None),
    "annotation 77: its bbox's y should be a finite number, not NaN": TEXT.replace(" 2,", " NaN,"),
    "annotation 77: its bbox's x should be a finite number": small(bbox=[[1], 2, 3, 4]),
    "annotation 77: its bbox has a negative size, -3 by 4": small(bbox=[1, 2, -3, 4]),
    "annotation 77: its iscrowd should be 0 or 1": small(iscrowd="yes"),
    "annotation 77: its area should be 0 or more": small(area=-1),
    "image 5: it has no file_name": small() | {"images": [dict(id=5)]},
    "category 3: two of the categories have this id": small() | {"categories": [dict(id=3)] * 2},
    "images[0] is not a JSON object": small() | {"images": ["a.jpg"]},
    'not a COCO annotation file: it has no list "categories"': small() | {"categories": {}},
    "not a JSON object": "[]",
    "it is empty": " \n",
    "more text follows the JSON": TEXT + TEXT,
    "not valid JSON, at or after annotations[0]": TEXT.replace('77, "', '77 "'),
    "it is UTF-16": TEXT.encode("utf-16"),
    'the text in "images" is not UTF-8': TEXT.replace("a.jpg", "é.jpg").encode("latin-1"),
    "nested more than 1000 deep": '{"info":' + "[" * 100_000,
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(message):
    with pytest.raises(RuntimeError) as error:
        read(BAD_FILES[message])
    assert str(error.value).startswith(f"coco.json: {message}")


def test_a_file_cut_anywhere_is_refused():
    text = json.dumps(small(note=AWKWARD))
    for length in range(1, len(text)):
        with pytest.raises(RuntimeError, match="cut short"):
            read(text[:length])


def test_an_endless_value_is_refused():
    with pytest.raises(RuntimeError, match="longer than the limit"):
        read(b'{"images": ["' + b"x" * (130 << 20))
