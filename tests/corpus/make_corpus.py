#!/usr/bin/env python3
"""Rebuild testdata/corpus/ with its listings and INDEX.tsv.

usage: make_corpus.py PYTHON_WITH_TORCH_1_1 PYTHON_WITH_TORCH_1_10

Needs torch, numpy, safetensors, lightning, omegaconf, transformers and timm.
Nothing is downloaded.
"""

import argparse
import collections
import copy
import datetime
import hashlib
import inspect
import io
import os
import pickle
import random
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import types
import warnings
import zipfile
from pathlib import Path, PurePosixPath, PureWindowsPath
from unittest import mock

import expect
import numpy as np
import safetensors.torch
import tiny_models
import torch
from tiny_models import Net
from torch import nn

os.environ["HF_HUB_OFFLINE"] = "1"
HERE = Path(__file__).resolve().parent
CORPUS = HERE.parents[1] / "testdata" / "corpus"
INDEX = {}  # name -> what it shows


def save(name, what, obj, **options):
    torch.save(obj, name, **options)
    INDEX[name] = what


def batch():
    return torch.randn(4, 3, 6, 6)


def train(model, steps):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5, 5])
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        optimizer.step()
        scheduler.step()
    optimizer.zero_grad()
    return optimizer, scheduler


def records(path):
    with zipfile.ZipFile(path) as z:
        return {n.partition("/")[2]: z.read(n) for n in z.namelist()}


def short_source_names():
    """Make PyTorch record base names of source files instead of full paths."""
    return mock.patch(
        "torch._sources.inspect",
        types.SimpleNamespace(
            **{
                **vars(inspect),
                "getsourcefile": lambda obj: os.path.basename(inspect.getsourcefile(obj)),
            }
        ),
    )


def layouts(net, optimizer, scheduler):
    """The ways people wrap a model's weights."""
    sd = net.state_dict()
    save("state_dict.pt", "BASE: plain state_dict with _metadata", sd)
    tuned = copy.deepcopy(net)
    train(tuned, 2)
    save(
        "state_dict_later.pt", "same names and shapes as BASE, two steps later", tuned.state_dict()
    )
    edited = copy.deepcopy(net)
    edited.head = nn.Linear(6, 5, bias=False)
    edited.neck = nn.LayerNorm(6)
    edited.backbone[3].half()
    edited.backbone[0].weight.data[0, 0, 0, 0] += 1e-3
    save(
        "state_dict_edited.pt",
        "BASE with head resized, head.bias gone, neck added, "
        "backbone.3 in float16, one element of backbone.0.weight changed",
        edited.state_dict(),
    )
    save(
        "wrapped_model.pth",
        "BASE under 'model', with argparse.Namespace",
        {
            "model": sd,
            "epoch": 7,
            "args": argparse.Namespace(lr=1e-2, sizes=[480, 640], resume=None),
        },
    )
    save(
        "wrapped_state_dict.pth.tar",
        "BASE under 'state_dict'; a zip despite the name",
        {"epoch": 7, "arch": "net", "state_dict": sd, "best_acc1": torch.tensor(71.25)},
    )
    save(
        "training_resume.pt",
        "BASE under 'model_state_dict'; int keys, Counter, three RNG states",
        {
            "epoch": 7,
            "model_state_dict": sd,
            "optimizer_state_dict": optimizer.state_dict(),
            "scheduler_state_dict": scheduler.state_dict(),
            "loss": 0.125,
            "rng": {
                "torch": torch.get_rng_state(),
                "numpy": np.random.get_state(),
                "python": random.getstate(),
            },
        },
    )
    save(
        "detr_ema.pth",
        "DEIM / RT-DETR style: BASE under 'model', state_dict_later under 'ema.module'",
        {
            "date": "2025-01-31T12:00:00",
            "last_epoch": 71,
            "model": sd,
            "criterion": collections.OrderedDict(),
            "ema": {"module": tuned.state_dict(), "updates": 1234},
            "optimizer": optimizer.state_dict(),
            "lr_scheduler": scheduler.state_dict(),
        },
    )
    save("prefix_module.pt", "BASE through DataParallel", nn.DataParallel(net).state_dict())
    compiled = torch.compile(copy.deepcopy(net), backend="eager")
    save("prefix_orig_mod.pt", "BASE through torch.compile", compiled.state_dict())
    save("whole_module.pt", "BASE as a pickled nn.Module", net)
    params = copy.deepcopy(net).state_dict(keep_vars=True)
    params["head.weight"].no_decay = True
    save("parameters.pt", "BASE as nn.Parameter values, one with an attribute", params)
    save("bare_tensor.pt", "a tensor at top level", torch.randn(2, 3))
    save(
        "no_tensors.pt",
        "no tensor at all: the listing is empty",
        {"epoch": 0, "history": [], "best": None},
    )


def python_objects():
    from omegaconf import OmegaConf

    w = torch.randn(2, 3)
    config = OmegaConf.create(
        {"model": {"depth": 2, "dims": [4, 6]}, "lr": 0.01, "name": "d${model.depth}"}
    )
    save(
        "omegaconf.pt",
        "OmegaConf: children point back at their parents",
        {"cfg": config, "model": {"w": w}},
    )
    save(
        "builtin_values.pt",
        "sets, bytes, big ints and other values weights_only accepts",
        {
            "w": w,
            "set": {1, 2, 3},
            "bytes": bytes(range(256)),
            "bytearray": bytearray(b"\0\xff"),
            "ints": [
                0,
                255,
                256,
                65535,
                65536,
                -1,
                2**31 - 1,
                -(2**31),
                2**31,
                2**63,
                -(2**63) - 1,
                2**200,
            ],
            "floats": [0.1, -0.0, float("inf"), float("nan")],
            "complex": 1 - 2j,
            "none": None,
            "flag": True,
            "size": torch.Size([2, 3]),
            "dtype": torch.bfloat16,
            "device": torch.device("cuda", 1),
            "nested": [(), (w + 1,), [[w + 2], {}]],
        },
    )
    history = collections.defaultdict(list, loss=[0.5, torch.tensor(0.25)])
    loop = {"w": w + 1}
    loop["self"] = loop
    save(
        "stdlib_objects.pt",
        "pathlib, defaultdict, deque, datetime, LONG4, a dict containing itself",
        {
            "w": w,
            "paths": [Path("runs/exp1"), PurePosixPath("a/b"), PureWindowsPath("runs\\exp1")],
            "history": history,
            "window": collections.deque([1.0, 2.0], maxlen=20),
            "loop": loop,
            "when": datetime.datetime(2025, 1, 31, 12),
            "frozen": frozenset([1, 2]),
            "empty_bytes": b"",
            "range": range(5),
            "slice": slice(1, None),
            "huge": 2**2100,
            "activation": nn.GELU,
        },
    )
    save(
        "custom_objects.pt",
        "user classes; tensors inside them are unlisted but must survive a rewrite",
        {
            "w": w,
            "norm": tiny_models.Normalizer(torch.randn(3), tiny_models.Phase.EVAL),
            "meter": tiny_models.Slotted(3, w),
            "box": tiny_models.Box(0, 1),
            "cfg": tiny_models.AttrDict(lr=0.1, depth=2),
        },
    )
    grid = np.arange(6).reshape(2, 3)
    save(
        "numpy_values.pt",
        "numpy scalars and arrays (Fortran order, big-endian, strings, objects)",
        {
            "w": w,
            "best": np.float64(0.75),
            "step": np.int64(12),
            "done": np.bool_(True),
            "c": grid.astype("f4"),
            "fortran": np.asfortranarray(grid),
            "big": grid.astype(">i2"),
            "names": np.array(["cat", "dog"]),
            "objects": np.array([None, "x"], dtype=object),
        },
    )
    keys = [
        "权重",
        "café",
        "emoji😀",
        "tab\there",
        "line\nbreak",
        "back\\slash",
        "two words",
        'quo"te',
        "glob*[0]?",
        "a/b",
        "-dash",
        "k" * 300,
    ]
    save(
        "odd_keys.pt",
        "unicode, tab, newline, backslash, glob characters, a long key",
        {k: torch.tensor([float(i)]) for i, k in enumerate(keys)},
    )
    save(
        "ambiguous_keys.pt",
        "different tensors with the same dotted path",
        {"a.b": w, "a": {"b": w + 1}, 0: w + 2, "0": w + 3},
    )


def tensors():
    lm = nn.ModuleDict({"embed": nn.Embedding(8, 4), "lm_head": nn.Linear(4, 8, bias=False)})
    lm.lm_head.weight = lm.embed.weight
    qkv, same = torch.randn(12, 4), torch.randn(3)
    save(
        "shared_storage.pt",
        "tied weights, views at offsets, one object twice, a small slice of a big storage",
        {
            **lm.state_dict(),
            **dict(zip("qkv", qkv.chunk(3), strict=True)),
            "overlap": qkv[2:6],
            "same1": same,
            "same2": same,
            "slice": torch.randn(1000)[500:504],
        },
    )
    save(
        "strides.pt",
        "transposed, channels_last, expanded, stepped, overlapping, 0-dim, empty",
        {
            "transposed": torch.randn(3, 5).t(),
            "permuted": torch.randn(2, 3, 4).permute(2, 0, 1),
            "channels_last": torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
            "expanded": torch.arange(4).expand(3, 4),
            "stepped": torch.randn(6, 8)[1::2, 2::3],
            "column": torch.randn(4, 5)[:, 2],
            "windows": torch.arange(8.0).unfold(0, 3, 1),
            "size1_odd_stride": torch.randn(6).as_strided((1, 6), (99, 1)),
            "scalar": torch.tensor(3.5),
            "scalar_view": torch.arange(5.0)[3],
            "empty": torch.zeros(0),
            "empty_3d": torch.zeros(2, 0, 3),
            "empty_view": torch.randn(4)[4:],
        },
    )
    x = torch.tensor([[0.0, 1.0, -2.5], [0.3, 100.0, -7.0]])
    classic = {
        n: (x.abs() if n == "uint8" else x).to(getattr(torch, n))
        for n in "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool".split()
    }
    classic["complex64"] = torch.complex(x, x.flip(0))
    classic["complex128"] = classic["complex64"].to(torch.complex128)
    save("dtypes_classic.pt", "every unquantized dtype that has its own storage class", classic)
    new = {
        n: x.to(getattr(torch, n))
        for n in "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz".split()
    }
    new["float8_e8m0fnu"] = x.abs().to(torch.float8_e8m0fnu)
    new["float4_e2m1fn_x2"] = classic["uint8"].clone().view(torch.float4_e2m1fn_x2)
    new["complex32"] = classic["complex64"].to(torch.complex32)
    for bits in (16, 32, 64):
        new[f"uint{bits}"] = torch.tensor(
            [0, 1, 258, 2**bits - 1], dtype=getattr(torch, f"uint{bits}")
        )
    new["uint32_view"] = new["uint32"][1:3]
    save("dtypes_v3.pt", "fp8, fp4, complex32, uint16/32/64 through _rebuild_tensor_v3", new)
    z = torch.tensor([1 + 2j, -3 - 4j, 0j])
    save(
        "conj_neg.pt",
        "lazy conj and neg bits: stored bytes differ from the values",
        {"plain": z, "conj": z.conj(), "neg": z.clone().conj().imag},
    )
    odd = torch.tensor([float("nan"), float("inf"), -float("inf"), -0.0, 0.0, 1e-40, 6e-8, 1.0])
    save(
        "nonfinite.pt",
        "NaN, Inf, -0.0, subnormals, NaN payloads",
        {
            **{n: odd.to(getattr(torch, n)) for n in ("float64", "float32", "float16", "bfloat16")},
            "nan_payloads": torch.tensor([0x7FC00001, 0x7F800001, -1], dtype=torch.int32).view(
                torch.float32
            ),
            "finite": torch.ones(3),
        },
    )
    dynamic = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3)), {nn.Linear})
    save(
        "quantized.pt",
        "per-tensor, per-channel, and a dynamically quantized Linear",
        {
            "per_tensor": torch.quantize_per_tensor(x, 0.5, 20, torch.quint8),
            "per_channel": torch.quantize_per_channel(
                x, torch.tensor([0.1, 1.0]), torch.tensor([0, 3]), 0, torch.qint8
            ),
            "qint32": torch.quantize_per_tensor(x, 0.01, 0, torch.qint32),
            "model": dynamic.state_dict(),
        },
    )
    save(
        "sparse.pt",
        "sparse COO and CSR beside a dense tensor",
        {"coo": x.to_sparse(), "csr": x.to_sparse_csr(), "dense": x},
    )
    save(
        "meta.pt",
        "meta tensors: shape without data",
        {**nn.Linear(4096, 4096, device="meta").state_dict(), "dense": x},
    )
    tagged, noted = x.clone().as_subclass(tiny_models.TaggedTensor), x + 1
    tagged.unit, noted.note = "metre", "a plain tensor with an attribute"
    save("subclass.pt", "_rebuild_from_type_v2", {"tagged": tagged, "noted": noted})
    return classic, new


def write_tar(name, sd):
    """The format of PyTorch 0.1, laid out as torch.load still reads it."""
    storages, tensor_table, main = io.BytesIO(), io.BytesIO(), io.BytesIO()
    for f in (storages, tensor_table):
        pickle.dump(len(sd), f, 2)
    for i, t in enumerate(sd.values()):
        pickle.dump((1000 + i, "cpu", torch.FloatStorage), storages, 2)
        storages.write(struct.pack("<q", t.numel()) + t.numpy().tobytes())
        pickle.dump((2000 + i, 1000 + i, torch.FloatTensor), tensor_table, 2)
        tensor_table.write(struct.pack(f"<{2 * t.dim() + 2}q", t.dim(), *t.shape, *t.stride(), 0))
    pickle.dump([], storages, 2)  # storage views
    ids = {id(t): str(2000 + i) for i, t in enumerate(sd.values())}

    class Pickler(pickle.Pickler):
        def persistent_id(self, obj):
            return ids.get(id(obj))

    Pickler(main, 2).dump(sd)
    info = {
        "protocol_version": 1000,
        "little_endian": True,
        "type_sizes": {"short": 2, "int": 4, "long": 4},
    }
    members = {
        "sys_info": pickle.dumps(info, 2),
        "pickle": main.getvalue(),
        "tensors": tensor_table.getvalue(),
        "storages": storages.getvalue(),
    }
    with tarfile.open(name, "w", format=tarfile.PAX_FORMAT) as tar:
        for member, data in members.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))


def containers(net, classic, old_pythons):
    sd = net.state_dict()
    with mock.patch("torch.serialization.location_tag", lambda storage: "cuda:0"):
        save("cuda_tagged.pt", "BASE with storages tagged cuda:0 (tag patched)", sd)
    save("legacy.pt", "BASE in the pre-1.6 format", sd, _use_new_zipfile_serialization=False)
    for protocol in (4, 5):
        extras = {
            "set": {1, 2},
            "frozen": frozenset([3]),
            "bytes": b"\0\xff",
            "bytearray": bytearray(b"ab"),
            "array": np.arange(4.0),
        }
        save(
            f"protocol{protocol}.pt",
            f"BASE under 'model', pickle protocol {protocol}",
            {"model": sd, **extras},
            pickle_protocol=protocol,
        )
    torch.serialization.set_crc32_options(False)
    save("no_crc.pt", "BASE saved with CRC computing off: healthy, every CRC field is 0", sd)
    torch.serialization.set_crc32_options(True)

    base = records("state_dict.pt")
    with zipfile.ZipFile("rezipped_deflate.pt", "w") as z:
        for record, data in {"": b"", "data/": b"", **dict(sorted(base.items()))}.items():
            z.writestr(
                zipfile.ZipInfo("state_dict/" + record),
                data,
                zipfile.ZIP_DEFLATED if data else None,
            )
    INDEX["rezipped_deflate.pt"] = (
        "BASE re-zipped: deflate, directory entries, other order, no alignment"
    )
    with mock.patch("zipfile.ZIP64_LIMIT", 0), zipfile.ZipFile("rezipped_zip64.pt", "w") as z:
        for record, data in base.items():
            z.writestr(zipfile.ZipInfo("archive/" + record), data)
    INDEX["rezipped_zip64.pt"] = (
        "BASE re-zipped: stored, unaligned, sizes and offsets in zip64 extra fields"
    )

    # What a big-endian host writes. Complex numbers swap each half on its own.
    swapped = records("dtypes_classic.pt")
    for i, t in enumerate(classic.values()):
        width = t.element_size() // (2 if t.is_complex() else 1)
        swapped[f"data/{i}"] = np.frombuffer(swapped[f"data/{i}"], f"u{width}").byteswap().tobytes()
    swapped["byteorder"] = b"big"
    writer = torch._C.PyTorchFileWriter("big_endian.pt")
    for record, data in swapped.items():
        if record not in ("version", ".data/serialization_id"):
            writer.write_record(record, data, len(data))
    writer.write_end_of_file()
    INDEX["big_endian.pt"] = "dtypes_classic with byteorder 'big' (payload swapped by this script)"

    write_tar(
        "tar_era.pth",
        collections.OrderedDict((k, v) for k, v in sd.items() if v.is_floating_point()),
    )
    INDEX["tar_era.pth"] = (
        "BASE's float tensors in the PyTorch 0.1 tar format (assembled by this script)"
    )
    for python in old_pythons:
        subprocess.run([python, "-B", HERE / "make_old.py"], check=True)
    INDEX["torch1_1_training.pth.tar"] = (
        "written by PyTorch 1.1: optimizer state keyed by object address"
    )
    INDEX["torch1_1_whole_module.pt"] = (
        "written by PyTorch 1.1: pickled nn.Module with 'module' persistent ids"
    )
    INDEX["torch1_10_training.pt"] = (
        "written by PyTorch 1.10: zip without byteorder or .format_version"
    )
    INDEX["torch1_10_legacy.pt"] = "written by PyTorch 1.10 in the pre-1.6 format"


def other_formats(net, classic, new):
    sd = net.state_dict()
    with short_source_names():
        torch.jit.script(copy.deepcopy(net)).save("torchscript.pt")
    INDEX["torchscript.pt"] = "BASE as a TorchScript archive"
    program = torch.export.export(copy.deepcopy(net).eval(), (batch(),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # full source paths
    torch.export.save(program, "exported.pt2")
    INDEX["exported.pt2"] = "BASE as a torch.export archive"
    safetensors.torch.save_file(sd, "state_dict.safetensors", {"format": "pt"})
    INDEX["state_dict.safetensors"] = "BASE"
    skipped = ("complex128", "complex32", "float8_e8m0fnu", "float4_e2m1fn_x2", "uint32_view")
    mixed = {k: v for k, v in {**classic, **new}.items() if k not in skipped}
    mixed.update(
        {"empty": torch.zeros(0, 3), "scalar": torch.tensor(2.0), '权重\t"q"\\': torch.ones(2)}
    )
    safetensors.torch.save_file(
        mixed, "mixed.safetensors", {"format": "pt", "note": 'café\n"quoted"'}
    )
    INDEX["mixed.safetensors"] = "many dtypes, __metadata__, empty and 0-dim tensors, JSON escapes"
    with open("detectron2.pkl", "wb") as f:
        pickle.dump(
            {
                "model": {k: v.numpy() for k, v in sd.items()},
                "__author__": "corpus",
                "matching_heuristics": True,
            },
            f,
            2,
        )
    INDEX["detectron2.pkl"] = "BASE under 'model' as a plain pickle of numpy arrays"


def libraries():
    import huggingface_hub
    import lightning
    import timm
    import transformers

    class Task(lightning.LightningModule):
        def __init__(self, lr=1e-2, classes=3, tags=("tiny", "test")):
            super().__init__()
            self.save_hyperparameters()
            self.net = Net(classes)

        def training_step(self, x, _):
            loss = self.net(x).square().mean()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), self.hparams.lr)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]

    keep_best = lightning.pytorch.callbacks.ModelCheckpoint(monitor="loss")
    keep_best.dirpath = "checkpoints"  # set here, it stays relative
    lightning.Trainer(
        max_epochs=2,
        accelerator="cpu",
        logger=False,
        callbacks=[keep_best],
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Task(), torch.utils.data.DataLoader(batch(), batch_size=2))
    shutil.move(keep_best.best_model_path, "lightning.ckpt")
    shutil.rmtree("checkpoints")
    INDEX["lightning.ckpt"] = (
        "Lightning Trainer: hyper_parameters, loops, tensors in callback state"
    )

    vit = timm.models.VisionTransformer(
        img_size=8, patch_size=4, num_classes=3, embed_dim=8, depth=12, num_heads=2
    )
    save("timm_vit.pth", "a 12-block timm ViT: enough tensors for LONG_BINPUT", vit.state_dict())

    llama = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(
            vocab_size=32,
            hidden_size=16,
            intermediate_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
        )
    ).to(torch.bfloat16)
    llama.save_pretrained("hf_sharded_safetensors", max_shard_size="5KB")
    INDEX["hf_sharded_safetensors"] = "transformers save_pretrained, bfloat16 shards with an index"
    llama.config.save_pretrained("hf_sharded_bin")
    huggingface_hub.save_torch_state_dict(
        llama.state_dict(), "hf_sharded_bin", max_shard_size="5KB", safe_serialization=False
    )
    INDEX["hf_sharded_bin"] = "the same tensors as .bin shards with an index"


def dcp_rank(rank, rendezvous):
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    sd = torch.load("state_dict.pt")
    for name, t in sd.items():
        if t.dim():  # head.bias has 3 elements, so its shards are uneven
            placement = (
                Shard(1)
                if name == "head.weight"
                else Replicate()
                if "running" in name
                else Shard(0)
            )
            sd[name] = distribute_tensor(t, mesh, [placement])
    dcp.save(
        {"model": sd, "step": 12, "config": {"name": "net", "betas": (0.9, 0.99)}},
        checkpoint_id="dcp_2ranks",
    )
    if rank == 0:
        torch.save(sd, "dtensor_rank0.pt")
    dist.barrier()
    dist.destroy_process_group()


def distributed():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as tmp:
        torch.multiprocessing.spawn(dcp_rank, (f"{tmp}/rendezvous",), nprocs=2)
    INDEX["dcp_2ranks"] = (
        "BASE under 'model': row, column, uneven and replicated shards from 2 ranks"
    )
    INDEX["dtensor_rank0.pt"] = (
        "torch.save of one rank's DTensors: global shapes, only part of the data; "
        "weights_only needs torch.distributed.tensor imported"
    )


def accidents(net):
    base = Path("state_dict.pt").read_bytes()
    flipped = bytearray(base)
    flipped[base.index(net.head.weight.detach().numpy().tobytes()) + 2] ^= 0x10
    pointer = (
        "version https://git-lfs.github.com/spec/v1\n"
        f"oid sha256:{hashlib.sha256(base).hexdigest()}\nsize {len(base)}\n"
    )
    files = {
        "truncated.pt": (base[: len(base) * 2 // 3], "download cut short: no central directory"),
        "truncated_legacy.pt": (
            Path("legacy.pt").read_bytes()[:-10],
            "pickles intact, last storage cut short",
        ),
        "truncated.safetensors": (
            Path("state_dict.safetensors").read_bytes()[:-10],
            "header intact, data cut short",
        ),
        "empty.pt": (b"", "zero bytes"),
        "lfs_pointer.pth": (pointer.encode(), "Git LFS pointer instead of the file"),
        "html_error.pth": (
            b"<!DOCTYPE html>\n<html><head><title>403 Forbidden</title></head>\n"
            b"<body><h1>Download quota exceeded</h1></body></html>\n",
            "error page saved as the file",
        ),
        "flipped_byte.pt": (
            flipped,
            "BASE with one bit of head.weight flipped: only the CRC shows it",
        ),
    }
    os.mkdir("bad")
    for name, (data, _) in files.items():
        Path("bad", name).write_bytes(data)
    shutil.copytree("hf_sharded_safetensors", "bad/missing_shard")
    next(Path("bad/missing_shard").glob("model-00002-*")).unlink()
    files["missing_shard"] = (None, "the index names a shard that is not there")
    Path("bad/INDEX.tsv").write_text(
        "name\twhat\n" + "".join(f"{n}\t{w}\n" for n, (_, w) in files.items())
    )


def main():
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    old_pythons = [os.path.abspath(shutil.which(p)) for p in sys.argv[1:]]
    warnings.simplefilter("ignore")
    shutil.rmtree(CORPUS, ignore_errors=True)
    CORPUS.mkdir()
    os.chdir(CORPUS)
    torch.set_num_threads(1)
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)

    net = Net()
    layouts(net, *train(net, 3))
    python_objects()
    classic, new = tensors()
    containers(net, classic, old_pythons)
    other_formats(net, classic, new)
    libraries()
    distributed()
    accidents(net)

    with open("INDEX.tsv", "w") as index:
        index.write("name\tcontainer\tweights_only\twhat\n")
        for name, what in sorted(INDEX.items()):
            expect.write(name, trusted=True)
            index.write(
                f"{name}\t{expect.container(Path(name))}\t{expect.weights_only_verdict(name)}\t{what}\n"
            )


if __name__ == "__main__":
    main()
