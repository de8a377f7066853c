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


@dataclass(order=True)
class Timing:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.megabytes:.0f} MB"


def execute(run: Run, status: int, prefix: list[str]) -> float:
    for output in Path().glob("out*"):
        shutil.rmtree(output) if output.is_dir() else output.unlink()
    os.sync()
    commands = [prefix + shlex.split(command) for command in run]
    start = time.perf_counter()
    for command in commands:
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        if done.returncode not in (0, status):
            sys.exit(f"{shlex.join(command)} failed:\n{done.stderr.decode()}")
    return time.perf_counter() - start


def measure(run: Run, status: int, repeats: int) -> Timing:
    """The first run warms the page cache and gives the peak memory."""
    memory = Path("memory.txt")
    memory.write_text("")
    execute(run, status, ["time", "--quiet", "--append", "-o", str(memory), "-f", "%M"])
    seconds = statistics.median(execute(run, status, []) for _ in range(repeats))
    return Timing(seconds, max(map(int, memory.read_text().split())) * 1024 / 1e6)


def report(job: Job, repeats: int) -> str:
    missing = [name for name in job.inputs if not Path(name).exists()]
    if missing:
        subprocess.run([sys.executable, INPUTS, *missing], check=True)
    execute(job.prepare, 0, [])
    ours = measure(job.ours, job.status, repeats + 2)
    peers = []
    for name, runs in job.peers.items():
        best = min(measure(run, job.status, repeats) for run in runs)
        peers.append(f"{name}: {best}, **{best.seconds / ours.seconds:.3g}x**")
    return f"| {job.name} | {ours} | {'<br>'.join(peers)} | {job.target} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="where the inputs are kept")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("words", nargs="*", help="run only the jobs whose names have one")
    arguments = parser.parse_args()
    arguments.data.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.data)
    print("| job | ckpt | peer, and its time over ours | target |\n|---|---|---|---|")
    for job in JOBS:
        if not arguments.words or any(word in job.name for word in arguments.words):
            print(report(job, arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
