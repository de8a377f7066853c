"""Packs that ckpt-pack would never write, with checksums that are right."""

import json
import os
import struct
from dataclasses import replace
from pathlib import Path

import pytest
from pack_format import CHUNK, COPY, Chunk, checksum, craft, filled, raw

from tools import digest, peak_megabytes, run


def header_for(size):
    text = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    return struct.pack("<Q", len(text)) + text


FILE = header_for(8) + b"12345678"
WHOLE = [(0, len(FILE))]


def copy_of(name):
    chunk = Chunk(0, COPY, len(FILE), checksum(FILE))
    return craft([chunk], WHOLE, WHOLE, name=name, base=FILE, claims=FILE)


def refusal(data, name="a.ckz"):
    Path(name).write_bytes(data)
    return run("hash", name, status=2).stderr


def test_a_pack_from_another_writer_is_read():
    Path("base").write_bytes(FILE)
    Path("a.ckz").write_bytes(
        craft([raw(FILE[9:]), raw(FILE[:9])], [(len(FILE) - 9, 9), (0, len(FILE) - 9)])
    )
    Path("b.ckz").write_bytes(copy_of(b"base"))
    assert digest("a.ckz") == digest("b.ckz") == digest("base")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (craft([raw(FILE)], [(1, len(FILE))]), "out of bounds"),
        (craft([raw(FILE)], [(-1, len(FILE))]), "out of bounds"),
        (craft([raw(FILE)], [(0, 0), *WHOLE]), "out of bounds"),
        (craft([raw(FILE)], WHOLE, WHOLE), "out of bounds"),
        (craft([raw(FILE)] * 2, WHOLE), "more than the original"),
        (craft([Chunk(0, COPY, len(FILE), 0)], WHOLE), "gap"),
        (craft([replace(raw(FILE), element=6)], WHOLE), "unknown kind"),
        (craft([replace(raw(FILE), mode=3)], WHOLE), "unknown kind"),
        (craft([replace(raw(b"abc"), element=1)], [(0, 3)]), "impossible size"),
        (craft([replace(filled(b"a"), size=CHUNK + 1)], WHOLE), "impossible size"),
        (craft([replace(raw(FILE), stored=b"\0" + FILE[1:])], WHOLE), "corrupt"),
        (craft([replace(raw(FILE), stored=b"\0" + FILE + b"!")], WHOLE), "corrupt"),
        (craft([replace(raw(FILE), stored=b"\2" + FILE)], WHOLE), "corrupt"),
        (craft([replace(raw(FILE), stored=b"\3" + FILE)], WHOLE), "corrupt"),
        (craft([replace(raw(FILE), checksum=0)], WHOLE), "checksum mismatch"),
        (craft([raw(FILE)], WHOLE, index_size=1 << 40), "the limit"),
        (craft([raw(FILE)], [(0, 1 << 50)]), "the limit"),
        (craft([raw(copy_of(b"x"))], [(0, len(copy_of(b"x")))]), "another pack"),
        (craft([], []), "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_impossible_pack_is_refused(data, cause):
    assert cause in refusal(data)


def test_a_base_is_only_looked_for_in_the_packs_folder():
    Path("outside").write_bytes(FILE)
    os.mkdir("folder")
    os.symlink("../outside", "folder/link")
    for name in ("../outside", os.path.abspath("outside"), "..", "outside\0", "link"):
        assert "outside the pack's folder" in refusal(copy_of(name.encode()), "folder/a.ckz")


def test_cycles_and_long_chains_are_refused():
    assert "missing" in refusal(copy_of(b"a.ckz"))
    Path("b.ckz").write_bytes(copy_of(b"a.ckz"))
    assert "rests on this one" in refusal(copy_of(b"b.ckz"))
    Path("0").write_bytes(FILE)
    for depth in range(1, 17):
        Path(str(depth)).write_bytes(copy_of(b"%d" % (depth - 1)))
    assert digest("16") == digest("0")
    assert "more than 16 deltas" in refusal(copy_of(b"16"))


def test_a_small_pack_cannot_feed_a_parser_without_end():
    pickle = [(CHUNK, 3)] + [(0, CHUNK)] * 400
    assert "unpack it first" in refusal(craft([filled(b"\x94"), raw(b"\x80\4N")], pickle))


def test_extents_that_hop_between_chunks_take_linear_time():
    """Without the temporary file, each of these bytes would cost a whole chunk."""
    chunks, hops = 64, 128_000
    head = header_for(chunks * CHUNK + hops)
    extents = [(chunks * CHUNK, len(head)), (0, chunks * CHUNK)]
    extents += [(i % chunks * CHUNK, 1) for i in range(hops)]
    pack = craft([filled(bytes([i])) for i in range(chunks)] + [raw(head)], extents)
    Path("a.ckz").write_bytes(pack)
    os.mkdir("temporary")
    os.utime("temporary", (0, 0))
    run("unpack", "a.ckz", "-o", "b", env={"TMPDIR": "temporary"})
    assert os.stat("temporary").st_mtime > 0 and not os.listdir("temporary")
    assert peak_megabytes("unpack", "a.ckz") < 64
    assert Path("a").read_bytes()[-hops:] == bytes(range(chunks)) * (hops // chunks)
