"""Time whole processes beside their peers, and print a Markdown table."""

import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from jobs import JOBS, Job, Run

INPUTS = Path(__file__).resolve().with_name("inputs.py")


@dataclass
class Timing:
    seconds: float
    # Until what it wrote is on disk too. Only our tools wait for that themselves.
    synced_seconds: float
    megabytes: float = 0


def execute(run: Run, status: int, prefix: list[str]) -> Timing:
    for output in Path().glob("out*"):
        shutil.rmtree(output) if output.is_dir() else output.unlink()
    os.sync()
    commands = [prefix + shlex.split(command) for command in run]
    start = time.perf_counter()
    for command in commands:
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        if done.returncode not in (0, status):
            sys.exit(f"{shlex.join(command)} failed:\n{done.stderr.decode()}")
    seconds = time.perf_counter() - start
    os.sync()
    return Timing(seconds, time.perf_counter() - start)


def trial(run: Run, status: int) -> Timing:
    memory = Path("memory.txt")
    memory.write_text("")
    timing = execute(run, status, ["time", "--quiet", "--append", "-o", str(memory), "-f", "%M"])
    timing.megabytes = max(map(int, memory.read_text().split())) * 1024 / 1e6
    return timing


def measure(ways: list[Run], status: int, repeats: int) -> Timing:
    """A trial of each way finds the fastest, and its peak memory."""
    trials = [(trial(run, status), run) for run in ways]
    best, run = min(trials, key=lambda pair: pair[0].seconds)
    timings = [execute(run, status, []) for _ in range(repeats)] or [best]
    return Timing(
        statistics.median(timing.seconds for timing in timings),
        statistics.median(timing.synced_seconds for timing in timings),
        best.megabytes,
    )


def report(job: Job, repeats: int) -> str:
    missing = [name for name in job.inputs if not Path(name).exists()]
    if missing:
        subprocess.run([sys.executable, INPUTS, *missing], check=True)
    execute(job.prepare, 0, [])
    ours = measure([job.ours], job.status, repeats)
    peers = []
    for name, ways in job.peers.items():
        peer = measure(ways, job.status, 0 if job.has_slow_peer else repeats)
        ratio = f"**{peer.seconds / ours.seconds:.3g}x**"
        if job.writes:
            ratio += f", synced {peer.synced_seconds / ours.seconds:.3g}x"
        peers.append(f"{name}: {peer.seconds:.3g} s, {peer.megabytes:.0f} MB, {ratio}")
    figures = f"{ours.seconds:.3g} s, {ours.megabytes:.0f} MB"
    return f"| {job.name} | {figures} | {'<br>'.join(peers)} | {job.target} |"


def parse_arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="where the inputs are kept")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("words", nargs="*", help="run only the jobs whose names have one")
    return parser.parse_args()


def is_chosen(name: str, words: list[str]) -> bool:
    return not words or any(word in name for word in words)


def main() -> None:
    arguments = parse_arguments(__doc__)
    arguments.data.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.data)
    print("| job | ckpt | peer, and its time over ours | target |\n|---|---|---|---|")
    for job in JOBS:
        if is_chosen(job.name, arguments.words):
            print(report(job, arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
