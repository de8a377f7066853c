import hashlib
import shutil
import struct
from pathlib import Path

import pytest
import tiny_models
import torch
import xxhash

from tools import CORPUS, TESTDATA, as_json, digest, run

BASE = CORPUS / "state_dict.pt"
ALGORITHMS = {"xxh128": xxhash.xxh3_128, "sha256": hashlib.sha256}


def digest_from_the_specification(tensors, algorithm):
    def h(data):
        return ALGORITHMS[algorithm](data).digest()

    def sized(text):
        return struct.pack("<Q", len(text.encode())) + text.encode()

    def record(path, tensor):
        data = tensor.contiguous().numpy().tobytes()
        chunks = [data[at : at + 2**22] for at in range(0, max(len(data), 1), 2**22)]
        shape = str(list(tensor.shape)).replace(" ", "")
        fields = (path, str(tensor.dtype).removeprefix("torch."), shape, "dense")
        return h(b"".join(map(sized, fields)) + h(b"".join(map(h, chunks))))

    return h(b"ckpt digest 1\n" + b"".join(sorted(record(*item) for item in tensors.items()))).hex()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_digest_is_as_specified(algorithm):
    tensors = {"big": torch.randn(1100, 2000).t(), "é": torch.tensor(3), "none": torch.ones(0, 2)}
    torch.save(tensors, "a.pt")
    assert digest("--algo", algorithm, "a.pt") == digest_from_the_specification(tensors, algorithm)
    plain = ALGORITHMS[algorithm](tensors["big"].contiguous().numpy().tobytes()).hexdigest()
    assert digest("--algo", algorithm, "--tensors", "a.pt") == plain


def test_released_digests_still_check():
    lines = run("hash", "-c", "golden/digests-v1.txt", cwd=TESTDATA).stdout.splitlines()
    assert len(lines) > 10 and all(line.endswith(": OK") for line in lines)


def test_the_container_does_not_count():
    same = "state_dict.safetensors legacy.pt cuda_tagged.pt no_crc.pt parameters.pt whole_module.pt"
    assert {digest(CORPUS / name) for name in same.split()} == {digest(BASE)}


def test_path_dtype_shape_and_values_count():
    zeros = torch.zeros(2, 3)
    variants = [{"a": zeros}, {"b": zeros}, {"a": zeros.int()}, {"a": zeros.t()}, {"a": -zeros}]
    variants += [{"a": torch.quantize_per_tensor(zeros, s, 0, torch.qint8)} for s in (1.0, 2.0)]
    variants += [{"a": (zeros + n).to_sparse()} for n in (1, 2)]
    variants += [{"a": zeros, "o": tiny_models.Normalizer(zeros + n, None)} for n in (1, 2)]
    for number, variant in enumerate(variants):
        torch.save(variant, f"{number}.pt")
    assert len({digest(f"{number}.pt") for number in range(len(variants))}) == len(variants)


def test_normalize():
    same = "prefix_module.pt prefix_orig_mod.pt wrapped_state_dict.pth.tar training_resume.pt"
    assert {digest("--normalize", CORPUS / name) for name in same.split()} == {digest(BASE)}
    message = run("hash", "--normalize", CORPUS / "detr_ema.pth", status=2).stderr
    assert "detr_ema.pth:model" in message and "detr_ema.pth:ema.module" in message
    torch.save({"module.w": torch.ones(1), "w": torch.ones(1)}, "a.pt")
    assert "collide" in run("hash", "--normalize", "a.pt", status=2).stderr


def test_equal_weight_sets_count_as_one():
    state = torch.load(BASE)
    torch.save({"model": state, "ema": {k: v.clone() for k, v in state.items()}}, "a.pt")
    assert digest("--normalize", "a.pt") == digest(BASE)


def test_check():
    for name in ("a.pt", "b\\ \n.pt"):
        shutil.copy(BASE, name)
    saved = run("hash", "a.pt").stdout + run("hash", "--algo", "sha256", "b\\ \n.pt").stdout
    Path("sums").write_text("\ufeff" + saved.replace("\n", " \r\n\r\n"), newline="")
    assert run("hash", "-c", "sums").stdout.replace(" :", ":") == "a.pt: OK\nb\\\\ \\n.pt: OK\n"
    torch.save(torch.zeros(2), "a.pt")
    assert [r["ok"] for r in as_json("hash", "-c", "-", input=saved, status=1)] == [False, True]
    assert "line 1" in run("hash", "-c", "-", input="nonsense\n", status=2).stderr


def test_check_tensors():
    saved = run("hash", "--tensors", BASE).stdout
    done = run(
        "hash", "--tensors", "-c", "-", CORPUS / "state_dict_edited.pt", input=saved, status=1
    )
    assert "backbone.0.weight: FAILED" in done.stdout and "backbone.1.bias: OK" in done.stdout


def test_one_bad_file_does_not_stop_the_rest():
    done = run("hash", "absent.pt", BASE, status=2)
    assert done.stdout == f"{digest(BASE)}  {BASE}\n" and "absent.pt" in done.stderr
