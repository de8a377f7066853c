"""The formulas of docs/blend.md in plain float64 PyTorch."""

import math
import struct

import numpy as np
import torch
import xxhash


def average(tensors, weights):
    return sum(w * t.double() for w, t in zip(weights, tensors, strict=True)) / sum(weights)


def slerp(a, b, t):
    a, b = a.double(), b.double()
    cosine = (a * b).sum() / a.norm() / b.norm()
    if not cosine.abs() <= 0.9995:
        return (1 - t) * a + t * b
    angle = math.acos(cosine)
    return (math.sin((1 - t) * angle) * a + math.sin(t * angle) * b) / math.sin(angle)


def trimmed(change, density):
    keep = max(1, int(density * change.numel()))
    largest = change.abs().flatten().argsort(descending=True, stable=True)[:keep]
    return change * torch.zeros(change.numel()).index_fill(0, largest, 1).view(change.shape)


def dropped(change, density, seed, number, key):
    digest = xxhash.xxh3_128_digest(struct.pack("<QQ", seed, number) + key.encode())
    steps = np.arange(1, change.numel() + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = steps + np.uint64(int.from_bytes(digest[:8], "little"))
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    keep = torch.from_numpy((z ^ z >> 31) >> 11 < int(density * 2**53))
    return change * keep.view(change.shape)


def with_changes(method, key, tensors, weights, scale=1.0, density=1.0, seed=0):
    base = tensors[0].double()
    changes = [tensor.double() - base for tensor in tensors[1:]]
    if method == "ties":
        changes = [trimmed(change, density) for change in changes]
    elif method != "task":
        changes = [dropped(c, density, seed, i + 1, key) for i, c in enumerate(changes)]
        scale /= density
    changes = [w * change for w, change in zip(weights, changes, strict=True)]
    total = sum(changes)
    if method.endswith("ties"):
        agrees = [torch.where(total >= 0, c > 0, c < 0).double() for c in changes]
        total = sum(a * c for a, c in zip(agrees, changes, strict=True))
        if method == "ties":
            divisor = sum(a * abs(w) for a, w in zip(agrees, weights, strict=True))
            total = total / torch.where(divisor > 0, divisor, 1)
    return base + scale * total


def assert_rounded(actual, exact, dtype):
    """Within half a step of the dtype, and so as near as the dtype can be."""
    assert (actual.dtype, actual.shape) == (dtype, exact.shape)
    info = torch.finfo(dtype)
    binade = 2 ** exact.abs().clamp(min=info.smallest_normal).log2().floor()
    # Sums of a million terms, such as a cosine, depend on their order.
    noise = 1e-13 * max(exact.abs().flatten().tolist()[:1000], default=0)
    assert ((actual.double() - exact).abs() <= binade * info.eps * 0.500001 + noise).all()
