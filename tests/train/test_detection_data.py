"""What ckpt-train feeds a detector, and what it makes of the predictions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from detection_models import Finder, Inspector, MaskedFinder, PixelMaskedFinder, Table
from detection_oracles import FIGURES, pycocotools_figures
from detection_sets import configure_detection, predictions, save_set, write_set
from PIL import ExifTags, Image
from runs import export, metrics, saved, train

from tools import ROOT, run

IMAGES = torch.rand(2, 3, 40, 56)
MASK = torch.zeros(2, 40, 56, dtype=torch.bool)
LEVELS = {"mean": 0, "std": 1}
ALL_SIZES = (0, 1, 2, 3)


def evaluate(*options, **settings):
    return json.loads(train("--eval-only", "--json", *options, **settings).stdout)


def assert_finds(coco, tolerance=1.0):
    found = {
        (p["image_id"], p["category_id"]): p["bbox"] for p in predictions() if p["score"] > 0.5
    }
    wanted = {(a["image_id"], a["category_id"]): a["bbox"] for a in coco["annotations"]}
    assert len(wanted) > 5
    torch.testing.assert_close(found, wanted, rtol=0, atol=tolerance, check_dtype=False)


KEEP_SHAPE = {"image_size": 200, "max_size": 280}
FRAMINGS = {
    "stretched": (Finder, (IMAGES,), ALL_SIZES, {"image_size": [240, 200]}),
    "masked": (MaskedFinder, (IMAGES, MASK), ALL_SIZES, KEEP_SHAPE),
    "pixel mask": (PixelMaskedFinder, (IMAGES, MASK.long()), ALL_SIZES, KEEP_SHAPE),
    "no mask": (Finder, (IMAGES,), ALL_SIZES, KEEP_SHAPE | {"pad_multiple": 64}),
    "fixed shape": (Finder, (torch.rand(8, 3, 300, 320),), (), KEEP_SHAPE),
}


@pytest.mark.parametrize("framing", FRAMINGS)
def test_predictions_are_in_the_images_own_pixels(framing):
    model, inputs, dynamic, sizes = FRAMINGS[framing]
    export(model(), inputs, dynamic=dynamic)
    coco = write_set("set", 11)
    configure_detection(data=LEVELS | sizes | {"flip": True, "crop_scale": [0.2, 0.5]})
    assert evaluate()["AP50"] == 1
    assert_finds(coco)


def test_photos_are_turned_as_they_were_annotated():
    export(Finder(), (IMAGES,), dynamic=ALL_SIZES)
    coco = write_set("set", 12, sides=(100, 200))
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    for number, image in enumerate(coco["images"]):
        assert image["width"] != image["height"]
        photo = Image.open(Path("set", image["file_name"]))
        # Odd ones come from a tool that honours EXIF, and even ones from one that does not.
        photo = photo.transpose(Image.Transpose.ROTATE_90) if number % 2 else photo
        Path("set/photos").mkdir(exist_ok=True)
        photo.save(f"set/photos/{number}.JPG", exif=turned, quality=95, subsampling=0)
        image["file_name"] = f"photos\\{number}.JPG"
    del coco["images"][1]["width"], coco["images"][1]["height"]
    save_set("set", coco)
    configure_detection(data=LEVELS | {"image_size": 400})
    evaluate()
    assert_finds(coco, 1.5)


def set_up_inspector(slots=2, dynamic=ALL_SIZES, **data):
    """Returns the annotations."""
    valid = torch.ones(2, slots, dtype=torch.bool)
    targets = {"boxes": torch.rand(2, slots, 4), "labels": valid.long(), "valid": valid}
    export(Inspector(), (IMAGES, MASK, targets), dynamic=dynamic)
    configure_detection(data=LEVELS | data, optimizer={"name": "sgd", "lr": 0.01})
    return write_set("set", 40)


def test_boxes_follow_scales_crops_and_flips():
    coco = set_up_inspector(scales=[160, 240], max_size=480, crop_scale=[0.2, 1], flip=True)
    train(train__epochs=3)
    objects = len(coco["annotations"]) / 40
    for line in metrics():
        assert line["train_box_error"] < 0.005
        assert line["train_objects"] == line["train_seen"] <= objects
        assert line["train_padding"] == 0
        assert 180 < line["train_shorter_side"] < 220
        assert line["AP50"] == 1
    assert min(line["train_objects"] for line in metrics()) < objects
    assert len({line["train_centre_x"] for line in metrics()}) == 3
    assert saved()["model"]["bias"].item() == pytest.approx(1 - 0.98**15)


def test_flips_mirror_about_half_of_the_images():
    coco = set_up_inspector(image_size=128, flip=True)
    Image.new("RGB", (100, 50), (120, 120, 120)).save("set/one.png")
    box = dict(category_id=2, bbox=[0, 0, 20, 50])
    coco["images"] = [dict(id=n, file_name="one.png") for n in range(200)]
    save_set("set", coco | {"annotations": [dict(box, image_id=n) for n in range(200)]})
    train(data__val=None)
    train(data__val=None, data__flip=False, out="plain")
    assert metrics("plain")[0]["train_centre_x"] == pytest.approx(0.1)
    assert metrics()[0]["train_centre_x"] == pytest.approx(0.5, abs=0.1)


def test_training_clips_boxes_and_leaves_out_crowds_and_empty_ones():
    coco = set_up_inspector(slots=6, dynamic=(0,))
    count = len(coco["annotations"])
    pixels = np.full((50, 80, 3), 120, np.uint8)
    pixels[:20, 60:] = (230, 30, 30)
    Image.fromarray(pixels).save("set/edge.png")
    coco["images"].append(dict(id=1, file_name="edge.png", width=80, height=50))
    boxes = [[60, -9, 45, 29], [5, 5, 0, 10], [80, 5, 10, 10], [-30, -30, 20, 20], [1, 1, 70, 40]]
    for box in boxes:
        crowd = box is boxes[-1]
        coco["annotations"].append(dict(image_id=1, category_id=2, bbox=box, iscrowd=crowd))
    save_set("set", coco)
    said = train().stderr
    assert f"41 images with {count + 1} objects, not counting 1 crowd and 3 empty" in said
    assert metrics()[0]["train_objects"] == pytest.approx((count + 1) / 41)
    assert metrics()[0]["train_box_error"] < 0.02


def test_more_objects_than_a_fixed_program_takes_are_refused():
    set_up_inspector(slots=1, dynamic=(0,))
    assert "objects, but model.pt2 takes 1" in train(status=2).stderr


@pytest.mark.parametrize(
    ("loss", "width", "labels", "ids"),
    [
        ("softmax", 4, None, [2, 5, 9]),
        ("softmax", 11, None, range(10)),
        ("softmax", 92, None, range(91)),
        ("softmax", 7, "contiguous", [2, 5, 9, -1, -1, -1]),
        ("focal", 3, None, [2, 5, 9]),
        ("focal", 12, "id", range(12)),
    ],
)
def test_figures_and_labels(loss, width, labels, ids):
    model = Table(width, queries=300 if width > 90 else 40)
    export(model, (IMAGES,))
    coco = write_set("set", 9)
    coco["annotations"][0]["iscrowd"] = 1
    save_set("set", coco)
    configure_detection(data={"labels": labels, "batch_size": 4}, loss={"name": loss})
    figures = evaluate()
    expected = pycocotools_figures("set.json", "out/predictions.json")
    assert [figures[name] for name in FIGURES] == pytest.approx(expected, abs=1e-9)

    if loss == "softmax":
        scores, places = model.logits[0].softmax(1)[:, :-1].max(1)
    else:
        scores, places = model.logits[0].sigmoid().flatten().topk(min(300, 40 * width))
    best = sorted(zip(scores.tolist(), (places % width).tolist(), strict=True), reverse=True)
    wanted = [
        (ids[label], pytest.approx(score)) for score, label in best if ids[label] in (2, 5, 9)
    ]
    assert [(p["category_id"], p["score"]) for p in predictions() if p["image_id"] == 3] == wanted
    assert wanted


@pytest.mark.parametrize("images", [1, 7])
def test_ranks_share_an_evaluation(images):
    export(Table(4), (IMAGES,))
    write_set("set", images, seed=3)
    configure_detection(data={"batch_size": 2})
    assert evaluate("--nproc", 2, out="two") == evaluate()
    assert predictions("two") == predictions()


def test_drawings_show_the_boxes():
    export(Finder(), (IMAGES,), dynamic=ALL_SIZES)
    coco = write_set("set", 5)
    configure_detection(data=LEVELS | {"image_size": 300}, predictions={"draw": 3})
    evaluate()
    assert sorted(p.name for p in Path("out/drawings").iterdir()) == [
        "1-0.png",
        "2-3.png",
        "3-6.png",
    ]
    drawn = [a for a in coco["annotations"] if a["image_id"] <= 6]
    for annotation in drawn:
        number = annotation["image_id"] // 3
        picture = Image.open(f"out/drawings/{number + 1}-{3 * number}.png")
        scale = picture.width / coco["images"][number]["width"]
        x, y, width, height = (round(scale * side) for side in annotation["bbox"])
        across_bottom = np.array(picture)[y + height - 8 : y + height + 8, x + width // 2]
        assert (across_bottom.max(1) == 255).sum() == 2
    assert drawn


@pytest.fixture(scope="module")
def table_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "model.pt2"
    export(Table(4), (IMAGES,), path)
    return path


@pytest.fixture
def coco(table_file):
    shutil.copy(table_file, "model.pt2")
    content = write_set("set", 4, seed=1)
    shutil.copytree("set", "val")
    save_set("val", content)
    configure_detection(val="val")
    return content


def rename_category(coco):
    coco["categories"][0]["name"] = "cat"


def add_category(coco):
    coco["categories"].append(dict(id=4))
    coco["annotations"][0]["category_id"] = 4


BAD_SETS = {
    "val.json: annotation 1: its image_id is 4": lambda c: c["annotations"][0].update(image_id=4),
    "val.json: image 3: there is no file val/a.png (missing: 1 of 4 images)": (
        lambda c: c["images"][1].update(file_name="a.png")
    ),
    "but image 3 of val.json was annotated at 500 by": lambda c: c["images"][1].update(width=500),
    'val.json: category 9 is "cat" here, but "kind 9" in the training set': rename_category,
    "val.json: category 4 has objects here, but the training set does not": add_category,
    "val.json: every bbox is from 0 to 1": lambda c: [
        a.update(bbox=[0.1, 0.2, 0.3, 0.4]) for a in c["annotations"]
    ],
    "exists, but a file_name is a path from": lambda c: c["images"][1].update(
        file_name="/upload/" + c["images"][1]["file_name"]
    ),
    "val.json: it has no images": lambda c: c.update(images=[], annotations=[]),
}


@pytest.mark.parametrize("message", BAD_SETS)
def test_a_bad_set_is_named(coco, message):
    BAD_SETS[message](coco)
    save_set("val", coco)
    assert message in train("--dry-run", status=2).stderr


BAD_SETTINGS = {
    "pred_logits has a width of 4, which does not fit these 3": {"loss__name": "focal"},
    "data.labels: id needs a width of 11": {"data__labels": "id"},
    "dimension 3 of images must be 56": {"data__scales": [40, 64]},
    "data.max_size needs the shorter side": {"data__max_size": 100},
    "it lacks data.val.images": {"data__val__images": None},
    "not APl": {"train__best_metric": "APl"},
    "data.train must be a mapping": {"data__train": "set"},
    "unknown key loss.gamma": {"loss__gamma": 2},
    "train.best_metric must be one of AP, AP50": {"train__best_metric": "mAP"},
}


@pytest.mark.parametrize("message", BAD_SETTINGS)
def test_a_bad_setting_is_named(coco, message):
    assert message in train(status=2, **BAD_SETTINGS[message]).stderr
    assert not Path("out/last.pth").exists()


def test_validation_may_list_fewer_categories(coco):
    evaluate(out="all")
    coco["categories"] = [dict(id=9), dict(id=100, name="unused")]
    coco["annotations"] = [a for a in coco["annotations"] if a["category_id"] == 9]
    save_set("val", coco)
    evaluate()
    assert predictions() == [p for p in predictions("all") if p["category_id"] == 9] != []


def test_changed_annotations_are_not_resumed(coco):
    train()
    coco["annotations"][0]["bbox"][0] += 1
    save_set("set", coco)
    assert "data.train" in train(train__epochs=2, status=1).stderr


def test_a_run_is_not_evaluated_under_other_classes(coco):
    train()
    coco["categories"][0]["name"] = "cat"
    for folder in ("set", "val"):
        save_set(folder, coco)
    assert "stood for other classes" in train("--eval-only", status=1).stderr
    train("--eval-only", "--allow-change", "classes")


def test_a_set_with_nothing_to_learn_is_refused(coco):
    for annotation in coco["annotations"]:
        annotation["bbox"][0] += 5000
    save_set("set", coco)
    assert "nothing in it can be learned" in train("--dry-run", status=2).stderr


def test_a_bad_validation_image_does_not_cost_the_epoch(coco):
    coco["images"][1]["width"] = 500
    save_set("val", coco)
    train(status=2)
    assert saved()["global_step"] > 0


def test_predictions_that_are_not_finite_are_refused(coco):
    model = Table(4)
    model.boxes.data[0, 5] = torch.nan
    export(model, (IMAGES,))
    assert "predictions for image 0 are not finite" in train("--eval-only", status=1).stderr


class Tuples(Finder):
    def forward(self, images):
        return tuple(super().forward(images).values())


class Prompted(Finder):
    def forward(self, images, text):
        return super().forward(images + text)


def test_a_program_of_another_form_is_refused(coco):
    export(Tuples(), (IMAGES,))
    assert "a detector returns a dict with pred_logits and pred_boxes" in train(status=2).stderr
    export(Prompted(), (IMAGES, IMAGES))
    assert "nothing for its argument text" in train(status=2).stderr


def test_the_manual_has_every_key(coco):
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("config.md", "detection.md"))
    for out, settings in {
        "a": {},
        "b": {"loss__name": "focal", "data__labels": "contiguous"},
    }.items():
        train(out=out, **settings)
        config = json.loads(Path(out, "config.resolved.json").read_text())
        for section in ("data", "loss", "predictions"):
            assert all(f"`{section}.{key}`" in manual for key in config[section])
        assert (
            "nothing is left"
            in run(
                "train", "-c", f"{out}/config.resolved.json", "--output-dir", out, "--device", "cpu"
            ).stderr
        )
    assert Path("a/categories.tsv").read_text().splitlines()[1:3] == [
        "0\t2\tkind 2",
        "1\t5\tkind 5",
    ]
