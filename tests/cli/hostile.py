"""Small files that are past a limit of docs/formats.md, each with words of its refusal.

As a program, it measures the CPU time of each refusal under the memory cap.
"""

import io
import json
import os
import resource
import struct
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

from tools import CORPUS, command

MANY = 100_000


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))


def text(value):
    return b"X" + struct.pack("<I", len(value)) + value


def number(value):
    return b"\x8a\x08" + struct.pack("<q", value)


def numbers(values):
    return b"(" + b"".join(map(number, values)) + b"t"


def storage(size):
    fields = text(b"storage") + b"ctorch\nByteStorage\n" + text(b"0") + text(b"cpu") + number(size)
    return b"(" + fields + b"tQ"


def tensor(shape, strides, size=1):
    view = storage(size) + number(0) + numbers(shape) + numbers(strides)
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + view + b"tR"


def repeated(first, again=b"h\x00", times=MANY):
    """A list of `first`, which is remembered as 0, and of `again` many times."""
    return b"(" + first + b"q\x00" + again * times + b"l"


def calls(function, arguments):
    return repeated(b"c" + function + b"\nq\x01" + arguments, b"h\x01h\x00R")


def doubled(value, times=60):
    return value + b"2\x86" * times


def zipped(records, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, data in records.items():
            archive.writestr(f"archive/{name}", data)
    return stream.getvalue()


def plain(body):
    return b"\x80\x02" + body + b"."


def saved(body, size=1, **records):
    return zipped({"data.pkl": plain(body), "data/0": bytes(size), **records})


def sized(header):
    return struct.pack("<Q", len(header)) + header


def exported(config, method=zipfile.ZIP_STORED, **weights):
    records = {"archive_format": "pt2", "data/weights/model_weights_config.json": config}
    return zipped(records | {f"data/weights/{k}": v for k, v in weights.items()}, method)


def exported_parts(parts):
    """`parts` pairs the name of a record with its pickle."""
    config = {f"w{i}": {"path_name": n, "use_pickle": True} for i, (n, _) in enumerate(parts)}
    files = {name: saved(body) for name, body in dict(parts).items()}
    return exported(json.dumps({"config": config}), **files)


def tarred(**members):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return stream.getvalue()


def tar_with_views(views, root=b"N"):
    one = plain(b"K\x01") + plain(b"(K\x00" + text(b"cpu") + b"ctorch\nByteStorage\nt")
    storages = one + struct.pack("<q", MANY * 2) + bytes(MANY * 2) + plain(views)
    return tarred(storages=storages, tensors=plain(b"K\x00"), pickle=plain(root))


def instance(**fields):
    pairs = b"".join(text(name.encode()) + value for name, value in fields.items())
    return b"cm\nC\n)\x81(" + pairs + b"db"


def distributed(entries, planner=b"}", part=b"N"):
    data = saved(part)
    place = instance(relative_path=text(b"a"), offset=number(0), length=number(len(data)))
    places = b"(" + instance(fqn=text(b"w")) + place + b"d"
    metadata = instance(storage_data=places, state_dict_metadata=entries, planner_data=planner)
    return {".metadata": plain(metadata), "a": data}


def lists_that_hold_each_other(count):
    made = b"".join(b"]q%c" % i for i in range(count))
    every = b"".join(b"h%c" % i for i in range(count))
    return made + b"".join(b"h%c(%se" % (i, every) for i in range(count))


def script_module(children):
    return b"c__torch__\nM\n)\x81(" + children + b"db"


def shards(body):
    index = {"weight_map": {f"k{i}": f"{i}.bin" for i in range(300)}}
    files = {f"{i}.bin": saved(b"}" + text(b"k%d" % i) + body + b"s") for i in range(300)}
    return files | {"pytorch_model.bin.index.json": json.dumps(index).encode()}


LONG = text(b"a" * 5 * MANY)
NONES = b"(" + b"N" * MANY
PAIRS = b"(" + b"K\x00N" * MANY + b"d"
MULTIPLY = "multiply its values past the limit"
BYTE_ARRAY = (
    b"cnumpy\n_frombuffer\n(B" + struct.pack("<I", MANY) + bytes(MANY)
    + b"cnumpy\ndtype\n" + text(b"u1") + b"\x85R(NNtb" + numbers([MANY]) + b"NtR"
)  # fmt: skip
WIDE_INTEGER = b"\x8b\x00\x02\x00\x00" + b"\x55" * 512
UTILS = b"torch._utils\n_rebuild_"
MODULE_CODE = {"code/__torch__.py": "class M(Module):\n"}

CASES = {
    "nested tuples": (lambda: saved(b"N" + b"\x85" * 10 * MANY), "nested more than 1000"),
    "nested objects": (lambda: saved(b"cm\nC\n" + b")R" * MANY), "nested more than 1000"),
    "nested by references": (
        lambda: saved(repeated(b"N\x85", b"h\x00" + b"\x85" * 100 + b"q\x00", 20)),
        "nested more than 1000",
    ),
    "nested index": (lambda: b'{"a":' + b"[" * 10 * MANY, "nested more than 1000"),
    "nested header": (lambda: sized(b'{"a":{"b":' + b"[" * 10 * MANY), "nested too deep"),
    "dimensions": (lambda: saved(tensor([1] * 65, [1] * 65)), "the limit is 64"),
    "dimensions in a header": (
        lambda: sized(b'{"a":{"shape":[' + b"1," * 64 + b"1]}}"),
        "the limit is 64",
    ),
    "states": (lambda: saved(b"cm\nC\n)R" + b"Nb" * MANY), "limit of 1000 states"),
    "header size": (lambda: struct.pack("<Q", 10**8 + 1) + b"{}", "the limit is 100000000"),
    "index size": (lambda: (b"{", 10**8 + 1), "the limit is 100000000"),
    "string size": (
        lambda: (b"\x80\x04\x8e" + struct.pack("<Q", 2**31 + 1), 2**31 + 13, b"."),
        "too long",
    ),
    "inflated pickle": (
        lambda: zipped({"data.pkl": b"]" * 30_000_000}, zipfile.ZIP_DEFLATED),
        "inflates from",
    ),
    "inflated config": (
        lambda: exported("[" + "{}," * 10_000_000, zipfile.ZIP_DEFLATED),
        "inflates from",
    ),
    "expanded view": (lambda: saved(tensor([2**36 + 2], [0])), "outgrow their storages"),
    "overlapping view": (
        lambda: saved(tensor([2**19, 2**19], [1, 1], 2**20), 2**20),
        "outgrow their storages",
    ),
    "repeated view": (
        lambda: saved(repeated(tensor([2**20], [1], 2**20)), 2**20),
        "repeat their storages",
    ),
    "repeated bytes": (lambda: saved(repeated(LONG, times=2 * MANY)), "repeat their storages"),
    "doubled view": (
        lambda: saved(doubled(tensor([2**20], [1], 2**20), 18), 2**20),
        "repeat their storages",
    ),
    "doubled tuples": (lambda: saved(doubled(b"N")), MULTIPLY),
    "doubled tuples, plain": (lambda: plain(doubled(b"N")), MULTIPLY),
    "doubled tuples, legacy": (
        lambda: (
            (CORPUS / "legacy.pt").read_bytes()[:21]
            + plain(b"}")
            + plain(doubled(b"N"))
            + plain(b"]")
        ),
        MULTIPLY,
    ),
    "doubled tuples, tar": (lambda: tar_with_views(b"]", doubled(b"N")), MULTIPLY),
    "cycles": (lambda: saved(lists_that_hold_each_other(30)), MULTIPLY),
    "a list of itself": (lambda: saved(repeated(b"]q\x00(" + b"h\x00" * MANY + b"e")), MULTIPLY),
    "long keys": (lambda: saved(b"}" + LONG + NONES + b"ls"), MULTIPLY),
    "keys that are not text": (
        lambda: saved(b"(" + WIDE_INTEGER + b"q\x00N" + b"h\x00N" * MANY + b"d"),
        MULTIPLY,
    ),
    "attributes": (lambda: saved(repeated(b"cm\nC\n)R" + PAIRS + b"b")), MULTIPLY),
    "a set many times": (lambda: saved(repeated(b"\x8f" + NONES + b"\x90")), MULTIPLY),
    "shared arguments": (
        lambda: saved(b"\x8f(" + calls(b"m\nC", NONES + b"t") + b"\x90"),
        MULTIPLY,
    ),
    "parts of a special tensor": (
        lambda: saved(
            calls(UTILS + b"meta_tensor_no_storage", b"(ctorch\nuint8\n))" + NONES + b"lt")
        ),
        MULTIPLY,
    ),
    "copied bytes": (
        lambda: saved(calls(b"_codecs\nencode", LONG + text(b"latin1") + b"\x86")),
        MULTIPLY,
    ),
    "copied bytes, plain": (
        lambda: plain(calls(b"_codecs\nencode", LONG + text(b"latin1") + b"\x86")),
        MULTIPLY,
    ),
    "copied sets": (lambda: saved(calls(b"builtins\nset", NONES + b"l\x85")), MULTIPLY),
    "copied pairs": (
        lambda: saved(calls(b"collections\nOrderedDict", b"(" + b"NN\x86" * MANY + b"l\x85")),
        MULTIPLY,
    ),
    "copied arguments": (
        lambda: saved(calls(UTILS + b"parameter", b"(" + tensor([], []) + b"N" * MANY + b"t")),
        MULTIPLY,
    ),
    "copied arrays": (
        lambda: saved(calls(UTILS + b"xla_tensor", b"(" + BYTE_ARRAY + b"ctorch\nuint8\nNNt")),
        MULTIPLY,
    ),
    "copied names": (
        lambda: saved(repeated(text(b"a" * 4096), b"h\x00h\x00\x93", 3 * MANY)),
        MULTIPLY,
    ),
    "searched flags": (
        lambda: saved(calls(UTILS + b"tensor_v2", b"(" + storage(1) + b"K\x00))NN" + PAIRS + b"t")),
        MULTIPLY,
    ),
    "views with a long name, tar": (
        lambda: tar_with_views(repeated(b"(" + LONG + b"K\x00K\x00K\x01t")),
        MULTIPLY,
    ),
    "script modules": (
        lambda: saved(
            script_module(b"K\x00" + script_module(PAIRS[1:-1]) + b"q\x00" + b"K\x00h\x00" * MANY),
            **MODULE_CODE,
        ),
        MULTIPLY,
    ),
    "one exported part many times": (
        lambda: exported_parts([("p", NONES + b"l")] * 10_000),
        MULTIPLY,
    ),
    "many exported parts": (
        lambda: exported_parts([(f"p{i}", lists_that_hold_each_other(9)) for i in range(500)]),
        MULTIPLY,
    ),
    "many shards": (lambda: shards(doubled(b"N", 20)), MULTIPLY),
    "one distributed part many times": (
        lambda: distributed(b"(" + (text(b"w") + b"N") * MANY + b"d", part=NONES + b"l"),
        MULTIPLY,
    ),
    "distributed lists": (
        lambda: distributed(
            b"(" + text(b"w") + b"Nd", b"(" + text(b"w") + text(b"a") + number(2**40) + b"\x86d"
        ),
        "lists past the limit",
    ),
}


def write(content, path):
    """A dict is a folder. A tuple is the start, the size and the end of a file with a hole."""
    if isinstance(content, dict):
        path.mkdir()
        for name, data in content.items():
            (path / name).write_bytes(data)
    elif isinstance(content, tuple):
        start, size, *end = content
        path.write_bytes(start)
        os.truncate(path, size - len(b"".join(end)))
        with path.open("ab") as file:
            file.write(b"".join(end))
    else:
        path.write_bytes(content)
    return path


if __name__ == "__main__":
    for name, (make, _) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            listing = command("ls", write(make(), Path(folder) / "file"))
            start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            done = subprocess.run(listing, capture_output=True, preexec_fn=cap_memory)
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
            print(f"{seconds:.3f} s  status {done.returncode}  {name}")
