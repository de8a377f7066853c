"""pip and FetchContent, which compile the library again. By URL, they take the last commit."""

import sys
from pathlib import Path

import pytest
from installed import call, check_needs_only_the_c_library, check_the_example_project, check_tools

from tools import ROOT


@pytest.fixture
def commit():
    return call("git", "-C", ROOT, "rev-parse", "HEAD").strip()


@pytest.mark.parametrize("source", ["checkout", "url"])
def test_pip(source, commit):
    call(sys.executable, "-m", "venv", "venv")
    call("venv/bin/pip", "install", ROOT if source == "checkout" else f"git+file://{ROOT}@{commit}")
    check_tools("venv")
    check_needs_only_the_c_library("venv")
    call("venv/bin/pip", "uninstall", "--yes", "ckpt")
    assert not [path for path in Path("venv").rglob("*ckpt*") if path.is_file()]


def test_fetch_content(commit):
    check_the_example_project(f"-DCKPT_URL=file://{ROOT}", f"-DCKPT_COMMIT={commit}")
    assert not list(Path("project").rglob("ckpt-merge"))
    call("cmake", "--install", "project/build", "--prefix", "prefix")
    assert not Path("prefix").exists()
