"""No command of ckpt-pack leaves a delta without its base."""

import os
from pathlib import Path

import pytest
import safetensors.torch
import torch

from tools import flip_a_bit_of, records, run


@pytest.fixture(autouse=True)
def epochs(scratch_folder):
    start = torch.randn(20_000)
    for number in (1, 2, 3):
        torch.save({"l.w": start + number * 1e-4}, f"e{number}.pth")


def pack(words, status=0):
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    message = run("pack", *words.split(), status=status).stderr
    assert status == 0 or {name: Path(name).read_bytes() for name in os.listdir()} == before
    return message


def test_packing_in_place_follows_the_rules_of_rm():
    original = Path("e1.pth").read_bytes()
    pack("e1.pth --rm")
    assert "is not a pack" in pack("-f e1.pth.ckz --base e2.pth", status=1)
    pack("e2.pth --rm")
    pack("-f e1.pth.ckz --base e2.pth.ckz")
    assert sorted(os.listdir()) == ["e1.pth.ckz", "e2.pth.ckz", "e3.pth"]
    run("unpack", "e1.pth.ckz")
    assert Path("e1.pth").read_bytes() == original


def test_a_base_is_neither_replaced_nor_renamed_nor_made_a_delta():
    pack("e1.pth -o base")
    pack("e2.pth --rm --base base -o delta")
    for words in ("-f e3.pth -o base", "-f e1.pth -o base --base e3.pth", "base --rm -o first.ckz"):
        assert "is the base of delta" in pack(words, status=1)
    run("diff", "e1.pth", "e3.pth", "--html", "base", "-f", status=2)
    run("verify", "delta")


def test_two_packs_never_rest_on_each_other():
    pack("e2.pth --base e1.pth")
    pack("e3.pth --base e2.pth")
    for base in ("e2.pth", "e3.pth"):
        assert "rests on it" in pack(f"e1.pth --base {base}", status=1)


def test_a_rolling_link_may_move_on():
    pack("e1.pth --rm")
    os.symlink("e1.pth.ckz", "latest.ckz")
    pack("e2.pth --rm --base latest.ckz")
    os.remove("latest.ckz")
    run("verify", "e2.pth.ckz")


@pytest.mark.parametrize("legacy", [False, True])
def test_damage_right_after_the_structure_takes_one_tensor(legacy):
    state = {f"l{i}.w": torch.randint(256, (30_000,), dtype=torch.uint8) for i in range(3)}
    if legacy:
        torch.save(state, "file", _use_new_zipfile_serialization=False)
    else:
        safetensors.torch.save_file(state, "file")
    for key, tensor in state.items():
        run("pack", "file", "-f")
        flip_a_bit_of(tensor[:64], "file.ckz")
        assert [row[1:3] for row in records("verify", "file.ckz", status=1)] == [["damaged", key]]


def test_a_model_folder_still_opens_once_its_weights_are_packed():
    os.mkdir("model")
    run("convert", "e1.pth", "-o", "model/model.safetensors")
    run("pack", "model/model.safetensors", "--rm")
    run("diff", "e1.pth", "model")
