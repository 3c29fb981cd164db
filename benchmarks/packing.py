"""Packing: a tree of large images to 32x32, against what a user would pick instead.

Every contender is a whole process, imports included, on the same cores, and writes its output: a .pt file, or its
own format. Every peer imports torch to do so, a fixed cost that dominates on a tree of a few hundred files.

The sources are in the page cache. Beside each time is the PSNR of 40 of its images against Pillow's full
decode and bilinear resize; it shows who saves time by aliasing, though a different good filter lowers it too.
Each contender's set-up is the docstring of its file in benchmarks/packers. `scan --deep` is timed beside `pack`.
"""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import shrinkpack
from benchmarks.harness.contenders import Contender, add_peers_option
from benchmarks.harness.folders import scratch_folder, warm
from benchmarks.harness.options import absolute, parser_for
from benchmarks.harness.processes import Run, median_run, run, run_shrinkpack
from benchmarks.harness.report import OURS, Report, Row, Table
from benchmarks.packers.job import Job
from benchmarks.packers.pillow_open import is_deep
from benchmarks.trees import DEEP, GRAY, JPEG, Kind

SIZE = 32
IMAGEFOLDER = Contender("imagefolder", "ImageFolder + Resize in a DataLoader")
PEERS = (
    IMAGEFOLDER,
    Contender("opencv", "OpenCV in a thread pool", needs="cv2"),
    Contender("libvips", "libvips in a thread pool"),
    Contender("ffcv", "FFCV"),
    Contender("litdata", "LitData"),
    Contender("dali", "DALI on the CPU"),
)
FLOOR = Contender("inflate", "The floor: inflate only", needs="isal")
FASTEST = "The fastest peer"


@dataclass(frozen=True)
class Targets:
    """How many times faster shrinkpack should be."""

    fastest: float | None = None
    by_peer: dict[str, float] = field(default_factory=dict)


CASES: dict[str, tuple[Kind, Targets]] = {
    "gray": (GRAY, Targets(2, {"imagefolder": 2.3, "opencv": 1.5})),
    "jpeg": (JPEG, Targets(1, {"imagefolder": 2.3})),
    "deep": (DEEP, Targets(1)),
}


class Race:
    """Packs one tree with shrinkpack, and then with any peer."""

    def __init__(self, source: Path, work: Path, scratch: Path, repeats: int = 1) -> None:
        self._work, self._repeats = work, repeats
        job = Job(source, scratch / "out", SIZE)
        self.files = job.files
        sampled = [job.files[row] for row in job.sample_rows]
        warm(source)
        self.seconds = self._time(job, partial(run_shrinkpack, "pack", source, job.out, "--size", SIZE))
        pixels = _packed_pixels(job.out, [Path(file).relative_to(source).as_posix() for file in sampled])
        headers = [_header(file) for file in sampled]
        self._job = replace(
            job,
            channels=pixels.shape[1],
            deep=any(deep for deep, _ in headers),
            shortest_side=min(side for _, side in headers),
        )
        self._reference = np.stack([_pillow_pixels(file, self._job.channels) for file in sampled])
        self.ours = Row(OURS, self.seconds, "s", note=self._psnr(pixels))

    def against(self, peer: Contender, at_least: float | None = None) -> Row:
        def measure(python: Path) -> Row:
            command = (python, "-m", "benchmarks.packers", peer.module)
            seconds = self._time(self._job, partial(run, *command, "write", self._job))
            row = Row(peer.title, seconds, "s", seconds / self.seconds, at_least)
            if peer is FLOOR:
                return row
            run(*command, "sample", self._job)
            return replace(row, note=self._psnr(np.load(self._job.sample_file)))

        return peer.row(self._work, measure)

    def deep_scan(self) -> Row:
        seconds = median_run(self._repeats, partial(run_shrinkpack, "scan", self._job.source, "--deep")).seconds
        return Row(f"{OURS} scan --deep", seconds, "s", seconds / self.seconds, at_most=1.3)

    def _time(self, job: Job, write: Callable[[], Run]) -> float:
        def afresh() -> Run:
            shutil.rmtree(job.out, ignore_errors=True)
            return write()

        return median_run(self._repeats, afresh).seconds

    def _psnr(self, pixels: np.ndarray) -> str:
        errors = np.square(pixels.astype(float) - self._reference).mean(axis=(1, 2, 3))
        if not errors.any():
            return "identical to Pillow"
        decibels = 10 * np.log10(255**2 / errors.clip(min=1 / pixels[0].size))
        return f"PSNR {np.median(decibels):.0f} dB, worst {decibels.min():.0f}"


def _header(file: str) -> tuple[bool, int]:
    with Image.open(file) as image:
        return is_deep(image), min(image.size)


def _pillow_pixels(file: str, channels: int) -> np.ndarray:
    with Image.open(file) as image:
        full = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8)) if is_deep(image) else image
        small = full.convert("RGB" if channels == 3 else "L").resize((SIZE, SIZE), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(small)).transpose(2, 0, 1)


def _packed_pixels(pack: Path, ids: list[str]) -> np.ndarray:
    found: dict[str, np.ndarray] = {}
    for split in json.loads((pack / "manifest.json").read_bytes())["splits"]:
        data = shrinkpack.PackDataset(pack, split=split)
        rows = {name: row for row, name in enumerate(data.ids)}
        found |= {name: data[rows[name]][0].numpy() for name in ids if name in rows}
    return np.stack([found[name] for name in ids])


def _rows(race: Race, targets: Targets, chosen: Sequence[str]) -> list[Row]:
    peers = [race.against(peer, targets.by_peer.get(peer.module)) for peer in PEERS if peer.module in chosen]
    rows = [race.ours, *peers]
    if measured := [row for row in peers if row.ratio]:
        fastest = min(measured, key=lambda row: row.ratio or 0)
        rows.append(replace(fastest, name=FASTEST, at_least=targets.fastest, note=fastest.name))
    if FLOOR.module in chosen and all(file.lower().endswith(".png") for file in race.files):
        rows.append(race.against(FLOOR))
    return [*rows, race.deep_scan()]


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=1)
    parser.add_argument("--folder", type=absolute, help="your own tree of class folders, instead of the generated ones")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="which generated trees (all)")
    parser.add_argument("--images", type=int, help="in each generated tree (10,000 gray, 5,000 JPEG, 2,000 16-bit)")
    add_peers_option(parser, [*PEERS, FLOOR])
    args = parser.parse_args(argv)
    if args.folder and not args.folder.is_dir():
        parser.error(f"--folder: {args.folder} is not a folder")
    report = Report(args.work)

    def publish(key: str, source: Path, what: str, targets: Targets) -> None:
        with scratch_folder(args.work) as scratch:
            rows = _rows(Race(source, args.work, scratch, args.repeats), targets, args.peers)
        report.publish(Table(f"packing-{key}", f"Packing {what} to {SIZE}x{SIZE}", rows))

    if args.folder:
        publish("folder", args.folder, str(args.folder), Targets())
        return
    for key in args.cases:
        kind, targets = CASES[key]
        count = args.images or kind.distinct
        publish(key, kind.tree(args.work, count), kind.describe(count), targets)


if __name__ == "__main__":
    main()
