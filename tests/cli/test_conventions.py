"""What every tool has in common."""

import os
import re
import shutil
import signal
import subprocess

import pytest
import torch

from tools import (
    BIN,
    CORPUS,
    ROOT,
    TESTDATA,
    command,
    on_terminal,
    run,
    run_the_examples_of,
    sparse_safetensors,
)

TOOLS = sorted(path.name.removeprefix("ckpt-") for path in BIN.glob("ckpt-*"))


@pytest.mark.parametrize("tool", TOOLS)
def test_help_version_and_usage(tool):
    assert re.fullmatch(rf"ckpt-{tool} \d+\.\d+\.\d+\n", run(tool, "--version").stdout)
    assert "--help" in run(tool, status=2).stderr
    run(tool, "a", "b", "--nonsense", status=2)


@pytest.mark.parametrize("tool", TOOLS)
def test_the_man_page_has_the_options_that_help_has(tool):
    def options(lines):
        return {name for line in lines for name in re.findall(r"(?<![\w-])--?[a-z][a-z-]*", line)}

    page = (ROOT / "man" / f"ckpt-{tool}.1").read_text()
    tags = re.findall(r"^\.TP\n(\.B.*)", page.replace("\\-", "-"), re.MULTILINE)
    assert options(tags) == options(
        re.findall(r"^  (-\S+(?:(?: [A-Z]+,)? --\S+)?)", run(tool, "--help").stdout, re.MULTILINE)
    )
    assert ".SH EXIT STATUS" in page and ".SH EXAMPLES" in page


def test_a_terminal_gets_alignment_and_colour():
    listing = command("ls", CORPUS / "state_dict.pt")
    assert "\x1b[36mfloat32" in on_terminal(listing)
    plain = on_terminal(listing, NO_COLOR="1")
    assert "\x1b" not in plain and "\t" not in plain
    assert len({line.index("float32") for line in plain.splitlines() if "float32" in line}) == 1


def test_a_long_job_shows_progress_on_a_terminal_only():
    sparse_safetensors("big", {"w": 1 << 30})
    slow = ("hash", "--algo", "sha256", "-j", 1, "big")
    assert re.search(r"\[#*-*\] +\d+%", on_terminal(command(*slow)))
    assert run(*slow).stderr == ""


def test_keys_cannot_steer_a_terminal():
    key = "a\x1b[2J\r\x9b\u202e.w"
    torch.save({key: torch.tensor([torch.nan]), "b.w": torch.ones(2)}, "a.pt")
    torch.save({"x.y": torch.ones(3)}, "b.pt")
    for arguments in (
        ("ls", "a.pt"),
        ("ls", "--tree", "a.pt"),
        ("ls", "--json", "a.pt"),
        ("ls", "a.pt:absent"),
        ("hash", "--tensors", "a.pt"),
        ("diff", "a.pt", "b.pt"),
        ("verify", "a.pt"),
        ("merge", "-n", "a.pt", "a.pt"),
    ):
        shown = on_terminal(command(*arguments), NO_COLOR="1").replace("\r\n", "\n")
        assert "[2J" in shown and not set(shown) & set("\x1b\r\x9b\u202e")


def test_a_closed_pipe_ends_a_tool_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        command("ls", CORPUS / "timm_vit.pth"),
        stdout=writing,
        stderr=subprocess.PIPE,
        restore_signals=False,
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


def test_a_full_standard_output_is_trouble():
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            command("hash", CORPUS / "legacy.pt"), stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 2 and b"standard output" in done.stderr


@pytest.mark.parametrize("tool", sorted(set(TOOLS) - {"export", "train"}))
def test_the_man_pages_examples_run(tool):
    shutil.copytree(TESTDATA / "demo", ".", dirs_exist_ok=True)
    run_the_examples_of(tool)
