"""Images reach the model as torchvision would hand them over."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from runs import (
    assert_close,
    configure,
    export,
    metrics,
    paint_classes,
    python_steps,
    saved,
    set_up_images,
    small_classifier,
    train,
)
from torch import nn
from torchvision import datasets, transforms

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Witness(nn.Module):
    """Keeps the batch that it was shown."""

    def __init__(self, shape):
        super().__init__()
        self.register_buffer("seen", torch.zeros(shape))
        self.bias = nn.Parameter(torch.zeros(2))

    def forward(self, images):
        self.seen.copy_(images)
        return images.mean((1, 2, 3))[:, None] + self.bias


def seen(size, channels=3, out="out", **data):
    """The levels, from 0 to 255, of the images in train/ in the order of their names."""
    shape = (len(list(Path("train").glob("*/*"))), channels, *size)
    export(Witness(shape), (torch.zeros(shape),), dynamic=())
    settings = {"train": "train", "batch_size": None, "mean": 0, "std": 1 / 255}
    configure(task="classification", data=settings | data)
    train(out=out)
    return saved(out)["model"]["seen"]


def levels(image):
    return transforms.functional.pil_to_tensor(image).float()


def picture(width, height, detail=8):
    coarse = np.random.default_rng(width).integers(0, 256, (detail, detail, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


@pytest.fixture(autouse=True)
def one_class(scratch_folder, request):
    if "folder" not in request.node.name:
        Path("train/a").mkdir(parents=True)


def opened():
    return [Image.open(path) for path in sorted(Path("train/a").iterdir())]


def test_every_kind_of_image():
    image = picture(31, 21)
    image.save("train/a/0.JPG")
    image.save("train/a/1.jpeg", progressive=True, subsampling=0)
    image.convert("L").save("train/a/2.jpg")
    image.convert("CMYK").save("train/a/3.jpg")
    image.convert("P").save("train/a/4.PNG", transparency=3)
    image.convert("LA").save("train/a/5.png")
    image.convert("1").save("train/a/6.png")
    Image.merge("RGBA", [*image.split(), image.convert("L")]).save("train/a/7.png")
    image.save("train/a/8 is a PNG.jpg", "PNG")
    expected = [levels(file.convert("RGB")) for file in opened()]
    grey = np.asarray(image.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save("train/a/9.png")
    expected.append(levels(image.convert("L").convert("RGB")))
    torch.testing.assert_close(seen((21, 31)), torch.stack(expected), atol=1.01, rtol=0)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_resizing_is_pillows(interpolation):
    sizes = np.random.default_rng(0).integers(1, 150, (30, 2))
    for i, (width, height) in enumerate(sizes):
        picture(width, height, 60).point(lambda v: 64 + v // 2).save(f"train/a/{i:02}.png")
    kind = getattr(Image, interpolation.upper())
    expected = torch.stack([levels(file.resize((24, 17), kind)) for file in opened()])
    actual = seen((17, 24), interpolation=interpolation)
    torch.testing.assert_close(actual, expected, atol=1.2, rtol=0)
    # Pillow takes the passes in the other order for some tall images.
    is_wide = torch.from_numpy(sizes[:, 0] >= sizes[:, 1])
    assert ((actual - expected)[is_wide].abs() < 0.01).float().mean() > 0.98


def test_a_grey_model():
    picture(9, 7).save("train/a/0.png")
    expected = levels(opened()[0].convert("L"))
    torch.testing.assert_close(seen((7, 9), channels=1)[0], expected, atol=0.51, rtol=0)


@pytest.mark.parametrize("settings", [{}, {"val_crop": 0.5}])
def test_large_photos_in_every_orientation(settings):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        picture(100 * orientation + 3, 301).save(
            f"train/a/{orientation}.jpg", exif=exif, quality=95
        )
    for actual, file in zip(seen((32, 32), **settings), opened(), strict=True):
        upright = ImageOps.exif_transpose(file)
        (width, height), side = upright.size, min(upright.size) / 2
        box = [(width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2]
        expected = upright.resize((32, 32), Image.BILINEAR, box if settings else None)
        assert (actual - levels(expected)).abs().mean() < 1.5


def test_random_crops_and_flips():
    x, y = np.meshgrid(np.arange(256, dtype=np.uint8), np.arange(256, dtype=np.uint8))
    for i in range(200):
        Image.fromarray(np.stack([x, y, x], 2)).save(f"train/a/{i}.png", compress_level=1)
    settings = {"crop_scale": [0.2, 0.5], "flip": True}
    crops = seen((16, 16), **settings)
    width = (crops[:, 0, 0, 14] - crops[:, 0, 0, 1]) * 16 / 13
    height = (crops[:, 1, 14, 0] - crops[:, 1, 1, 0]) * 16 / 13
    area, ratio = (width * height).abs() / 256**2, (width / height).abs()
    assert 0.19 < area.min() < 0.22 and 0.48 < area.max() < 0.51
    assert 0.74 < ratio.min() < 0.78 and 1.28 < ratio.max() < 1.35
    assert 70 < (width < 0).sum() < 130
    assert crops[:, :2].mean((2, 3)).std(0).min() > 20
    train(train__epochs=2)
    assert not torch.equal(saved()["model"]["seen"], crops)


def test_training_on_class_folders_is_pytorchs():
    model = small_classifier(7, dropout=0.0)
    set_up_images(model, data={"shuffle": False}, loss={"label_smoothing": 0.1})
    for folder in ("train", "val"):
        shutil.rmtree(folder)
        paint_classes(folder, 3, "AbCdefg", (16, 16), seed=len(folder))
        for path in Path(folder).glob("*/*.jpg"):
            Image.open(path).save(path, "PNG")
    shutil.rmtree("val/A")
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    sets = [datasets.ImageFolder(folder, prepare) for folder in ("train", "val")]
    data, val = [next(iter(torch.utils.data.DataLoader(each, 99))) for each in sets]
    for litter in (".ipynb_checkpoints/0.png", "b/._0.jpg", "b/Thumbs.db", "__MACOSX/b/0.jpg"):
        Path("train", litter).parent.mkdir(parents=True, exist_ok=True)
        Path("train", litter).touch()
    train(train__epochs=2)

    def loss(images, labels):
        return nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1)

    optimizer = torch.optim.AdamW(model.parameters())
    python_steps(loss, optimizer, {"images": data[0], "labels": data[1]}, 2)
    assert_close(saved()["model"], model)
    logits, labels = model.eval()(val[0]), val[1] + 1
    hits = logits.topk(5).indices == labels[:, None]
    expected = {
        "top1": hits[:, 0].float().mean().item(),
        "top5": hits.any(1).float().mean().item(),
        "val_loss": nn.functional.cross_entropy(logits, labels).item(),
    }
    assert {key: metrics()[-1][key] for key in expected} == pytest.approx(expected, rel=1e-5)
    assert Path("out/classes.txt").read_text().split() == sets[0].classes

    export(model, (torch.zeros(4, 3, 16, 16),), "fixed.pt2", dynamic=(), training=False)
    alone = train("--eval-only", "--json", "--nproc", 2, model__eval_program="fixed.pt2").stdout
    assert json.loads(alone) == pytest.approx(expected, rel=1e-5)


def test_broken_images_in_a_folder_are_named():
    set_up_images()
    whole = io.BytesIO()
    picture(200, 200, 50).save(whole, "JPEG")
    Path("train/red/0.jpg").write_bytes(whole.getvalue()[:3000])
    assert "train/red/0.jpg: a broken JPEG" in train(status=2).stderr
    Path("train/red/1.png").write_bytes(Path("train/red/1.png").read_bytes()[:-200])
    Path("train/red/2.jpg").write_text("<html>")
    Path("train/red/3.png").write_text("")
    Path("train/red/gone.png").symlink_to("nowhere")
    huge = bytearray(whole.getvalue())
    start = huge.index(b"\xff\xc0") + 5
    huge[start : start + 4] = b"\xf0\x00\xf0\x00"
    Path("train/red/4.jpg").write_bytes(huge)
    said = train("--dry-run", "--nproc", 2, status=2).stderr
    assert "6 samples cannot be read" in said and "61440 by 61440" in said
    assert all(f"red/{name}" in said for name in ("0.jpg", "1.png", "2.jpg", "3.png", "gone.png"))


def test_folders_that_would_train_wrongly_are_refused():
    set_up_images()
    for path, complaint in (
        ("train/red/a.webp", "only JPEG and PNG"),
        ("train/amber/notes.txt", "train/amber: the class has no"),
        ("val/amber/0.png", "val/amber: the training set has no such class"),
        ("train/yellow/0.png", "its head has 3 outputs, but train has 4 classes"),
    ):
        is_new = not Path(path).parent.exists()
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).touch()
        assert complaint in train(status=2).stderr
        shutil.rmtree(Path(path).parent) if is_new else Path(path).unlink()
    assert "a folder of images for each class" in train(data__train="train/red", status=2).stderr
    assert "dimension 2 of input must be 16" in train(data__image_size=20, status=2).stderr
