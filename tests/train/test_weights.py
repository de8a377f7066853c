"""Starting from given weights."""

from pathlib import Path

import pytest
import torch
from runs import Regressor, assert_close, saved, set_up, train
from safetensors.torch import save_file
from torch import nn

from tools import flip_a_bit_of, run


@pytest.fixture
def own():
    """The program's weights, in a run that does not move them."""
    return set_up(optimizer={"lr": 0})[0].state_dict()


def test_the_ema_is_taken_and_its_prefixes_are_dropped(own):
    model, ema = Regressor().state_dict(), Regressor().half().state_dict()
    wrapped = {f"module._orig_mod.{key}": value for key, value in ema.items()}
    torch.save({"model": model, "ema": {"module": wrapped, "updates": 9}}, "run.pth")
    said = train("-t", "run.pth").stderr
    assert "run.pth:ema.module (the EMA weights): 6 of 6 tensors" in said
    assert_close(saved()["model"], {key: value.float() for key, value in ema.items()}, 0)
    train("-t", "run.pth:model", out="b")
    assert_close(saved("b")["model"], model, 0)
    torch.save({"teacher": model, "student": own}, "two.pth")
    assert "two.pth:student" in train("-t", "two.pth", out="c", status=2).stderr


def test_gaps_stop_the_run_unless_they_are_named(own):
    given = Regressor().state_dict() | {"head.weight": torch.ones(9, 16), "extra.w": torch.ones(1)}
    del given["head.bias"]
    save_file(given, "w.safetensors")
    said = train("-t", "w.safetensors", status=1).stderr
    assert (
        "missing: head.bias" in said and "head.weight is [9,16], but the model has [2,16]" in said
    )
    assert (
        "missing: head.bias"
        in train("-t", "w.safetensors", model__reinit="*d.weight", status=1).stderr
    )
    said = train("-t", "w.safetensors", model__reinit=["head.*"]).stderr
    assert "4 of 6 tensors, and 2 afresh" in said and "no place for 1 tensor: extra.w" in said
    assert_close(saved()["model"], {key: (own if "head" in key else given)[key] for key in own}, 0)


def test_tied_weights():
    model = Regressor()
    model.twin = nn.Linear(16, 16)
    model.twin.weight = model.neck.weight
    set_up(model, optimizer={"lr": 0})
    given = {key: torch.randn_like(value) for key, value in model.state_dict().items()}
    save_file(given, "untied.safetensors")
    assert "untied: twin.weight" in train("-t", "untied.safetensors", status=1).stderr
    del given["neck.weight"]
    save_file(given, "once.safetensors")
    train("-t", "once.safetensors")
    assert_close(saved()["model"], given | {"neck.weight": given["twin.weight"]}, 0)


def test_damaged_weights_are_not_trained(own):
    torch.save(own, "w.pth")
    flip_a_bit_of(own["neck.weight"], "w.pth")
    assert "neck.weight" in train("-t", "w.pth", status=2).stderr
    assert not list(Path("out").glob("*.pth"))


def test_a_pack_is_read_in_place(own):
    given = Regressor().state_dict()
    torch.save(own, "base.pth")
    torch.save({"model": given}, "given.pth")
    run("pack", "given.pth", "--base", "base.pth")
    train("-t", "given.pth.ckz")
    assert_close(saved()["model"], given, 0)
