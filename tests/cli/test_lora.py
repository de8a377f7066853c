"""ckpt-merge --method lora, against PEFT and against float64."""

import copy
import json
from collections import OrderedDict
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch
import transformers
from blend_reference import assert_rounded
from models import download, prefixed
from torch import nn
from transformers.pytorch_utils import Conv1D

from tools import as_json, records, run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def adapt(model, folder="adapter", **settings):
    """Saves a trained-looking adapter, and returns the model that PEFT merges from it."""
    adapted = peft.get_peft_model(copy.deepcopy(model), peft.LoraConfig(**settings))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) * 0.02
    adapted.save_pretrained(folder)
    return adapted.merge_and_unload().eval()


def fold(*arguments):
    run("merge", "--method", "lora", *arguments, "-o", "out.pth", "-f")
    return torch.load("out.pth")


def refusal(*arguments):
    message = run("merge", "--method", "lora", *arguments, "-o", "none.pth", status=1).stderr
    assert not Path("none.pth").exists()
    return message


def assert_folds_as_peft(model, **settings):
    torch.save(model.state_dict(), "base.pth")
    expected = adapt(model, **settings).state_dict()
    torch.testing.assert_close(fold("base.pth", "adapter"), expected, rtol=1e-6, atol=2e-7)
    run("verify", "--strict", "out.pth", "--base", "base.pth", "--donor", "adapter")


def zoo():
    layers = OrderedDict(
        embed=nn.Embedding(11, 6),
        square_embed=nn.Embedding(6, 6),
        blocks=nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 29), nn.Linear(29, 6)),
        conv1=nn.Conv1d(3, 5, 3),
        conv2=nn.Conv2d(3, 5, (3, 2)),
        point=nn.Conv2d(4, 4, 1),
        conv3=nn.Conv3d(2, 3, 2),
        attention=nn.MultiheadAttention(6, 2),
        norm=nn.BatchNorm1d(6),
        head=nn.Linear(6, 3),
    )
    return nn.ModuleDict(layers)


def small_gpt2(kind=transformers.GPT2LMHeadModel):
    return kind(
        transformers.GPT2Config(n_embd=8, n_layer=2, n_head=2, vocab_size=20, n_positions=8)
    )


EVERYTHING = r"(square_)?embed|blocks\.\d|conv\d|point|attention"


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": EVERYTHING},
        {"target_modules": EVERYTHING, "use_rslora": True, "r": 3, "lora_alpha": 5},
        {
            "target_modules": EVERYTHING,
            "rank_pattern": {"blocks.1": 2, r"^conv\d": 4, "1": 7},
            "alpha_pattern": {"embed": 3, "blocks.[02]": 1.5},
        },
        {"target_modules": ["blocks.1"], "modules_to_save": ["head", "norm"]},
        {"target_modules": ["blocks.1"], "bias": "all"},
        {"target_modules": ["blocks.1", "conv2"], "lora_bias": True},
    ],
)
def test_every_kind_of_layer_folds_as_in_peft(settings):
    assert_folds_as_peft(zoo(), **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["c_attn", "c_proj"]},
        {"target_modules": r".*attn\.c_proj"},
        # The saved fan_in_fan_out is then the head's, and wrong for the square projection.
        {"target_modules": r".*attn\.c_proj|lm_head"},
        {"target_modules": ["wte", "c_fc"]},
        {"target_modules": ["wte", "lm_head"]},
        {"target_modules": ["c_fc"], "modules_to_save": ["lm_head"]},
        {"target_modules": ["c_fc"], "modules_to_save": ["wte"], "ensure_weight_tying": True},
    ],
)
def test_transposed_and_tied_layers_fold_as_in_peft(settings):
    assert_folds_as_peft(small_gpt2(), **settings)


def test_a_saved_embedding_that_peft_keeps_tied():
    sizes = {"hidden_size": 8, "intermediate_size": 4, "num_attention_heads": 2, "vocab_size": 9}
    config = transformers.LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    model = transformers.LlamaForCausalLM(config)
    assert_folds_as_peft(model, modules_to_save=["embed_tokens"], ensure_weight_tying=True)


def test_a_square_layer_follows_the_flag_that_it_set():
    model = nn.Sequential(OrderedDict(plain=nn.Linear(4, 6), turned=Conv1D(6, 6)))
    assert_folds_as_peft(model, target_modules=["plain", "turned"])


def test_gpt2_gives_the_logits_of_merge_and_unload():
    base = download("openai-community/gpt2")
    model = transformers.GPT2LMHeadModel.from_pretrained(base)
    merged = adapt(model, r=8, lora_alpha=16, target_modules=["c_attn", "c_proj", "c_fc"])
    model.config.save_pretrained("merged")
    run("merge", "--method", "lora", base, "adapter", "-o", "merged/model.safetensors")
    run("verify", "--strict", "merged", "--base", base, "--donor", "adapter")
    ours = transformers.GPT2LMHeadModel.from_pretrained("merged")
    tokens = torch.randint(50257, (2, 16))
    with torch.no_grad():
        torch.testing.assert_close(ours(tokens).logits, merged(tokens).logits, rtol=1e-5, atol=1e-3)
        assert (model(tokens).logits - merged(tokens).logits).abs().max() > 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(1, 1), (5, 13), (3, 300_001), (70_001, 7), (1201, 1003)])
def test_several_kohya_adapters_are_float64_rounded_once(shape, dtype):
    weight = torch.randn(shape).to(dtype)
    torch.save({"model.diffusion_model.in_blocks.0.to_q.weight": weight}, "base.pth")
    exact = weight.double()
    for name, rank, alpha, share in (("a", 4, 2.0, 0.5), ("b", 9, None, -1)):
        up, down = torch.randn(shape[0], rank).half(), torch.randn(rank, shape[1])
        state = {"lora_up.weight": up, "lora_down.weight": down}
        state |= {"alpha": torch.tensor(alpha)} if alpha else {}
        state = prefixed("lora_unet_in_blocks_0_to_q.", state)
        safetensors.torch.save_file(state, f"{name}.safetensors")
        exact = exact + 0.8 * share * (alpha or rank) / rank * up.double() @ down.double()
    result = fold("base.pth", "a.safetensors", "b.safetensors", "--weights=0.5,-1", "--scale=0.8")
    assert_rounded(*result.values(), exact, dtype)


def kohya(name, up=(4, 2), down=(2, 4)):
    return {
        f"{name}.lora_up.weight": torch.randn(up),
        f"{name}.lora_down.weight": torch.randn(down),
    }


def test_each_part_of_a_pipeline_finds_its_own_prefix():
    base = {
        "unet.mid.proj_in.weight": torch.zeros(4, 4, 1, 1),
        "unet.mid.conv.weight": torch.zeros(4, 3, 3, 3),
        "text.encoder.layers.0.q_proj.weight": torch.zeros(4, 4),
    }
    unet = kohya("lora_unet_mid_proj_in") | kohya("lora_unet_mid_conv", (4, 2, 1, 1), (2, 3, 3, 3))
    torch.save(unet | kohya("lora_te_encoder_layers_0_q_proj"), "lora.pt")
    torch.save(base, "base.pth")
    result = fold("base.pth", "lora.pt")
    assert all(tensor.abs().sum() > 0 for tensor in result.values())
    up, down = (unet[f"lora_unet_mid_conv.lora_{side}.weight"] for side in ("up", "down"))
    expected = torch.einsum("or,rihw->oihw", up.flatten(1), down)
    torch.testing.assert_close(result["unet.mid.conv.weight"], expected)

    torch.save({key: value for key, value in base.items() if "unet" in key}, "unet.pth")
    assert "lora_te_encoder_layers_0_q_proj" in refusal("unet.pth", "lora.pt")
    assert len(fold("unet.pth", "lora.pt", "--exclude", "lora_te_*")) == 2


def test_an_adapter_never_moves_to_another_layer():
    torch.save({"layers.0.q.weight": torch.zeros(4, 4)}, "base.pth")
    for name in ("layers.1.q", "lora_unet_layers_1_q", "layers.0.k"):
        torch.save(kohya(name), "lora.pt")
        assert "no target" in refusal("base.pth", "lora.pt")
    torch.save(kohya("layers.0.q", up=(5, 2)), "lora.pt")
    assert "does not fit layers.0.q.weight" in refusal("base.pth", "lora.pt")


def test_it_goes_into_every_weight_set_that_it_fits():
    state = {"enc.q.weight": torch.zeros(4, 4)}
    other = {"disc.w.weight": torch.zeros(4, 4)}
    torch.save({"model": prefixed("net.", state), "ema": state, "critic": other}, "base.pth")
    torch.save(kohya("enc.q"), "lora.pt")
    result = fold("base.pth", "lora.pt")
    assert torch.equal(result["model"]["net.enc.q.weight"], result["ema"]["enc.q.weight"])
    assert result["ema"]["enc.q.weight"].any()
    assert not result["critic"]["disc.w.weight"].any()
    torch.save(prefixed("a.", state) | prefixed("b.", copy.deepcopy(state)), "twice.pth")
    assert "--into b." in refusal("twice.pth", "lora.pt")
    assert [t.any() for t in fold("twice.pth", "lora.pt", "--into", "b.").values()] == [False, True]


def test_a_new_head_needs_to_be_asked_for():
    model = small_gpt2(transformers.GPT2ForSequenceClassification)
    torch.save(model.transformer.state_dict(), "base.pth")
    merged = adapt(model, task_type="SEQ_CLS", target_modules=["c_attn"])
    assert "the base has no score.weight; --new-modules" in refusal("base.pth", "adapter")
    expected = merged.transformer.state_dict() | {"score.weight": merged.score.weight.data}
    torch.testing.assert_close(fold("base.pth", "adapter", "--new-modules"), expected)
    run("verify", "--strict", "out.pth", "--base", "base.pth", "--donor", "adapter")

    torch.save(model.state_dict() | {"score.weight": torch.zeros(9, 8)}, "base.pth")
    assert "--new-modules replaces it" in refusal("base.pth", "adapter")
    torch.testing.assert_close(fold("base.pth", "adapter", "--new-modules"), merged.state_dict())


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (peft.LoraConfig(use_dora=True), "DoRA"),
        (peft.LoraConfig(r=2, init_lora_weights="pissa"), "pissa"),
        (peft.LoraConfig(trainable_token_indices={"embed": [1]}), "trainable_token_indices"),
        (peft.LoHaConfig(), "LOHA"),
        (peft.LoKrConfig(), "LOKR"),
        (peft.IA3Config(feedforward_modules=[]), "IA3"),
        (peft.AdaLoraConfig(total_step=5), "ADALORA"),
    ],
)
def test_other_kinds_of_adapter_are_refused_by_name(config, name):
    model = zoo()
    torch.save(model.state_dict(), "base.pth")
    config.target_modules = {"blocks.1"}
    peft.get_peft_model(model, config).save_pretrained("adapter")
    assert name in refusal("base.pth", "adapter")
    Path("adapter/adapter_config.json").unlink()
    if name not in ("pissa", "trainable_token_indices"):
        assert name.lower() in refusal("base.pth", "adapter").lower()


def test_the_configuration_counts():
    model = zoo()
    torch.save(model.state_dict(), "base.pth")
    expected = adapt(model, target_modules=["head"], r=2, lora_alpha=6).state_dict()
    file = Path("adapter/adapter_config.json")
    config = json.loads(file.read_text())

    def outcome():
        arguments = ["--method=lora", "base.pth", "adapter/adapter_model.safetensors", "--update"]
        return as_json("merge", *arguments, "-o", "kept.pth")["outcome"]

    assert [outcome(), outcome()] == ["written", "current"]
    file.write_text(json.dumps(config | {"lora_alpha": 7}))
    assert outcome() == "written"
    file.write_bytes(b"\xef\xbb\xbf" + json.dumps(config, indent=1).replace("\n", "\r\n").encode())
    torch.testing.assert_close(fold("base.pth", "adapter"), expected)
    file.write_text(json.dumps(config | {"r": 4}))
    assert "has rank 2, but its configuration says 4" in refusal("base.pth", "adapter")
    file.unlink()
    assert "alpha is unknown" in refusal("base.pth", "adapter")
    torch.testing.assert_close(fold("base.pth", "adapter", "--scale", 3), expected)
    assert "not a LoRA adapter" in refusal("base.pth", "base.pth")


def test_a_quantized_base_is_refused():
    torch.save({"q.weight": torch.zeros(4, 4, dtype=torch.int8)}, "base.pth")
    torch.save(kohya("q"), "lora.pt")
    assert "quantized" in refusal("base.pth", "lora.pt")


def test_the_plan_is_printed():
    torch.save({"net.q.weight": torch.zeros(4, 4)}, "base.pth")
    torch.save(kohya("lora_unet_q"), "lora.pt")
    assert records("merge", "--method=lora", "base.pth", "lora.pt", "-n") == [
        ["lora", "lora_unet_*", "-> net.*", "1 tensor"],
        ["tensor", "net.q.weight"],
    ]


def test_an_ema_in_the_same_dict_is_not_passed_over():
    torch.save({f"{name}.enc.q.weight": torch.zeros(4, 4) for name in ("model", "ema")}, "base.pth")
    for name in ("enc.q", "model.enc.q"):
        torch.save(kohya(name), "lora.pt")
        assert "--into ema." in refusal("base.pth", "lora.pt")
        result = fold("base.pth", "lora.pt", "--into", "model.", "--into", "ema.")
        assert torch.equal(*result.values()) and result["ema.enc.q.weight"].any()


def test_towers_may_be_wrapped_each_in_its_own_way():
    keys = ["language_model.model.layers.0.q.weight", "vision_tower.layers.0.q.weight"]
    torch.save({key: torch.zeros(4, 4) for key in keys}, "base.pth")
    names = ["model.language_model.layers.0.q", "model.vision_tower.layers.0.q"]
    state = kohya(names[0]) | kohya(names[1])
    torch.save(state, "lora.pt")
    result = fold("base.pth", "lora.pt")
    for key, name in zip(keys, names, strict=True):
        product = state[f"{name}.lora_up.weight"] @ state[f"{name}.lora_down.weight"]
        torch.testing.assert_close(result[key], product)

    torch.save({"transformer_blocks.0.q.weight": torch.zeros(4, 4)}, "base.pth")
    torch.save(kohya("lora_transformer_single_transformer_blocks_0_q"), "lora.pt")
    assert "no target" in refusal("base.pth", "lora.pt", "--partial")


def test_a_diffusers_file_has_its_settings_inside():
    torch.save({"layers.0.q.weight": torch.zeros(4, 4)}, "base.pth")
    state, settings = {}, {}
    for part, alpha in (("text_encoder", 2), ("text_encoder_2", 6)):
        state[f"{part}.layers.0.q.lora_A.weight"] = torch.ones(2, 4)
        state[f"{part}.layers.0.q.lora_B.weight"] = torch.ones(4, 2)
        settings |= {f"{part}.r": 2, f"{part}.lora_alpha": alpha}
    safetensors.torch.save_file(state, "lora", {"lora_adapter_metadata": json.dumps(settings)})
    assert "no target" in refusal("base.pth", "lora")
    assert (
        fold("base.pth", "lora", "--include", "text_encoder_2.*")["layers.0.q.weight"] == 6
    ).all()


def test_a_head_that_the_file_left_out_can_be_added_with_its_lora():
    model = small_gpt2().eval()
    model.save_pretrained("base")
    merged = adapt(model, target_modules=["c_attn", "lm_head"])
    result = fold("base", "adapter", "--new-modules")
    torch.testing.assert_close(result["lm_head.weight"], merged.lm_head.weight.data)
    assert torch.equal(result["transformer.wte.weight"], model.lm_head.weight)
