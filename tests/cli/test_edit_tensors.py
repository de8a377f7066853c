"""Each edit of values, against the same operation in PyTorch or timm."""

import random

import pytest
import torch
from oracle import edited, same_values
from timm.layers import resample_abs_pos_embed, resample_abs_pos_embed_nhwc
from timm.models import adapt_input_conv

from tools import peak_megabytes, run


def result(tensor, *edits):
    return edited({"w": tensor}, *edits)["w"]


def random_step(rng, tensor):
    dim, other = rng.randrange(tensor.dim()), rng.randrange(tensor.dim())
    size = tensor.shape[dim]
    kind = rng.choice(["select", "shuffle", "pad", "transpose", "reshape", "cast"])
    if kind in ("select", "shuffle"):
        count = rng.randint(1, 6) if kind == "select" else min(size, 500)
        indices = [rng.randrange(-size, size) for _ in range(count)]
        picked = tensor.index_select(dim, torch.tensor(indices) % size)
        return ["--select", "w", dim, ",".join(map(str, indices))], picked
    if kind == "pad":
        zeros = torch.zeros_like(tensor.narrow(dim, 0, 1))
        return ["--pad", "w", dim - tensor.dim(), size + 2], torch.cat([tensor, zeros, zeros], dim)
    if kind == "transpose":
        return ["--transpose", "w", dim, other], tensor.transpose(dim, other)
    if kind == "reshape":
        return ["--reshape", "w", f"-1,{size}"], tensor.reshape(-1, size)
    dtype = rng.choice(["float64", "bfloat16", "float16"])
    return ["--cast", dtype], tensor.to(getattr(torch, dtype))


@pytest.mark.parametrize("seed", range(40))
def test_random_chains(seed):
    rng = random.Random(seed)
    shape = rng.choice([[7], [5, 6, 7], [3, 1, 4, 2], [900, 700], [3, 300_001], [2, 600, 500]])
    expected = tensor = torch.randn(shape).permute(rng.sample(range(len(shape)), len(shape)))
    edits = []
    for _ in range(rng.randint(1, 4)):
        edit, expected = random_step(rng, expected)
        edits += edit
    assert same_values(result(tensor, *edits), expected), edits


def test_select_takes_ranges_and_keeps_ties():
    w = torch.nn.Parameter(torch.randn(9, 2))
    out = edited({"a.w": w, "b.w": w}, "--select", "*.w", 0, "7:,0:2,-1")
    assert torch.equal(out["a.w"], w[[7, 8, 0, 1, 8]]) and out["a.w"] is out["b.w"]
    assert isinstance(out["a.w"], torch.nn.Parameter)
    assert "no longer tied" in run("edit", "in.pt", "--select", "a.w", 0, "0", "-n").stderr


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_pad_mean(dim):
    w = torch.randn(50, 60, 70)
    mean = w.mean(dim, keepdim=True)
    padded = result(w, "--pad-mean", "w", dim, w.shape[dim] + 2)
    torch.testing.assert_close(padded, torch.cat([w, mean, mean], dim))


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("shares", [(1, 1, 1), (4, 1, 1)])
def test_split_and_fuse(dim, groups, shares):
    weight, bias = torch.randn(720, 300).transpose(0, dim), torch.randn(720)
    state = {"first": torch.ones(1), "a.qkv.weight": weight, "a.qkv.bias": bias, "a.qkv2": bias}
    interleaved = [groups] if groups > 1 else []
    suffix = "-interleaved" if interleaved else ""
    names = ",".join(f"{name}={2 * share}" for name, share in zip("qkv", shares, strict=True))
    parts = edited(state, f"--split{suffix}", "qkv", dim, *interleaved, names)
    for kind, whole, along in (("weight", weight, dim), ("bias", bias, 0)):
        sizes = [720 // groups // sum(shares) * share for share in shares]
        pieces = whole.unflatten(along, (groups, -1)).split(sizes, along + 1)
        for name, piece in zip("qkv", pieces, strict=True):
            assert torch.equal(parts[f"a.{name}.{kind}"], piece.flatten(along, along + 1))
    fused = edited(parts, f"--fuse{suffix}", "q,k,v", dim, *interleaved, "qkv")
    assert list(fused) == list(state) and all(torch.equal(fused[key], state[key]) for key in state)


@pytest.mark.parametrize(
    ("old", "new", "prefix"),
    [
        ((14, 14), (24, 24), 1),
        ((37, 37), (16, 16), 5),
        ((14, 14), (9, 30), 2),
        ((6, 20), (12, 12), 0),
        ((7, 7), (7, 7), 1),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_resize_pos_embed(old, new, prefix, dtype):
    embedding = torch.randn(1, prefix + old[0] * old[1], 48).to(dtype)
    grid = "{}x{}".format(*new) if old[0] == old[1] else "{}x{}:{}x{}".format(*old, *new)
    out = result(embedding, "--resize-pos-embed", "w", grid)
    torch.testing.assert_close(out, resample_abs_pos_embed(embedding, new, old, prefix))
    assert torch.equal(out[:, :prefix], embedding[:, :prefix])


def test_other_position_embeddings():
    clip, sam = torch.randn(50, 8), torch.randn(1, 6, 9, 8)
    expected = resample_abs_pos_embed(clip[None], [10, 10])[0]
    torch.testing.assert_close(result(clip, "--resize-pos-embed", "w", 10), expected)
    expected = resample_abs_pos_embed_nhwc(sam, [10, 10])
    torch.testing.assert_close(result(sam, "--resize-pos-embed", "w", 10), expected)
    torch.save({"w": torch.ones(1, 14 * 20 + 1, 4)}, "a.pt")
    assert "OLD:NEW" in run("edit", "a.pt", "--resize-pos-embed", "w", 9, "-n", status=2).stderr


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_in_channels(channels, dtype):
    weight = torch.randn(64, 3, 7, 7).to(dtype).contiguous(memory_format=torch.channels_last)
    out = result(weight, "--in-channels", "w", channels)
    torch.testing.assert_close(out, adapt_input_conv(channels, weight))


def test_a_chain_keeps_the_memory_bound():
    torch.save({"qkv.w": torch.randn(6000, 8000)}, "a.pt")
    edits = (
        "--split",
        "qkv",
        1,
        "a,b",
        "--transpose",
        "a.w",
        0,
        1,
        "--cast",
        "bf16",
        "--select",
        "b.w",
        1,
        "5,3",
    )
    assert peak_megabytes("edit", "a.pt", *edits, "-o", "out.pt") < 64
