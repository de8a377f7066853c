import argparse
import copy

import models
import numpy as np
import pytest
import tiny_models
import torch

from tools import CORPUS, as_json, checkpoints_in, records, run

BASE = CORPUS / "state_dict.pt"


def changes(a, b, *options):
    torch.save(a, "a.pt")
    torch.save(b, "b.pt")
    found = records("diff", *options, "a.pt", "b.pt", status=1)
    run("diff", "-q", *options, "a.pt", "b.pt", status=1)
    return found


def kinds(a, b, *options):
    return [row[:2] for row in changes(a, b, *options)]


def test_every_file_equals_itself():
    for path in checkpoints_in(CORPUS):
        assert run("diff", path, path).stdout == ""


@pytest.mark.parametrize("other", ["state_dict.safetensors", "legacy.pt", "whole_module.pt"])
def test_containers_do_not_differ(other):
    run("diff", BASE, CORPUS / other)


def test_each_kind_of_change():
    rows = records("diff", BASE, CORPUS / "state_dict_edited.pt", status=1)
    assert [row[:3] for row in rows] == [
        ["removed", "head.bias", "float32 [3]"],
        ["added", "neck.weight", "float32 [6]"],
        ["added", "neck.bias", "float32 [6]"],
        ["value", "backbone.0.weight", "count=1/108"],
        ["dtype", "backbone.3.weight", "float32 -> float16"],
        ["dtype", "backbone.3.bias", "float32 -> float16"],
        ["shape", "head.weight", "[3,6] -> [5,6]"],
    ]


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", "bfloat16", "int32", "complex64"]
)
def test_magnitudes(dtype):
    a = (torch.randn(1200, 1000) * 20).to(getattr(torch, dtype))
    b = a.t().contiguous().t()
    b[700:] += (torch.randn(500, 1000) * 3).to(a.dtype)
    changes({"w": a}, {"w": b})
    (change,) = as_json("diff", "a.pt", "b.pt", status=1)
    x, y = (t.flatten().to(torch.complex128) for t in (a, b))
    assert change["count"] == (a != b).sum()
    assert change["max_abs"] == pytest.approx((y - x).abs().max().item(), rel=1e-9)
    assert change["rel_l2"] == pytest.approx(((y - x).norm() / x.norm()).item(), rel=1e-9)
    assert change["cosine"] == pytest.approx(
        (x.vdot(y).real / x.norm() / y.norm()).item(), rel=1e-9
    )
    (change,) = as_json("diff", "--atol", 1, "--rtol", 0.125, "a.pt", "b.pt", status=1)
    assert change["count"] == (~torch.isclose(x, y, atol=1, rtol=0.125)).sum()
    run("diff", "--atol", 100, "a.pt", "b.pt")


def test_nan_and_zero():
    a = torch.tensor([torch.nan, torch.inf, 0.0, 1.0])
    assert changes(a, a.flip(0), "--atol", "1e9")[0][2:4] == ["count=4/4", "max_abs=inf"]
    assert changes(a, a.where(a != 0, -0.0))[0][2:4] == ["count=1/4", "max_abs=0"]
    run("diff", "--atol", 0, "a.pt", "b.pt")


def test_large_integers_are_compared_exactly():
    assert kinds(torch.tensor([2**60]), torch.tensor([2**60 + 1])) == [["value", "."]]


def test_a_prefix_rename_is_one_line():
    state = models.detector().state_dict()
    assert changes(state, models.prefixed("module.", state)) == [
        ["renamed", "*", "-> module.*", "18 values"]
    ]
    run("diff", "--normalize", "a.pt", "b.pt")
    moved = {key.replace("backbone.", "encoder."): value.clone() for key, value in state.items()}
    moved["encoder.stem.bias"][0] += 1
    assert kinds(state, moved) == [["renamed", "backbone.*"], ["value", "encoder.stem.bias"]]


def test_one_layer_is_renamed_only_if_its_values_came_along():
    w, b, c = torch.randn(3, 3), torch.randn(3), torch.randn(4)
    old = {"fc.weight": w, "fc.bias": b, "gamma": c}
    assert kinds(old, {"head.weight": w, "head.bias": b, "scale": c}) == [
        ["renamed", "fc.*"],
        ["renamed", "gamma"],
    ]
    found = kinds(old, {"head.weight": w + 1, "head.bias": b + 1, "gamma": c})
    assert [kind for kind, _ in found] == ["removed", "removed", "added", "added"]


def test_other_values():
    def state(n):
        return {
            "epoch": n,
            "args": argparse.Namespace(lr=n / 10, same="x"),
            "best": np.float64(n),
            "array": np.array([0, n]),
            "history": [0.5] * 500 + [n],
            "hidden": tiny_models.Normalizer(torch.ones(2) * n, None),
            "set": {1, "a", 2.5},
            "nan": float("nan"),
        }

    found = {row[1]: row[2] for row in changes(state(1), state(2))}
    assert found == {
        "epoch": "1 -> 2",
        "args.lr": "0.1 -> 0.2",
        "best": "1.0 -> 2.0",
        "array": "count=1/2",
        "history.500": "1 -> 2",
        "hidden.mean": "count=2/2",
    }


def test_special_tensors():
    x = torch.tensor([[0.0, 1.0], [2.0, 0.0]])

    def state(values, scale):
        return {
            "q": torch.quantize_per_tensor(values, 0.5, 0, torch.qint8),
            "scale": torch.quantize_per_tensor(x * scale, scale, 0, torch.qint8),
            "coo": values.to_sparse(),
            "csr": values.to_sparse_csr(),
            "meta": x.to("meta"),
        }

    assert [path for _, path in kinds(state(x, 1.0), state(2 * x, 2.0))] == [
        "q",
        "scale",
        "coo",
        "csr",
    ]
    assert kinds({"w": x}, {"w": x.to("meta")}) == [["value", "w"]]


def test_values_that_share_a_path_are_told_apart():
    one, two = torch.ones(1), torch.zeros(1)
    torch.save({"a.b": one, "a": {"b": two}}, "a.pt")
    torch.save({"a": {"b": two}, "a.b": one}, "b.pt")
    run("diff", "a.pt", "b.pt")
    assert len(changes({"a.b": one, "a": {"b": two}}, {"a": {"b": one}, "a.b": two})) == 2


def test_a_rename_in_each_weight_set():
    def state(prefix):
        return {
            name: models.prefixed(prefix, models.detector().state_dict())
            for name in ("model", "ema")
        }

    found = changes(state(""), state("_orig_mod."))
    assert sorted(row[1:3] for row in found if row[0] != "value") == [
        ["ema.*", "-> ema._orig_mod.*"],
        ["model.*", "-> model._orig_mod.*"],
    ]


def test_the_attributes_of_pickled_modules():
    a = tiny_models.Net()
    a.stride, a.alias = torch.ones(2), [a.head]
    b = copy.deepcopy(a)
    b.stride[0], b.backbone[1].eps = 8, 0.5
    assert [row[1] for row in changes(a, b)] == ["stride", "backbone.1.eps"]
