"""Measure how each tool's CPU time grows with ten times the tensors, and ten times the bytes."""

import argparse
import json
import os
import random
import resource
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

# Each is a count of tensors and their length, and then the same ten times over.
AXES = {
    "tensors": [(10_000, 16), (100_000, 16)],
    "bytes": [(8, 1_250_000), (8, 12_500_000)],
}
PREPARATION = [
    "ckpt-convert a.safetensors -o a.pt",
    "ckpt-convert b.safetensors -o b.pt",
    "ckpt-edit b.pt --keep 'body.*' --strip-prefix body. -o donor.pt",
    "ckpt-edit a.pt --rename part piece -o renamed.pt",
    "ckpt-merge a.pt donor.pt -o graft.pt",
    "ckpt-convert a.pt --shard-size 20MB -o shards",
    "ckpt-pack a.pt -o a.ckz",
]
JOBS = [
    "ckpt-ls --stats a.pt",
    "ckpt-ls --tree a.safetensors",
    "ckpt-hash a.pt",
    "ckpt-hash shards",
    "ckpt-verify a.pt --like b.pt",
    "ckpt-verify graft.pt --base a.pt --donor donor.pt",
    "ckpt-diff a.pt b.pt",
    "ckpt-diff a.pt renamed.pt",
    "ckpt-merge a.pt donor.pt -o out.pt",
    "ckpt-merge a.pt b.pt --method average -o out.pt",
    "ckpt-edit a.pt --rename part piece --drop 'head.*' -o out.pt",
    "ckpt-edit donor.pt --fit a.pt -o out.pt",
    "ckpt-edit a.pt --split part0 0 q,k -o out.pt",
    "ckpt-convert a.pt --cast bf16 -o out.safetensors",
    "ckpt-convert a.pt --weights-only -o out.pt",
    "ckpt-convert cut.pt --salvage -o out.pt",
    "ckpt-pack a.pt -o out.ckz",
    "ckpt-pack b.pt --base a.ckz -o out.ckz",
    "ckpt-unpack a.ckz -o out.pt",
]


def write_weights(path: str, count: int, length: int) -> None:
    """Half of the tensors are the body, and half the head."""
    rng, size = random.Random(path), 4 * length
    header = {}
    for i in range(count):
        key = f"body.layers.{i // 4}" if i < count // 2 else f"head.blocks.{i // 4}"
        offsets = [i * size, (i + 1) * size]
        entry = {"dtype": "F32", "shape": [length], "data_offsets": offsets}
        header[f"{key}.part{i % 4}.weight"] = entry
    text = json.dumps(header).encode()
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _ in range(count):
            values = bytearray(rng.randbytes(size))
            values[3::4] = b"\x3c" * length  # Keeps them finite, and near 0.01.
            file.write(values)


def cpu_seconds(command: str) -> float:
    for output in Path().glob("out.*"):
        output.unlink()
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(shlex.split(command), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if done.returncode != (1 if command.startswith("ckpt-diff") else 0):
        sys.exit(f"{command} failed:\n{done.stderr.decode()}")
    return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)


def measure(count: int, length: int, repeats: int) -> list[float]:
    folder = tempfile.mkdtemp(dir=".")
    os.chdir(folder)
    try:
        for name in ("a.safetensors", "b.safetensors"):
            write_weights(name, count, length)
        for command in PREPARATION:
            cpu_seconds(command)
        os.truncate(shutil.copy("a.pt", "cut.pt"), os.path.getsize("a.pt") * 3 // 4)
        return [min(cpu_seconds(job) for _ in range(repeats)) for job in JOBS]
    finally:
        os.chdir("..")
        shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="where the inputs are made")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    arguments.data.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.data)
    columns = []
    for sizes in AXES.values():
        small, large = (measure(*size, arguments.repeats) for size in sizes)
        columns.append([f"{b:.2f} s, {b / a:.1f}x" for a, b in zip(small, large, strict=True)])
    print("| command |", " | ".join(f"10x the {axis}" for axis in AXES), "|\n|---|---|---|")
    for job, *cells in zip(JOBS, *columns, strict=True):
        print(f"| `{job}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
