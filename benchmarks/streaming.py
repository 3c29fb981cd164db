"""One epoch from object storage with an empty cache, beside LitData, which holds the very same rows.

The server is on the same machine, and waits 30 ms before each answer. The cache may hold half of the data. Dense rows
are 3x64x64 and are normalised, and photos get the recipe of the photos benchmark. Times are from making the loader.
"""

import json
import shutil
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import shrinkpack
from benchmarks.harness.bucket import Bucket, served
from benchmarks.harness.contenders import Contender, add_peers_option
from benchmarks.harness.folders import bytes_in, scratch_folder
from benchmarks.harness.options import parser_for
from benchmarks.harness.processes import run
from benchmarks.harness.report import OURS, Report, Row, Table, in_turns
from benchmarks.stream_reader import SIDE
from benchmarks.trees import PHOTO

PACK, LITDATA = Contender("ours", OURS), Contender("litdata", "LitData")
FIGURES = {"first batch": "s", "samples a second": "", "bytes fetched": "MB", "peak disk": "MB"}
_DELAY = 0.03
_READER = "-m", "benchmarks.stream_reader"


def _pack(case: str, count: int, work: Path, out: Path) -> int:
    """Returns the number of samples."""
    if case == "dense":
        images = np.random.default_rng(0).integers(0, 256, (3 * count, 3, SIDE, SIDE), np.uint8)
        return shrinkpack.pack(images, out, labels=np.arange(len(images)) % 10, quiet=True).samples
    return shrinkpack.pack(
        PHOTO.tree(work, count), out, size=256, fit="short", filter="bilinear", encode="jpeg", quiet=True
    ).samples


def _epoch(python: Path, module: str, case: str, bucket: Bucket, scratch: Path, limit: int, count: int) -> list[float]:
    cache, peak, done = scratch / "cache", [0], threading.Event()
    shutil.rmtree(cache, ignore_errors=True)
    cache.mkdir()

    def watch() -> None:
        while not done.wait(0.1):
            with suppress(FileNotFoundError):
                peak[0] = max(peak[0], bytes_in(cache))

    threading.Thread(target=watch, daemon=True).start()
    bucket.sent, arguments = 0, (module, case, "read", f"s3://bucket/{module}", cache, limit)
    try:
        output = run(python, *_READER, *arguments, environment=bucket.environment).stdout
    finally:
        done.set()
    first, seconds, samples = json.loads(output.splitlines()[-1])
    assert samples == count, f"{module} gave {samples} samples of {count}"
    return [first, samples / seconds, bucket.sent / 1e6, peak[0] / 1e6]


def _rows(
    case: str, chosen: Sequence[Contender], work: Path, scratch: Path, images: int, repeats: int
) -> tuple[str, list[Row]]:
    count = _pack(case, images, work, pack := scratch / "ours")
    limit, runs = max(bytes_in(pack) // 2, 1 << 20), {contender: [] for contender in chosen}

    def measure(contender: Contender, python: Path) -> Row:
        if not (scratch / contender.module).exists():
            run(python, *_READER, contender.module, case, "write", pack, scratch / contender.module)
        runs[contender].append(_epoch(python, contender.module, case, bucket, scratch, limit, count))
        return Row(contender.title, 1)

    with served(scratch, _DELAY) as bucket:
        rounds = in_turns([partial(each.row, work, partial(measure, each)) for each in chosen], repeats)
    rows = [row for row in rounds if row.value is None]
    for at, (figure, unit) in enumerate(FIGURES.items()):
        figures = [iter([Row(each.title, run[at], unit) for run in own]).__next__ for each, own in runs.items() if own]
        rows += [replace(row, name=f"{row.name}: {figure}") for row in in_turns(figures, repeats)]
    return f"{count:,} {case} samples, {bytes_in(pack) / 1e6:,.0f} MB", rows


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("--images", type=int, default=36_864, help="photos; thrice as many are dense (36,864)")
    parser.add_argument("--cases", nargs="+", choices=("dense", "encoded"), default=["dense", "encoded"], help="(both)")
    add_peers_option(parser, [LITDATA])
    args = parser.parse_args(argv)
    report, chosen = Report(args.work), [PACK, *[LITDATA] * bool(args.peers)]
    for case in args.cases:
        with scratch_folder(args.work) as scratch:
            what, rows = _rows(case, chosen, args.work, scratch, args.images, args.repeats)
        report.publish(Table(f"streaming-{case}", f"Streaming {what}", rows))


if __name__ == "__main__":
    main()
