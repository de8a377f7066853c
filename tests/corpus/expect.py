#!/usr/bin/env python3
"""Write NAME.expected.tsv beside each checkpoint, using PyTorch as the reference.

usage: expect.py [--trusted] [--check] CHECKPOINT...

The line format is described in testdata/README.md. Without --trusted, only safetensors
and what torch.load(weights_only=True) accepts are loaded. With it, pickles are
executed: use it only on files you made or whose globals you have read.
"""

import argparse
import hashlib
import json
import pickle
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def container(path):
    """Name the container format from the content, never from the extension."""
    if path.is_dir():
        return "dcp" if (path / ".metadata").exists() else "shards"
    with open(path, "rb") as f:
        head = f.read(512)
    if head[:4] == b"PK\x03\x04":
        with zipfile.ZipFile(path) as z:
            records = {n.partition("/")[2] for n in z.namelist()}
        if "archive_format" in records:
            return "pt2"
        return "torchscript" if "constants.pkl" in records else "zip"
    if head[257:262] == b"ustar":
        return "tar"
    if head[8:9] == b"{":
        return "safetensors"
    magics = (LEGACY_MAGIC.to_bytes(10, "little"), str(LEGACY_MAGIC).encode())
    return "legacy" if any(m in head[:40] for m in magics) else "pickle"


def load(path, trusted):
    kind = container(path)
    if kind == "safetensors":
        return dict(sorted(safetensors.torch.load_file(path).items()))
    if kind == "shards":
        (index,) = path.glob("*.index.json")
        weight_map = json.loads(index.read_text())["weight_map"]
        shards = {s: load(path / s, trusted) for s in set(weight_map.values())}
        return {name: shards[s][name] for name, s in weight_map.items()}
    if kind in ("zip", "legacy", "tar"):
        return torch.load(path, map_location="cpu", weights_only=not trusted)
    if not trusted:
        sys.exit(f"{path}: loading a {kind} file can run code; it needs --trusted")
    if kind == "torchscript":
        return torch.jit.load(path, map_location="cpu")
    if kind == "pt2":
        return torch.export.load(path).state_dict
    if kind == "dcp":
        from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

        with tempfile.TemporaryDirectory() as tmp:
            dcp_to_torch_save(path, Path(tmp) / "whole.pt")
            return load(Path(tmp) / "whole.pt", trusted)
    return pickle.loads(path.read_bytes(), encoding="latin1")


def walk(obj, path=(), parents=()):
    """Yield (path, tensor or array). Objects of any other class stay closed."""
    if id(obj) in parents:  # a container that contains itself
        return
    parents += (id(obj),)
    if isinstance(obj, torch.Tensor):
        yield path, obj
    elif isinstance(obj, np.ndarray):
        if obj.dtype.kind in "biufc":
            yield path, obj
    elif isinstance(obj, torch.nn.Module):
        yield from walk(obj.state_dict(), path, parents)
    elif isinstance(obj, (dict, list, tuple)):
        for key, value in obj.items() if isinstance(obj, dict) else enumerate(obj):
            yield from walk(value, path + (str(key),), parents)


def digest(t):
    """SHA-256 of the logical row-major bytes, or '-' if t is not plain dense data."""
    wrapper = type(t).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if t.is_quantized or t.is_meta or t.layout != torch.strided or wrapper:
        return "-"
    t = t.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
    packed = torch.empty(t.numel(), dtype=t.dtype)
    packed.view(t.shape).copy_(t)
    raw = packed.view(torch.uint8).numpy().tobytes() if t.numel() else b""
    return hashlib.sha256(raw).hexdigest()


def line(path, t):
    if isinstance(t, np.ndarray):
        t = torch.from_numpy(t.astype(t.dtype.newbyteorder("<"), order="C"))
    name = ".".join(path) if path else "."
    name = name.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n")
    dtype = str(t.dtype).removeprefix("torch.")
    return f"{name}\t{dtype}\t[{','.join(map(str, t.shape))}]\t{digest(t)}\n"


def listings(path, trusted):
    """Return {listing path: bytes} for one checkpoint."""
    assert sys.byteorder == "little"
    plain_pickle = container(path) == "pickle"
    tensors, arrays = [], []
    for where, t in walk(load(path, trusted)):
        is_tensor = plain_pickle or isinstance(t, torch.Tensor)
        (tensors if is_tensor else arrays).append(line(where, t))
    out = {Path(f"{path}.expected.tsv"): "".join(tensors).encode()}
    if arrays:
        out[Path(f"{path}.numpy.tsv")] = "".join(arrays).encode()
    return out


def write(path, trusted):
    for target, text in listings(Path(path), trusted).items():
        target.write_bytes(text)


def weights_only_verdict(path):
    """'yes' or 'no': does a default torch.load accept this file? '-' if not its job."""
    if container(Path(path)) not in ("zip", "legacy", "tar", "torchscript"):
        return "-"
    try:
        torch.load(path, map_location="cpu", weights_only=True)
    except Exception:
        return "no"
    return "yes"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trusted", action="store_true", help="allow running pickles")
    parser.add_argument("--check", action="store_true", help="compare, do not write")
    parser.add_argument("paths", nargs="+", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    status = 0
    for path in args.paths:
        for target, text in listings(path, args.trusted).items():
            if not args.check:
                target.write_bytes(text)
            elif target.read_bytes() != text:
                print(f"differs: {target}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
