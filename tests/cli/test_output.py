"""How a merged file comes to be: whole, repeatable and with its recipe."""

import json
import os
import resource
import shutil
import signal
import zipfile
from pathlib import Path

import models
import pytest
import safetensors
import torch

from tools import (
    TESTDATA,
    as_json,
    digest,
    flip_a_bit_of,
    kill_while_writing,
    peak_megabytes,
    run,
    sparse_safetensors,
)

INPUTS = ("base.pt", "donor.pt")


@pytest.fixture
def base():
    value = {"model": models.detector().state_dict(), "epoch": 1}
    torch.save(value, "base.pt")
    torch.save(models.backbone().state_dict(), "donor.pt")
    return value


def update(out, *options, status=0):
    if status:
        return run("merge", *INPUTS, "-o", out, "--update", *options, status=status).stderr
    return as_json("merge", *INPUTS, "-o", out, "--update", *options)["outcome"]


@pytest.mark.parametrize("extension", [".pth", ".safetensors"])
def test_the_same_inputs_give_the_same_bytes(base, extension):
    run("merge", *INPUTS, "-o", "a" + extension, "-j", 1)
    run("merge", *map(os.path.abspath, INPUTS), "-o", "other" + extension, "-j", 4)
    data = Path("a" + extension).read_bytes()
    assert data == Path("other" + extension).read_bytes()
    assert os.getcwd().encode() not in data


def test_replacing_needs_force(base):
    Path("out.pt").write_text("precious")
    assert "-f" in run("merge", *INPUTS, "-o", "out.pt", status=2).stderr
    assert Path("out.pt").read_text() == "precious"
    run("merge", *INPUTS, "-o", "out.pt", "-f")
    run("merge", *INPUTS, "-o", "base.pt", "-f")
    assert digest("base.pt") == digest("out.pt")
    run("merge", *INPUTS, "-o", ".", "-f", status=2)
    run("merge", *INPUTS, "-o", "absent/out.pt", status=2)


@pytest.mark.parametrize("out", ["out.pth", "out.safetensors"])
def test_update(base, out):
    assert update(out) == "written"
    written = os.stat(out)
    os.utime("base.pt")
    assert update(out) == "current" and os.stat(out).st_ino == written.st_ino
    assert update(out, "--exclude", "stem.*") == "written"
    assert update(out) == "written"
    torch.save(base | {"epoch": 2}, "base.pt")
    assert update(out) == "written"
    torch.save(models.backbone().state_dict(), "donor.pt")
    assert update(out) == "written"

    flip_a_bit_of(base["model"]["head.weight"], out)
    altered = Path(out).read_bytes()
    assert "-f" in update(out, status=2) and Path(out).read_bytes() == altered
    assert update(out, "-f") == "written"
    shutil.copy("base.pt", out)
    assert "no recipe" in update(out, status=2)


@pytest.mark.parametrize("golden", ["recipe-v1.pth", "recipe-v1.safetensors"])
def test_released_recipes_still_work(golden):
    shutil.copy(TESTDATA / "golden" / golden, golden)
    base, donor = TESTDATA / "demo" / "coco.pth", TESTDATA / "demo" / "distilled.pt"
    options = ("-o", golden, "--exclude", "*.cls_token", "--update")
    assert as_json("merge", f"{base}:model", donor, *options)["outcome"] == "current"
    run("verify", "--strict", golden, "--base", base, "--donor", donor)
    recipe = json.loads(run("ls", "--recipe", golden).stdout)
    assert recipe["version"] == 1 and recipe["inputs"][1]["name"] == "distilled.pt"


def test_loaders_do_not_see_the_recipe(base):
    run("merge", *INPUTS, "-o", "out.pt")
    assert list(torch.load("out.pt")) == list(base)
    assert list(torch.load("out.pt", map_location="meta")) == list(base)
    safetensors.torch.save_file(base["model"], "base.safetensors", {"author": "é"})
    run("merge", "base.safetensors", "donor.pt", "-o", "out.safetensors")
    metadata = safetensors.safe_open("out.safetensors", "pt").metadata()
    assert metadata["author"] == "é" and metadata["format"] == "pt"


def test_a_failed_write_leaves_the_old_output(base):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    Path("out.pt").write_text("precious")
    done = run("merge", *INPUTS, "-o", "out.pt", "-f", status=2, preexec_fn=limit_file_size)
    assert "out.pt: cannot write" in done.stderr
    assert Path("out.pt").read_text() == "precious"
    assert sorted(os.listdir()) == ["base.pt", "donor.pt", "out.pt"]


@pytest.mark.parametrize("kill", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_write_leaves_the_old_output(kill):
    sparse_safetensors("base", {"big.w": 1 << 31, "small.w": 3})
    torch.save({"small.w": torch.ones(3)}, "donor")
    Path("out.pt").write_text("precious")
    kill_while_writing(kill, "merge", "base", "donor", "-o", "out.pt", "-f")
    assert Path("out.pt").read_text() == "precious"
    assert sorted(os.listdir()) == ["base", "donor", "out.pt"]


def test_a_tensor_over_four_gibibytes_in_bounded_memory():
    size = 2**32 + 100
    sparse_safetensors("base", {"big.w": size, "small.w": 3})
    torch.save({"small.w": torch.ones(3)}, "donor")
    assert peak_megabytes("merge", "base", "donor", "-o", "out.pt") < 64
    out = torch.load("out.pt", mmap=True, weights_only=True)
    assert out["big.w"].shape == (size,) and out["big.w"][-2:].tolist() == [0, 7]
    assert out["small.w"].tolist() == [1, 1, 1]
    assert zipfile.ZipFile("out.pt").testzip() is None
    assert peak_megabytes("verify", "--strict", "out.pt", "--base", "base", "--donor", "donor") < 64


def test_more_records_than_a_plain_zip_holds():
    base = {f"body.{i}.w": torch.tensor([i]) for i in range(66_000)} | {"head.b": torch.ones(1)}
    safetensors.torch.save_file(base, "base")
    torch.save({"head.b": torch.zeros(1)}, "donor")
    assert peak_megabytes("merge", "base", "donor", "-o", "out.pt") < 64 + 2 * 66
    with zipfile.ZipFile("out.pt") as archive:
        assert len(archive.namelist()) > 66_000 and archive.testzip() is None
    assert torch._C.PyTorchFileReader("out.pt").has_record("data/66000")
