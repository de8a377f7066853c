"""The ways to install what has been built. tests/packages has those that compile it again."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from installed import (
    call,
    check_needs_only_the_c_library,
    check_the_example_project,
    check_tools,
    make_packages,
)

from tools import BIN, CORPUS, ROOT, run

needs_torch = pytest.mark.skipif(not (BIN / "ckpt-train").exists(), reason="built without LibTorch")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that was moved afterwards."""
    folder = tmp_path_factory.mktemp("installed")
    # The list of what a real installation put where must outlive this one.
    manifest = BIN.parent / "install_manifest.txt"
    kept = manifest.exists() and manifest.rename(manifest.with_suffix(".kept"))
    try:
        call("cmake", "--install", BIN.parent, "--prefix", folder / "first")
    finally:
        manifest.unlink(missing_ok=True)
        if kept:
            kept.rename(manifest)
    yield (folder / "first").rename(folder / "my prefix")
    shutil.rmtree(folder)


def test_cmake_install(prefix):
    check_tools(prefix)
    assert (prefix / "share/man/man7/ckpt.7").exists()
    assert not list(prefix.rglob("libstdc++*"))


def test_find_package(prefix):
    check_the_example_project(f"-DCMAKE_PREFIX_PATH={prefix}")


@needs_torch
def test_the_installed_trainer_has_its_own_module(prefix):
    loading = call(prefix / "bin/ckpt-train", "--version", env={"LD_DEBUG": "files"})
    assert f"calling init: {prefix}/bin/../lib/ckpt/libckpt-train.so" in loading
    assert (prefix / "bin/ckpt-export").read_text() == (BIN / "ckpt-export").read_text()
    for tool in ("ckpt-train", "ckpt-export"):
        assert len(list(prefix.glob(f"share/**/*{tool}*"))) == 3


@needs_torch
def test_find_package_with_torch(prefix):
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(app CXX)\n"
        "find_package(ckpt REQUIRED COMPONENTS torch)\n"
        "add_executable(app app.cc)\ntarget_link_libraries(app ckpt::torch)\n"
    )
    Path("app.cc").write_text(
        "#include <ckpt/torch.h>\n"
        "int main(int, char** argv) { return ckpt::load_state_dict(argv[1]).size() != 10; }\n"
    )
    cache = (BIN.parent / "CMakeCache.txt").read_text()
    torch = re.search(r"^LibTorch_ROOT:\w+=(.*)", cache, re.MULTILINE)[1]
    call("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DLibTorch_ROOT={torch}")
    call("cmake", "--build", "build")
    call("build/app", CORPUS / "state_dict.pt")


def test_no_program_loads_a_library_from_the_current_folder():
    for name in ("libc.so.6", "libz.so.1", "libstdc++.so.6", "libgomp.so.1"):
        Path(name).write_text("not a library")
    for program in BIN.glob("ckpt-*"):
        run(program.name.removeprefix("ckpt-"), "--version")


def test_the_tarball():
    (tarball,) = make_packages("TGZ").glob("*.tar.gz")
    call("tar", "-xf", tarball)
    (folder,) = Path().glob("ckpt-*-linux-*")
    check_tools(folder)
    check_needs_only_the_c_library(folder)
    assert not list(folder.rglob("*train*"))


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="dpkg-dev is not installed")
def test_the_debs():
    packages = make_packages("DEB")
    (tools,), (library,) = packages.glob("ckpt_*.deb"), packages.glob("libckpt-dev_*.deb")
    assert "libisal2" in call("dpkg-deb", "--field", tools, "Depends")
    assert "libisal-dev" in call("dpkg-deb", "--field", library, "Depends")
    for package in (tools, library):
        call("dpkg-deb", "--extract", package, "root")
    assert os.listdir("root") == ["usr"]
    check_tools("root/usr", zsh="vendor-completions", man=".1.gz")
    assert list(Path("root").rglob("ckptConfig.cmake"))
    assert not [path for path in Path("root").rglob("*") if re.search("train|torch", path.name)]


def test_one_message_names_all_that_is_missing():
    hidden = ["-DCMAKE_FIND_ROOT_PATH=" + os.getcwd()]
    hidden += [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "PACKAGE")]
    done = subprocess.run(["cmake", "-S", ROOT, "-B", ".", *hidden], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("CMake Error") == 1
    advised = re.search(r"apt-get install (.*)", done.stderr)[1].split()
    assert len(advised) == 9 and set(advised) < set((ROOT / "Makefile").read_text().split())
