"""The README's jobs on pretrained models, which are downloaded from Hugging Face."""

import shutil
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch
import transformers

from tools import run


def download(model):
    try:
        files = ["config.json", "model.safetensors"]
        return Path(huggingface_hub.snapshot_download(model, allow_patterns=files))
    except OSError as error:
        pytest.skip(f"{model} cannot be downloaded: {error}")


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
