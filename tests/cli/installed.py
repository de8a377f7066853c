"""Checks of ckpt where it has been installed."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tools import BIN, ROOT, TESTDATA, run

TOOLS = sorted(f"ckpt-{main.stem}" for main in (ROOT / "tools").glob("*.cc"))
MAIN_JOB = (
    "ckpt-merge coco.pth distilled.pt -o init.pth -f && "
    "ckpt-verify --strict init.pth --base coco.pth --donor distilled.pt"
)


def call(*arguments, **options):
    done = subprocess.run(
        list(map(str, arguments)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def check_graft(printed, folder="."):
    """The main job ran in `folder`, and gave what the tools that are being tested give."""
    assert "matched=10" in printed
    demo = TESTDATA / "demo"
    run("merge", demo / "coco.pth", demo / "distilled.pt", "-o", "expected.pth", "-f")
    assert Path(folder, "init.pth").read_bytes() == Path("expected.pth").read_bytes()


def check_tools(prefix, zsh="site-functions", man=".1"):
    prefix = Path(prefix).absolute()
    for tool in TOOLS:
        program = prefix / "bin" / tool
        assert program.read_bytes().startswith(b"\x7fELF"), "no script stands before a tool"
        assert call(program, "--version").startswith(tool)
        assert (prefix / "share/man/man1" / f"{tool}{man}").stat().st_size
        assert f" {tool}\n" in (prefix / "share/bash-completion/completions" / tool).read_text()
        assert f"#compdef {tool}\n" in (prefix / "share/zsh" / zsh / f"_{tool}").read_text()
    shutil.copytree(TESTDATA / "demo", ".", dirs_exist_ok=True)
    check_graft(call("/bin/sh", "-c", MAIN_JOB, env={"PATH": str(prefix / "bin")}))


def check_needs_only_the_c_library(prefix):
    prefix = Path(prefix).resolve()
    for tool in TOOLS:
        loaded = re.findall(r"(\S+) => (\S+)", call("ldd", prefix / "bin" / tool))
        outside = {name for name, path in loaded if prefix not in Path(path).resolve().parents}
        assert "libc.so.6" in outside and outside <= {"libc.so.6", "libm.so.6"}


def check_the_example_project(*settings):
    shutil.copytree(ROOT / "docs/examples/graft", "project")
    call("cmake", "-S", "project", "-B", "project/build", *settings)
    call("cmake", "--build", "project/build", "--parallel", len(os.sched_getaffinity(0)))
    demo = TESTDATA / "demo"
    check_graft(call("project/build/graft", demo / "coco.pth", demo / "distilled.pt", "init.pth"))


def make_packages(generator, folder="packages"):
    folder = Path(folder).absolute()
    call("cpack", "-G", generator, "-B", folder, cwd=BIN.parent)
    return folder
