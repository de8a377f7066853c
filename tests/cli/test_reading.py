import hashlib
import os
import pickle
import random
import zipfile
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import tiny_models
import torch
from oracle import assert_read_as_pytorch_does, assert_stored_listing

from tools import CORPUS, PUBLIC, checkpoints_in, digest, flip_a_bit_of, records, run


@pytest.mark.parametrize("path", checkpoints_in(CORPUS), ids=lambda path: path.name)
def test_corpus(path):
    assert_stored_listing(path)


@pytest.mark.skipif(not PUBLIC.exists(), reason="the public corpus is not beside the project")
def test_public_corpus():
    for path in checkpoints_in(PUBLIC):
        assert_stored_listing(path)


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_every_protocol_and_container_class(protocol, zipped):
    w = torch.randn(3, 2)
    value = {
        "ordered": OrderedDict(w=torch.nn.Parameter(w)),
        "subclass": tiny_models.AttrDict(w=w + 1),
        "named": tiny_models.Box(w + 2, [w.t()]),
        "counter": Counter(w=w + 3),
        (1, "x"): w + 4,
        2**70: w + 5,
        0.5: w + 6,
    }
    torch.save(value, "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_read_as_pytorch_does("a.pt", value)


def random_view(rng, elements):
    dims = rng.randint(1, 4)
    shape = [rng.randint(1, int(2 * elements ** (1 / dims))) for _ in range(dims)]
    dtype = rng.choice([torch.uint8, torch.bfloat16, torch.float32, torch.int64, torch.complex128])
    view = (torch.randn(shape) * 50).to(dtype).permute(rng.sample(range(dims), dims))
    view = view[
        tuple(slice(rng.randrange(n) // 3, None, rng.choice([1, 1, 2])) for n in view.shape)
    ]
    view = view.conj() if rng.random() < 0.5 else view
    return view.expand(2, *view.shape) if rng.random() < 0.2 else view


def deflate(source, target):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name), zipfile.ZIP_DEFLATED, 1)


@pytest.mark.parametrize("seed", range(4))
def test_random_views_stored_and_deflated(seed):
    rng = random.Random(seed)
    views = {f"v{i}": random_view(rng, 500_000 if i < 3 else 300) for i in range(40)}
    torch.save(views, "stored.pt")
    deflate("stored.pt", "deflated.pt")
    torch.save({k: v.resolve_conj().contiguous() for k, v in views.items()}, "plain.pt")
    for path in ("stored.pt", "deflated.pt"):
        assert_read_as_pytorch_does(path, views)
        assert digest(path, "-j", 3) == digest("plain.pt", "-j", 1)
        run("diff", "plain.pt", path)


def test_safetensors_packed_and_exponent_dtypes():
    raw = torch.arange(12, dtype=torch.uint8).reshape(3, 4)
    value = {"a": raw.view(torch.float4_e2m1fn_x2), "b": raw.clone().view(torch.float8_e8m0fnu)}
    safetensors.torch.save_file(value, "a.safetensors")
    assert_read_as_pytorch_does("a.safetensors", value)


def test_device_tensors():
    class Xla:
        def __init__(self, rebuild, data):
            self.call = rebuild, (data, torch.float32, "cpu", False)

        def __reduce__(self):
            return self.call

    array = np.arange(6, dtype="f4")
    utils = torch._utils
    value = {
        "numpy": Xla(utils._rebuild_device_tensor_from_numpy, array),
        "cpu": Xla(utils._rebuild_device_tensor_from_cpu_tensor, torch.from_numpy(array)),
    }
    torch.save(value, "a.pt")
    expected = hashlib.sha256(array.tobytes()).hexdigest()
    lines = run("hash", "--tensors", "--algo", "sha256", "a.pt").stdout
    assert lines == f"{expected}  numpy\n{expected}  cpu\n"


def test_nothing_is_executed():
    class Attack:
        def __reduce__(self):
            return os.mkdir, ("executed",)

    torch.save({"model": {"a.w": torch.ones(2), "b.w": torch.ones(3)}, "x": Attack()}, "a.pt")
    torch.save({"a.w": torch.zeros(2)}, "donor.pt")
    run("ls", "--all", "a.pt")
    run("merge", "a.pt", "donor.pt", "-o", "b.pt")
    run("diff", "a.pt", "b.pt", status=1)
    assert "posix.mkdir" in run("verify", "--strict", "b.pt", status=1).stdout
    assert not Path("executed").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("empty.pt", "empty"),
        ("flipped_byte.pt", "CRC mismatch in tensor head.weight"),
        ("html_error.pth", "HTML page"),
        ("missing_shard", "model-00002-of-00003.safetensors is missing"),
        ("lfs_pointer.pth", "Git LFS pointer"),
        ("truncated.pt", "cut short"),
        ("truncated.safetensors", "cut short"),
        ("truncated_legacy.pt", "cut short"),
    ],
)
def test_bad_input_is_named_with_its_cause(name, cause):
    bad, good = CORPUS / "bad" / name, CORPUS / "state_dict.pt"
    for done in (
        run("hash", bad, status=2),
        run("ls", "--stats", bad, status=2),
        run("diff", good, bad, status=2),
        run("merge", good, bad, "--include", "head.*", "-o", "out.pt", status=2),
        run("merge", bad, good, "--include", "head.*", "-o", "out.pt", status=2),
        run("verify", bad, status=1),
    ):
        assert name in done.stderr and cause in done.stderr
    assert os.listdir() == []


def test_damage_outside_a_view_is_found():
    whole = torch.randn(100_000)
    torch.save({"a": whole[:10], "b": whole[20:30]}, "a.pt")
    flip_a_bit_of(whole[90_000:90_010], "a.pt")
    assert "CRC mismatch" in run("hash", "a.pt", status=2).stderr
    assert [row[2] for row in records("verify", "a.pt", status=1)] == ["a", "b"]


def test_a_view_past_its_storage_is_refused():
    class Overrun:
        def __reduce__(self):
            storage = torch.ones(4)._typed_storage()
            return torch._utils._rebuild_tensor_v2, (storage, 1, (4,), (1,), False, {})

    torch.save(Overrun(), "a.pt", pickle_module=pickle)
    assert "runs past its storage" in run("ls", "a.pt", status=2).stderr


def test_a_huge_expanded_view_is_refused():
    torch.save(torch.ones(1).expand(2**45), "a.pt")
    assert "limit" in run("hash", "a.pt", status=2).stderr


def test_subtrees():
    ema = CORPUS / "detr_ema.pth"
    assert digest(f"{ema}:ema.module") == digest(CORPUS / "state_dict_later.pt")
    assert [row[0] for row in records("ls", f"{ema}:model.head")] == ["weight", "bias"]
    assert "last_epoch" in run("ls", f"{ema}:nothing", status=2).stderr
    assert "ambiguous" in run("ls", f"{CORPUS}/ambiguous_keys.pt:a.b", status=2).stderr
    torch.save({"b": torch.ones(1)}, "a")
    torch.save({"literal": torch.ones(1)}, "a:b")
    assert records("ls", "a:b")[0][0] == "literal"
