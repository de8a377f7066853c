"""Training detectors with ckpt-train, from single steps to the whole pipeline."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from detection_models import Detector, Table, backbone
from detection_oracles import DEFAULTS, FIGURES, pycocotools_figures, set_loss
from detection_sets import COLOURS, configure_detection, predictions, write_set
from PIL import Image
from runs import assert_close, assert_same_run, export, metrics, saved, train, wait_until
from torchvision.ops import box_convert

from tools import BIN, ROOT

EXAMPLES = ROOT / "docs" / "examples"
IMAGES = torch.rand(2, 3, 48, 48)
DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available()


def targets_in(coco):
    targets = []
    for image in coco["images"]:
        own = [a for a in coco["annotations"] if a["image_id"] == image["id"]]
        labels = torch.tensor([list(COLOURS).index(a["category_id"]) for a in own], dtype=int)
        boxes = torch.tensor([a["bbox"] for a in own]).view(-1, 4)
        boxes = boxes / torch.tensor([image["width"], image["height"]] * 2)
        targets.append((labels, box_convert(boxes, "xywh", "cxcywh")))
    return targets


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", DEFAULTS)
def test_steps_and_terms_are_pythons_however_a_step_is_split(name, device):
    model = Table(len(COLOURS) + (name == "softmax"), queries=3)
    export(model, (IMAGES,))
    # The last step has one image, and some images have more objects than there are queries.
    targets = targets_in(write_set("set", 17, most_objects=12))
    assert {0, 4} <= {len(labels) for labels, _ in targets}
    configure_detection(val=None, loss={"name": name}, optimizer={"name": "sgd", "lr": 0.1})
    train(device=device)
    train("--nproc", 2, out="split", data__batch_size=2, train__accumulate=2)

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    means = {}
    for batch in (targets[:8], targets[8:16], targets[16:]):
        terms = {
            term + suffix: value
            for suffix, head in zip(
                ["", "_aux_0", "_enc_0", "_pre"], model.heads(len(batch)), strict=True
            )
            for term, value in set_loss(*head, batch, name).items()
        }
        terms["loss"] = sum(terms.values())
        optimizer.zero_grad()
        terms["loss"].backward()
        optimizer.step()
        for term, value in terms.items():
            means[f"train_{term}"] = means.get(f"train_{term}", 0) + value.item() * len(batch) / 17
    for out in ("out", "split"):
        assert_close(saved(out)["model"], model)
        logged = {key: value for key, value in metrics(out)[0].items() if key.startswith("train_")}
        assert logged == pytest.approx(means, rel=1e-5)


def set_up_detector(model, images, **sections):
    export(model, (IMAGES,), dynamic=(0, 2, 3))
    export(model, (IMAGES,), "model.eval.pt2", dynamic=(0, 2, 3), training=False)
    write_set("set", images)
    write_set("val", 40, seed=1)
    data = {"image_size": 48, "scales": [40, 48, 56], "crop_scale": [0.7, 1], "flip": True}
    configure_detection(
        val="val",
        model={"eval_program": "model.eval.pt2"},
        data=data | {"shuffle": True},
        optimizer={"lr": 0.01},
        schedule={"name": "cosine", "warmup_steps": 10},
        **sections,
    )


@pytest.mark.parametrize("device", DEVICES)
def test_a_sigmoid_detector_learns_under_autocast(device):
    set_up_detector(Detector(3), 200, loss={"name": "matchability"})
    train("--use-amp", "-j1", device=device, train__epochs=16, train__eval_every=16)
    assert metrics()[-1]["AP50"] >= 0.8


def launch(out):
    line = [EXAMPLES / "finetune.sh", "config.json", "base.pth", "backbone.pt", out]
    return subprocess.Popen(
        [*line, "--nproc", "2", "--device", "cpu"],
        env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(out, status=0):
    process = launch(out)
    said = process.communicate(timeout=300)[1]
    assert process.returncode == status, said
    return said


def test_graft_verify_and_train_with_a_kill_on_the_way():
    model, donor = Detector(dropout=0.05), backbone()
    settings = dict(epochs=16, ema_decay=0.9, eval_every=2, best_metric="AP50", save_every_steps=7)
    loss = {"class_cost": 4, "class_weight": 4}
    set_up_detector(model, 200, train=settings, loss=loss)
    torch.save({"model": model.state_dict(), "ema": {"module": model.state_dict()}}, "base.pth")
    torch.save({f"module.{key}": value for key, value in donor.state_dict().items()}, "backbone.pt")

    with launch("out") as process:
        lines = Path("out/metrics.jsonl")
        wait_until(lambda: lines.exists() and lines.read_text().count("\n") >= 3, process)
        os.killpg(process.pid, signal.SIGKILL)
    assert saved()["epoch"] < 16
    graft = Path("out/init.pth").stat()
    assert "resum" in finish("out")
    assert "nothing is left to do" in finish("out")
    assert Path("out/init.pth").stat().st_mtime_ns == graft.st_mtime_ns
    finish("unbroken")
    assert_same_run("out", "unbroken")

    initial = saved(name="init.pth")["ema"]["module"]
    assert torch.equal(initial["backbone.0.0.weight"], donor[0][0].weight)
    evaluated = [line for line in metrics() if "AP" in line]
    assert [line["epoch"] for line in evaluated] == list(range(2, 17, 2))
    assert evaluated[-1]["AP50"] >= 0.8
    assert saved(name="best.pth")["epoch"] == max(evaluated, key=lambda line: line["AP50"])["epoch"]
    expected = pycocotools_figures("val.json", "out/predictions.json")
    assert [evaluated[-1][name] for name in FIGURES] == pytest.approx(expected, abs=1e-9)

    # In Python the EMA weights give the scores that were written.
    model.load_state_dict(saved()["ema"])
    pixels = torch.from_numpy(np.array(Image.open("val/0.png"))).permute(2, 0, 1)[None] / 255
    pixels = torch.nn.functional.interpolate(pixels, 48, mode="bilinear", antialias=True)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    scores = model.eval()((pixels - mean) / std)["pred_logits"][0].softmax(1)[:, :-1].amax(1)
    written = [p["score"] for p in predictions() if p["image_id"] == 0]
    assert written == pytest.approx(sorted(scores.tolist(), reverse=True), abs=1e-3)

    torch.save(backbone().state_dict(), "backbone.pt")
    assert "-t" in finish("out", status=1).split()
