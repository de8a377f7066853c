"""docs/pack.md in plain Python: a reader that checks the page, and a writer of any packs at all."""

import ctypes
import struct
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest as checksum
from xxhash import xxh3_128_digest

MAGIC = b"\x89CKZ\r\n\x1a\n"
HEADER = struct.Struct("<8sIIQ16sQQQQQ16sQ")
WIDTHS = [1, 2, 4, 8, 2, 4]
ALONE, DIFFERENCE, COPY = range(3)
CHUNK = 256 << 10

zstd = ctypes.CDLL("libzstd.so.1")
zstd.ZSTD_findFrameCompressedSize.argtypes = [ctypes.c_char_p, ctypes.c_size_t]
zstd.ZSTD_decompress.argtypes = [ctypes.c_char_p, ctypes.c_size_t] * 2


def digest(data):
    spans = range(0, len(data), 4 << 20)
    return xxh3_128_digest(b"".join(xxh3_128_digest(data[i : i + (4 << 20)]) for i in spans))


def sample(data):
    piece = min(len(data), 4096)
    starts = [i * ((len(data) - piece) // 32) for i in range(32)] + [len(data) - piece]
    return checksum(b"".join(data[start : start + piece] for start in starts))


class Cursor:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, size):
        self.at += size
        assert self.at <= len(self.data)
        return self.data[self.at - size : self.at]

    def word(self, size):
        return int.from_bytes(self.take(size), "little")

    def number(self):
        byte = self.word(1)
        return byte if byte < 128 else byte - 128 + 128 * self.number()

    def frame(self, size):
        rest, out = self.data[self.at :], ctypes.create_string_buffer(size)
        frame = self.take(zstd.ZSTD_findFrameCompressedSize(rest, len(rest)))
        assert zstd.ZSTD_decompress(out, size, frame, len(frame)) == size
        return out.raw

    def extents(self):
        found = [(0, 0), (0, 0)]
        for _ in range(self.number()):
            size, step = self.number(), self.number()
            begin = sum(found[-2]) + (step // 2 if step % 2 == 0 else -(step + 1) // 2)
            found.append((begin, size))
        return found[2:]


@dataclass
class Chunk:
    element: int
    mode: int
    size: int
    checksum: int
    stored: bytes = b""
    offset: int = 0


def gather(data, extents):
    return b"".join(data[begin : begin + size] for begin, size in extents)


def decode(chunk, reference):
    if chunk.mode == COPY:
        return reference
    width, stored = WIDTHS[chunk.element], Cursor(chunk.stored)
    count, word = chunk.size // width, np.dtype(f"<u{width}")
    methods = [stored.take, lambda size: stored.take(1) * size, stored.frame]
    planes = [np.frombuffer(methods[stored.word(1)](count), np.uint8) for _ in range(width)]
    codes = np.stack(planes, 1).view(word).ravel()
    if chunk.mode == DIFFERENCE:
        steps = np.where(codes & 1, -(codes >> 1), codes >> 1)
        steps[codes == 1] = 1 << (8 * width - 1)
        return (np.frombuffer(reference, word) + steps).tobytes()
    if chunk.element >= 4:
        top = codes.view("<u2")[width // 2 - 1 :: width // 2]
        top[:] = top >> 1 | top << 15
    return codes.tobytes()


class Pack:
    def __init__(self, data):
        file = Cursor(data)
        magic, version, name_size, self.size, self.digest, *rest = HEADER.unpack(file.take(104))
        offset, stored_size, index_size, index_checksum, *self.base = rest
        self.base_name = file.take(name_size)
        assert (magic, version, checksum(data[: file.at])) == (MAGIC, 1, file.word(8))
        assert (len(data), checksum(data[offset:])) == (offset + stored_size, index_checksum)
        index = Cursor(data[offset:])
        if index_size > stored_size:
            index = Cursor(index.frame(index_size))
        self.chunks = []
        for _ in range(index.number()):
            chunk = Chunk(index.word(1), index.word(1), index.number(), index.word(8))
            if chunk.mode != COPY:
                chunk.offset, chunk.stored = file.at, file.take(index.number())
                assert checksum(chunk.stored) % 2**32 == index.word(4)
            self.chunks.append(chunk)
        self.extents, self.references = index.extents(), index.extents()
        assert (file.at, index.at) == (offset, index_size)

    def original(self, base=b""):
        if self.base_name:
            assert self.base == [len(base), digest(base), sample(base)]
        references, store = Cursor(gather(base, self.references)), []
        for chunk in self.chunks:
            store.append(decode(chunk, references.take(0 if chunk.mode == ALONE else chunk.size)))
            assert checksum(store[-1]) == chunk.checksum
        data = gather(b"".join(store), self.extents)
        assert (len(data), digest(data)) == (self.size, self.digest)
        return data


def number(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + number(value // 128)


def spelled(extents):
    ends, text = [0, 0], [number(len(extents))]
    for begin, size in extents:
        step = begin - ends[-2]
        text += [number(size), number(2 * step if step >= 0 else -2 * step - 1)]
        ends.append(begin + size)
    return b"".join(text)


def raw(data):
    return Chunk(0, ALONE, len(data), checksum(data), b"\0" + data)


def filled(byte):
    return Chunk(0, ALONE, CHUNK, checksum(byte * CHUNK), b"\1" + byte)


def craft(chunks, extents, references=(), *, name=b"", base=b"", claims=b"", index_size=None):
    """Its checksums are right whatever it holds. It has the digest of `claims`."""
    index = number(len(chunks))
    for chunk in chunks:
        index += bytes([chunk.element, chunk.mode]) + number(chunk.size)
        index += struct.pack("<Q", chunk.checksum)
        if chunk.mode != COPY:
            index += number(len(chunk.stored)) + struct.pack("<I", checksum(chunk.stored) % 2**32)
    index += spelled(extents) + spelled(references)
    stored = b"".join(chunk.stored for chunk in chunks)
    own = [sum(size for _, size in extents), digest(claims)]
    place = [112 + len(name) + len(stored), len(index), index_size or len(index), checksum(index)]
    link = [len(base), digest(base), sample(base)] if name else [0, b"", 0]
    header = HEADER.pack(MAGIC, 1, len(name), *own, *place, *link) + name
    return header + struct.pack("<Q", checksum(header)) + stored + index
