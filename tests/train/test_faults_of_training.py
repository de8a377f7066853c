"""ckpt-train and ckpt-export when writing goes wrong. test_resume.py has the kills of a run."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from faults import contents, faulty, on_small_disk, resume, stopped, without_privilege
from runs import arguments, set_up

from tools import BIN, command, digest, run

EXPORT = [sys.executable, str(BIN / "ckpt-export"), "torch.nn:Linear", "300", "300"]
EXPORT += ["--input", "300", "-o", "w/m.pt2"]


def checkpoints():
    return {name: data for name, data in contents("out").items() if name.endswith("last.pth")}


@pytest.fixture
def finished():
    """A run of one epoch, and the arguments that go on to a second."""
    set_up()
    run("train", *arguments(out="unbroken", train__epochs=2))
    run("train", *arguments())
    return arguments(train__epochs=2)


def assert_goes_on(further):
    run("train", *further)
    assert digest("out/last.pth") == digest("unbroken/last.pth")


def test_a_full_disk_at_any_sync_loses_no_run(finished):
    failures = 0
    for moment in range(1, 30):
        subprocess.run("rm -rf kept && cp -a out kept", shell=True, check=True)
        done = subprocess.run(
            command("train", *finished), env=faulty("full", f"sync:{moment}"), capture_output=True
        )
        run("verify", "--strict", "out/last.pth")
        assert_goes_on(finished)
        if done.returncode == 0:
            break
        assert done.returncode == 2 and b"No space left on device" in done.stderr
        failures += 1
        subprocess.run("rm -rf out && mv kept out", shell=True, check=True)
    assert failures > 2


def test_a_really_full_disk(finished):
    old = checkpoints()
    done = on_small_disk("out", 12, command("train", *finished))
    assert (done.returncode, "No space left on device" in done.stderr) == (2, True), done.stderr
    assert checkpoints() == old
    assert_goes_on(finished)


def test_a_read_only_folder(finished):
    old = checkpoints()
    os.chmod("out", 0o555)
    done = subprocess.run(without_privilege(command("train", *finished)), capture_output=True)
    os.chmod("out", 0o755)
    assert done.returncode == 2 and b"Permission denied" in done.stderr
    assert checkpoints() == old


def test_a_checkpoint_keeps_its_permissions(finished):
    os.chmod("out/last.pth", 0o600)
    assert_goes_on(finished)
    assert os.stat("out/last.pth").st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["train.safetensors", "model.pt2"])
def test_an_input_that_shrinks_never_gives_another_result(finished, name):
    old = checkpoints()
    with stopped(command("train", *finished), "write:1") as process:
        os.truncate(name, 100)
        status, message = resume(process)
    if status == 0:
        assert digest("out/last.pth") == digest("unbroken/last.pth")
    else:
        assert (status, name in message, checkpoints()) == (2, True, old)


def test_an_export_under_faults():
    os.mkdir("w")
    for name in ("w/m.pt2", "w/m.eval.pt2"):
        Path(name).write_text("precious")
        os.chmod(name, 0o640)
    old = contents("w")
    forced = [*EXPORT, "-f"]
    for kill in (signal.SIGINT, signal.SIGKILL):
        with stopped(forced, "sync:1") as process:
            process.send_signal(kill)
            assert resume(process)[0] == -kill
        assert contents("w", hidden=kill == signal.SIGINT) == old
    os.chmod("w", 0o555)
    done = subprocess.run(without_privilege(forced), capture_output=True, text=True)
    os.chmod("w", 0o755)
    assert (done.returncode, "Permission denied" in done.stderr) == (2, True), done.stderr
    subprocess.run(forced, check=True)
    assert sorted(os.listdir("w")) == ["m.eval.pt2", "m.pt2"]
    assert {os.stat(name).st_mode & 0o777 for name in old} == {0o640}
    assert torch.export.load("w/m.pt2").state_dict["bias"].shape == (300,)

    new = contents("w")
    done = on_small_disk("w", 100, forced)
    assert (done.returncode, "No space left on device" in done.stderr) == (2, True), done.stderr
    assert contents("w") == new


def test_an_export_does_not_replace_one_that_came_meanwhile():
    os.mkdir("w")
    with stopped(EXPORT, "sync:1") as process:
        Path("w/m.eval.pt2").write_text("precious")
        status, message = resume(process)
    assert (status, "exists" in message) == (2, True)
    assert contents("w") == {"w/m.eval.pt2": b"precious"}
