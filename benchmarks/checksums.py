"""How long checksums delay a Loader's first batch, on a machine that has not read the pack before.

A figure is the time from opening the pack to a shuffled batch of 256 images of 3x32x32, with the pack in the page
cache. It stands against the same with the check turned off. The default sizes include the largest pack that is checked
before its first batch. Larger ones are checked in a thread.
"""

import gc
import os
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import shrinkpack
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import parser_for
from benchmarks.harness.report import Report, Row, Table, in_turns, number
from shrinkpack.loading.rows.checking import Checker

_SHAPE = 3, 32, 32


def _write_pack(folder: Path, megabytes: int) -> Path:
    count = megabytes * 10**6 // int(np.prod(_SHAPE))
    images = np.random.default_rng(0).integers(0, 256, (count, *_SHAPE), dtype=np.uint8)
    shrinkpack.pack(images, folder, labels=np.arange(count) % 10, quiet=True)
    return folder


def _first_batch(title: str, pack: Path, *, checks: bool) -> Row:
    with (
        tempfile.TemporaryDirectory(dir=pack.parent) as no_notes,
        mock.patch.dict(os.environ, SHRINKPACK_CACHE=no_notes),
        nullcontext() if checks else mock.patch.object(Checker, "start"),
    ):
        start = time.perf_counter()
        next(iter(shrinkpack.Loader(pack, batch_size=256, shuffle=True, device="cpu")))
        seconds = time.perf_counter() - start
        gc.collect()  # the check ends with its Loader, and must not run into the next turn
        for thread in threading.enumerate():
            if thread.name == "checksums":
                thread.join()
    return Row(title, seconds * 1e3, "ms")


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=9)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[16, 160, 2000], help="of each pack (16 160 2000)")
    args = parser.parse_args(argv)
    rows = []
    with scratch_folder(args.work) as scratch:
        for size in args.megabytes:
            run = partial(_first_batch, f"{size:,} MB", _write_pack(scratch / str(size), size))
            checked, plain = in_turns([partial(run, checks=True), partial(run, checks=False)], args.repeats)
            note = f"a delay of {number(checked.value - plain.value)} ms"
            rows.append(replace(checked, ratio=checked.value / plain.value, note=note))
    Report(args.work).publish(Table("checksums", "The first batch of a pack that is new here", rows, "÷ unchecked"))


if __name__ == "__main__":
    main()
