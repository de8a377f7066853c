"""Running the tools, and where the test data is."""

import contextlib
import json
import os
import pty
import re
import struct
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("CKPT_BIN", ROOT / "build" / "bin"))
TESTDATA = ROOT / "testdata"
CORPUS = TESTDATA / "corpus"
PUBLIC = ROOT.parent / "shared" / "corpus" / "public"


def command(tool, *args):
    return [str(BIN / f"ckpt-{tool}"), *map(str, args)]


def run(tool, *args, status=0, **options):
    done = subprocess.run(
        command(tool, *args), capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def on_terminal(arguments, **environment):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | environment
    with subprocess.Popen(arguments, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while piece := os.read(ours, 65536):
                shown += piece
    os.close(ours)
    return shown.decode()


def run_the_examples_of(tool):
    page = (ROOT / "man" / f"ckpt-{tool}.1").read_text().partition(".SH EXAMPLES")[2]
    for escape, text in ((r"\-", "-"), (r"\(aq", "'"), (r"\(ha", "^"), (r"\e", "\\")):
        page = page.replace(escape, text)
    examples = re.findall(r"^ckpt-.*", page, re.MULTILINE)
    assert examples
    for example in examples:
        path = {"PATH": f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
        done = subprocess.run(example, shell=True, env=path, capture_output=True, text=True)
        assert done.returncode == (1 if tool == "diff" else 0), f"{example}: {done.stderr}"


def records(tool, *args, **options):
    lines = run(tool, *args, **options).stdout.split("\n")[:-1]
    return [line.split("\t") for line in lines]


def as_json(tool, *args, **options):
    return json.loads(run(tool, "--json", *args, **options).stdout)


def digest(*args):
    return run("hash", *args).stdout.split()[0]


def peak_megabytes(tool, *args):
    """Measured in a small parent, since a child starts with its parent's high-water mark."""
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    output = subprocess.check_output(["python3", "-c", script, *command(tool, *args)])
    return int(output) / 1000


def flip_a_bit_of(tensor, path):
    data = bytearray(Path(path).read_bytes())
    data[data.index(tensor.numpy().tobytes())] ^= 1
    Path(path).write_bytes(data)


def checkpoints_in(folder):
    names = [p.name.removesuffix(".expected.tsv") for p in sorted(folder.glob("*.expected.tsv"))]
    return [folder / name for name in names]


def sparse_safetensors(path, sizes):
    """A file of zeros that takes no disk space, but for the last byte of its first tensor."""
    header, end = {}, 0
    for key, size in sizes.items():
        header[key] = {"dtype": "U8", "shape": [size], "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header).encode()
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.seek(next(iter(sizes.values())) - 1, os.SEEK_CUR)
        file.write(b"\x07")
        file.truncate(8 + len(text) + end)


def has_written(pid):
    counters = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
    return int(counters["wchar"]) > 1 << 20


def kill_while_writing(signal, tool, *args):
    with subprocess.Popen(command(tool, *args)) as process:
        while not has_written(process.pid):
            assert process.poll() is None
        process.send_signal(signal)
    assert process.returncode == -signal
