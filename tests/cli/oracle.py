"""PyTorch's judgement of whether two loaded checkpoints are the same."""

import enum
import struct
from pathlib import Path

import expect
import numpy as np
import torch

from tools import records, run


def load(path, **options):
    return torch.load(path, map_location="cpu", weights_only=False, **options)


def same_values(a, b):
    return (a.dtype, a.shape, expect.digest(a)) == (b.dtype, b.shape, expect.digest(b))


def assert_same(a, b):
    """Classes, values, order, attributes, strides, shared storages and shared objects."""
    Judge().compare(a, b, "top")


class Judge:
    def __init__(self):
        self.partners = {}
        self.alive = []

    def is_new_pair(self, key_a, key_b, where):
        known = ("a", key_a) in self.partners
        assert self.partners.setdefault(("a", key_a), key_b) == key_b, f"{where}: untied"
        assert self.partners.setdefault(("b", key_b), key_a) == key_a, f"{where}: newly tied"
        return not known

    def compare(self, a, b, where):
        assert type(a) is type(b), where
        self.alive += [a, b]
        if isinstance(a, float):
            assert struct.pack("d", a) == struct.pack("d", b), where
        elif isinstance(a, tuple):
            self.compare_items(a, b, where)
        elif isinstance(a, (np.ndarray, np.generic)):
            assert (a.dtype, a.shape, a.tolist()) == (b.dtype, b.shape, b.tolist()), where
        elif is_plain(a):
            assert a == b, where
        elif self.is_new_pair(id(a), id(b), where):
            self.compare_contents(a, b, where)

    def compare_items(self, a, b, where):
        assert len(a) == len(b), where
        for index, (x, y) in enumerate(zip(a, b, strict=True)):
            self.compare(x, y, f"{where}.{index}")

    def compare_contents(self, a, b, where):
        if isinstance(a, torch.Tensor):
            self.compare_tensors(a, b, where)
        elif isinstance(a, (torch.storage.TypedStorage, torch.UntypedStorage)):
            assert a.tolist() == b.tolist(), where
            return
        elif isinstance(a, dict):
            assert list(a) == list(b), where
            for key in a:
                self.compare(a[key], b[key], f"{where}.{key}")
        elif isinstance(a, list):
            self.compare_items(a, b, where)
        elif not hasattr(a, "__dict__") and not hasattr(a, "__slots__"):
            assert a == b, where
        self.compare_items(attributes(a), attributes(b), f"{where} attributes")

    def compare_tensors(self, a, b, where):
        assert same_values(a, b), where
        assert (a.layout, a.device, a.requires_grad) == (b.layout, b.device, b.requires_grad), where
        if hasattr(a, "_local_tensor"):
            self.compare(a._local_tensor, b._local_tensor, where)
        elif a.is_quantized:
            assert torch.equal(a, b), where
        elif a.layout != torch.strided:
            assert torch.equal(a.to_dense(), b.to_dense()), where
        elif not a.is_meta and a.numel():
            assert (a.stride(), a.storage_offset()) == (b.stride(), b.storage_offset()), where
            self.is_new_pair(a.untyped_storage().data_ptr(), b.untyped_storage().data_ptr(), where)


def is_plain(value):
    simple = (str, bytes, int, complex, frozenset, set, type, enum.Enum, torch.dtype, type(None))
    return isinstance(value, simple) or type(value).__module__.startswith(("pathlib", "typing"))


def attributes(value):
    slots = [(name, getattr(value, name, None)) for name in getattr(value, "__slots__", ())]
    return [*getattr(value, "__dict__", {}).items(), *slots]


def assert_listing(path, *listings, options=()):
    rows = [line.split("\t") for text in listings for line in text.split("\n")[:-1]]
    hashes = run("hash", "--tensors", "--algo", "sha256", *options, path).stdout.split("\n")[:-1]
    assert sorted(hashes) == sorted(f"{row[3]}  {row[0]}" for row in rows)
    if not options:
        assert sorted(row[:3] for row in records("ls", path)) == sorted(row[:3] for row in rows)


def assert_stored_listing(path):
    tensors = Path(f"{path}.expected.tsv").read_text()
    assert_listing(path, tensors)
    arrays = Path(f"{path}.numpy.tsv")
    if arrays.exists():
        assert_listing(path, tensors, arrays.read_text(), options=["--numpy"])


def assert_read_as_pytorch_does(path, value):
    assert_listing(path, "".join(expect.line(*found) for found in expect.walk(value)))


def edited(value, *edits):
    torch.save(value, "in.pt")
    run("edit", "in.pt", *edits, "-fo", "out.pt")
    return load("out.pt")
