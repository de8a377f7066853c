"""Time the parts of detection beside their peers, and print a Markdown table."""

import argparse
import contextlib
import ctypes
import gc
import io
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import detection_loading
import faster_coco_eval
import hotcoco
import numpy as np
import pycocotools.coco
import pycocotools.cocoeval
import torch
import transformers
from detection_inputs import detections, write_annotations
from transformers.loss.loss_for_object_detection import ForObjectDetectionLoss
from transformers.loss.loss_rt_detr import RTDetrLoss

BIN = Path(os.environ.get("CKPT_BIN", Path(__file__).resolve().parents[1] / "build" / "bin"))
torch.ops.load_library(BIN.parent / "tests" / "libckpt-detection-ops.so")
ops = torch.ops.ckpt_detection

EVALUATORS = {
    "pycocotools": (pycocotools.coco.COCO, pycocotools.cocoeval.COCOeval),
    "faster-coco-eval": (faster_coco_eval.COCO, faster_coco_eval.COCOeval_faster),
    "hotcoco": (hotcoco.COCO, hotcoco.COCOeval),
}


@dataclass
class Contest:
    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    target: str = ""
    # How far a peer's result may be from ours, if they can be compared.
    tolerance: float | None = None
    # Whether the jobs return the seconds that count.
    self_timed: bool = False


def peer_figures(evaluator: Any, truth: Any, rows: Any) -> list[float]:
    evaluation = evaluator(truth, truth.loadRes(rows), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return list(evaluation.stats[:12])


def evaluation() -> Iterator[Contest]:
    path = Path("coco-val.json")
    rows = detections(write_annotations(path, 5000, 25), 5000, 100)
    tensor = torch.from_numpy(rows).float()
    array = np.column_stack([rows[:, 0] + 1, rows[:, 3:], rows[:, 2], rows[:, 1] + 1])
    ops.read_annotations(str(path))
    peers = {
        name: partial(peer_figures, evaluator, reader(str(path)), array)
        for name, (reader, evaluator) in EVALUATORS.items()
    }
    target = "50x pycocotools, 2x faster-coco-eval"
    yield Contest(
        "evaluate 5,000 images", lambda: ops.evaluate([tensor]), dict(peers), target, 1e-6
    )
    yield Contest("write their predictions.json", lambda: ops.write([tensor], "out.json"), {})


def reading() -> Iterator[Contest]:
    path = "coco-train.json"
    if not Path(path).exists():
        write_annotations(Path(path), 118_000, 27)
    peers = {name: partial(reader, path) for name, (reader, _) in EVALUATORS.items()}
    name = f"read {Path(path).stat().st_size / 1e6:.0f} MB of annotations"
    yield Contest(name, partial(ops.read_annotations, path), dict(peers), "seconds")


def random_boxes(*shape: int) -> Any:
    return torch.cat([0.2 + 0.6 * torch.rand(*shape, 2), 0.02 + 0.4 * torch.rand(*shape, 2)], -1)


def loss_contest(name: str, layers: int, queries: int, width: int, objects: int) -> Contest:
    images = 8
    logits = (torch.randn(layers, images, queries, width) - 3).requires_grad_()
    boxes = random_boxes(layers, images, queries).requires_grad_()
    counts = torch.randint(1, 2 * objects, (images,)).tolist()
    labels, truth = torch.randint(80, (sum(counts),)), random_boxes(sum(counts))
    targets = [
        {"class_labels": some_labels, "boxes": some_boxes}
        for some_labels, some_boxes in zip(labels.split(counts), truth.split(counts), strict=True)
    ]
    # Each layer is a leaf, so that neither side pays for slicing.
    heads = [[t.detach().requires_grad_() for t in stack] for stack in (logits, boxes)]
    detr = transformers.DetrConfig(num_labels=width - 1, auxiliary_loss=True, decoder_layers=layers)
    rt_detr = RTDetrLoss(transformers.RTDetrConfig(num_labels=width))
    numbers = dict(class_weight=1.0, l1_weight=5.0, giou_weight=2.0, no_object_weight=0.1)
    numbers |= dict(l1_cost=5.0, giou_cost=2.0, alpha=0.75, gamma=2.0)
    numbers["class_cost"] = 1.0 if name == "softmax" else 2.0

    def backward(loss: Any) -> float:
        torch.autograd.grad(loss, heads[0] + heads[1])
        return float(loss.detach())

    def ours() -> float:
        return backward(ops.loss(*heads, truth, labels, counts, name, numbers)["loss"])

    def python() -> float:
        if name == "softmax":
            last_logits, last_boxes = heads[0][-1], heads[1][-1]
            return backward(
                ForObjectDetectionLoss(last_logits, targets, "cpu", last_boxes, detr, *heads)[0]
            )
        *earlier, last = ({"logits": a, "pred_boxes": b} for a, b in zip(*heads, strict=True))
        return backward(sum(rt_detr(last | {"auxiliary_outputs": earlier}, targets).values()))

    title = f"{name} loss, {layers} x {queries} queries, {objects} objects an image"
    return Contest(title, ours, {"transformers": python}, "2x", 1e-3)


def losses() -> Iterator[Contest]:
    """It must come last, since it changes settings of the process."""
    torch.manual_seed(0)
    # Threads that share such small tensors time the scheduler more than the code.
    torch.set_num_threads(1)
    # As in ckpt-train, and for both sides, freed memory is kept for the next step.
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(mmap_max, 0)
    ctypes.CDLL(None).mallopt(trim_threshold, -1)
    yield loss_contest("softmax", 6, 100, 92, 7)
    yield loss_contest("varifocal", 7, 300, 80, 7)
    yield loss_contest("varifocal", 7, 300, 80, 50)


def loading() -> Iterator[Contest]:
    detection_loading.prepare()
    peers = {
        name: partial(detection_loading.torchvision_epoch, decode)
        for name, decode in detection_loading.DECODERS.items()
    }
    ours = partial(detection_loading.our_epoch, BIN / "ckpt-train")
    name = f"load and augment {detection_loading.IMAGES} photos"
    yield Contest(name, ours, dict(peers), "2x", self_timed=True)


def measure(job: Callable[[], Any], self_timed: bool) -> tuple[float, Any]:
    """The median of the runs that fit in two seconds, which is one run for the slowest peers."""
    gc.collect()
    gc.freeze()  # Or each Python peer would pay for scanning the others' objects.
    times: list[float] = []
    while sum(times) < 2:
        result = None
        start = time.perf_counter()
        result = job()
        times.append(result if self_timed else time.perf_counter() - start)
    return statistics.median(times), result


def report(contest: Contest) -> str:
    seconds, expected = measure(contest.ours, contest.self_timed)
    cells = []
    for name, job in contest.peers.items():
        peer_seconds, result = measure(job, contest.self_timed)
        if contest.tolerance:
            np.testing.assert_allclose(result, expected, 0, contest.tolerance, err_msg=name)
        cells.append(f"{name}: {peer_seconds:.3g} s, **{peer_seconds / seconds:.3g}x**")
    return f"| {contest.name} | {seconds:.3g} s | {'<br>'.join(cells)} | {contest.target} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="where the inputs are kept")
    parser.add_argument("words", nargs="*", help="run only the parts whose names have one")
    arguments = parser.parse_args()
    parts = [
        part
        for part in (evaluation, reading, loading, losses)
        if any(word in f"detection {part.__name__}" for word in arguments.words or [""])
    ]
    arguments.data.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.data)
    if parts:
        print("\n| job | ckpt | peer, and its time over ours | target |\n|---|---|---|---|")
    for part in parts:
        with contextlib.redirect_stdout(io.StringIO()):
            lines = [report(contest) for contest in part()]
        print(*lines, sep="\n", flush=True)


if __name__ == "__main__":
    main()
