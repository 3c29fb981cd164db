"""The floor for PNG: read each file and inflate it with ISA-L. Nothing is unfiltered, resized or written."""

import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from isal import isal_zlib

from benchmarks.harness.cores import CORES
from benchmarks.packers.job import Job


def _inflate(path: str) -> None:
    data = memoryview(Path(path).read_bytes())
    width, height, bits, colour_type = struct.unpack_from(">IIBB", data, 16)
    parts, position = [], 8
    while position < len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        if kind == b"IDAT":
            parts.append(data[position + 8 : position + 8 + length])
        position += length + 12
    channels = {2: 3, 4: 2, 6: 4}.get(colour_type, 1)
    isal_zlib.decompress(b"".join(parts), bufsize=height * (width * channels * bits // 8 + 2))


def write(job: Job) -> None:
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(_inflate, job.files))
