"""Scale: 57,000, 570,000 and 1,000,000 distinct 32x32 JPEG files, read once beforehand to fill the page cache.

Each tree is packed by a whole process, whose own anonymous memory is sampled every 50 ms: it is the coordinator.
Start-up, measured by packing ten files, would flatter the larger trees, so the time for an image is given
without it. A fresh process then reads shuffled `disk` epochs from each pack, as many samples for all. The smallest
tree is also packed by ImageFolder in a DataLoader, as in the packing benchmark, and that race is the one repeated.

First, as many empty files as the largest tree has are only listed and labelled, by their folders and then by a CSV
table. That is timed once, in processor time, and its memory is the whole process's. `--only-listing` stops there.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data import SCALE_IMAGES
from benchmarks.harness.contenders import add_peers_option
from benchmarks.harness.folders import bytes_in, scratch_folder, warm
from benchmarks.harness.options import parser_for
from benchmarks.harness.processes import Run, run, run_shrinkpack
from benchmarks.harness.report import Report, Row, Table
from benchmarks.harness.versions import NO_KERNELS, Version, add_commit_option, versions
from benchmarks.packing import IMAGEFOLDER, SIZE, Race
from benchmarks.trees import TINY

_FEW = 10
_FOLDERS = 100


@dataclass(frozen=True)
class _Point:
    count: int
    packing: Run
    manifest_bytes: int
    pack_bytes: int
    first_batch: float
    epoch: float
    epoch_bytes: int


def _measure(work: Path, count: int, largest: int) -> _Point:
    source = TINY.tree(work, count)
    warm(source)
    with scratch_folder(work) as scratch:
        out = scratch / "pack"
        packed = run_shrinkpack("pack", source, out, "--size", SIZE, watch="process")
        epoch = json.loads(
            run(sys.executable, "-m", "benchmarks.disk_epoch", out, largest if count > _FEW else count).stdout
        )
        manifest = (out / "manifest.json").stat().st_size
        return _Point(count, packed, manifest, bytes_in(out), *epoch)


def _packing_rows(points: Sequence[_Point], empty: _Point) -> list[Row]:
    rows = [Row("Start-up", empty.packing.seconds, "s", note=f"coordinator {empty.packing.peak_bytes / 1e6:,.0f} MB")]
    costs = []
    for point in points:
        costs.append(max(point.packing.seconds - empty.packing.seconds, 1e-3) / point.count * 1e6)
        packing = point.packing
        note = (
            f"{packing.seconds:,.1f} s in all; {packing.cpu_seconds / point.count * 1e6:,.0f} µs of user CPU an image; "
            f"{packing.disk_bytes / 1e6:,.0f} MB read from disk; coordinator {packing.peak_bytes / 1e6:,.0f} MB"
        )
        rows.append(Row(f"{point.count:,} files", costs[-1], "µs an image", note=note))
    largest = points[-1]
    per_file = (largest.packing.peak_bytes - empty.packing.peak_bytes) / largest.count
    return [
        *rows,
        Row("Slowest ÷ fastest", ratio=max(costs) / min(costs)),
        Row(f"Coordinator at {largest.count:,}", per_file, "bytes a file", note="beyond start-up"),
        Row(f"Manifest at {largest.count:,}", largest.manifest_bytes / 1e3, "kB"),
    ]


def _reading_rows(points: Sequence[_Point]) -> list[Row]:
    rows = [Row(f"First batch of {point.count:,}", point.first_batch, "s") for point in points]
    for point in points:
        note = f"the pack is {point.pack_bytes / 1e6:,.0f} MB, and the epoch takes {point.epoch:.2f} s"
        rows.append(Row(f"Anonymous memory at {point.count:,}", point.epoch_bytes / 1e6, "MB", note=note))
    return rows


def _empty_tree(work: Path, count: int) -> tuple[Path, Path]:
    """Return class folders of empty files, which a listing never opens, and a table that gives them other labels."""
    root = work / "data" / f"empty-{count}"
    if not (table := root.with_suffix(".csv")).exists():
        for folder in range(min(_FOLDERS, count)):
            (root / f"class{folder}").mkdir(parents=True, exist_ok=True)
        names = sorted(f"class{index % _FOLDERS}/{index:07}.jpg" for index in range(count))
        for name in names:
            (root / name).touch()
        table.write_text("file,label\n" + "".join(f"{name},kind{row % 7}\n" for row, name in enumerate(names)))
    return root, table


def _listing_rows(work: Path, count: int, ours: Sequence[Version]) -> list[Row]:
    root, table = _empty_tree(work, count)
    sum(path.stat().st_size for path in root.glob("*/*"))  # This fills the kernel's caches for the first contender.
    rows = []
    for way, arguments in (("Folders", [root]), ("A table", [root, table])):
        times, peaks = {}, {}
        for title, environment in ours:
            done = run(
                sys.executable, "-m", "benchmarks.listing_run", *arguments, watch="process", environment=environment
            )
            samples, times[title] = json.loads(done.stdout)
            peaks[title] = max(done.peak_bytes, 1) / 1e6
            if samples != count:
                raise RuntimeError(f"{title} found {samples:,} of {count:,} files.")
        for measure, values, unit in (("time", times, "s"), ("memory", peaks, "MB")):
            today = values[ours[0].title]
            rows += [Row(f"{way}, {measure}: {title}", value, unit, value / today) for title, value in values.items()]
    return rows


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("--images", type=int, nargs="+", default=SCALE_IMAGES, help="the sizes of the trees")
    parser.add_argument("--only-listing", action="store_true", help="list and label the largest tree, and stop")
    add_peers_option(parser, [IMAGEFOLDER])
    add_commit_option(parser)
    args = parser.parse_args(argv)
    report, counts = Report(args.work), sorted(args.images)
    ours = [version for version in versions(args.work, args.against) if version != NO_KERNELS]
    listing = _listing_rows(args.work, counts[-1], ours)
    report.publish(Table("scale-listing", f"Listing and labelling {counts[-1]:,} files", listing))
    if args.only_listing:
        return
    with scratch_folder(args.work) as scratch:
        race = Race(TINY.tree(args.work, counts[0]), args.work, scratch)
        rows = race.rows(ours, [IMAGEFOLDER] if args.peers else [], args.repeats)
    report.publish(Table("scale-tiny", f"Packing {TINY.describe(counts[0])}", rows))
    empty, *points = (_measure(args.work, count, counts[-1]) for count in (_FEW, *counts))
    report.publish(Table("scale-packing", f"Packing many {TINY.title}", _packing_rows(points, empty), "Ratio"))
    report.publish(Table("scale-reading", "Reading them with `disk` placement", _reading_rows(points)))


if __name__ == "__main__":
    main()
