"""The packages in a minimal Debian, which debootstrap makes. It takes root."""

import os
import platform
import shutil
import sys
from pathlib import Path

import pytest
from installed import MAIN_JOB, TOOLS, call, check_graft, make_packages

from tools import ROOT, TESTDATA

RELEASE = platform.freedesktop_os_release()
pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or RELEASE["ID"] != "debian" or not shutil.which("debootstrap"),
    reason="it needs Debian, debootstrap and root",
)
INSTALL = "apt-get update && apt-get install -y --no-install-recommends"
EVERY_TOOL = " && ".join(f"{tool} --version" for tool in TOOLS)


@pytest.fixture(scope="module")
def minimal_debian(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debian")
    folder.chmod(0o755)
    call("debootstrap", "--variant=minbase", RELEASE["VERSION_CODENAME"], folder)
    assert not list(folder.rglob("libisal*"))
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def inside(minimal_debian):
    """Runs a command in /job of a fresh copy, which is `root` here. Its /proc ends with it."""
    call("cp", "-a", minimal_debian, "root")
    shutil.copytree(TESTDATA / "demo", "root/job")
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive"}
    namespace = ["unshare", "--pid", "--fork", "--mount-proc", "--root=root", "--wd=/job"]
    yield lambda line: call(*namespace, "sh", "-ec", line, env=environment)
    shutil.rmtree("root")


def test_the_tarball(inside):
    make_packages("TGZ", "root/job")
    unpack = "tar -xf ckpt-*.tar.gz -C /opt; PATH=$(echo /opt/ckpt-*/bin)"
    check_graft(inside(f"{unpack}; {EVERY_TOOL} && {MAIN_JOB}"), "root/job")


def test_the_debs(inside):
    make_packages("DEB", "root/job")
    check_graft(inside(f"{INSTALL} ./ckpt_*.deb && {EVERY_TOOL} && {MAIN_JOB}"), "root/job")
    shutil.copytree(ROOT / "docs/examples/graft", "root/job/project")
    inside(f"rm init.pth; {INSTALL} ./libckpt-dev_*.deb g++ cmake make")
    inside("cmake -S project -B build; cmake --build build")
    check_graft(inside("build/graft coco.pth distilled.pt init.pth"), "root/job")


def test_pip_with_nothing_but_a_compiler_and_without_root(inside):
    call("git", "clone", ROOT, "root/job/ckpt")
    wheels = ["scikit-build-core", "cmake", "ninja"]
    call(sys.executable, "-m", "pip", "download", "--dest", "root/job/wheels", *wheels)
    inside(f"{INSTALL} g++ python3-venv; useradd --create-home user; chown -R user /job")
    before = Path("root/var/lib/dpkg/status").read_bytes()
    install = "python3 -m venv venv && venv/bin/pip install --no-index --find-links wheels ./ckpt"
    install += " --config-settings cmake.build-type=None"  # Not optimising saves minutes.
    job = f". venv/bin/activate && {EVERY_TOOL} && {MAIN_JOB}"
    check_graft(inside(f"su user -c '{install} && {job}'"), "root/job")
    assert Path("root/var/lib/dpkg/status").read_bytes() == before
