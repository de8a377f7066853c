"""The recipe for transformers' DETR, on the pretrained model."""

import shutil
import sys
from pathlib import Path
from subprocess import check_call

import torch
import transformers
from detection_sets import configure_detection, predictions, save_set
from models import download
from PIL import Image
from runs import metrics, saved, train
from sklearn.datasets import load_sample_image
from torchvision.ops import box_convert

from tools import ROOT, command, run

EXAMPLES = ROOT / "docs" / "examples"


def write_photos():
    china, flower = (Image.fromarray(load_sample_image(f"{n}.jpg")) for n in ("china", "flower"))
    photos = [china, flower.crop((150, 0, 400, 427)), china.crop((107, 107, 640, 427))]
    Path("set").mkdir()
    for number, photo in enumerate(photos):
        photo.save(f"set/{number}.jpg", quality=95)
    boxes = [dict(image_id=n, category_id=9, bbox=[20, 30, 100, 80]) for n in range(3)]
    images = [dict(id=n, file_name=f"{n}.jpg") for n in range(3)]
    categories = [dict(id=n) for n in range(1, 91)]
    save_set("set", {"images": images, "annotations": boxes, "categories": categories})
    return [Image.open(f"set/{number}.jpg") for number in range(3)]


def transformers_predictions(model, photos):
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 320, "longest_edge": 533})
    with torch.no_grad():
        outputs = model(**processor(photos, return_tensors="pt"))
    return processor.post_process_object_detection(outputs, 0, [p.size[::-1] for p in photos])


def nearest_predictions(image, theirs):
    """For each of their boxes, the distance in pixels to our nearest, and its score and label."""
    ours = [p for p in predictions() if p["image_id"] == image]
    assert len(ours) == len(theirs["boxes"]) == 100
    boxes = box_convert(torch.tensor([p["bbox"] for p in ours]), "xywh", "xyxy")
    distances, nearest = torch.cdist(theirs["boxes"], boxes, p=torch.inf).min(1)
    scores, labels = (torch.tensor([p[key] for p in ours]) for key in ("score", "category_id"))
    return distances, scores[nearest], labels[nearest]


def test_detr_finds_what_transformers_finds_and_trains():
    folder = download("facebook/detr-resnet-50")
    recipe = [
        f"{EXAMPLES}/detr.py:build",
        folder,
        "--dynamic",
        "images:2,3",
        "--dynamic",
        "mask:1,2",
    ]
    check_call([sys.executable, *command("export", *recipe, "-o", "detr.pt2")])
    photos = write_photos()
    model = transformers.DetrForObjectDetection.from_pretrained(folder)
    programs = {"program": "detr.pt2", "eval_program": "detr.eval.pt2"}
    configure_detection(model=programs, data={"image_size": 320, "max_size": 533})
    train("--eval-only")
    *resized, unchanged = transformers_predictions(model, photos)
    distances, scores, labels = nearest_predictions(2, unchanged)
    assert distances.max() < 0.05 and torch.equal(labels, unchanged["labels"])
    assert scores.max() > 0.9 and torch.allclose(scores, unchanged["scores"], atol=1e-3)
    # Resizing rounds one level in a thousand the other way, as between transformers' own two
    # processors. DETR feels even that.
    for image, theirs in enumerate(resized):
        assert nearest_predictions(image, theirs)[0].median() < 0.3

    # The example's own config, on these photos at a small size.
    shutil.copy(EXAMPLES / "detr.yaml", ".")
    Path("data").mkdir()
    for split in ("train", "val"):
        shutil.copytree("set", f"data/{split}")
        shutil.copy("set.json", f"data/{split}.json")
    small = ["-udata.scales=[96,128]", "-udata.image_size=128", "-utrain.epochs=1"]
    run("train", "-c", "detr.yaml", "--output-dir", "tuned", *small)
    assert metrics("tuned")[0]["train_loss_giou_aux_4"] > 0
    before = model.class_labels_classifier.weight.clone()
    model.load_state_dict(saved("tuned")["model"])
    assert not torch.equal(model.class_labels_classifier.weight, before)
