import collections
import copy
import random

import models
import pytest
import torch

from tools import CORPUS, as_json, flip_a_bit_of, records, run

PROVE = ("--strict", "out.pt", "--base", "base.pt", "--donor", "donor.pt")
CLEAN = dict.fromkeys(("missing", "shape_mismatched", "value_mismatched", "changed_elsewhere"), 0)


@pytest.fixture
def by_hand():
    """A correct graft made in Python, which has no recipe."""
    base = {
        "model": models.detector().state_dict(),
        "ema": {"module": models.detector().state_dict(), "updates": 7},
        "optimizer": {"state": {0: {"exp_avg": torch.randn(4)}}, "param_groups": [{"lr": 0.1}]},
    }
    donor = models.backbone().state_dict()
    torch.save(base, "base.pt")
    torch.save(donor, "donor.pt")
    for state in (base["model"], base["ema"]["module"]):
        state.update(models.prefixed("backbone.", copy.deepcopy(donor)))
    return base


def counts(out, status):
    torch.save(out, "out.pt")
    return as_json("verify", *PROVE, status=status)[0]["graft"]


def test_a_graft_is_proved_by_inference(by_hand):
    assert counts(by_hand, 0) == CLEAN | {"matched": 32}
    assert "matched=32 missing=0" in run("verify", *PROVE).stdout


def test_one_changed_element_anywhere_fails(by_hand):
    rng = random.Random(0)
    states = (by_hand["model"], by_hand["ema"]["module"], by_hand["optimizer"]["state"][0])
    for state in states:
        for key, tensor in state.items():
            raw = tensor.view(-1).view(torch.uint8)
            at = rng.randrange(len(raw))
            raw[at] ^= 1
            found = counts(by_hand, 1)
            raw[at] ^= 1
            assert found["value_mismatched" if "backbone" in key else "changed_elsewhere"] == 1


def test_each_fault_is_counted(by_hand):
    del by_hand["model"]["backbone.stem.bias"]
    by_hand["model"]["backbone.stem.weight"] = torch.ones(1)
    by_hand["model"]["backbone.blocks.0.0.bias"] = by_hand["model"][
        "backbone.blocks.0.0.bias"
    ].double()
    by_hand["ema"]["updates"] = 8
    by_hand["extra"] = torch.ones(1)
    assert counts(by_hand, 1) == dict.fromkeys(CLEAN, 1) | {"matched": 29, "changed_elsewhere": 2}


def test_a_graft_that_missed_ema_fails(by_hand):
    by_hand["ema"] = torch.load("base.pt")["ema"]
    assert counts(by_hand, 1)["value_mismatched"] == 14
    run("verify", *PROVE, "--only", "model")


def test_a_graft_that_was_wrapped_by_hand(by_hand):
    torch.save(torch.load("base.pt")["model"], "base.pt")
    assert counts({"model": by_hand["model"]}, 0)["matched"] == 16


def test_the_recipe_does_not_stand_in_for_the_values(by_hand):
    run("merge", "base.pt", "donor.pt", "-o", "out.pt")
    torch.save(models.backbone().state_dict(), "donor.pt")
    run("verify", *PROVE, status=1)


def test_every_damaged_tensor_is_named():
    state = {name: torch.randn(300_000) for name in "abcd"}
    torch.save(state, "a.pt")
    for name in "bd":
        flip_a_bit_of(state[name][-8:], "a.pt")
    assert [row[1:3] for row in records("verify", "a.pt", status=1)] == [
        ["damaged", "b"],
        ["damaged", "d"],
    ]


def test_damage_inside_an_opaque_object_is_found():
    hidden = torch.randn(8)
    torch.save({"queue": collections.deque([hidden])}, "a.pt")
    flip_a_bit_of(hidden, "a.pt")
    assert "CRC mismatch" in run("verify", "a.pt", status=1).stdout


def test_a_file_without_crcs_is_unchecked_and_not_corrupt():
    assert "unchecked" in run("verify", "--strict", CORPUS / "no_crc.pt").stdout


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", "bfloat16", "float8_e5m2", "complex64"]
)
def test_nan_and_inf(dtype):
    for name, value in (("nan.pt", torch.nan), ("inf.pt", -torch.inf)):
        torch.save({"w": torch.tensor([1.0] * 999 + [value]).to(getattr(torch, dtype))}, name)
    assert "1 NaN" in run("verify", "nan.pt").stderr
    run("verify", "--strict", "nan.pt", status=1)
    assert "1 Inf" in run("verify", "--strict", "inf.pt").stdout
    run("verify", "--finite", "inf.pt", status=1)


def test_globals():
    plain = "wrapped_model.pth omegaconf.pt numpy_values.pt stdlib_objects.pt lightning.ckpt"
    run("verify", "--strict", *(CORPUS / name for name in plain.split()))
    tagged = CORPUS / "subclass.pt"
    assert "tiny_models.TaggedTensor" in run("verify", tagged).stderr
    run("verify", "--strict", tagged, status=1)
    run("verify", "--strict", tagged, "--allow-global", "tiny_models.TaggedTensor")
    for function in (torch.load, torch.hub.load, torch.storage._load_from_bytes, eval):
        torch.save(function, "a.pt")
        run("verify", "--strict", "a.pt", status=1)


def test_the_worst_file_sets_the_status():
    good, bad = CORPUS / "legacy.pt", CORPUS / "bad" / "truncated.pt"
    assert [report["ok"] for report in as_json("verify", bad, good, status=1)] == [False, True]
    run("verify", "absent.pt", bad, good, status=2)


def without(state, word):
    return {key: value for key, value in state.items() if word not in key}


def drop_in_place(state, word):
    for key in [key for key in state if word in key]:
        del state[key]
    return state


@pytest.mark.parametrize(
    ("edit", "kinds"),
    [
        (lambda state: state, set()),
        (lambda state: {key: value.half() for key, value in state.items()}, set()),
        (lambda state: without(state, "num_batches"), set()),
        (lambda state: drop_in_place(state, "num_batches"), {"missing"}),
        (lambda state: without(state, "head"), {"missing"}),
        (lambda state: state | {"extra": torch.ones(1)}, {"unexpected"}),
        (lambda state: state | {"epoch": 3}, {"unexpected"}),
        (lambda state: state | {"head.bias": torch.ones(5).to_sparse()}, {"misshapen"}),
        (lambda state: state | {"head.bias": torch.ones(9)}, {"misshapen"}),
        (lambda state: models.prefixed("module.", state), {"missing", "unexpected", "prefix"}),
    ],
)
def test_like_agrees_with_load_state_dict(edit, kinds):
    model = models.detector()
    torch.save(model.state_dict(), "model.pt")
    state = edit(models.detector().state_dict())
    torch.save({"state_dict": state, "epoch": 1}, "a.pt")
    try:
        model.load_state_dict(state, strict=True)
        status = 0
    except RuntimeError:
        status = 1
    (report,) = as_json("verify", "a.pt", "--like", "model.pt", status=status)
    assert {finding["kind"] for finding in report["findings"]} == kinds


def test_a_tie_that_the_donor_contradicts_is_never_proved():
    old, one, two = torch.randn(3, 2, 2)
    torch.save({"a.w": old, "b.w": old, "c.x": torch.ones(1)}, "base.pt")
    torch.save({"a.w": one, "b.w": two}, "donor.pt")
    torch.save({"a.w": two, "b.w": two, "c.x": torch.ones(1)}, "out.pt")
    assert "tied" in run("verify", *PROVE, status=1).stdout


def test_nan_inside_an_opaque_object():
    torch.save({"queue": collections.deque([torch.tensor(torch.nan)])}, "a.pt")
    assert records("verify", "--finite", "a.pt", status=1)[0][1:3] == ["nan", "queue"]
