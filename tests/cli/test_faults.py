"""Every tool that writes, under every fault: the old output stays whole, and nothing else shows."""

import os
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import torch
from faults import contents, faulty, on_small_disk, resume, stopped, without_privilege

from tools import command, digest, run

# Each reads `in` and writes under `w/`, where an older output is.
JOBS = {
    "graft": ("merge in donor -o", "w/out.pth"),
    "blend": ("merge --method ties other in -o", "w/out.safetensors"),
    "convert": ("convert in --cast half -o", "w/out.safetensors"),
    "shards": ("convert in --shard-size 1MB -o", "w/out"),
    "edit": ("edit in --add-prefix x. -o", "w/out.pth"),
    "pack": ("pack in -o", "w/out.ckz"),
    "unpack": ("unpack in -o", "w/out.pth"),
    "html": ("diff other in --html", "w/out.html"),
}


def state():
    return {f"layer{i}.weight": torch.randn(200_000) for i in range(4)} | {"head.b": torch.ones(2)}


def save_input(job, path):
    torch.save(state(), path)
    if job == "unpack":
        run("pack", path, "-o", "packed.ckz")
        os.replace("packed.ckz", path)


class Writer:
    def __init__(self, job):
        words, self.output = JOBS[job]
        self.job = job
        self.unforced = [*command(*words.split()), self.output, "-j", "1"]
        self.arguments = [*self.unforced, "-f"]
        self.success = 1 if job == "html" else 0
        os.mkdir("w")
        torch.save(state(), "other")
        torch.save({"head.b": torch.zeros(2)}, "donor")
        save_input(job, "in")
        self.run()
        self.old = contents("w")
        save_input(job, "in")

    def run(self, status=None, arguments=None, **options):
        done = subprocess.run(
            arguments or self.arguments, capture_output=True, text=True, **options
        )
        assert done.returncode == (self.success if status is None else status), done.stderr
        return done.stderr

    def expected(self):
        """What an undisturbed run would leave."""
        os.rename("w", "kept")
        os.mkdir("w")
        self.run()
        new = contents("w")
        shutil.rmtree("w")
        os.rename("kept", "w")
        assert new != self.old
        return new


@pytest.fixture(params=JOBS)
def writer(request):
    return Writer(request.param)


@pytest.mark.parametrize("nfs", [False, True])
@pytest.mark.parametrize("kill", [signal.SIGKILL, signal.SIGINT])
def test_a_kill(writer, kill, nfs):
    new = writer.expected()
    for moment in ("write:1", "sync:1"):
        with stopped(writer.arguments, moment, nfs) as process:
            process.send_signal(kill)
            assert resume(process)[0] == -kill
        assert contents("w", hidden=not nfs and writer.job != "shards") == writer.old
    for left in Path("w").glob(".*/"):
        if left.is_dir():
            run("ls", left, status=2)
    writer.run(env=faulty(nfs=nfs))
    assert contents("w") == new
    assert os.listdir("w") == [Path(writer.output).name]


@pytest.mark.parametrize("nfs", [False, True])
@pytest.mark.parametrize("moment", ["write:1", "sync:1"])
def test_a_write_that_fails(writer, moment, nfs):
    message = writer.run(2, env=faulty("full", moment, nfs))
    assert "out" in message and "No space left on device" in message
    assert contents("w") == writer.old
    assert len(os.listdir("w")) == 1


def test_a_really_full_disk(writer):
    done = on_small_disk("w", 4 if writer.job == "html" else 1000, writer.arguments)
    assert (done.returncode, "No space left on device" in done.stderr) == (2, True), done.stderr
    assert contents("w") == writer.old


def test_a_read_only_folder(writer):
    os.chmod("w", 0o555)
    assert "Permission denied" in writer.run(2, without_privilege(writer.arguments))
    os.chmod("w", 0o755)
    assert contents("w") == writer.old


@pytest.mark.parametrize("change", ["shrinks", "is rewritten", "is replaced"])
def test_an_input_that_changes(writer, change):
    new = writer.expected()
    save_input(writer.job, "next")
    with stopped(writer.arguments, "write:1") as process:
        if change == "shrinks":
            os.truncate("in", 1000)
        elif change == "is rewritten":
            with open("in", "r+b") as file:
                file.write(Path("next").read_bytes())
        else:
            os.replace("next", "in")
        status, message = resume(process)
    # The page is written after all reading is over.
    if change == "is replaced" or writer.job == "html":
        assert (status, contents("w")) == (writer.success, new)
    else:
        assert (status, contents("w")) == (2, writer.old)
        assert ": in: " in message


@pytest.mark.parametrize("nfs", [False, True])
def test_two_writers(writer, nfs):
    first = writer.expected()
    with stopped(writer.arguments, "write:1", nfs) as process:
        save_input(writer.job, "next")
        os.replace("next", "in")
        writer.run(env=faulty(nfs=nfs))
        assert contents("w", hidden=False) not in (writer.old, first)
        assert resume(process)[0] == writer.success
    assert contents("w") == first

    shutil.rmtree("w")
    os.mkdir("w")
    with stopped(writer.unforced, "write:1", nfs) as process:
        writer.run(arguments=writer.unforced, env=faulty(nfs=nfs))
        winner = contents("w", hidden=False)
        status, message = resume(process)
    assert (status, "already exists" in message, contents("w")) == (2, True, winner)


@pytest.mark.parametrize("mode", [0o600, 0o440, 0o666])
def test_permissions_are_kept(writer, mode):
    for path in writer.old:
        os.chmod(path, mode)
    writer.run(umask=0 if writer.job == "shards" else 0o022)
    kept = 0o077 if writer.job == "shards" else 0o777
    assert {os.stat(path).st_mode & kept for path in contents("w")} == {mode & kept}


def test_an_access_list_is_kept():
    writer = Writer("edit")
    # The owner and user 4242 may read; the group, whose bits now show the mask, may not.
    entries = [(1, 6, -1), (2, 4, 4242), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(writer.output, "system.posix_acl_access", acl)
    except OSError as error:
        pytest.skip(f"no access lists here: {error}")
    writer.run()
    assert os.getxattr(writer.output, "system.posix_acl_access") == acl


@pytest.mark.parametrize("job", ["graft", "blend", "convert", "edit", "pack", "unpack", "html"])
def test_the_output_is_the_input(job):
    writer = Writer(job)
    new = writer.expected()[writer.output]
    shutil.copy("in", writer.output)
    arguments = [writer.output if word == "in" else word for word in writer.arguments]
    refused = 1 if job in ("pack", "unpack") else 2
    writer.run(refused, arguments[:-1])
    if job in ("pack", "unpack", "html"):
        writer.run(refused, arguments)
        assert Path(writer.output).read_bytes() == Path("in").read_bytes()
        return
    writer.run(arguments=arguments)
    Path("new").write_bytes(new)
    assert digest(writer.output) == digest("new")


@pytest.mark.parametrize(
    "words",
    [
        "edit last --add-prefix a. -i",
        "convert ./last -f -o last",
        "merge --method average other last -f -o last",
    ],
)
def test_a_save_during_a_rewrite_of_the_same_file_is_not_undone(words):
    for name in ("last", "other", "next"):
        torch.save(state(), name)
    newer = Path("next").read_bytes()
    with stopped(command(*words.split()), "sync:1") as process:
        os.replace("next", "last")
        status, message = resume(process)
    assert (status, "another program replaced it" in message) == (2, True)
    assert Path("last").read_bytes() == newer


@pytest.mark.parametrize("name", ["file.safetensors", "folder"])
def test_of_two_edits_in_place_none_is_lost_unnoticed(name):
    safetensors.torch.save_file(state(), "file.safetensors")
    run("convert", "file.safetensors", "--shard-size", "1MB", "-o", "folder")
    with stopped(command("edit", name, "--add-prefix", "slow.", "-i"), "write:1") as process:
        run("edit", name, "--add-prefix", "quick.", "-i")
        assert resume(process)[0] == 2
    assert run("ls", name).stdout.startswith("quick.")
