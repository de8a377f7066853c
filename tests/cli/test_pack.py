"""ckpt-pack and ckpt-unpack, and the other tools on packs."""

import hashlib
import os
import random
import shutil
import signal
from pathlib import Path

import pack_format
import pytest
import safetensors.torch
import torch
from models import deim_donor, deim_state, download
from pack_format import Pack

from tools import (
    CORPUS,
    PUBLIC,
    TESTDATA,
    as_json,
    checkpoints_in,
    digest,
    flip_a_bit_of,
    kill_while_writing,
    peak_megabytes,
    records,
    run,
    sparse_safetensors,
)

GOLDEN = TESTDATA / "golden"
FILES = [p for p in checkpoints_in(CORPUS) + checkpoints_in(PUBLIC) if p.is_file()]
DTYPES = [
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn),
    *(torch.complex64, torch.int64, torch.int32, torch.int16, torch.int8, torch.bool),
]


def read(path):
    return Path(path).read_bytes()


def size(path):
    return Path(path).stat().st_size


def unpacked(pack, *options):
    run("unpack", pack, "-o", "unpacked", "-f", *options)
    return read("unpacked")


def packed_size(state):
    torch.save(state, "sized.pt")
    return as_json("pack", "sized.pt", "-f")["packed_bytes"]


def layers(count=4, width=100):
    return {f"layers.{i}.weight": torch.randn(width, width) / 50 for i in range(count)}


def nudged(state):
    return {key: value + torch.randn_like(value) * 1e-6 for key, value in state.items()}


@pytest.fixture
def delta():
    """second.pth.ckz, which rests on first.pth. Returns the bytes that it holds."""
    state = layers()
    torch.save(state, "first.pth")
    torch.save(nudged(state), "second.pth")
    run("pack", "second.pth", "--base", "first.pth")
    return read("second.pth")


@pytest.mark.parametrize("file", FILES, ids=lambda path: path.name)
def test_every_checkpoint_comes_back_and_reads_in_place(file):
    run("pack", file, "-o", "a.ckz")
    assert unpacked("a.ckz") == read(file) == Pack(read("a.ckz")).original()
    for tool, *options in (("ls", "--all"), ("hash", "--tensors")):
        assert run(tool, *options, "a.ckz").stdout == run(tool, *options, file).stdout
    assert "CRCs checked" in run("verify", "a.ckz").stdout


def random_tensor(chance):
    count = chance.choice([0, 1, 7, 40, 1023, 1025, 5000, 65536, 65537, 150_000])
    values = chance.choice(
        [
            lambda: torch.randn(count) * 10 ** chance.randint(-3, 2),
            lambda: torch.randn(count).bfloat16().float(),
            lambda: torch.randn(count) * (torch.rand(count) < 0.02),
            lambda: torch.randn(37).repeat(count // 37 + 1)[:count].clone(),
            lambda: torch.arange(count).float(),
            lambda: torch.zeros(count),
        ]
    )()
    return values.to(chance.choice(DTYPES))


def changed_at_random(state, chance):
    changed = {}
    for key, value in chance.sample(list(state.items()), len(state)):
        bits = value.clone().view(torch.uint8) if len(value) else None
        change = chance.choice(["same", "rename", "twice", "nudge", "grow", "new", "drop"])
        if change == "nudge" and bits is not None:
            bits[:: value.itemsize * chance.choice([1, 1000])] ^= 1
            value = bits.view(value.dtype)
        elif change == "grow" and bits is not None:
            value = bits.repeat(2).view(value.dtype)
        elif change == "new":
            value = random_tensor(chance)
        elif change == "twice":
            changed[key + ".again"] = value.clone()
        if change != "drop":
            changed[f"k{chance.random()}" if change == "rename" else key] = value
    return changed


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_of_deltas_come_back(seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    state = {f"t{i}": random_tensor(chance) for i in range(chance.choice([1, 12, 40]))}
    base, before = [], b""
    for name in "abcd":
        form = chance.choice(["zip", "legacy", "safetensors"])
        if form == "safetensors":
            safetensors.torch.save_file({key: t.clone() for key, t in state.items()}, name)
        else:
            # PyTorch cannot read its own float8 in the legacy format.
            is_zip = form == "zip" or any(t.dtype == torch.float8_e4m3fn for t in state.values())
            torch.save({"model": state}, name, _use_new_zipfile_serialization=is_zip)
        run("pack", name, "-j", 1, *base)
        run("pack", name, "-j", 5, "-o", "other.ckz", "-f", *base)
        assert read("other.ckz") == read(f"{name}.ckz")
        assert unpacked(f"{name}.ckz") == read(name) == Pack(read("other.ckz")).original(before)
        assert digest(f"{name}.ckz") == digest(name)
        base, before = ["--base", chance.choice([name, f"{name}.ckz"])], read(name)
        state = changed_at_random(state, chance)


def test_the_golden_packs_stay_readable():
    first, second = unpacked(GOLDEN / "pack-v1.ckz"), unpacked(GOLDEN / "pack-v1-delta.ckz")
    assert [hashlib.sha256(data).hexdigest() for data in (first, second)] == [
        "ecd117eeec54cc31e8a24cb9171db216b6b5c81013968958877c3ac80571655c",
        "58b0d5cf2b01daed83a5bf520a25b5fe822a48ead97cb2659ff56db3ef91eedf",
    ]
    plain, delta = (Pack(read(GOLDEN / name)) for name in ("pack-v1.ckz", "pack-v1-delta.ckz"))
    assert (plain.original(), delta.original(first)) == (first, second)
    assert {chunk.element for chunk in plain.chunks} == set(range(6))
    assert {chunk.mode for chunk in delta.chunks} == set(range(3))
    Path("pack-v1.pth").write_bytes(first)
    shutil.copy(GOLDEN / "pack-v1-delta.ckz", ".")
    assert unpacked("pack-v1-delta.ckz") == second
    assert digest("pack-v1-delta.ckz") == "7575a9ef1a605c2375e0a249d6ec7858"


@pytest.mark.parametrize(
    ("make", "most"),
    [
        (lambda w: w, 0.835),
        (lambda w: w.bfloat16(), 0.67),
        (lambda w: w.half(), 0.85),
        (lambda w: w.bfloat16().float(), 0.335),
        (lambda w: w.half().float(), 0.43),
        (lambda w: (w * 1000).to(torch.int8), 0.81),
        (lambda w: w.where(torch.rand_like(w) < 0.01, 0), 0.04),
        (lambda w: w[:1].repeat(1000, 1), 0.03),
        (lambda w: torch.arange(w.numel()), 0.01),
    ],
)
def test_what_is_known_of_a_tensor_is_used(make, most):
    tensor = make(torch.randn(1000, 1000) / 50)
    assert packed_size({"w": tensor}) < most * tensor.nbytes


@pytest.mark.parametrize("name", ["legacy.pt", "tar_era.pth", "big_endian.pt", "no_crc.pt"])
def test_tensors_are_found_in_old_and_odd_formats(name):
    shutil.copy(CORPUS / name, "base")
    report = as_json("pack", CORPUS / name, "--base", "base", "-o", "a.ckz")
    assert report["unchanged_bytes"] >= max(int(row[3]) for row in records("ls", "base"))


def test_duplicates_are_stored_once_and_near_ones_apart():
    state = layers()
    alone = packed_size(state)
    twins = {key: value.clone() for key, value in state.items()}
    assert packed_size({"model": state, "ema": twins}) < 1.01 * alone
    twins["layers.0.weight"][0, 0] = 1
    assert packed_size({"model": state, "ema": twins}) > 1.2 * alone
    assert unpacked("sized.pt.ckz") == read("sized.pt")


def test_many_tiny_tensors_have_a_small_index():
    state = {f"layers.{i}.bias": torch.randn(16) for i in range(20_000)}
    safetensors.torch.save_file(state, "many")
    run("pack", "many")
    assert len(Pack(read("many.ckz")).chunks) < 100
    assert size("many.ckz") < 20_000 * 64
    assert digest("many.ckz") == digest("many")


@pytest.mark.parametrize("rename", [str, "module.{}".format, lambda key: key[::-1]])
def test_a_frozen_backbone_costs_under_a_hundredth(rename):
    state = layers(20, 200) | {f"norms.{i}.bias": torch.randn(64) for i in range(100)}
    safetensors.torch.save_file(state, "base.safetensors")
    head = {"head.weight": torch.randn(100, 200)}
    torch.save({"model": {rename(key): value for key, value in state.items()} | head}, "tuned.pth")
    run("pack", "tuned.pth", "--base", "base.safetensors")
    assert size("tuned.pth.ckz") < packed_size(head) + 0.002 * size("tuned.pth")
    assert unpacked("tuned.pth.ckz") == read("tuned.pth")


def test_a_delta_gains_from_near_values_and_loses_nothing_to_others(delta):
    assert size("second.pth.ckz") < 0.5 * len(delta)
    torch.save(layers(), "other.pth")
    assert "nothing was gained" in run("pack", "other.pth", "--base", "first.pth").stderr
    assert size("other.pth.ckz") < packed_size(torch.load("other.pth")) + 100


def test_a_real_model_is_no_larger_than_zipnn_makes_it():
    model = download("timm/resnet50.a1_in1k") / "model.safetensors"
    # What ZipNN 0.5.4 writes.
    assert as_json("pack", model, "-o", "a.ckz")["packed_bytes"] <= 85_574_483
    assert unpacked("a.ckz") == read(model)


def test_the_tools_give_the_same_results_from_packs():
    torch.save({"model": deim_state()}, "base.pth")
    torch.save(deim_donor(), "donor.pt")
    run("merge", "base.pth", "donor.pt", "-o", "merged.pth")
    run("pack", "base.pth")
    run("pack", "donor.pt")
    run("pack", "merged.pth", "--base", "base.pth.ckz")
    run("merge", "base.pth.ckz", "donor.pt.ckz", "-o", "again.pth")
    run("diff", "again.pth", "merged.pth.ckz")
    run("verify", "--strict", "merged.pth.ckz", "--base", "base.pth.ckz", "--donor", "donor.pt.ckz")
    assert records("diff", "base.pth.ckz", "merged.pth.ckz", status=1) == records(
        "diff", "base.pth", "merged.pth", status=1
    )
    for given, made in (("merged.pth", "a.safetensors"), ("merged.pth.ckz", "b.safetensors")):
        run("edit", f"{given}:model", "--cast", "bf16", "-o", made)
    assert read("a.safetensors") == read("b.safetensors")


def test_no_other_tool_writes_a_pack_or_anything_under_its_name(delta):
    before = read("second.pth.ckz")
    assert "pack" in run("edit", "second.pth.ckz", "--wrap", "model", "-i", status=2).stderr
    for arguments in (("convert", "first.pth"), ("edit", "first.pth", "--wrap", "model")):
        assert "ckpt-pack" in run(*arguments, "-o", "x.ckz", status=2).stderr
    run("unpack", "second.pth.ckz", "-o", "x.ckz", status=2)
    assert read("second.pth.ckz") == before and not Path("x.ckz").exists()


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_damage_is_named_and_takes_one_tensor(save):
    state = layers() | {"small": torch.randn(3)}
    save(state, "a")
    run("pack", "a", "--rm")
    data = bytearray(read("a.ckz"))
    data[Pack(bytes(data)).chunks[-2].offset + 100] ^= 1
    Path("a.ckz").write_bytes(data)
    assert len(records("ls", "a.ckz")) == 5
    assert [row[1:3] for row in records("verify", "a.ckz", status=1)] == [
        ["damaged", "layers.2.weight"]
    ]
    for tool, *options in (("hash",), ("unpack",), ("pack", "-o", "b.ckz")):
        said = run(tool, "a.ckz", *options, status=2).stderr
        assert said == f"ckpt-{tool}: a.ckz: checksum mismatch in tensor layers.2.weight\n"
    assert os.listdir() == ["a.ckz"]
    run("edit", "a.ckz", "--drop", "layers.2.weight", "-o", "rest.pt")
    del state["layers.2.weight"]
    torch.testing.assert_close(torch.load("rest.pt"), state, rtol=0, atol=0)


def test_verify_checks_what_no_tensor_views():
    torch.save(torch.randn(200_000)[:10], "a", _use_new_zipfile_serialization=False)
    run("pack", "a")
    data = bytearray(read("a.ckz"))
    data[Pack(bytes(data)).chunks[-1].offset + 100] ^= 1
    Path("a.ckz").write_bytes(data)
    assert digest("a.ckz") == digest("a")
    assert "checksum mismatch" in run("verify", "a.ckz", status=1).stdout


@pytest.mark.parametrize("victim", ["stored", "twin", "hidden"])
def test_a_damaged_input_is_not_packed(victim):
    weight, other = torch.randn(100_000), torch.randn(3)
    torch.save({"a": weight, "b": weight.clone(), "c": {other}, "d": weight + 1}, "a.pt")
    flip_a_bit_of({"stored": weight + 1, "twin": weight, "hidden": other}[victim], "a.pt")
    assert "CRC mismatch" in run("pack", "a.pt", "--rm", status=2).stderr
    assert "CRC mismatch" in run("pack", FILES[0], "--base=a.pt", "-o", "b.ckz", status=2).stderr
    assert os.listdir() == ["a.pt"]


def test_what_is_not_one_checkpoint_file_is_refused():
    Path("notes").write_text("These are no weights.")
    for given, cause in (
        ("notes", "not a checkpoint"),
        ("absent", "No such file"),
        (CORPUS / "hf_sharded_bin", "directory"),
        (f"{CORPUS}/wrapped_model.pth:model", "subtree"),
    ):
        assert cause in run("pack", given, "-o", "a.ckz", status=2).stderr
    assert "not a pack" in run("unpack", CORPUS / "legacy.pt", "-o", "a", status=2).stderr
    assert os.listdir() == ["notes"]


def test_a_newer_version_and_a_text_mode_transfer_are_named():
    data = read(GOLDEN / "pack-v1.ckz")
    for altered, cause in (
        (data[:8] + b"\2" + data[9:], "version 2, and this ckpt reads up to 1; upgrade"),
        (data.replace(b"\r\n", b"\n"), "text mode"),
        (data[:-1], "cut short"),
        (data + b"\n", "follow the end"),
    ):
        Path("a.ckz").write_bytes(altered)
        assert cause in run("ls", "a.ckz", status=2).stderr


def test_a_base_may_be_packed_unpacked_or_moved(delta):
    os.remove("second.pth")
    run("pack", "first.pth", "--rm", "-o", "first.ckz")
    assert unpacked("second.pth.ckz") == delta
    run("pack", "second.pth.ckz", "--base", "first.ckz", "-f")
    run("unpack", "first.ckz", "-o", "first.pt")
    os.remove("first.ckz")
    assert unpacked("second.pth.ckz") == delta
    os.mkdir("elsewhere")
    os.symlink("../second.pth.ckz", "elsewhere/best.ckz")
    assert unpacked("elsewhere/best.ckz") == delta
    os.rename("first.pt", "elsewhere/moved")
    assert "base first.ckz is missing" in run("ls", "second.pth.ckz", status=2).stderr
    assert unpacked("second.pth.ckz", "--base", "elsewhere/moved") == delta


def test_an_overwritten_base_is_refused_unless_its_pack_is_there(delta):
    run("pack", "first.pth", "-o", "kept.ckz")
    torch.save(layers(), "first.pth")
    for tool, *options in (("ls",), ("unpack", "-o", "a"), ("unpack", "--base=first.pth", "-f")):
        assert "wrong base" in run(tool, "second.pth.ckz", *options, status=2).stderr
    os.rename("kept.ckz", "first.pth.ckz")
    assert unpacked("second.pth.ckz") == delta


def test_a_base_that_differs_in_one_bit_yields_no_wrong_bytes():
    state = layers(width=500)
    safetensors.torch.save_file(state, "base")
    torch.save(state, "a.pt")
    run("pack", "a.pt", "--base", "base")
    before = read("base")
    flip_a_bit_of(state["layers.1.weight"][20], "base")
    assert pack_format.sample(read("base")) == pack_format.sample(before)
    assert "wrong base" in run("unpack", "a.pt.ckz", "-o", "b", status=2).stderr
    said = run("hash", "a.pt.ckz", status=2).stderr
    assert "base" in said and "layers.1.weight" in said


def test_nothing_that_a_pack_needs_is_overwritten_or_removed(delta):
    run("pack", "first.pth")
    torch.save(layers(), "third.pth")
    run("pack", "third.pth", "--base", "first.pth.ckz")
    os.mkdir("away")
    before = {path: read(path) for path in Path().glob("*.*")}
    for arguments in (
        ("pack", "first.pth", "-o", "first.pth"),
        ("pack", "second.pth", "--base", "first.pth", "-o", "first.pth"),
        ("pack", "second.pth", "--base", "third.pth.ckz", "-o", "first.pth.ckz"),
        ("pack", "second.pth", "-o", "first.pth.ckz"),
        ("pack", "first.pth", "--base", "first.pth", "-o", "a.ckz"),
        ("pack", "first.pth", "--base", "second.pth.ckz", "-o", "a.ckz"),
        ("pack", "first.pth.ckz", "--base", "second.pth.ckz"),
        ("pack", "first.pth.ckz", "--rm"),
        ("pack", "third.pth", "--rm", "--base", "first.pth"),
        ("pack", "third.pth", "--rm", "--base", "second.pth.ckz"),
        ("pack", "third.pth", "--rm", "--base", "first.pth.ckz", "-o", "away/a.ckz"),
        ("unpack", "second.pth.ckz", "-o", "first.pth"),
    ):
        run(*arguments, "-f", status=1)
    for tool, name in (("pack", "first.pth"), ("unpack", "first.pth.ckz")):
        assert "already exists" in run(tool, name, status=2).stderr
    assert before == {path: read(path) for path in Path().rglob("*.*")}
    assert "not beside" in run("pack", "third.pth", "--base=first.pth", "-o", "away/a.ckz").stderr


def test_chains_have_a_limit_and_can_be_cut():
    state, base = layers(1, 40), []
    for epoch in range(18):
        state = nudged(state)
        torch.save(state, "last.pth")
        if epoch < 17:
            kept = read("last.pth")
            run("pack", "last.pth", "--rm", "-o", f"{epoch}.ckz", *base)
            assert not Path("last.pth").exists()
            base = ["--base", f"{epoch}.ckz"]
    assert unpacked("16.ckz") == kept
    assert "at most 16" in run("pack", "last.pth", *base, status=2).stderr
    run("pack", "16.ckz", "-f")
    run("pack", "last.pth", *base)
    os.remove("15.ckz")
    assert unpacked("last.pth.ckz") == read("last.pth")


def test_a_private_file_stays_private():
    torch.save(layers(), "a")
    os.chmod("a", 0o600)
    run("pack", "a", "--rm", umask=0o022)
    run("unpack", "a.ckz", umask=0o022)
    assert [os.stat(name).st_mode & 0o777 for name in ("a.ckz", "a")] == [0o600] * 2


def test_a_huge_file_takes_little_memory_and_a_kill_leaves_nothing():
    sparse_safetensors("big", {"a": (4 << 30) + 5, "b": 3})
    assert peak_megabytes("pack", "big", "-j", 32) < 64
    assert peak_megabytes("verify", "big.ckz", "-j", 32) < 64
    assert [row["max"] for row in as_json("ls", "--stats", "big.ckz")] == [7, 0]
    kill_while_writing(signal.SIGKILL, "unpack", "big.ckz", "-o", "again")
    assert sorted(os.listdir()) == ["big", "big.ckz"]


def test_strided_views_read_the_same():
    flat = torch.randn(4000, 4000)
    torch.save({"t": flat.t(), "rows": flat[7:1500], "column": flat[:, 5]}, "a.pt")
    run("pack", "a.pt")
    assert digest("a.pt.ckz", "-j", 6) == digest("a.pt")
    assert peak_megabytes("hash", "a.pt.ckz", "-j", 2) < 64
