import argparse
import collections
import json
import os
import shutil
import signal
from pathlib import Path

import expect
import models
import numpy as np
import pytest
import safetensors.torch
import tiny_models
import torch
import torch.distributed.tensor  # noqa: F401 (lets weights_only accept DTensor)
import transformers
from oracle import assert_same, load, same_values

from tools import (
    CORPUS,
    PUBLIC,
    checkpoints_in,
    digest,
    kill_while_writing,
    records,
    run,
    sparse_safetensors,
)

FLOATS = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e4m3fnuz"
FLOATS += " float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
SHARDS = CORPUS / "hf_sharded_safetensors"


def listing(value):
    found = expect.walk(value)
    return sorted(expect.line(where, t) for where, t in found if isinstance(t, torch.Tensor))


def stored_listing(path):
    return sorted(line + "\n" for line in Path(f"{path}.expected.tsv").read_text().split("\n")[:-1])


def assert_survives(path):
    run("convert", path, "-fo", "out.pt")
    out = load("out.pt")
    assert listing(out) == stored_listing(path)
    if expect.container(path) in ("zip", "legacy", "tar", "dcp"):
        assert_same(expect.load(path, trusted=True), out)
    assert listing(load("out.pt", mmap=True)) == stored_listing(path)
    if expect.weights_only_verdict(path) != "no":
        assert expect.weights_only_verdict("out.pt") == "yes"


@pytest.mark.parametrize("path", checkpoints_in(CORPUS), ids=lambda path: path.name)
def test_every_file_survives_conversion(path):
    assert_survives(path)


@pytest.mark.skipif(not PUBLIC.exists(), reason="the public corpus is not beside the project")
def test_every_public_file_survives_conversion():
    for path in checkpoints_in(PUBLIC):
        assert_survives(path)


class Outer:
    class Inner:
        def __new__(cls, *, size):
            return super().__new__(cls)

        def __init__(self, *, size):
            self.size = size

        def __getnewargs_ex__(self):
            return (), {"size": self.size}


def test_what_protocol_2_cannot_spell_directly():
    ring = ([],)
    ring[0].append(ring)
    torch.save({"inner": Outer.Inner(size=3), "ring": ring}, "a.pt", pickle_protocol=4)
    run("convert", "a.pt", "-o", "out.pt")
    out = load("out.pt")
    assert type(out["inner"]) is Outer.Inner and out["inner"].size == 3
    assert out["ring"][0][0] is out["ring"]


def test_safetensors_holds_one_weight_set_and_says_so():
    rows = records("convert", CORPUS / "training_resume.pt", "-o", "a.safetensors")
    assert [row[1] for row in rows] == [
        "epoch",
        "optimizer_state_dict",
        "scheduler_state_dict",
        "loss",
        "rng",
    ]
    assert listing(safetensors.torch.load_file("a.safetensors")) == stored_listing(
        CORPUS / "state_dict.pt"
    )
    assert (
        ":ema.module"
        in run("convert", CORPUS / "detr_ema.pth", "-o", "b.safetensors", status=2).stderr
    )
    assert "sparse" in run("convert", CORPUS / "sparse.pt", "-o", "b.safetensors", status=2).stderr
    assert os.listdir() == ["a.safetensors"]


@pytest.mark.parametrize(
    "name", ["shared_storage.pt", "strides.pt", "odd_keys.pt", "mixed.safetensors"]
)
def test_ties_views_and_odd_keys_reach_safetensors(name):
    run("convert", CORPUS / name, "-o", "a.safetensors")
    assert listing(safetensors.torch.load_file("a.safetensors")) == stored_listing(CORPUS / name)


def probes(source, target):
    """Every code of a narrow type; of a wide one, each tie, its neighbours, and random bits."""
    if source.itemsize <= 2:
        values = (
            torch.arange(256**source.itemsize)
            .to(torch.int16 if source.itemsize == 2 else torch.uint8)
            .view(source)
        )
    else:
        coarse = torch.arange(2**20, dtype=torch.int64) << 12
        bits = torch.cat([coarse, coarse + 1, coarse - 1, torch.randint(2**32, (10**5,))])
        values = bits.to(torch.int32).view(torch.float32).to(source)
        values = torch.cat([values, values[::7] * (1 + 2**-40)])
    size = values.double().abs()
    return values[(size <= torch.finfo(target).max) | ~size.isfinite()]


@pytest.mark.parametrize("target", FLOATS.split())
def test_a_cast_rounds_as_pytorch_does(target):
    dtype = getattr(torch, target)
    state = {name: probes(getattr(torch, name), dtype) for name in FLOATS.split()}
    torch.save(state, "a.pt")
    run("convert", "a.pt", "--cast", target, "-o", "out.pt")
    for name, ours in load("out.pt").items():
        theirs = state[name].to(dtype)
        is_number = ~theirs.double().isnan()
        assert torch.equal(~ours.double().isnan(), is_number), name
        assert same_values(ours[is_number], theirs[is_number]), name


@pytest.mark.parametrize(
    ("target", "largest_that_fits"),
    [
        ("float16", 65519.99),
        ("float8_e4m3fn", 464.0),
        ("float8_e5m2", 61439.99),
        ("bfloat16", 3.396e38),
        ("float32", 3.4028235e38),
    ],
)
def test_a_cast_refuses_to_overflow(target, largest_that_fits):
    def convert(value, status):
        torch.save(
            {"ok": torch.ones(2), "big": torch.tensor([0, -value], dtype=torch.float64)}, "a.pt"
        )
        return run("convert", "a.pt", "--cast", target, "-o", "out.pt", status=status)

    assert "a.pt: big: a value would overflow" in convert(largest_that_fits * 1.0001, 1).stderr
    assert os.listdir() == ["a.pt"]
    convert(largest_that_fits, 0)
    assert load("out.pt")["big"].double().isfinite().all()


def test_a_cast_leaves_all_but_floating_weights():
    value = load(CORPUS / "detr_ema.pth")
    run("convert", CORPUS / "detr_ema.pth", "--cast", "bf16", "-o", "out.pt")
    for state in (value["model"], value["ema"]["module"]):
        state.update({k: v.bfloat16() for k, v in state.items() if v.is_floating_point()})
    assert_same(value, load("out.pt"))
    assert (
        "not a floating"
        in run("convert", "out.pt", "--cast", "int8", "-o", "b.pt", status=2).stderr
    )


@pytest.mark.parametrize("path", checkpoints_in(CORPUS), ids=lambda path: path.name)
def test_weights_only_loads_and_keeps_every_tensor(path):
    if path.name == "dtensor_rank0.pt":
        assert "DTensor" in run("convert", path, "--weights-only", "-o", "out.pt", status=2).stderr
        return
    run("convert", path, "--weights-only", "-o", "out.pt")
    out = torch.load("out.pt", map_location="cpu", weights_only=True)
    assert set(listing(out)) >= set(stored_listing(path))


def test_weights_only_says_what_it_changed():
    mean = torch.randn(2)
    value = {
        "args": argparse.Namespace(lr=np.float32(0.5), out=Path("/runs/a")),
        "history": collections.defaultdict(list, {np.int64(-3): [np.arange(2)]}),
        "norm": tiny_models.Normalizer(mean, tiny_models.Phase.EVAL),
        "cfg": load(CORPUS / "omegaconf.pt")["cfg"],
        "span": range(3),
    }
    torch.save(value, "a.pt")
    rows = records("convert", "a.pt", "--weights-only", "-o", "out.pt")
    expected = {
        "args": {"lr": 0.5, "out": "/runs/a"},
        "history": {-3: [torch.arange(2)]},
        "norm": {"mean": mean, "phase": tiny_models.Phase.EVAL.__reduce_ex__(2)[1][-1]},
        "cfg": {"model": {"depth": 2, "dims": [4, 6]}, "lr": 0.01, "name": "d${model.depth}"},
    }
    assert_same(expected, torch.load("out.pt", weights_only=True))
    assert ["changed", "args", "argparse.Namespace -> dict"] in rows
    assert ["dropped", "span", "builtins.range(0, 3, 1)"] in rows


def test_from_pretrained_loads_shards_with_tied_weights():
    config = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    config.dtype = "float32"
    config.save_pretrained("in")
    torch.save(model.state_dict(), "in/pytorch_model.bin")
    run("convert", "in", "--cast", "bfloat16", "--shard-size", "5KB", "-o", "out")
    index = json.loads(Path("out/model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == sum(
        2 * t.numel() for t in model.state_dict().values()
    )
    for shard in set(index["weight_map"].values()):
        assert sum(t.nbytes for t in safetensors.torch.load_file(f"out/{shard}").values()) <= 5000
    loaded = transformers.GPT2LMHeadModel.from_pretrained("out")
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    assert listing(loaded) == listing(model.bfloat16())


def test_replacing_a_directory_loses_only_its_old_weights():
    shutil.copytree(SHARDS, "out")
    Path("out/notes").mkdir()
    Path("out/notes/mine.txt").write_text("precious")
    torch.save(models.detector().state_dict(), "a.pt")
    run("convert", "a.pt", "--shard-size", "1GB", "-o", "out", status=2)
    run("convert", "a.pt", "--shard-size", "1GB", "-fo", "out/")
    assert sorted(os.listdir("out")) == [
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "notes",
    ]
    assert Path("out/notes/mine.txt").read_text() == "precious"
    assert digest("out") == digest("a.pt") and sorted(os.listdir()) == ["a.pt", "out"]
    run("convert", "a.pt", "--shard-size", "1GB", "-fo", "out/notes", status=2)


def test_shards_appear_whole_or_not_at_all():
    run("convert", CORPUS / "bad" / "flipped_byte.pt", "--shard-size", 100, "-o", "out", status=2)
    assert os.listdir() == []
    sparse_safetensors("big", {"a": 10, "b": 1 << 31})
    kill_while_writing(signal.SIGKILL, "convert", "big", "--shard-size", "1MB", "-o", "out")
    assert not Path("out").exists()
    run("convert", SHARDS, "--shard-size", "5KB", "-o", "out")
    assert sorted(os.listdir()) == ["big", "out"]
