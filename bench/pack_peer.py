"""ZipNN, file to file: `pack_peer.py (pack|unpack) (whole|stream) DTYPE INPUT OUTPUT`."""

import os
import sys
from pathlib import Path

import zipnn


def main() -> None:
    job, way, dtype, source, target = sys.argv[1:]
    threads = len(os.sched_getaffinity(0))
    codec = zipnn.ZipNN(bytearray_dtype=dtype, is_streaming=way == "stream", threads=threads)
    with open(source, "rb") as given, open(target, "wb") as made:
        if job == "pack":
            # ZipNN takes the file for an array of whole elements, so the odd bytes are kept apart:
            # at the end that leaves the tensors aligned.
            size = Path(source).stat().st_size
            head = given.read(size % 4 if source.endswith(".safetensors") else 0)
            body = codec.compress(given.read(size - size % 4))
            tail = given.read()
            made.writelines([bytes([len(head), len(tail)]), head, tail, body])
        else:
            head, tail = (given.read(count) for count in given.read(2))
            made.writelines([head, codec.decompress(given.read()), tail])


if __name__ == "__main__":
    main()
