"""Write the benchmarks' input files: `inputs.py NAME...`, in the current folder."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

State = dict[str, Any]
LAYOUT = Path(__file__).resolve().parents[1] / "testdata" / "deimv2_s.tsv"
DEIM_BACKBONE = "backbone.dinov3."


def deim() -> State:
    state: State = {}
    for line in LAYOUT.read_text().splitlines():
        key, dtype, shape, tied_to = line.split("\t")
        sizes = [int(size) for size in shape.strip("[]").split(",") if size]
        state[key] = state.get(tied_to, torch.randn(sizes).to(getattr(torch, dtype)))
    return state


def deim_donor() -> State:
    return {
        "module." + key.removeprefix(DEIM_BACKBONE): value
        for key, value in deim().items()
        if key.startswith(DEIM_BACKBONE)
    }


def tower(prefix: str, dtype: Any = torch.float32) -> State:
    """1 GB of transformer blocks. Each prefix gives other key names."""
    width, state = 1024, {}
    mlp = "ffn" if prefix.startswith("decoder") else "mlp"
    layers = {"qkv": (3, 1), "proj": (1, 1), f"{mlp}.up": (4, 1), f"{mlp}.down": (1, 4)}
    for block in range(80 // dtype.itemsize):
        for name, (rows, columns) in layers.items():
            key = f"{prefix}blocks.{block}.{name}"
            state[f"{key}.weight"] = (torch.randn(rows * width, columns * width) / 50).to(dtype)
            state[f"{key}.bias"] = (torch.randn(rows * width) / 50).to(dtype)
    return state


def large(dtype: Any = torch.float32, other_backbone: bool = False) -> State:
    decoder = tower("decoder.", dtype)
    if other_backbone:
        torch.manual_seed(1)
    return tower("backbone.", dtype) | decoder


def convolutions(layout: Any) -> State:
    weights = (torch.randn(512, 512, 3, 3).contiguous(memory_format=layout) for _ in range(212))
    return {f"convs.{i}.weight": weight for i, weight in enumerate(weights)}


def many() -> State:
    return {f"layers.{i // 4}.part{i % 4}.weight": torch.randn(16) for i in range(100_000)}


def save_rank(rank: int, folder: str) -> None:
    """Shards matrices by rows, as FSDP does, and some by columns, as tensor parallelism does."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = f"file://{Path('rendezvous').resolve()}"
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    state = {}
    for key, value in large().items():
        dim = 1 if key.endswith("down.weight") else 0
        state[key] = DTensor.from_local(value.chunk(2, dim)[rank].contiguous(), mesh, [Shard(dim)])
    dcp.save({"model": state}, checkpoint_id=folder)
    torch.distributed.destroy_process_group()


def llama(seed: int) -> Any:
    """1 GB of bfloat16: a base for the seed 0, and a fine-tune of it for any other."""
    import transformers

    sizes = {"hidden_size": 1536, "intermediate_size": 4096, "num_attention_heads": 12}
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(num_hidden_layers=14, dtype="bfloat16", **sizes)
        )
    own = torch.Generator().manual_seed(seed)
    state = {}
    for key, value in model.state_dict().items():
        change = torch.randn(value.shape, generator=own) / 500 if seed else 0
        state[key] = (torch.randn(value.shape) / 50 + change).bfloat16()
    model.load_state_dict(state, assign=True)
    return model


def adapter(rank: int) -> Any:
    import peft

    config = peft.LoraConfig(r=rank, target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(llama(0), config)


INPUTS: dict[str, Callable[[], State]] = {
    "small.pth": lambda: {"model": deim()},
    "small-donor.pth": lambda: dict(reversed(deim_donor().items())),
    "large.pth": lambda: {"model": large()},
    "large-donor.pth": lambda: tower("module."),
    "large-later.pth": lambda: {"model": large(other_backbone=True)},
    "large-other.pth": lambda: {"model": dict(reversed(large().items()))},
    "large.safetensors": large,
    "large-later.safetensors": lambda: large(other_backbone=True),
    "bf16.pth": lambda: {"model": large(torch.bfloat16)},
    "bf16-later.pth": lambda: {"model": large(torch.bfloat16, other_backbone=True)},
    "many.pth": many,
    "many.safetensors": many,
    "transposed.pth": lambda: {key: value.t() for key, value in large().items()},
    "channels-last.pth": lambda: convolutions(torch.channels_last),
    "channels-first.pth": lambda: convolutions(torch.contiguous_format),
    "one.pth": lambda: {"w": torch.rand(35_000, 35_715)},
    "one-transposed.pth": lambda: {"w": torch.rand(35_000, 35_715).t()},
}


def main() -> None:
    for name in sys.argv[1:]:
        torch.manual_seed(2 if "donor" in name else 0)
        if name.endswith(".dcp"):
            Path("rendezvous").unlink(missing_ok=True)
            torch.multiprocessing.spawn(save_rank, ("partial",), nprocs=2)
        elif name.startswith(("llama-", "lora-")):
            kind, _, number = name.partition("-")
            (llama if kind == "llama" else adapter)(int(number)).save_pretrained("partial")
        elif name.endswith(".safetensors"):
            safetensors.torch.save_file(INPUTS[name](), "partial")
        else:
            torch.save(INPUTS[name](), "partial")
        Path("partial").rename(name)


if __name__ == "__main__":
    main()
