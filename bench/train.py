"""Time ckpt-train beside two Python loops, and print a Markdown table."""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass
class Job:
    name: str
    # `start`, `step`, `epoch` or `stall`
    figure: str
    model: str
    batch: int
    steps: int
    target: str = ""
    # The size of the photos and of their crops, for classification
    photos: tuple[int, int, int] | None = None
    save_every: int = 0
    amp: str = "off"
    channels_last: bool = False


LARGE, IMAGENET = (2048, 1536, 128), (500, 375, 128)
JOBS = {
    "cpu": [
        Job("first step, small CNN", "start", "cnn", 8, 1, "4x plain"),
        Job("first step, ResNet-18", "start", "resnet18", 2, 1, "4x plain"),
        Job("step, small MLP", "step", "mlp", 32, 1000, "2x plain"),
        Job("step, small CNN", "step", "cnn", 8, 500, "2x plain"),
        Job("step, small GPT-2", "step", "tiny-gpt", 4, 200, "2x plain"),
        Job("epoch, 3-megapixel JPEGs", "epoch", "cnn", 16, 12, "2x plain", LARGE),
        Job("epoch, 500x375 JPEGs", "epoch", "cnn", 16, 50, "", IMAGENET),
        Job("step, ResNet-18", "step", "resnet18", 16, 3, "1x tuned"),
        Job("step, GPT-2", "step", "gpt2", 1, 2, "1x tuned"),
        Job("stall of a save, ResNet-18", "stall", "resnet18", 4, 8, "2x plain", save_every=4),
        Job("epoch with saves, ResNet-18", "epoch", "resnet18", 4, 8, save_every=4),
    ],
    "cuda": [
        Job("step, small GPT-2", "step", "tiny-gpt", 4, 100),
        Job("step, ResNet-50 at 16", "step", "resnet50", 16, 20, "", None, 0, "bfloat16", True),
        Job("step, ResNet-50 at 256", "step", "resnet50", 256, 8, "", None, 0, "bfloat16", True),
        Job("step, GPT-2 at 32", "step", "gpt2", 32, 20, amp="bfloat16"),
        Job("epoch, 3-megapixel JPEGs", "epoch", "resnet18", 32, 64, "", LARGE, amp="bfloat16"),
        Job("stall of a save, ResNet-50", "stall", "resnet50", 64, 32, "", None, 32, "bfloat16"),
    ],
}


def prepare(job: Job) -> None:
    size = job.photos[2] if job.photos else 0
    program = f"{job.model}_{size}.pt2"
    if not Path(program).exists():
        export = [sys.executable, str(shutil.which("ckpt-export")), "-o", program]
        subprocess.run(
            [*export, f"{HERE}/train_models.py:to_export", job.model, str(size)], check=True
        )
    samples = job.batch * job.steps
    data: dict[str, object] = {
        "train": f"{job.model}_{samples}.safetensors",
        "batch_size": job.batch,
    }
    if job.photos:
        data["train"] = f"photos_{samples}_{job.photos[0]}_{job.photos[1]}"
        data |= {"image_size": size, "crop_scale": [0.25, 1], "flip": True}
    if not Path(str(data["train"])).exists():
        subprocess.run([sys.executable, HERE / "train_models.py", str(data["train"])], check=True)
    train = {
        "epochs": 1 if job.figure == "start" else 4,
        "clip_norm": 1,
        "ema_decay": 0.999,
        "amp": job.amp,
        "channels_last": job.channels_last,
        "save_every_steps": job.save_every,
        "save_every_epochs": 1000,
        "best_metric": "none",
    }
    task = "classification" if job.photos else "loss"
    config = {"task": task, "model": {"program": program}, "data": data, "train": train}
    Path("config.json").write_text(json.dumps(config))


def measure(job: Job, command: list[str]) -> tuple[float, float]:
    """Seconds, by when the line of each epoch arrives, and peak megabytes."""
    shutil.rmtree("out", ignore_errors=True)
    os.sync()
    began = time.perf_counter()
    with open("errors.txt", "w") as errors:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors)
    assert process.stdout
    ends = [time.perf_counter() for _ in process.stdout]
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command} failed:\n{Path('errors.txt').read_text()}")
    if job.figure == "start":
        seconds = ends[0] - began
    elif job.figure == "stall":
        waits = re.findall(r"training waited (\S+) s", Path("out/train.log").read_text())
        seconds = statistics.median(map(float, waits))
    else:
        seconds = statistics.median(b - a for a, b in pairwise(ends))
    return seconds / (job.steps if job.figure == "step" else 1), usage.ru_maxrss * 1024 / 1e6


def report(job: Job, device: str, repeats: int) -> str:
    prepare(job)
    peer = [sys.executable, str(HERE / "train_peer.py"), "config.json", job.model, device]
    ours = ["ckpt-train", "-c", "config.json", "-o", "out", "--device", device]
    commands = [ours, [*peer, "plain"], [*peer, "tuned"]]
    rounds = [[measure(job, command) for command in commands] for _ in range(repeats)]
    best = [min(results) for results in zip(*rounds, strict=True)]
    cells = [f"{seconds * 1000:.4g} ms, {megabytes:.0f} MB" for seconds, megabytes in best]
    for i in (1, 2):
        cells[i] += f", **{best[i][0] / best[0][0]:.2f}x**"
    return f"| {job.name} | {' | '.join(cells)} | {job.target} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="where the inputs are kept")
    parser.add_argument("--device", choices=JOBS, default="cpu")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("words", nargs="*", help="run only the jobs whose names have one")
    arguments = parser.parse_args()
    words = arguments.words
    jobs = [
        job
        for job in JOBS[arguments.device]
        if any(w in f"train {job.name}" for w in words or [""])
    ]
    (arguments.data / "train").mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.data / "train")
    if jobs:
        print(
            "\n| job | ckpt-train | plain Python | tuned Python | target |\n|---|---|---|---|---|"
        )
    for job in jobs:
        print(report(job, arguments.device, arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
