"""Pack and unpack real weights beside ZipNN and zstd, and print Markdown tables."""

import filecmp
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from jobs import PYTHON
from run import Timing, execute, is_chosen, measure, parse_arguments

HERE = Path(__file__).resolve().parent
PEER = f"{PYTHON} {shlex.quote(str(HERE / 'pack_peer.py'))}"
CORES = len(os.sched_getaffinity(0))

# Name, file, and the dtype that ZipNN is told.
WHOLE = [
    ("GPT-2", "gpt2.safetensors", "float32"),
    ("ResNet-50", "resnet50.safetensors", "float32"),
    ("SmolLM2-135M, bfloat16", "smollm2.safetensors", "bfloat16"),
    ("ResNet-18 with Adam state", "epoch2.pth", "float32"),
]
# Name, file and base.
DELTAS = [
    ("next epoch, weights alone", "weights2.pth", "weights1.pth"),
    ("next epoch, with Adam state", "epoch2.pth", "epoch1.pth"),
    ("frozen backbone", "frozen.pth", "resnet18.safetensors"),
]


@dataclass
class Result:
    size: int
    pack: Timing
    unpack: Timing


def round_trip(file: str, pack: str, unpack: str, repeats: int) -> Result:
    """`pack` writes `out`. `unpack` reads that as `packed`, and writes `out`."""
    packing = measure([[pack]], 0, repeats)
    size = Path("out").rename("packed").stat().st_size
    unpacking = measure([[unpack]], 0, repeats)
    if not filecmp.cmp("out", file, shallow=False):
        sys.exit(f"{unpack} did not give back {file}")
    Path("packed").unlink()
    Path("out").unlink()
    return Result(size, packing, unpacking)


def ours(file: str, repeats: int, options: str = "") -> Result:
    pack = f"ckpt-pack {file} -o out {options}"
    return round_trip(file, pack, "ckpt-unpack packed -o out", repeats)


def zipnn(file: str, dtype: str, repeats: int) -> Result:
    """The best of each figure, in one call or streaming."""
    results = [
        round_trip(
            file,
            f"{PEER} pack {way} {dtype} {file} out",
            f"{PEER} unpack {way} {dtype} packed out",
            repeats,
        )
        for way in ("whole", "stream")
    ]
    return Result(
        min(result.size for result in results),
        min((result.pack for result in results), key=lambda timing: timing.seconds),
        min((result.unpack for result in results), key=lambda timing: timing.seconds),
    )


def zstd(file: str, repeats: int) -> Result:
    return round_trip(file, f"zstd -3 -T{CORES} {file} -o out", "zstd -d packed -o out", repeats)


def share(size: int, file: str) -> str:
    return f"{100 * size / Path(file).stat().st_size:.2f}%"


def label(name: str, file: str) -> str:
    return f"{name}, {Path(file).stat().st_size / 1e6:.0f} MB"


def cell(timing: Timing, own: Timing | None = None) -> str:
    text = f"{timing.seconds:.3g} s, {timing.megabytes:.0f} MB"
    if own is None:
        return text
    synced = timing.synced_seconds / own.seconds
    return f"{text}, **{timing.seconds / own.seconds:.3g}x**, synced {synced:.3g}x"


def report_whole(name: str, file: str, dtype: str, repeats: int) -> None:
    own = ours(file, repeats)
    figures = f"{share(own.size, file)} | {cell(own.pack)} | {cell(own.unpack)}"
    print(f"| {label(name, file)} | ckpt | {figures} |")
    for tool, peer in (("ZipNN", zipnn(file, dtype, repeats)), ("zstd -3", zstd(file, repeats))):
        times = f"{cell(peer.pack, own.pack)} | {cell(peer.unpack, own.unpack)}"
        print(f"| | {tool} | {share(peer.size, file)} | {times} |", flush=True)


def report_delta(name: str, file: str, base: str, repeats: int) -> None:
    execute([f"ckpt-pack {file} -o out"], 0, [])
    alone = share(Path("out").stat().st_size, file)
    delta = ours(file, repeats, f"--base {base}")
    figures = f"{share(delta.size, file)} | {cell(delta.pack)} | {cell(delta.unpack)}"
    print(f"| {label(name, file)} | {alone} | {figures} |", flush=True)


def main() -> None:
    arguments = parse_arguments(__doc__)
    whole = [job for job in WHOLE if is_chosen(f"pack {job[0]}", arguments.words)]
    deltas = [job for job in DELTAS if is_chosen(f"pack a delta: {job[0]}", arguments.words)]
    if not whole and not deltas:
        return
    folder = arguments.data / "pack"
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    if not Path("complete").exists():
        subprocess.run([sys.executable, HERE / "pack_inputs.py"], check=True)
    if whole:
        print("| file | tool | size | pack | unpack |\n|---|---|---|---|---|")
        for job in whole:
            report_whole(*job, arguments.repeats)
        start = measure([[f"{PYTHON} -c 'import zipnn'"]], 0, arguments.repeats)
        print(f"\nOf each of ZipNN's times, {start.seconds:.3g} s are its import.\n")
    if deltas:
        print("| file | packed alone | as a delta | pack | unpack |\n|---|---|---|---|---|")
        for job in deltas:
            report_delta(*job, arguments.repeats)
        trained = share(Path("trained-part.pth").stat().st_size, "frozen.pth")
        print(f"\nThe trained part is {trained} of the file with the frozen backbone.")


if __name__ == "__main__":
    main()
