"""Runs the fuzz targets in turns until each has had its CPU time, and prints the totals.

FOLDER keeps the corpus, the totals and the findings, so a later run goes on from there.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

from seeds import seeds

TURN_SECONDS = 60
LIMITS = ["-max_len=16384", "-timeout=10", "-rss_limit_mb=2048", "-malloc_limit_mb=1024"]


def take_turn(fuzzer, folder, target, seconds):
    """Returns the executions and the CPU seconds. Saving syncs, so files are kept in memory."""
    arguments = [fuzzer, f"--target={target}", f"-max_total_time={seconds}", *LIMITS]
    arguments += ["-print_final_stats=1", f"-artifact_prefix={folder}/findings/{target}-"]
    log, before = folder / f"{target}.log", os.times()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, log.open("w") as output:
        environment = os.environ | {"TMPDIR": scratch, "UBSAN_OPTIONS": "print_stacktrace=1"}
        done = subprocess.run([*arguments, folder / target], stderr=output, env=environment)
    executions = re.search(rb"number_of_executed_units: (\d+)", log.read_bytes())
    spent = sum(os.times()[2:4]) - sum(before[2:4])
    return int(executions[1]) if executions else 0, spent, done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fuzzer")
    parser.add_argument("folder", type=Path)
    parser.add_argument("targets", nargs="*", help="all by default")
    parser.add_argument("--seconds", type=int, default=600, help="the total for each target")
    options = parser.parse_intermixed_args()
    folder = options.folder
    targets = options.targets or subprocess.check_output([options.fuzzer], text=True).split()

    for name in ["findings", *targets]:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for target, data in seeds():
        if target in targets:
            (folder / target / hashlib.sha1(data).hexdigest()).write_bytes(data)
    ledger = folder / "totals.json"
    totals = {target: {"executions": 0, "seconds": 0} for target in targets}
    totals |= json.loads(ledger.read_text()) if ledger.exists() else {}

    failed = []
    while due := [t for t in targets if t not in failed and totals[t]["seconds"] < options.seconds]:
        target = min(due, key=lambda name: totals[name]["seconds"])
        seconds = min(TURN_SECONDS, options.seconds)
        executions, spent, passed = take_turn(options.fuzzer, folder, target, seconds)
        totals[target]["executions"] += executions
        totals[target]["seconds"] += spent
        ledger.write_text(json.dumps(totals, indent=1))
        if not passed:
            failed.append(target)

    for target in targets:
        verdict = f"a finding: see {folder / target}.log" if target in failed else "ok"
        print(
            "{:12} {executions:>12,} runs {seconds:5.0f} s ".format(target, **totals[target]),
            verdict,
        )
    raise SystemExit(1 if failed else 0)


if __name__ == "__main__":
    main()
