"""Feeds the GPU's decoder damaged JPEG files, in its build for the CPU under AddressSanitizer and UBSan.

python -m tests.kernels.fuzz_photos SECONDS [SEED]

It must either leave a file to the CPU, or give the very pixels that the CPU gives.
"""

import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from shrinkpack.encoded import EncodedField
from shrinkpack.fields import Field
from shrinkpack.loading.decode.launches import SOURCE
from tests.kernels.photo_files import SIDES, OnDevice, random_jpeg
from tests.kernels.sanitized import SanitizedModule

FIELD = EncodedField.like(Field("image", "uint8", (3, 0, 0)), "jpeg")


def damaged(r, file):
    data, scan = bytearray(file), file.index(b"\xff\xda")
    for _ in range(r.choice([1, 1, 1, 2, 8])):
        markers = [at for at in range(min(scan + 1, len(data))) if data[at] == 0xFF] or [0]
        near_a_marker = r.choice(markers) + r.randrange(22)
        at = r.choice([r.randrange(len(file)), r.randrange(scan, len(file)), near_a_marker]) % len(data)
        how = r.randrange(8)
        if how < 3:
            data[at] ^= 1 << r.randrange(8)
        elif how < 5:
            data[at] = r.choice([0, 1, 2, 0x11, 0x22, 0x7F, 0xD0, 0xD9, 0xFF, r.randrange(256)])
        elif how == 5:
            data[at:at] = r.choice([b"\xff\xd0", b"\xff\x00", b"\xff", b"\0", r.randbytes(9), data[at : at + 40]])
        elif how == 6:
            data[at : at + r.randrange(1, 99)] = bytes(r.choice([0, 50]))
        else:
            data[at:] = r.choice([b"", b"\xff\xd9"])
        data = data.ljust(2, b"\0")  # as a shard's offsets ensure
    return bytes(data)


def fuzz(module, seeds, device="cpu"):
    """How many files it took, and how many it left. The last of each few has only the margin behind it."""
    outcomes = Counter()
    for seed in seeds:
        r = random.Random(seed)
        size = r.choice(SIDES[:-1]), r.choice(SIDES[:-1])
        sound = random_jpeg(seed, size)
        files = [damaged(r, sound) for _ in range(r.choice([1, 6]))]
        try:
            marked = OnDevice(module, files, [size] * len(files), device)
            for number, file in enumerate(files):
                outcomes["taken" if marked.is_taken[number] else "left"] += 1
                if marked.is_taken[number]:
                    marked.assert_pixels(number, FIELD.decode(file), r)
        except Exception as error:
            error.add_note(f"The seed was {seed}.")
            raise
    return outcomes


if __name__ == "__main__":
    first = int(sys.argv[2]) if sys.argv[2:] else random.randrange(2**32)
    print(f"Fuzzing {SOURCE} from seed {first}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        sanitized, end = SanitizedModule(SOURCE, "memory", Path(folder)), time.monotonic() + float(sys.argv[1])
        sanitized.threads = sanitized.blocks_at_once = 1
        counts = fuzz(sanitized, itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first)))
    print(f"{counts['taken']:,} files were decoded as on the CPU, and {counts['left']:,} were left to it")
