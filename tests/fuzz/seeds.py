"""The inputs that each fuzz target starts from, mostly made of the test corpus."""

import ctypes
import json
import random
import struct
import tarfile
import zipfile
from pathlib import Path

from random_pickles import random_pickle

TESTDATA = Path(__file__).resolve().parents[2] / "testdata"
CORPUS = TESTDATA / "corpus"


def bundle(members):
    """As bundle.h describes."""
    return b"".join(b"@@@@%s\n%s\n" % (name.encode(), data) for name, data in members)


def without_traces(node):
    return {key: value for key, value in node.items() if key not in ("stack_trace", "torch_fn")}


def records_of(path):
    """But for those that nothing parses."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            data, name = archive.read(name), name.partition("/")[2]
            if name.endswith(".json"):
                graph = json.loads(data, object_hook=without_traces)
                data = json.dumps(graph, separators=(",", ":")).encode()
            if not name.startswith((".", "data/sample")) and not name.endswith(".debug_pkl"):
                yield name, data


def members_of(path):
    with tarfile.open(path) as archive:
        return [(member.name, archive.extractfile(member).read()) for member in archive]


def unsized(data):
    end = 8 + struct.unpack_from("<Q", data)[0]
    return data[8:end] + b"\0" + data[end:]


def generated(count):
    rng = random.Random(0)
    for _ in range(count // 2):
        yield random_pickle(rng, has_storages=False)
        pickle = random_pickle(rng, has_storages=True)
        yield bundle([("data.pkl", pickle), ("data/0", rng.randbytes(32)), ("data/1", b"")])


def with_plain_index(pack):
    """Mutations of a compressed index would test little but zstd."""
    offset, stored_size, size = struct.unpack_from("<3Q", pack, 40)
    if stored_size == size:
        return pack
    index = ctypes.create_string_buffer(size)
    ctypes.CDLL("libzstd.so.1").ZSTD_decompress(index, size, pack[offset:], stored_size)
    return pack[:48] + struct.pack("<Q", size) + pack[56:offset] + index.raw


def seeds():
    """Pairs of a target and an input."""
    yield from (("pickle", data) for data in generated(1000))
    for path in [*sorted(CORPUS.rglob("*")), TESTDATA / "golden" / "run-v1" / "model.pt2"]:
        data = path.read_bytes() if path.is_file() else b""
        if path.suffix == ".pt2":
            yield "program", bundle(records_of(path))
        if path.suffix == ".safetensors":
            yield from (("safetensors", data), ("safetensors", unsized(data)))
        elif path.name.endswith(".index.json"):
            yield "shard-index", data
        elif path.name == ".metadata":
            yield "distributed", data
        elif path.suffix == ".pkl":
            yield "pickle", data
        elif data.startswith(b"\x80\x02\x8a"):
            yield "legacy", data
        elif data[257:262] == b"ustar":
            yield from (("tar", data), ("tar", bundle(members_of(path))))
        elif data.startswith(b"PK") and path.suffix != ".distcp" and path.parent.name != "bad":
            if path.name != "no_crc.pt":
                yield "pickle", bundle(records_of(path))
            if len(data) < 5000:
                yield "zip", data
    for path in [*TESTDATA.glob("golden/*.ckz"), *Path(__file__).parent.glob("packs/*")]:
        yield from (("pack", path.read_bytes()), ("pack", with_plain_index(path.read_bytes())))
    for name in ("mixed.safetensors", "legacy.pt", "no_crc.pt", "detectron2.pkl"):
        yield "pack", (CORPUS / name).read_bytes()
    for path in sorted((TESTDATA / "findings").glob("*/*")):
        yield path.parent.name, path.read_bytes()
