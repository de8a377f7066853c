"""ckpt-merge --method, for the methods that blend whole models."""

import json
import random
import subprocess
import sys
from pathlib import Path

import blend_reference as reference
import pytest
import safetensors.torch
import torch
import transformers
from models import backbone, prefixed
from torch import nn

from tools import TESTDATA, as_json, flip_a_bit_of, peak_megabytes, records, run

METHODS = ["average", "slerp", "task", "ties", "dare", "dare-ties"]
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


def save_all(*states):
    names = [f"{chr(ord('a') + i)}.pth" for i in range(len(states))]
    for state, name in zip(states, names, strict=True):
        torch.save(state, name)
    return names


def blend(method, *arguments, **options):
    run("merge", "--method", method, *arguments, "-o", "out.pth", "-f", **options)
    return torch.load("out.pth", weights_only=False)


def refusal(method, *arguments, status=1):
    done = run("merge", "--method", method, *arguments, "-o", "none.pth", status=status)
    assert not Path("none.pth").exists()
    return done.stderr


def proof(names, *options, **more):
    donors = [word for name in names[1:] for word in ("--donor", name)]
    return records("verify", "out.pth", "--base", names[0], *donors, *options, **more)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("method", METHODS)
def test_each_method_is_float64_rounded_once(method, seed):
    draw = random.Random(f"{method}{seed}")
    torch.manual_seed(seed)
    shapes = [(), (0, 3), (1,), (7, 5), (513,), (3, 4, 5, 2), (301, 257), (1100, 1000)]
    base = {f"layer{i}.weight": torch.randn(shape) for i, shape in enumerate(shapes)}
    states = []
    for number in range(2 if method == "slerp" else draw.randint(2, 5)):
        dtype = DTYPES[seed] if number == 0 or seed == 1 else draw.choice(DTYPES)
        state = {k: (v + torch.randn_like(v) * 0.2).to(dtype) for k, v in base.items()}
        if draw.random() < 0.5:
            state = {k: v.t().contiguous().t() if v.dim() == 2 else v for k, v in state.items()}
        states.append(state)
    has_base = method not in ("average", "slerp")
    weights = [round(draw.uniform(0.1, 1), 2) for _ in states[has_base:]]
    settings = {"scale": 0.8} if has_base else {}
    if method not in ("average", "slerp", "task"):
        settings["density"] = draw.choice([0.05, 0.3, 0.9])
    if method.startswith("dare"):
        settings["seed"] = draw.getrandbits(64)
    names = save_all(*states)
    options = [f"--{name}={value}" for name, value in settings.items()]
    result = blend(method, *names, "--weights", ",".join(map(str, weights)), *options)

    assert list(result) == list(base)
    for key, actual in result.items():
        tensors = [state[key] for state in states]
        if method == "average":
            exact = reference.average(tensors, weights)
        elif method == "slerp":
            exact = reference.slerp(*tensors, weights[1] / sum(weights))
        else:
            exact = reference.with_changes(method, key, tensors, weights, **settings)
        reference.assert_rounded(actual, exact, DTYPES[seed])
    assert proof(names, "--strict", "-j", 3)[0][1:] == [
        "blend",
        "matched=8 missing=0 shape_mismatched=0 value_mismatched=0 changed_elsewhere=0",
    ]


def test_a_narrow_result_is_not_rounded_twice():
    tie = 1 + 2**-8
    a, b = torch.zeros(3, dtype=torch.bfloat16), torch.tensor([2 * tie] * 3, dtype=torch.float64)
    b += torch.tensor([0, 2**-28, -(2**-28)])
    assert blend("average", *save_all({"w": a}, {"w": b}))["w"].tolist() == [1, 1 + 2**-7, 1]


@pytest.mark.parametrize("spread", [0, 1e-9, 1])
def test_ties_keeps_exactly_its_share_of_equal_changes(spread):
    base = torch.zeros(5_000_000, dtype=torch.float64)
    tuned = torch.randint(-2, 3, base.shape) * (1 + spread * torch.rand_like(base))
    result = blend("ties", *save_all({"w": base}, {"w": tuned}), "--density", 0.3)["w"]
    assert torch.equal(result, reference.trimmed(tuned, 0.3))


def test_dare_depends_on_its_seed_and_on_nothing_else():
    base, tuned = torch.zeros(1500, 1500), torch.ones(1500, 1500)
    names = save_all({"x.w": base, "y.w": base.clone()}, {"x.w": tuned, "y.w": tuned.t()})
    first = blend("dare", *names, "--density", 0.25, "-j", 1)
    assert first["x.w"].unique().tolist() == [0, 4]
    assert abs(first["x.w"].mean() - 1) < 0.01
    assert abs((first["x.w"] * first["y.w"]).mean() - 1) < 0.02
    whole = Path("out.pth").read_bytes()
    blend("dare", *names, "--density", 0.25, "-j", 7)
    assert Path("out.pth").read_bytes() == whole
    other = blend("dare", *names, "--density", 0.25, "--seed", 1)
    assert abs((first["x.w"] * other["x.w"]).mean() - 1) < 0.02


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", METHODS)
def test_masks_buffers_and_frozen_layers_survive(method, dtype):
    mask = torch.tensor([0, -torch.inf, torch.inf, torch.finfo(dtype).min, -0.0], dtype=dtype)
    frozen = torch.randn(2000).to(dtype)

    def state(step):
        moving = torch.cat([torch.randn(600), torch.tensor([-torch.inf])]).to(dtype)
        counts = {"bn.num_batches_tracked": torch.tensor(step), "ids": torch.arange(4) * step}
        return counts | {"on": torch.tensor([step > 1]), "m": mask, "f": frozen, "w": moving}

    states = [state(step + 1) for step in range(2 if method == "slerp" else 3)]
    weights = {"average": "1.5,-0.2,0.1", "slerp": "0.3"}.get(method, "0.7,-0.4")
    result = blend(method, *save_all(*states), f"--weights={weights}")
    for key in ("bn.num_batches_tracked", "ids", "on", "f"):
        assert torch.equal(result[key], states[0][key])
    assert result["m"].view(torch.uint8).tolist()[:-1] == mask.view(torch.uint8).tolist()[:-1]
    assert result["w"][-1] == -torch.inf
    assert result["w"][:-1].isfinite().all()


@pytest.mark.parametrize("method", ["average", "ties", "dare"])
def test_a_diverged_input_shows_unless_it_has_no_weight(method):
    names = save_all({"w": torch.ones(64)}, {"w": torch.full((64,), torch.nan)})
    assert blend(method, *names)["w"].isnan().all()
    assert (blend(method, *names, "--weights", "1,0" if method == "average" else 0)["w"] == 1).all()


def test_complex_and_float8_tensors_are_blended():
    states = [
        {"c": torch.randn(9, dtype=torch.complex64), "e": torch.randn(9).to(torch.float8_e4m3fn)}
        for _ in range(2)
    ]
    result = blend("average", *save_all(*states))
    assert torch.allclose(result["c"], (states[0]["c"] + states[1]["c"]) / 2)
    exact = reference.average([state["e"] for state in states], [1, 1])
    reference.assert_rounded(result["e"], exact, torch.float8_e4m3fn)


def test_an_overflow_is_refused():
    names = save_all({"w": torch.ones(4).half()}, {"w": torch.full((4,), 1e6)})
    assert "a.pth: w: a blended value would overflow float16" in refusal("average", *names)


def test_many_inputs_and_one():
    tensors = [torch.randn(50_000) for _ in range(26)]
    names = save_all(*({"w": tensor} for tensor in tensors))
    exact = reference.average(tensors, [1] * 26)
    assert torch.equal(blend("average", *names)["w"], exact.float())
    assert torch.equal(blend("average", "a.pth")["w"], tensors[0])


def training_checkpoint(epoch):
    model = backbone()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(5, 3)).square().sum().backward()
    optimizer.step()
    return {
        "model": model.state_dict(),
        "ema": {"module": backbone().state_dict(), "updates": epoch},
        "optimizer": optimizer.state_dict(),
        "optimizer_states": [optimizer.state_dict()],
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 3),
        "hyper_parameters": {"optimizer": "adamw"},
        "epoch": epoch,
    }


def test_a_training_checkpoint_keeps_its_shape_and_loses_its_optimizer():
    states = [training_checkpoint(epoch) for epoch in (7, 8)]
    names = save_all(*states)
    printed = records("merge", "--method", "average", *names, "-o", "out.pth")
    assert [row[1] for row in printed if row[0] == "dropped"] == [
        "optimizer",
        "optimizer_states",
        "scheduler",
    ]
    result = torch.load("out.pth")
    assert list(result) == ["model", "ema", "hyper_parameters", "epoch"]
    assert (result["epoch"], result["hyper_parameters"]) == (7, {"optimizer": "adamw"})
    for pick in (lambda state: state["model"], lambda state: state["ema"]["module"]):
        backbone().load_state_dict(pick(result))
        exact = reference.average([pick(state)["stem.weight"] for state in states], [1, 1])
        assert torch.equal(pick(result)["stem.weight"], exact.float())
    assert proof(names)[-1][1] == "ok"

    only = blend("average", *names, "--only", "ema")
    assert torch.equal(only["model"]["stem.weight"], states[0]["model"]["stem.weight"])
    torch.save(states[0]["model"], "flat.pth")
    assert "b.pth:ema.module" in refusal("average", "flat.pth", "b.pth", status=2)


def test_inputs_may_differ_in_format_wrapper_and_prefix():
    models = [backbone() for _ in range(4)]
    states = [model.state_dict() for model in models]
    torch.save({"state_dict": prefixed("module.net.", states[0])}, "a.ckpt")
    safetensors.torch.save_file(states[1], "b.safetensors")
    torch.save(
        prefixed("_orig_mod.model.", states[2]), "c.pt", _use_new_zipfile_serialization=False
    )
    torch.save(models[3], "d.pt")
    result = blend("average", "a.ckpt", "b.safetensors", "c.pt", "d.pt")["state_dict"]
    exact = reference.average([state["stem.bias"] for state in states], [1] * 4).float()
    assert torch.equal(result["module.net.stem.bias"], exact)
    module = blend("average", "d.pt", "b.safetensors", "c.pt", "a.ckpt")
    assert isinstance(module.stem.bias, nn.Parameter)
    assert torch.allclose(module.stem.bias, exact)


def test_an_ambiguous_prefix_is_refused_until_it_is_stated():
    states = [backbone().state_dict() for _ in range(3)]
    names = save_all(states[0], prefixed("student.", states[1]) | prefixed("teacher.", states[2]))
    assert "--strip teacher." in refusal("average", *names)
    result = blend("average", *names, "--strip", "teacher.", "--exclude", "student.*")
    assert torch.allclose(
        result["stem.bias"], (states[0]["stem.bias"] + states[2]["stem.bias"]) / 2
    )


def test_disagreements_are_listed_and_can_be_left_out():
    a = {"body.w": torch.ones(2), "head.w": torch.ones(3), "old.w": torch.ones(1)}
    b = {"body.w": torch.zeros(2), "head.w": torch.ones(4), "new.w": torch.ones(5)}
    names = save_all(a, b | {"bn.num_batches_tracked": torch.tensor(1)})
    message = refusal("average", *names)
    assert "disagree on 3 tensors" in message
    for line in ("float32 [3], but float32 [4] in b.pth", "old.w (missing", "new.w (only in b.pth"):
        assert line in message
    for options in (["--include", "body.*"], ["--exclude", "@(head|old|new).*"], ["--partial"]):
        result = blend("average", *names, *options)
        assert {key: t.mean().item() for key, t in result.items()} == {
            "body.w": 0.5,
            "head.w": 1,
            "old.w": 1,
        }
        proof(names, "--strict", status=1 if options == ["--partial"] else 0)
    assert (
        "matches nothing"
        in run("merge", "--method=task", *names, "-n", "--partial", "--exclude=x").stderr
    )
    assert "no floating tensor" in refusal("average", *names, "--include", "nothing")


@pytest.mark.parametrize(
    ("codes", "scale", "dtype"),
    [
        ("l.weight", "l.weight_scale", torch.int8),
        ("l.weight", "l.weight_scale_inv", torch.float8_e4m3fn),
        ("l.weight", "l.weight.absmax", torch.uint8),
        ("l.weight._data", "l.weight._scale", torch.int8),
        ("l.W_q", "l.scale", torch.uint8),
        ("l.qweight", "l.scales", torch.int32),
    ],
)
def test_quantized_weights_and_their_scales_are_not_blended(codes, scale, dtype):
    def state(value):
        layer = {codes: torch.full((4, 4), value).to(dtype), scale: torch.full((4,), value)}
        index = {"attn.index": torch.ones(2, 2, dtype=torch.int64)}
        return layer | index | {"attn.logit_scale": torch.tensor([value])}

    names = save_all(state(1.0), state(3.0))
    assert f"{codes} (quantized" in refusal("average", *names)
    result = blend("average", *names, "--partial")
    assert [tensor.float().mean() for tensor in result.values()] == [1, 1, 1, 2]
    assert blend("average", "a.pth", "a.pth")[codes].dtype == dtype


def test_only_optimizer_state_is_dropped_and_loose_tensors_are_named():
    def state(value):
        loose = {name: {"betas": torch.full((2,), value)} for name in ("opt_proj", "scheduler")}
        settings = {"hyper_parameters": {"optimizer": {"lr": torch.tensor(value)}}}
        return {"model": {"l.w": torch.full((2,), value)}} | loose | settings

    names = save_all(state(1.0), state(3.0) | {"head": {"l.v": torch.ones(1)}})
    warnings = run("merge", "--method=average", *names, "-o", "out.pth").stderr
    assert "opt_proj.betas, like 1 more, is in no weight set" in warnings
    assert "no place for head" in warnings
    assert list(torch.load("out.pth")) == list(state(1.0))


def test_a_missing_weight_set_is_not_filled_from_another():
    actor, critic, other = ({"l.w": torch.full((2,), value)} for value in (1.0, 5.0, 3.0))
    names = save_all({"actor": actor, "critic": critic}, {"actor": other})
    assert "critic.* (no such weight set in b.pth" in refusal("average", *names)
    for option in ("--only=actor", "--exclude=critic.*"):
        assert [part["l.w"][0] for part in blend("average", *names, option).values()] == [2, 5]
    names = save_all({"ema": actor}, {"model": critic, "model_ema": other})
    assert blend("average", *names)["ema"]["l.w"][0] == 2


def test_tied_weights_stay_tied():
    a, b = torch.randn(6, 2), torch.randn(6, 2)
    tied = {"embed.weight": a, "head.weight": a}
    for other in ({"embed.weight": b}, {"embed.weight": b, "head.weight": b.clone()}):
        result = blend("dare", *save_all(tied, other))
        assert result["embed.weight"].data_ptr() == result["head.weight"].data_ptr()
    assert list(blend("average", *save_all({"embed.weight": b}, tied))) == ["embed.weight"]
    names = save_all(tied, {"embed.weight": b, "head.weight": -b})
    assert "tied to embed.weight" in refusal("average", *names, "--partial")
    names = save_all(tied | {"x.w": a + 1}, {"embed.weight": b, "x.w": b})
    assert torch.equal(blend("average", *names, "--exclude", "head.*")["embed.weight"], a)


def test_the_old_values_do_not_ride_along_in_a_shared_storage():
    flat = torch.randn(200_000)
    names = save_all(*[{"x.w": flat[:10], "y.w": flat[10:]}] * 2)
    blend("average", *names, "--exclude", "x.w")
    assert Path("out.pth").stat().st_size < 1.1 * flat.nbytes


def test_a_negative_variance_is_pointed_out():
    names = save_all(*({"bn.running_var": torch.tensor([v])} for v in (1.0, 0.1, 0.1)))
    assert "BatchNorm" in run("merge", "--method=task", *names, "-o", "out.pth").stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("average --weights 1", "one for each input: 2"),
        ("task --weights 1,2", "after the base: 1"),
        ("average --weights 1,-1", "must not be 0"),
        ("average --weights 1,x", "'x' is not a number"),
        ("average --weights 1,nan", "finite"),
        ("average --density 0.5", "no meaning"),
        ("ties --density 0", "above 0"),
        ("ties --seed 1", "no meaning"),
        ("slerp a.pth", "two inputs"),
        ("graft --weights 1,1", "a --method that blends"),
    ],
)
def test_settings_that_do_not_suit_are_usage_errors(arguments, cause):
    names = save_all({"w": torch.ones(2)}, {"w": torch.ones(2)})
    assert cause in refusal(*arguments.split(), *names, status=2)


@pytest.mark.parametrize("output", ["out.pth", "out.safetensors"])
def test_update_follows_inputs_and_settings(output):
    states = [{"w": torch.randn(2_500_000), "v": torch.randn(99_999).half()} for _ in range(3)]
    names = save_all(states[0], {key: value.bfloat16() for key, value in states[1].items()})

    def outcome(*options):
        return as_json("merge", *names, "-o", output, "--update", *options)["outcome"]

    assert outcome("--method=ties") == "written"
    assert outcome("--method=ties", "--density=0.2", "--weights=1") == "current"
    assert outcome("--method=ties", "--density=0.3") == "written"
    assert outcome("--method=average") == "written"
    assert outcome("--method=average") == "current"
    torch.save(states[2], names[1])
    assert outcome("--method=average") == "written"


def test_the_proof_finds_a_wrong_input_or_value():
    names = save_all(*(backbone().state_dict() for _ in range(3)))
    result = blend("task", *names, "--weights", "0.5,0.25", "--exclude", "stem.*")
    assert "value-mismatch" in str(proof([names[0], names[2], names[1]], status=1))
    assert "from 3 inputs, not 2" in str(proof(names[:2], status=1))
    torch.save(result, "out.pth")
    stated = ["--method", "task", "--weights", "0.5,0.25", "--exclude", "stem.*"]
    proof(names, *stated)
    result["blocks.0.0.bias"][0] = result["blocks.0.0.bias"][0].nextafter(torch.tensor(99.0))
    result["stem.bias"] += 1
    torch.save(result, "out.pth")
    found = [row[1:3] for row in proof(names, *stated, status=1)[:2]]
    assert found == [["changed-elsewhere", "stem.bias"], ["value-mismatch", "blocks.0.0.bias"]]


@pytest.mark.parametrize("method", ["average", "slerp", "ties"])
def test_a_damaged_input_is_not_blended(method):
    tensor = torch.randn(300_000)
    names = save_all({"w": torch.randn(300_000)}, {"w": tensor})
    flip_a_bit_of(tensor, "b.pth")
    assert "b.pth" in refusal(method, *names, status=2)


@pytest.mark.parametrize("method", ["ties", "dare", "slerp"])
def test_the_golden_blends_are_still_proved(method):
    golden = TESTDATA / "golden" / f"recipe-v2-{method}.safetensors"
    inputs = [f"{TESTDATA}/demo/coco.pth:{path}" for path in ("model", "ema.module")]
    run("verify", golden, "--base", inputs[0], "--donor", inputs[1])
    assert json.loads(run("ls", "--recipe", golden).stdout)["version"] == 2


def test_memory_does_not_grow_with_a_tensor():
    names = save_all(*({"w": torch.rand(30_000_000)} for _ in range(2)))
    for method in ("average", "slerp", "ties", "dare"):
        assert peak_megabytes("merge", "--method", method, *names, "-o", "out.pth", "-f") < 64


def test_mergekit_agrees():
    config = transformers.LlamaConfig(
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=2,
        vocab_size=50,
    )
    for name in "abc":
        transformers.LlamaForCausalLM(config).save_pretrained(name)
    weighted = [{"model": m, "parameters": {"weight": w}} for m, w in (("b", 0.7), ("c", 0.4))]
    on_base = {"base_model": "a", "models": weighted}
    cases = {
        "linear": ({"models": weighted}, "average b c --weights 0.7,0.4"),
        "slerp": (
            {"base_model": "a", "models": [{"model": "b"}], "parameters": {"t": 0.3}},
            "slerp a b --weights 0.3",
        ),
        "task_arithmetic": (
            on_base | {"parameters": {"lambda": 0.9}},
            "task a b c --weights 0.7,0.4 --scale 0.9",
        ),
        "ties": (
            on_base | {"parameters": {"density": 0.4}},
            "ties a b c --weights 0.7,0.4 --density 0.4",
        ),
        # Its random numbers are not ours, so nothing is dropped.
        "dare_linear": (on_base, "dare a b c --weights 0.7,0.4 --density 1"),
        "dare_ties": (on_base, "dare-ties a b c --weights 0.7,0.4 --density 1"),
    }
    script = (
        "import json, sys\n"
        "from mergekit.merge import MergeConfiguration, MergeOptions, run_merge\n"
        "for method, (recipe, _) in json.loads(sys.argv[1]).items():\n"
        "    config = MergeConfiguration(merge_method=method, **recipe)\n"
        "    run_merge(config, method, MergeOptions(copy_tokenizer=False, write_model_card=False))"
    )
    subprocess.run([sys.executable, "-c", script, json.dumps(cases)], check=True)
    for method, (_, arguments) in cases.items():
        (theirs,) = Path(method).glob("*.safetensors")
        expected = safetensors.torch.load_file(theirs)
        torch.testing.assert_close(blend(*arguments.split()), expected, rtol=1e-5, atol=1e-7)
