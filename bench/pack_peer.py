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
            # ZipNN takes the file for an array, so its tensors must begin on an element's boundary.
            odd = Path(source).stat().st_size % 4 if source.endswith(".safetensors") else 0
            made.write(bytes([odd]) + given.read(odd))
            made.write(codec.compress(given.read()))
        else:
            made.write(given.read(given.read(1)[0]))
            made.write(codec.decompress(given.read()))


if __name__ == "__main__":
    main()
