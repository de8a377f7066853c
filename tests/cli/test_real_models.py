"""The README's and the cookbook's jobs, on pretrained models from Hugging Face."""

import shutil
from pathlib import Path

import safetensors.torch
import torch
import transformers
from models import download
from timm.layers import resample_abs_pos_embed

from tools import run


def test_resnet_into_detr():
    detr = download("facebook/detr-resnet-50")
    base, donor = (
        detr / "model.safetensors",
        download("timm/resnet50.a1_in1k") / "model.safetensors",
    )
    Path("out").mkdir()
    shutil.copy(detr / "config.json", "out")
    out = "out/model.safetensors"
    assert "--exclude 'fc.*'" in run("merge", base, donor, "-o", out, status=1).stderr
    run("merge", base, donor, "--exclude", "fc.*", "-o", out)
    run("verify", "--strict", out, "--base", base, "--donor", donor)

    model, loading = transformers.DetrForObjectDetection.from_pretrained(
        "out", output_loading_info=True
    )
    assert not loading["missing_keys"] and not loading["mismatched_keys"]
    (loaded,) = (v for k, v in model.state_dict().items() if k.endswith("layer4.2.conv3.weight"))
    assert torch.equal(loaded, safetensors.torch.load_file(donor)["layer4.2.conv3.weight"])
    with torch.no_grad():
        boxes = model(torch.randn(1, 3, 224, 224)).pred_boxes
    assert boxes.shape == (1, 100, 4) and boxes.isfinite().all()


def test_vit_at_384_pixels():
    vit = download("google/vit-base-patch16-224")
    transformers.ViTConfig.from_pretrained(vit, image_size=384).save_pretrained("out")
    run(
        "edit",
        vit,
        "--resize-pos-embed",
        "*.position_embeddings",
        24,
        "-o",
        "out/model.safetensors",
    )
    ours, original = map(transformers.ViTForImageClassification.from_pretrained, ("out", vit))
    expected = resample_abs_pos_embed(original.vit.embeddings.position_embeddings, [24, 24])
    torch.testing.assert_close(ours.vit.embeddings.position_embeddings, expected)
    image = torch.nn.functional.interpolate(torch.randn(1, 3, 8, 8), 384, mode="bicubic")
    with torch.no_grad():
        logits = ours(image).logits, original(image, interpolate_pos_encoding=True).logits
    assert torch.cosine_similarity(*logits).item() > 0.99


def test_detr_for_people_only():
    detr = download("facebook/detr-resnet-50")
    config = transformers.DetrConfig.from_pretrained(detr)
    config.id2label, config.label2id = {0: "person"}, {"person": 0}
    config.save_pretrained("out")
    run(
        "edit",
        detr,
        "--select",
        "class_labels_classifier.*",
        0,
        "1,-1",
        "-o",
        "out/model.safetensors",
    )
    ours, original = map(transformers.DetrForObjectDetection.from_pretrained, ("out", detr))
    image = torch.randn(1, 3, 224, 224)
    with torch.no_grad():
        torch.testing.assert_close(ours(image).logits, original(image).logits[..., [1, -1]])


def test_gpt2_to_shards_and_back():
    gpt2 = download("openai-community/gpt2")
    run("convert", gpt2, "--cast", "bfloat16", "--shard-size", "100MB", "-o", "out")
    run("convert", "out", "-o", "gpt2.pth")
    run("diff", "out", "gpt2.pth")
    assert max(shard.stat().st_size for shard in Path("out").iterdir()) < 100.1e6
    original = transformers.GPT2LMHeadModel.from_pretrained(gpt2, dtype=torch.bfloat16)
    sharded = transformers.GPT2LMHeadModel.from_pretrained("out")
    back = transformers.GPT2LMHeadModel(original.config).bfloat16().eval()
    state = torch.load("gpt2.pth", weights_only=True)
    assert not back.transformer.load_state_dict(state, strict=False).missing_keys
    tokens = torch.tensor([[464, 3139, 286, 4881, 318]])
    with torch.no_grad():
        for model in (sharded, back):
            assert torch.equal(model(tokens).logits, original(tokens).logits)
