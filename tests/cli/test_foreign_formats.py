"""Inputs that are not one torch.save or safetensors file."""

import json
import os
import pickle
import shutil
from pathlib import Path

import expect
import models
import numpy as np
import pytest
import tiny_models
import torch
import torch.distributed.checkpoint as dcp
from oracle import assert_read_as_pytorch_does, assert_same, load
from torch import nn
from torch.distributed.checkpoint import metadata, planner

from tools import CORPUS, digest, flip_a_bit_of, peak_megabytes, records, run

SHARDS = CORPUS / "hf_sharded_safetensors"
INDEX = "model.safetensors.index.json"
SECOND = "model-00002-of-00003.safetensors"


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4, bias=False), nn.Linear(4, 4)])
        self.layers[1].weight = self.layers[0].weight
        self.register_buffer("turned", torch.randn(4, 4).t())
        self.register_buffer("half_one", torch.ones(1).bfloat16())
        self.plain = torch.ones(4)

    def forward(self, x):
        return self.layers[1](self.layers[0](x)) @ self.turned + self.plain + self.half_one


def test_a_yolo_style_file():
    model = Awkward().half()
    model.register_buffer("cache", torch.ones(2), persistent=False)
    value = {"epoch": -1, "model": None, "ema": model, "train_args": {"lr": 0.1}}
    torch.save(value, "a.pt")
    assert_read_as_pytorch_does("a.pt", value)


@pytest.mark.parametrize(
    "compile_it", [torch.jit.script, lambda m: torch.jit.trace(m, torch.ones(4))]
)
def test_torchscript(compile_it):
    compile_it(Awkward()).save("a.pt")
    assert_read_as_pytorch_does("a.pt", torch.jit.load("a.pt"))
    run("verify", "a.pt")


def test_frozen_torchscript_is_refused_and_not_read_as_empty():
    torch.jit.freeze(torch.jit.script(tiny_models.Net().eval())).save("a.pt")
    assert "frozen" in run("hash", "a.pt", status=2).stderr


def test_torch_export():
    torch.export.save(torch.export.export(Awkward(), (torch.ones(4),)), "a.pt2")
    state = torch.export.load("a.pt2").state_dict
    assert_read_as_pytorch_does("a.pt2", state)
    flip_a_bit_of(state["turned"].t().detach(), "a.pt2")
    assert "CRC mismatch in tensor turned" in run("verify", "a.pt2", status=1).stderr


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_plain_pickles(protocol):
    big = np.random.default_rng(0).normal(size=(300, 500)).astype("f4")
    weights = {
        "c": big,
        "f": np.asfortranarray(big),
        "be": big.astype(">f8"),
        "tiny": big[0, :2].copy(),
    }
    rest = {"text": "é" * 5000, "bytes": bytes(range(256)) * 9, "best": np.float32(0.1)}
    value = {"model": weights | {"torch": torch.randn(40, 30).t()}, **rest}
    Path("a.pkl").write_bytes(pickle.dumps(value, protocol))
    assert_read_as_pytorch_does("a.pkl", value)
    run("convert", "a.pkl", "-o", "a.pt")
    out = load("a.pt")
    assert torch.equal(out.pop("model")["f"], torch.from_numpy(big))
    assert_same(rest, out)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_plain_pickle_is_not_held_in_memory(protocol):
    Path("a.pkl").write_bytes(pickle.dumps({"w": np.arange(25_000_000, dtype="f4")}, protocol))
    assert peak_megabytes("hash", "a.pkl") < 64


def edit_index(change):
    shutil.copytree(SHARDS, "model")
    index = json.loads(Path("model", INDEX).read_text())
    index["weight_map"] = {key: change(name) for key, name in index["weight_map"].items()}
    Path("model", INDEX).write_text(json.dumps(index))


def test_an_index_may_be_named_itself_and_have_a_bom():
    shutil.copytree(SHARDS, "model")
    index = Path("model", INDEX)
    index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes().replace(b"\n", b"\r\n"))
    assert digest(index) == digest("model/") == digest(SHARDS)


@pytest.mark.parametrize("way_out", ["../{}", f"{SHARDS}/{{}}", "a/../../{}"])
def test_an_index_does_not_lead_outside(way_out):
    shutil.copy(SHARDS / SECOND, ".")
    edit_index(lambda name: way_out.format(name) if name == SECOND else name)
    assert "outside" in run("ls", "model", status=2).stderr


def test_only_the_links_of_the_hub_cache_are_followed_outside():
    snapshot = Path("cache/snapshots/abc")
    snapshot.mkdir(parents=True)
    shutil.copytree(SHARDS, "cache/blobs")
    for name in os.listdir(SHARDS):
        (snapshot / name).symlink_to(f"../../blobs/{name}")
    assert digest(snapshot) == digest(SHARDS)
    (snapshot / SECOND).unlink()
    (snapshot / SECOND).symlink_to(SHARDS / SECOND)
    assert "outside" in run("ls", snapshot, status=2).stderr


def test_an_index_that_is_wrong_or_absent():
    edit_index(lambda name: SECOND)
    assert "does not have it" in run("ls", "model", status=2).stderr
    Path("model", INDEX).unlink()
    assert "no index" in run("ls", "model", status=2).stderr


class CuttingPlanner(dcp.DefaultSavePlanner):
    """Saves each matrix as an uneven grid of chunks, as a two-dimensional mesh would."""

    def create_local_plan(self):
        plan = super().create_local_plan()
        items = [piece for item in plan.items for piece in self.pieces_of(item)]
        self.plan = planner.SavePlan(items, planner_data=plan.planner_data)
        return self.plan

    def pieces_of(self, item):
        data = item.tensor_data
        if data is None or len(data.size) != 2:
            return [item]
        rows, columns = data.size
        boxes = [((0, 0), (rows, 7)), ((0, 7), (5, columns - 7)), ((5, 7), (rows - 5, columns - 7))]
        return [
            planner.WriteItem(
                metadata.MetadataIndex(item.index.fqn, torch.Size(offsets)),
                planner.WriteItemType.SHARD,
                tensor_data=planner.TensorWriteData(
                    metadata.ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes)),
                    data.properties,
                    data.size,
                ),
            )
            for offsets, sizes in boxes
        ]

    def resolve_data(self, item):
        if item.type != planner.WriteItemType.SHARD:
            return super().resolve_data(item)
        (top, left), (rows, columns) = item.tensor_data.chunk.offsets, item.tensor_data.chunk.sizes
        return self.state_dict[item.index.fqn][top : top + rows, left : left + columns].clone()


def test_a_distributed_checkpoint_is_consolidated():
    model = {
        "a.w": torch.randn(1500, 1001),
        "b.w": torch.randn(9, 30).bfloat16(),
        "e": torch.ones(0),
    }
    value = {"model": model, "list": [torch.ones(2), {"n": 1}], "step": 12}
    dcp.save(value, checkpoint_id="dcp", planner=CuttingPlanner(), no_dist=True)
    run("convert", "dcp", "-o", "a.pt")
    assert_read_as_pytorch_does("dcp", expect.load(Path("dcp"), trusted=True))
    assert_same(value, load("a.pt"))
    run("verify", "--strict", "dcp")

    (data,) = Path("dcp").glob("*.distcp")
    flip_a_bit_of(model["a.w"][700, 50:60], data)
    assert [row[1:3] for row in records("verify", "dcp", status=1)] == [["damaged", "model.a.w"]]
    os.truncate(data, 5000)
    assert "cut short" in run("ls", "dcp", status=2).stderr


@pytest.mark.parametrize("base", ["torchscript.pt", "exported.pt2", "detectron2.pkl", "dcp_2ranks"])
def test_any_input_takes_a_graft(base):
    donor = models.prefixed("head.", nn.Linear(6, 3).state_dict())
    torch.save(donor, "donor.pt")
    run("merge", CORPUS / base, "donor.pt", "-o", "out.pt")
    run("verify", "--strict", "out.pt", "--base", CORPUS / base, "--donor", "donor.pt")
    out = load("out.pt")
    assert torch.equal(out.get("model", out)["head.bias"], donor["head.bias"])


def quantized_model():
    model = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4))
    return torch.ao.quantization.quantize_dynamic(model, {nn.Linear})


@pytest.mark.parametrize(
    "save", [torch.save, lambda model, path: torch.jit.script(model).save(path)]
)
def test_the_packed_weights_of_quantized_layers_count(save):
    model = quantized_model()
    save(model, "a.pt")
    save(quantized_model(), "b.pt")
    assert digest("a.pt") != digest("b.pt")
    run("diff", "a.pt", "b.pt", status=1)
    run("convert", "a.pt", "--weights-only", "-o", "out.pt")
    tensors = [t for _, t in expect.walk(torch.load("out.pt", weights_only=True))]
    assert any(t.is_quantized and torch.equal(t, model[1].weight()) for t in tensors)


def test_a_cast_leaves_quantized_layers():
    state = quantized_model().state_dict()
    torch.save(state, "a.pt")
    assert [row[0] for row in records("convert", "a.pt", "--cast", "fp16", "-o", "out.pt")] == [
        "not-cast"
    ] * 2
    state.update({key: state[key].half() for key in ("0.weight", "0.bias")})
    assert_same(state, load("out.pt"))
