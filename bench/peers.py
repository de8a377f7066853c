"""The scripts that people write today: `peers.py JOB (mmap|read) ARGUMENT...`."""

import sys
from typing import Any

import torch
import xxhash

State = dict[str, Any]


def load(path: str) -> Any:
    return torch.load(path, map_location="cpu", mmap=sys.argv[2] == "mmap")


def weights(path: str) -> State:
    state = load(path)
    return dict(state.get("model", state))


def mapped(donor: str, prefix: str) -> State:
    return {prefix + key.removeprefix("module."): value for key, value in load(donor).items()}


def graft(base: str, donor: str, prefix: str, out: str) -> None:
    state = load(base)
    for key, value in mapped(donor, prefix).items():
        assert state["model"][key].shape == value.shape
        state["model"][key] = value
    torch.save(state, out)


def verify(base: str, donor: str, prefix: str, out: str) -> None:
    merged = weights(out)
    for key, value in (weights(base) | mapped(donor, prefix)).items():
        assert torch.equal(merged[key], value)


def diff(first: str, second: str) -> None:
    others = weights(second)
    for key, value in weights(first).items():
        if not torch.equal(value, others[key]):
            a, b = value.float().flatten(), others[key].float().flatten()
            gap, size = b - a, a.norm()
            cosine = a.dot(b) / size / b.norm()
            print(key, gap.count_nonzero(), gap.abs().max(), gap.norm() / size, cosine)


def ls(path: str) -> None:
    for key, value in weights(path).items():
        print(key, value.dtype, list(value.shape), value.nbytes)


def stats(path: str) -> None:
    for key, value in weights(path).items():
        print(key, *value.aminmax(), *torch.std_mean(value), value.isfinite().all())


def digest(path: str) -> None:
    state = xxhash.xxh3_128()
    for value in weights(path).values():
        state.update(value.contiguous().numpy())
    print(state.hexdigest())


def average(*paths: str) -> None:
    *inputs, out = paths
    state = load(inputs[0])
    others = [weights(path) for path in inputs[1:]]
    for key, value in state["model"].items():
        for other in others:
            value += other[key]
        value /= len(inputs)
    torch.save(state, out)


def fold(base: str, adapter: str, out: str) -> None:
    import peft
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    peft.PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(out)


def to_bfloat16(path: str, out: str) -> None:
    import safetensors.torch

    safetensors.torch.save_file({key: t.bfloat16() for key, t in weights(path).items()}, out)


def consolidate(path: str, out: str) -> None:
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    dcp_to_torch_save(path, out)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[3:])
