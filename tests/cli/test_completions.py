"""The completions that the build wrote, with Tab pressed in real shells."""

import os
import pty
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest

from tools import BIN, run

COMPLETIONS = BIN.parent / "completions"
TOOLS = sorted(path.name for path in BIN.glob("ckpt-*"))

# Ctrl-T prints the line as completion left it, and clears it.
SETUPS = {
    "bash": (
        ["bash", "--norc", "--noprofile"],
        f"for f in {COMPLETIONS}/ckpt-*; do source $f; done; "
        r"""show() { printf '<%s>%s\n' "$READLINE_LINE" shown; READLINE_LINE=; }; """
        r"""bind -x '"\C-t": show'""",
    ),
    "zsh": (
        ["zsh", "-f"],
        f"fpath=({COMPLETIONS} $fpath); autoload compinit; compinit -u -D; bindkey -e; "
        r"""show() { printf '<%s>%s\n' "$BUFFER" shown; BUFFER=; }; """
        "zle -N show; bindkey '^T' show",
    ),
}


@pytest.fixture(params=SETUPS)
def completed(request):
    arguments, setup = SETUPS[request.param]
    if not shutil.which(arguments[0]):
        pytest.skip(f"{request.param} is not installed")
    ours, theirs = pty.openpty()
    environment = {"PATH": f"{BIN}:{os.environ['PATH']}", "TERM": "dumb", "HISTFILE": ""}
    shell = subprocess.Popen(
        ["setsid", "--ctty", *arguments],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=environment,
    )

    def answer_to(keys, pattern):
        os.write(ours, keys.encode())
        shown = ""
        while not (found := re.search(pattern, shown)):
            assert select.select([ours], [], [], 30)[0], shown
            shown += os.read(ours, 65536).decode()
        return found[1]

    answer_to(f"{setup}; PS1=$((6 * 7))'% '\n", "(42)")
    yield lambda line: answer_to(f"{line}\t\x14", r"<(.*)>shown").rstrip()
    shell.kill()
    shell.wait()
    os.close(ours)
    os.close(theirs)


def test_every_option_of_every_tool(completed):
    for tool in TOOLS:
        usage = run(tool.removeprefix("ckpt-"), "--help").stdout
        options = re.findall(r"^  (?:-\w(?: [A-Z]+)?, ?)?(--[\w-]+)", usage, re.MULTILINE)
        assert "--version" in options
        for option in options:
            if sum(other.startswith(option[:-1]) for other in options) == 1:
                assert completed(f"{tool} {option[:-1]}").rstrip("=") == f"{tool} {option}"


def test_values(completed):
    Path("last epoch.pth").touch()
    for line, rest in (
        ("ckpt-ls la", r"st\ epoch.pth"),
        ("ckpt-merge a b la", r"st\ epoch.pth"),
        ("ckpt-merge a b -o la", r"st\ epoch.pth"),
        ("ckpt-diff --html=la", r"st\ epoch.pth"),
        ("ckpt-hash --algo s", "ha256"),
        ("ckpt-hash --algo=x", "xh128"),
        ("ckpt-edit a --cast bf", "loat16"),
        ("ckpt-edit a --drop x --dro", "p"),
        ("ckpt-ls --depth la", ""),
        ("ckpt-ls --comp", ""),
    ):
        assert completed(line).rstrip("=") == line + rest
