"""What a graft writes."""

import copy
import os
import shlex
import zipfile
from pathlib import Path

import models
import pytest
import safetensors.torch
import torch
from oracle import assert_same, load, same_values

from tools import as_json, records, run

MERGE = ("base.pt", "donor.pt", "-o", "out.pt")
PROVE = ("--strict", "out.pt", "--base", "base.pt", "--donor", "donor.pt")


def merge(base, donor, *options, status=0):
    torch.save(base, "base.pt")
    torch.save(donor, "donor.pt")
    Path("out.pt").unlink(missing_ok=True)
    done = run("merge", *MERGE, *options, status=status)
    assert Path("out.pt").exists() == (status == 0)
    return done


def graft(base, donor, *options):
    merge(base, donor, *options)
    return load("out.pt")


def grafted(state, prefix, donor):
    result = copy.copy(state)
    result.update({prefix + key: value.clone() for key, value in donor.items()})
    return result


def advice_in(message):
    return shlex.split(message.partition("if that is meant, add ")[2].partition(" (or ")[0])


@pytest.mark.parametrize("with_ema", [False, True])
def test_the_deim_job_needs_no_options(with_ema):
    base = {"model": models.deim_state(), "last_epoch": 3}
    if with_ema:
        base["ema"] = {"module": models.deim_state(), "updates": 5}
    donor = models.deim_donor()
    out = graft(base, donor)
    bare = {key.removeprefix("module._model."): value for key, value in donor.items()}
    base["model"] = grafted(base["model"], models.DEIM_PREFIX, bare)
    if with_ema:
        base["ema"]["module"] = grafted(base["ema"]["module"], models.DEIM_PREFIX, bare)
    assert_same(base, out)
    assert_same(base, torch.load("out.pt", weights_only=True, mmap=True))
    (report,) = as_json("verify", *PROVE)
    assert report["graft"]["matched"] == len(donor) * (2 if with_ema else 1)
    assert os.path.getsize("out.pt") < os.path.getsize("base.pt") + 4096


def test_optimizer_and_metadata_stay():
    model = models.detector()
    optimizer = torch.optim.Adam(model.parameters())
    sum(p.sum() for p in model.parameters()).backward()
    optimizer.step()
    base = {"state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}
    donor = models.backbone().state_dict()
    out = graft(base, {"model": models.prefixed("module._orig_mod.", donor)})
    base["state_dict"] = grafted(base["state_dict"], "backbone.", donor)
    assert_same(base, out)
    assert out["state_dict"]._metadata
    assert zipfile.ZipFile("out.pt").testzip() is None


def test_a_pickled_module_keeps_its_parameters():
    donor = models.backbone()
    out = graft(models.detector(), donor)
    assert isinstance(out.backbone.stem.weight, torch.nn.Parameter)
    assert torch.equal(out.backbone.stem.weight, donor.stem.weight)


def test_two_placements_are_refused_and_named():
    base = models.prefixed("model.", models.detector().state_dict())
    base |= models.prefixed("model_ema.", models.detector().state_dict())
    donor = models.backbone().state_dict()
    message = merge(base, donor, status=1).stderr
    assert "--into model.backbone." in message and "--into model_ema.backbone." in message
    out = graft(base, donor, "--into", "model.backbone", "--into", "model_ema.")
    assert_same(grafted(grafted(base, "model.backbone.", donor), "model_ema.backbone.", donor), out)
    run("verify", *PROVE)


def test_a_renamed_prefix_is_inferred_or_stated():
    base, donor = models.detector().state_dict(), models.backbone().state_dict()
    for options in (
        [],
        ["--strip", "module.encoder"],
        ["--strip", "encoder.", "--into", "backbone."],
    ):
        out = graft(base, models.prefixed("module.encoder.", donor), *options)
        assert_same(grafted(base, "backbone.", donor), out)
    assert "--strip" in merge(base, donor, "--strip", "typo.", status=1).stderr
    assert "nothing" in merge(base, donor, "--into", "typo.", status=1).stderr


def test_one_block_goes_where_its_name_says():
    base, donor = models.detector().state_dict(), models.backbone().state_dict()
    block = {key: value for key, value in donor.items() if key.startswith("blocks.1.")}
    advice = advice_in(merge(base, block, status=1).stderr)
    assert advice == ["--leave", "backbone.blocks.0.*"]
    for given, options in ((block, advice), (donor, ["--include", "blocks.1.*"])):
        assert_same(grafted(base, "backbone.", block), graft(base, given, *options))
        run("verify", *PROVE)


def test_a_shallow_sequential_leaves_a_gap():
    def layers(count):
        return torch.nn.Sequential(
            *(torch.nn.Linear(2 + i, 3 + i) for i in range(count))
        ).state_dict()

    assert advice_in(merge(layers(3), layers(2), status=1).stderr) == ["--leave", "2.*"]


def test_an_ema_is_never_passed_over_in_silence():
    def parameters(prefix):
        return {prefix + k: v.detach() for k, v in models.detector().named_parameters()}

    model = models.prefixed("model.", models.detector().state_dict())
    donor = models.backbone().state_dict()
    out = graft({"state_dict": model, "callbacks": {"EMA": {"shadow": parameters("avg.")}}}, donor)
    assert torch.equal(
        out["callbacks"]["EMA"]["shadow"]["avg.backbone.stem.bias"], donor["stem.bias"]
    )
    for base in (
        model | parameters("model_ema."),
        {"student": model, "teacher": parameters("t.")},
        {"model": model, "ema": parameters("online.") | parameters("average.")},
    ):
        assert "ambiguous" in merge(base, donor, status=1).stderr
        merge(base, donor, "--into", "model.")
        assert "twin" in run("verify", *PROVE, status=1).stdout


def test_another_network_with_the_same_names_is_left_alone():
    def mlp(first, last):
        return torch.nn.Sequential(torch.nn.Linear(first, 8), torch.nn.Linear(8, last)).state_dict()

    base, donor = {"G": mlp(4, 6), "D": mlp(6, 1)}, mlp(4, 6)
    assert_same({"G": grafted(base["G"], "", donor), "D": base["D"]}, graft(base, donor))
    run("verify", *PROVE)


def test_only_unshares_a_module():
    model, donor = models.detector(), models.backbone().state_dict()
    out = graft({"model": model, "ema": model}, donor, "--only", "model")
    assert torch.equal(out["model"].backbone.stem.bias, donor["stem.bias"])
    assert_same(model, out["ema"])


def test_a_subtree_does_not_replace_its_own_file():
    merge({"model": models.detector().state_dict(), "epoch": 1}, models.backbone().state_dict())
    assert "lose" in run("merge", "base.pt:model", "donor.pt", "-fo", "base.pt", status=2).stderr


def test_a_glob_that_matches_nothing_is_pointed_out():
    done = merge(models.detector().state_dict(), models.backbone().state_dict(), "--exclude", "fc*")
    assert "--exclude 'fc*' matches nothing" in done.stderr


def test_every_weight_set_that_has_the_keys_is_filled():
    model = models.detector()
    parameters = {key: value.detach().clone() for key, value in model.named_parameters()}
    stranger = {"backbone.stem.bias": torch.ones(4), "a.w": torch.ones(1), "b.w": torch.ones(1)}
    base = {
        "model": model.state_dict(),
        "params_ema": models.prefixed("ema_model.", parameters),
        "discriminator": stranger,
    }
    donor = models.backbone().state_dict()
    out = graft(base, donor)
    assert torch.equal(out["params_ema"]["ema_model.backbone.stem.bias"], donor["stem.bias"])
    assert list(out["params_ema"]) == list(base["params_ema"])
    assert_same(stranger, out["discriminator"])
    run("verify", *PROVE)


@pytest.mark.parametrize("share", [copy.deepcopy, copy.copy, lambda state: state])
def test_only(share):
    state, donor = models.detector().state_dict(), models.backbone().state_dict()
    out = graft({"model": state, "ema": share(state)}, donor, "--only", "model")
    assert_same(grafted(state, "backbone.", donor), out["model"])
    assert_same(state, out["ema"])
    assert "ema.backbone.*" in run("verify", *PROVE, status=1).stdout
    run("verify", *PROVE, "--only", "model")
    assert "ema" in merge({"model": state, "ema": state}, donor, "--only", "x", status=2).stderr


@pytest.mark.parametrize(
    ("donor_blocks", "changes", "advice"),
    [
        (2, {"fc.weight": torch.ones(2), "fc.bias": torch.ones(2)}, ["--exclude", "fc.*"]),
        (2, {"stem.weight": torch.ones(4, 1)}, ["--exclude", "stem.weight"]),
        (2, {"stem.bias": torch.ones(4, device="meta")}, ["--exclude", "stem.bias"]),
        (1, {}, ["--leave", "backbone.blocks.1.*"]),
        (3, {}, ["--exclude", "blocks.2.*"]),
    ],
)
def test_a_gap_is_refused_with_the_options_that_accept_it(donor_blocks, changes, advice):
    base = models.detector().state_dict()
    donor = models.backbone(donor_blocks).state_dict() | changes
    assert advice_in(merge(base, donor, status=1).stderr) == advice
    stated = graft(base, donor, *advice)
    run("verify", *PROVE)
    assert_same(stated, graft(base, donor, "--partial"))
    run("verify", *PROVE, status=1)
    assert "gap" in run("verify", *PROVE[1:]).stderr


def test_batch_counters_are_never_a_gap():
    def frozen(state):
        return {key: value for key, value in state.items() if "num_batches" not in key}

    base, donor = models.detector().state_dict(), models.backbone().state_dict()
    assert_same(grafted(base, "backbone.", frozen(donor)), graft(base, frozen(donor)))
    assert_same(grafted(frozen(base), "backbone.", frozen(donor)), graft(frozen(base), donor))


def test_leave_keeps_what_the_donor_has():
    base, donor = models.detector().state_dict(), models.backbone().state_dict()
    out = graft(base, donor, "--leave", "backbone.stem.*")
    blocks = {key: value for key, value in donor.items() if key.startswith("blocks.")}
    assert_same(grafted(base, "backbone.", blocks), out)


def test_nothing_and_everything_are_refused():
    base, other = models.detector().state_dict(), models.detector().state_dict()
    merge(base, {"x.y": torch.ones(9)}, "--partial", status=1)
    merge(base, other, "--exclude", "*", status=1)
    assert "--method graft" in merge(base, other, status=1).stderr
    assert_same(other, graft(base, other, "--method", "graft"))


def test_several_donors():
    base, donor = models.detector().state_dict(), models.backbone().state_dict()
    later = models.backbone().state_dict()
    torch.save(later, "later.pt")
    assert "both" in merge(base, donor, "later.pt", status=1).stderr
    out = graft(base, donor, "later.pt", "--method", "graft")
    assert_same(grafted(base, "backbone.", later), out)
    run("verify", *PROVE, "--donor", "later.pt")

    bias = {"head.bias": torch.ones(5)}
    torch.save(bias, "head.pt")
    out = graft(base, donor, "head.pt", "--leave", "head.weight")
    assert_same(grafted(grafted(base, "backbone.", donor), "", bias), out)


def test_a_donor_with_weight_sets_that_differ_must_name_one():
    donor = {"model": models.backbone().state_dict(), "ema": models.backbone().state_dict()}
    assert "donor.pt:ema" in merge(models.detector().state_dict(), donor, status=2).stderr
    run("merge", "base.pt", "donor.pt:ema", "-o", "out.pt")
    assert torch.equal(load("out.pt")["backbone.stem.bias"], donor["ema"]["stem.bias"])
    run("verify", *PROVE)


def test_ties_stay_and_change_together():
    shared, new = torch.randn(4, 2), torch.randn(4, 2)
    base = {"embed.weight": shared, "lm_head.weight": shared.detach(), "norm.bias": torch.ones(3)}
    done = merge(base, {"embed.weight": new})
    assert "tied\tlm_head.weight" in done.stdout
    assert_same(base | {"embed.weight": new, "lm_head.weight": new.detach()}, load("out.pt"))
    run("verify", *PROVE)
    merge(base, {"embed.weight": new, "lm_head.weight": new.clone()})
    assert "tied" in merge(base, {"embed.weight": new, "lm_head.weight": -new}, status=1).stderr
    assert "tied" in merge(base, {"embed.weight": new}, "--leave", "lm_head.*", status=1).stderr


def test_replaced_and_unused_bytes_stay_out_of_the_file():
    flat, donor_flat = torch.randn(3000), torch.randn(3000)
    base = {"a.w": flat[:1000], "b.w": flat[1000:2000], "c.w": flat[2000:], "c.v": flat[2500:]}
    out = graft(base, {"b.w": donor_flat[5:1005]})
    for key, value in (base | {"b.w": donor_flat[5:1005]}).items():
        assert torch.equal(out[key], value)
    assert out["c.v"].data_ptr() == out["c.w"][500:].data_ptr()
    data = Path("out.pt").read_bytes()
    for gone in (flat[1500:1510], donor_flat[2000:2010]):
        assert gone.numpy().tobytes() not in data


def test_dtype_is_the_donors_unless_cast():
    base, donor = models.detector().half().state_dict(), models.backbone().state_dict()
    assert graft(base, donor)["backbone.stem.weight"].dtype == torch.float32
    out = graft(base, donor, "--cast")
    assert same_values(out["backbone.stem.weight"], donor["stem.weight"].half())
    run("verify", *PROVE)
    donor["stem.bias"][1] = 1e6
    message = merge(base, donor, "--cast", status=1).stderr
    assert "stem.bias" in message and "overflow" in message


def test_special_donors_are_carried():
    x = torch.tensor([[0.0, 1.0], [2.0, 0.0]])
    scales, zeros = torch.tensor([0.5, 0.25]), torch.tensor([0, 1])
    donor = {
        "a.q": torch.quantize_per_channel(x, scales, zeros, 0, torch.qint8),
        "a.s": x.to_sparse(),
    }
    base = {"a.q": x + 1, "a.s": x.to("meta"), "b.w": x + 2}
    assert_same(base | donor, graft(base, donor))
    run("verify", *PROVE)


def test_wrap():
    base, donor = models.detector().state_dict(), models.backbone().state_dict()
    expected = {"model": grafted(base, "backbone.", donor)}
    for given in (base, {"model": base}):
        assert_same(expected, graft(given, donor, "--wrap", "model"))
        run("verify", *PROVE)
    merge({"state_dict": base}, donor, "--wrap", "model", status=1)


def test_safetensors_output():
    base, donor = models.detector().state_dict(), models.backbone().state_dict()
    donor["stem.weight"] = donor["stem.weight"].t().contiguous().t()
    merge({"model": base, "epoch": 3}, donor)
    assert "epoch" in run("merge", "base.pt", "donor.pt", "-o", "out.safetensors").stderr
    out, expected = (
        safetensors.torch.load_file("out.safetensors"),
        grafted(base, "backbone.", donor),
    )
    assert out.keys() == expected.keys()
    assert all(same_values(out[key], expected[key]) for key in out)
    run("verify", "--strict", "out.safetensors", *PROVE[2:])


def test_dry_run_prints_the_plan():
    torch.save(models.detector().state_dict(), "base.pt")
    torch.save(models.backbone().state_dict(), "donor.pt")
    rows = records("merge", "-n", *MERGE)
    assert rows[0] == ["graft", "*", "-> backbone.*", "16 tensors"]
    assert ["tensor", "stem.bias", "-> backbone.stem.bias"] in rows
    assert as_json("merge", "-n", *MERGE[:2])["outcome"] == "planned"
    assert not Path("out.pt").exists()
