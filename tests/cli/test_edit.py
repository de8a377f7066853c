"""Edits of keys and of the tree, and how their result is written."""

import argparse
import copy
import json
import os
import shutil
import signal
from collections import OrderedDict
from pathlib import Path

import models
import pytest
import safetensors
import torch
from oracle import assert_same, edited, load
from torch import nn

from tools import (
    CORPUS,
    TESTDATA,
    as_json,
    digest,
    kill_while_writing,
    records,
    run,
    sparse_safetensors,
)

EMA = CORPUS / "detr_ema.pth"


def assert_state_dict_of(module, out):
    state = module.state_dict()
    assert_same(dict(state), dict(out))
    assert dict(out._metadata).items() <= dict(state._metadata).items()
    assert set(state._metadata) - set(out._metadata) <= {""}


def test_renames_carry_metadata():
    model = models.detector()
    state = model.state_dict()
    assert_state_dict_of(model, edited(nn.DataParallel(model).state_dict(), "--normalize"))
    assert_state_dict_of(nn.ModuleDict({"net": model}), edited(state, "--add-prefix", "net."))
    assert_state_dict_of(
        model.backbone, edited(state, "--keep", "backbone.*", "--strip-prefix", "backbone")
    )
    renamed = nn.ModuleDict({"body": model.backbone, "head": model.head})
    assert_state_dict_of(renamed, edited(state, "--rename", "^backbone", "body"))


@pytest.mark.parametrize("replacement", [r"layer\1.", "layer$1.", r"layer\g<1>."])
def test_rename_with_groups(replacement):
    out = edited(
        models.backbone().state_dict(), "--rename", r"blocks\.(\d+)\.(?:1\.)?", replacement
    )
    assert "layer1.running_mean" in out and out._metadata["layer1"] == {"version": 2}


def test_edits_apply_in_order_to_every_weight_set_and_nothing_else():
    value = load(EMA)
    out = edited(value, "--rename", "head", "fc", "--drop", "fc.bias", "--rename", "fc", "out")
    for state in (value["model"], value["ema"]["module"]):
        state["out.weight"] = state.pop("head.weight")
        del state["head.bias"]
        state._metadata["out"] = state._metadata.pop("head")
    assert_same(value, out)


def test_drop_and_keep():
    value = load(EMA)
    assert list(edited(value, "--drop", "optimizer", "--drop", "@(ema|date)")) == [
        "last_epoch",
        "model",
        "criterion",
        "lr_scheduler",
    ]
    out = edited(value, "--keep", "head.*")
    assert list(out["ema"]["module"]) == ["head.weight", "head.bias"]
    assert_same(value["optimizer"], out["optimizer"])
    assert edited({"a": [1, 2, (3, 4)]}, "--drop", "a.@(0|2.1)") == {"a": [2, (3,)]}


def test_one_dict_under_two_names_is_edited_under_one():
    state = models.detector().state_dict()
    out = edited({"model": state, "ema": state}, "--drop", "model.head.*")
    assert "head.bias" in out["ema"] and "head.bias" not in out["model"]


def test_dropped_and_unviewed_bytes_leave_the_file():
    flat = torch.randn(100_000)
    out = edited({"a": flat[:10], "b": flat[10:]}, "--drop", "b")
    assert torch.equal(out["a"], flat[:10]) and os.path.getsize("out.pt") < 2000
    views = {"a": flat[5:15], "tied": flat[5:15], "column": torch.randn(100, 1000)[:, 3]}
    out = edited(views, "--shrink")
    assert all(torch.equal(out[key], views[key]) for key in views)
    assert out["a"].data_ptr() == out["tied"].data_ptr() and os.path.getsize("out.pt") < 3000


def test_set_and_wrap():
    value = {"epoch": 3, "args": argparse.Namespace(lr=1.0), "groups": [{"betas": (0.9, 0.99)}]}
    out = edited(
        value,
        *(
            "--set",
            "epoch",
            "-1",
            "--set",
            "args.lr",
            "0.5",
            "--set",
            "groups.0.betas",
            "[0.5,0.6]",
        ),
        *("--set", "names", '{"b": ["x"], "a": null}', "--wrap", "run.state"),
    )
    expected = {
        "epoch": -1,
        "args": argparse.Namespace(lr=0.5),
        "groups": [{"betas": (0.5, 0.6)}],
        "names": {"b": ["x"], "a": None},
    }
    assert_same({"run": {"state": expected}}, out)


def test_only_weights_and_promote_ema():
    value = load(EMA)
    assert_same(
        load(CORPUS / "state_dict.pt"),
        edited(load(CORPUS / "training_resume.pt"), "--only-weights"),
    )
    assert_same(value["ema"]["module"], edited(value, "--promote-ema", "--only-weights"))
    assert_same(
        value | {"model": copy.deepcopy(value["ema"]["module"])}, edited(value, "--promote-ema")
    )


def test_promote_other_kinds_of_ema():
    model, average = models.detector(), models.detector()
    swa = torch.optim.swa_utils.AveragedModel(average)
    parameters = {f"model_ema.{key}": value.detach() for key, value in average.named_parameters()}
    out = edited({"model": model.state_dict(), "ema_state_dict": swa.state_dict()}, "--promote-ema")
    assert_same(average.state_dict(), out["model"])
    out = edited(models.prefixed("model.", model.state_dict()) | parameters, "--promote-ema")
    assert torch.equal(out["model.head.bias"], average.head.bias)
    assert torch.equal(
        out["model.backbone.blocks.0.1.running_var"], model.backbone.blocks[0][1].running_var
    )
    out = edited({"model": None, "ema": average}, "--promote-ema", "--drop", "ema")
    assert_same({"model": average}, out)


def test_fit_maps_keys_and_reports_the_rest():
    torch.save(models.detector().state_dict(), "model.pt")
    body = models.backbone().state_dict()
    given = models.prefixed("module.encoder.", body)
    given |= {"module.head.weight": torch.ones(9, 4), "module.aux.scale": torch.ones(2)}
    assert_same(models.prefixed("backbone.", body), edited(given, "--fit", "model.pt"))
    rows = records("edit", "in.pt", "--fit", "model.pt", "-fo", "out.pt")
    assert [row[:2] for row in rows[:-1]] == [
        ["fit", "encoder.*"],
        ["fit", "*"],
        ["misshapen", "module.head.weight"],
        ["unexpected", "module.aux.scale"],
        ["missing", "head.bias"],
    ]
    assert rows[-1][2] == "16 of 18 tensors (88.8%), 90 of 115 parameters (78.2%)"


@pytest.mark.parametrize(
    ("edit", "warns"),
    [
        (["--select", "head.*", 0, "0"], True),
        (["--drop", "head.*"], True),
        (["--promote-ema"], True),
        (["--drop", "head.*", "--drop", "optimizer"], False),
        (["--drop", "ema"], False),
        (["--add-prefix", "a."], False),
        (["--cast", "float16"], False),
    ],
)
def test_an_optimizer_that_is_out_of_step_is_pointed_out(edit, warns):
    assert ("out of step" in run("edit", EMA, *edit, "-o", "out.pt").stderr) == warns


def test_renaming_puts_named_optimizer_state_out_of_step():
    model = models.detector()
    optimizer = torch.optim.Adam(model.named_parameters())
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "a.pt")
    assert "out of step" in run("edit", "a.pt", "--add-prefix", "a.", "-n").stderr


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (["--rename", "(", "x"], "does not compile"),
        (["--rename", "head", r"\1"], "not valid"),
        (["--rename", "(weight|bias)", "x"], "collide"),
        (["--rename", "absent", "x"], "matches nothing"),
        (["--strip-prefix", "absent."], "matches nothing"),
        (["--drop", "absent"], "matches nothing"),
        (["--keep", "absent"], "matches nothing"),
        (["--select", "head.*", 0, "0,3"], "index 3 is out of range for model.head.weight"),
        (["--select", "head.*", 1, "0"], "dimension 1 is out of range for model.head.bias"),
        (["--select", "head.*", 0, "0 1"], "not a whole number"),
        (["--reshape", "head.weight", "5,-1"], "cannot become"),
        (["--pad", "head.bias", 0, 2], "already"),
        (["--split", "head", 0, "a,b"], "does not divide"),
        (["--fuse", "head,tail", 0, "x"], "but no tail.weight"),
        (["--set", "date", "today"], "not JSON"),
        (["--set", "absent.x", "1"], "matches nothing"),
        ([], "no edit"),
    ],
)
def test_a_bad_edit_gets_a_clear_error_and_no_output(edit, cause):
    assert cause in run("edit", EMA, *edit, "-o", "out.pt", status=2).stderr
    assert os.listdir() == []


def test_a_shared_path_is_never_guessed():
    for edit in (["--drop", "a.b"], ["--set", "a.b", "1"], ["--reshape", "a.b", "-1"]):
        assert (
            "ambiguous" in run("edit", CORPUS / "ambiguous_keys.pt", *edit, "-n", status=2).stderr
        )


def test_edits_from_a_file():
    golden = TESTDATA / "golden" / "edits-v1.json"
    run("edit", EMA, "--edits", golden, "--wrap", "x", "-o", "a.pt")
    edits = (
        "--drop",
        "optimizer",
        "--select",
        "head.*",
        0,
        "2,0",
        "--set",
        "date",
        '"now"',
        "--normalize",
    )
    run("edit", EMA, *edits, "--wrap", "x", "-o", "b.pt")
    assert Path("a.pt").read_bytes() == Path("b.pt").read_bytes()
    Path("bad.json").write_text(json.dumps([["drop"]]))
    assert (
        "bad.json: drop takes 1" in run("edit", EMA, "--edits", "bad.json", "-n", status=2).stderr
    )


def test_dry_run_shows_a_diff():
    edits = (f"{EMA}:model", "--select", "head.bias", 0, "0", "--add-prefix", "net.", "-n")
    assert [row[:3] for row in records("edit", *edits)] == [
        ["renamed", "*", "-> net.*"],
        ["shape", "net.head.bias", "[3] -> [1]"],
    ]
    assert len(as_json("edit", *edits)["changes"]) == 2 and os.listdir() == []


def test_in_place_keeps_the_rest_of_the_file():
    value = load(EMA)
    shutil.copy(EMA, "a.pt")
    run("edit", "a.pt:ema.module", "--cast", "float64", "-i")
    run("edit", "a.pt:model.head", "--rename", "bias", "shift", "-i")
    ema = value["ema"]["module"]
    ema.update({key: t.double() for key, t in ema.items() if t.is_floating_point()})
    value["model"]["head.shift"] = value["model"].pop("head.bias")
    assert_same(value, load("a.pt"))
    assert os.listdir() == ["a.pt"]


def test_in_place_keeps_the_format_or_refuses():
    shutil.copy(CORPUS / "mixed.safetensors", "weights.bin")
    run("edit", "weights.bin", "--drop", "int8", "--set", "__metadata__.by", '"me"', "-i")
    assert safetensors.safe_open("weights.bin", "pt").metadata().keys() == {"format", "note", "by"}
    shutil.copytree(CORPUS / "hf_sharded_safetensors", "hub")
    run("edit", "hub", "--strip-prefix", "model.", "-o", "expected.pt")
    run("edit", "hub", "--strip-prefix", "model.", "-i")
    assert digest("hub") == digest("expected.pt") and Path("hub/config.json").exists()
    for name in ("torchscript.pt", "exported.pt2", "detectron2.pkl", "whole_module.pt"):
        shutil.copy(CORPUS / name, name)
        assert "use -o" in run("edit", name, "--add-prefix", "a.", "-i", status=2).stderr
        assert Path(name).read_bytes() == (CORPUS / name).read_bytes()


def test_a_pickled_module_stays_one_unless_its_keys_change():
    model = models.detector()
    assert_same(copy.deepcopy(model).half(), edited(model, "--cast", "half"))
    out = edited(model, "--strip-prefix", "backbone.")
    assert type(out) is OrderedDict and torch.equal(out["stem.bias"], model.backbone.stem.bias)


def test_a_killed_edit_in_place_leaves_the_original():
    sparse_safetensors("a", {"big": 1 << 31, "small": 3})
    before = digest("a")
    kill_while_writing(signal.SIGKILL, "edit", "a", "--drop", "small", "-i")
    assert digest("a") == before and os.listdir() == ["a"]


def test_in_place_on_a_folder_touches_only_what_it_read():
    shutil.copytree(CORPUS / "hf_sharded_safetensors", "hub")
    Path("hub/pytorch_model.bin").write_text("precious")
    for shard in Path("hub").glob("*.safetensors"):
        shard.chmod(0o600)
    run("edit", "hub", "--drop", "lm_head.*", "-i")
    assert Path("hub/pytorch_model.bin").read_text() == "precious"
    assert {shard.stat().st_mode & 0o777 for shard in Path("hub").glob("*.safetensors")} == {0o600}
    assert "outside" in run("edit", ".", "--normalize", "-i", cwd="hub", status=2).stderr
    assert (
        "lose"
        in run("convert", "hub", "-fo", min(Path("hub").glob("*.safetensors")), status=2).stderr
    )
    Path("hub/model.safetensors.index.json").rename("hub/my.index.json")
    run("edit", "hub/my.index.json", "--normalize", "-i", status=2)

    run("convert", CORPUS / "hf_sharded_safetensors", "--shard-size", "1GB", "-o", "one")
    run("edit", "one", "--cast", "float32", "-i")
    assert json.loads(Path("one/config.json").read_text())["dtype"] == "float32"


def test_what_refers_to_a_changed_parameter_follows():
    model = nn.ModuleDict({"rnn": nn.LSTM(64, 64), "head": nn.Linear(2, 2)})
    out = edited(
        {"model": model, "optimizer": torch.optim.Adam(model.parameters())}, "--cast", "bf16"
    )
    assert out["optimizer"].param_groups[0]["params"][-1] is out["model"].head.bias
    assert os.path.getsize("out.pt") < 0.6 * os.path.getsize("in.pt")
    assert "out of step" in run("edit", "in.pt", "--select", "head.*", 0, "0", "-n").stderr
    run("edit", "in.pt:model", "--drop", "rnn.*", "-fo", "out.pt")
    assert os.path.getsize("out.pt") < 10_000


def test_a_shared_container_changes_only_where_it_is_named():
    betas, settings = (0.9, 0.99), {"lr": 1, "wd": 2}
    value = {"a": [betas, betas], "now": settings, "first": settings}
    out = edited(value, "--set", "a.0.0", "0.5", "--drop", "now.lr")
    assert out == {"a": [(0.5, 0.99), betas], "now": {"wd": 2}, "first": settings}
    layer = nn.Linear(2, 2)
    torch.save(nn.ModuleDict({"a": layer, "b": layer}), "a.pt")
    assert "b.bias changes too" in run("edit", "a.pt", "--drop", "a.bias", "-n").stderr


def test_what_lies_beside_flat_weights_is_not_a_weight():
    beside = {"epoch": 3, 5: "five", "train.loss": 0.5, "rng_state": torch.get_rng_state()}
    state = dict(models.detector().state_dict())
    assert_same(models.prefixed("m.", state) | beside, edited(state | beside, "--add-prefix", "m"))
    assert_same(state, edited(state | beside, "--only-weights"))
