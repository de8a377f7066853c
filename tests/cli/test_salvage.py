import io
import os
import random
import signal
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch

from tools import CORPUS, as_json, command, digest, flip_a_bit_of, records, run


def weights():
    tied = torch.randn(6, 4)
    return {
        "embed": tied,
        "empty": torch.ones(0),
        "bias": torch.randn(5).bfloat16(),
        "zeros": torch.tensor([1.0] + [0.0] * 39),
        "head": tied.t()[1:],
        "count": torch.tensor(7),
        "last": torch.randn(30),
    }


def layout(path):
    """For each record, its payload's start and end, and the end of the CRC that proves it."""
    data, places = Path(path).read_bytes(), {}
    for info in zipfile.ZipFile(path).infolist():
        start = info.header_offset + 30
        start += sum(struct.unpack_from("<HH", data, info.header_offset + 26))
        end = start + info.compress_size
        places[info.filename.partition("/")[2]] = start, end, end + (8 if info.flag_bits & 8 else 0)
    return places


def salvaged(path, *options):
    """What PyTorch loads of the result, and the paths that are reported lost."""
    rows = records("convert", "--salvage", path, "-fo", "out.pt", *options)
    return torch.load("out.pt", weights_only=False), [row[1] for row in rows if row[0] == "lost"]


def assert_keeps(path, value, whole):
    kept, lost = salvaged(path)
    assert list(kept) == [key for key in value if key in whole]
    assert lost == [key for key in value if key not in whole]
    torch.testing.assert_close(kept, {key: value[key] for key in kept}, rtol=0, atol=0)


RECORDS = {"embed": 0, "head": 0, "bias": 2, "zeros": 3, "count": 4, "last": 5}


@pytest.mark.parametrize("writer", ["torch", "ours"])
@pytest.mark.parametrize("tail", ["cut", "zeros"])
def test_a_cut_at_every_kind_of_place(writer, tail):
    value = weights()
    torch.save(value, "whole.pt")
    if writer == "ours":
        run("convert", "whole.pt", "-fo", "whole.pt")
    data, places = Path("whole.pt").read_bytes(), layout("whole.pt")
    edges = {edge + step for place in places.values() for edge in place for step in (-1, 0, 3, 12)}
    cuts = edges | {len(data) - 23, len(data) - 200, *random.Random(0).sample(range(len(data)), 20)}
    for cut in sorted(cuts):
        damaged = data[:cut] if tail == "cut" else data[:cut].ljust(len(data), b"\0")
        Path("cut.pt").write_bytes(damaged)
        # Zeros in the place of zeros lose nothing.
        sound = len(os.path.commonprefix([data, damaged]))
        whole = {key for key, number in RECORDS.items() if places[f"data/{number}"][2] <= sound}
        if not whole:
            done = run("convert", "--salvage", "cut.pt", "-o", "none.pt", status=2)
            assert "cut.pt: " in done.stderr and not Path("none.pt").exists()
            continue
        assert_keeps("cut.pt", value, whole | {"empty"})


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_save_that_is_really_stopped(stop):
    """After an exception, torch.save still writes a directory of what it has."""
    script = f"""
import os, torch
write = torch._C.PyTorchFileWriter.write_record
def stopping(self, name, *rest):
    if name == "data/3":
        os.kill(os.getpid(), {int(stop)})
    write(self, name, *rest)
torch._C.PyTorchFileWriter.write_record = stopping
model = {{f"w{{i}}": torch.full([50_000], i) for i in range(5)}}
torch.save({{"model": model, "epoch": 3}}, "a.pt")
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == -stop
    assert "ckpt-convert --salvage" in run("verify", "a.pt", status=1).stdout
    assert "ckpt-convert --salvage" in run("ls", "a.pt", status=2).stderr
    kept, lost = salvaged("a.pt")
    # The descriptor of the last record may still have been in the stream's buffer.
    count = len(kept["model"])
    assert count == 3 or (count == 2 and stop == signal.SIGKILL)
    assert lost == [f"model.w{i}" for i in range(count, 5)] and kept["epoch"] == 3
    assert all(torch.equal(kept["model"][f"w{i}"], torch.full([50_000], i)) for i in range(count))
    run("verify", "--strict", "out.pt")


def with_hole(path, begin, end):
    data = Path(path).read_bytes()
    Path("hole.pt").write_bytes(data[:begin] + bytes(end - begin) + data[end:-300])


@pytest.mark.parametrize("writer", ["torch", "ours"])
def test_records_after_a_hole(writer):
    value = {f"w{i}": torch.randn(200 + i) for i in range(12)}
    torch.save(value, "a.pt")
    if writer == "ours":
        run("convert", "a.pt", "-fo", "a.pt")
    places, rng = layout("a.pt"), random.Random(1)
    for _ in range(12):
        first, last = sorted(rng.choices(range(12), k=2))
        with_hole("a.pt", places[f"data/{first}"][0] + 8, places[f"data/{last}"][1] - 8)
        assert_keeps("hole.pt", value, {f"w{i}" for i in range(12) if not first <= i <= last})


def test_a_checkpoint_inside_a_tensor_is_not_taken_for_the_file():
    def saved(value):
        torch.save(value, stream := io.BytesIO())
        return bytearray(stream.getvalue())

    older = saved({key: torch.randn(500) for key in "abcd"})
    value = {key: torch.randn(500) for key in "abcd"}
    value["c"] = torch.frombuffer(older, dtype=torch.uint8)
    Path("a.pt").write_bytes(saved(value))
    places = layout("a.pt")
    start, end, _ = places["data/2"]
    Path("cut.pt").write_bytes(Path("a.pt").read_bytes()[:end])
    assert "--salvage" in run("ls", "cut.pt", status=2).stderr
    assert_keeps("cut.pt", value, {"a", "b"})
    with_hole("a.pt", places["data/0"][2] + 8, start + 1000)
    assert_keeps("hole.pt", value, {"a", "d"})


def test_damaged_tensors_of_a_whole_file():
    value = weights()
    torch.save(value, "a.pt")
    flip_a_bit_of(value["embed"], "a.pt")
    assert_keeps("a.pt", value, set(value) - {"embed", "head"})


def test_what_stands_for_a_lost_tensor():
    early, late = torch.randn(3), torch.randn(4)
    value = {
        "list": [early, late, early],
        "sparse": torch.eye(2).to_sparse(),
        "object": torch.distributions.Normal(early, torch.ones(3)),
        "storage": torch.ones(2).untyped_storage(),
    }
    torch.save(value, "a.pt")
    Path("cut.pt").write_bytes(Path("a.pt").read_bytes()[: layout("a.pt")["data/1"][1] - 1])
    kept, lost = salvaged("cut.pt")
    assert lost == ["list.1", "sparse", "object", "storage"]
    assert list(kept) == ["list", "object"] and kept["list"][1] is None
    assert torch.equal(kept["list"][2], early) and torch.equal(kept["object"].loc, early)
    assert "scale" not in vars(kept["object"])


def test_a_file_without_crcs_says_so():
    data, places = (CORPUS / "no_crc.pt").read_bytes(), layout(CORPUS / "no_crc.pt")
    Path("cut.pt").write_bytes(data[: places["data/2"][1] - 1].ljust(len(data), b"\0"))
    remarks = as_json("convert", "--salvage", "cut.pt", "-o", "out.pt")["remarks"]
    assert [remark["kind"] for remark in remarks] == ["lost"] * 8 + ["unchecked"]
    first = dict(list(torch.load(CORPUS / "no_crc.pt").items())[:2])
    torch.testing.assert_close(torch.load("out.pt"), first, rtol=0, atol=0)


@pytest.mark.parametrize("kept", [0.8, 1])
def test_the_corpus_without_its_directories(kept):
    """Old releases, other byte orders, other zip programs and TorchScript among them."""
    for path in sorted(CORPUS.glob("*.pt*")):
        if path.suffix in (".tsv", ".pt2") or not zipfile.is_zipfile(path):
            continue
        data = path.read_bytes()[: int(zipfile.ZipFile(path).start_dir * kept)]
        Path("cut.pt").write_bytes(data)
        salvage = command("convert", "--salvage", "cut.pt", "-fo", "out.pt")
        done = subprocess.run(salvage, capture_output=True, text=True)
        if kept == 1:
            assert done.returncode == 0 and digest("out.pt") == digest(path), path.name
        elif done.returncode == 0:
            lines = run("hash", "--tensors", "out.pt").stdout.splitlines()
            assert set(lines) <= set(run("hash", "--tensors", path).stdout.splitlines()), path.name
        else:
            assert done.returncode == 2 and "cut.pt: " in done.stderr


def test_other_options_apply():
    value = {"model": {"a": torch.randn(9), "b": torch.randn(9)}, "ema": {"a": torch.randn(9)}}
    torch.save(value, "a.pt")
    Path("cut.pt").write_bytes(Path("a.pt").read_bytes()[: layout("a.pt")["data/1"][1]])
    done = run("convert", "--salvage", "cut.pt:model", "--cast", "bf16", "-o", "a.safetensors")
    assert done.stdout.startswith("lost\tb\t") and "1 tensor recovered, 1 lost" in done.stderr
    kept = safetensors.torch.load_file("a.safetensors")
    assert list(kept) == ["a"] and torch.equal(kept["a"], value["model"]["a"].bfloat16())


def test_what_is_not_salvaged():
    before = (CORPUS / "bad" / "truncated.pt").read_bytes()
    Path("a.pt").write_bytes(before)
    assert "its own file" in run("convert", "--salvage", "a.pt", "-fo", "./a.pt", status=2).stderr
    assert Path("a.pt").read_bytes() == before
    other = CORPUS / "bad" / "truncated.safetensors"
    assert "only a PyTorch zip" in run("convert", "--salvage", other, "-o", "b.pt", status=2).stderr
    assert records("convert", "--salvage", CORPUS / "legacy.pt", "-o", "b.pt") == []
    assert digest("b.pt") == digest(CORPUS / "legacy.pt")
