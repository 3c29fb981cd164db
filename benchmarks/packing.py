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
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import shrinkpack
from benchmarks.harness.contenders import Contender, add_peers_option
from benchmarks.harness.folders import scratch_folder, warm
from benchmarks.harness.options import absolute, parser_for
from benchmarks.harness.processes import Run, run, run_shrinkpack
from benchmarks.harness.report import OURS, Report, Row, Table, in_turns
from benchmarks.harness.versions import Version, add_commit_option, versions, without_kornia
from benchmarks.packers.job import Job
from benchmarks.packers.pillow_open import is_deep
from benchmarks.trees import DEEP, GRAY, JPEG, RGB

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
FLOORS = {
    ".png": Contender("inflate", "The floor: inflate only", needs="isal"),
    ".jpg": Contender("reduced_jpeg", "The floor: a reduced decode only", needs="simplejpeg"),
}
FASTEST = "The fastest peer"
CASES = {"gray": GRAY, "rgb": RGB, "deep": DEEP, "jpeg": JPEG}


class Race:
    """Packs one tree with each contender in turn, round after round, so that a slow spell falls on all alike."""

    def __init__(self, source: Path, work: Path, scratch: Path) -> None:
        self._work = work
        job = Job(source, scratch / "out", SIZE)
        self.files = job.files
        sampled = [job.files[row] for row in job.sample_rows]
        self._ids = [Path(file).relative_to(source).as_posix() for file in sampled]
        warm(source)
        run_shrinkpack("pack", source, job.out, "--size", SIZE)
        headers = [_header(file) for file in sampled]
        self._job = replace(
            job,
            channels=_packed_pixels(job.out, self._ids).shape[1],
            deep=any(deep for deep, _ in headers),
            shortest_side=min(side for _, side in headers),
        )
        self._reference = np.stack([_pillow_pixels(file, self._job.channels) for file in sampled])
        self._notes: dict[str, str] = {}

    def rows(
        self, ours: Sequence[Version], peers: Sequence[Contender], repeats: int, *, scan: bool = False
    ) -> list[Row]:
        """The median of each, and its ratio to the first."""
        turns = [partial(self._pack, version) for version in ours]
        turns += [partial(peer.row, self._work, partial(self._peer, peer)) for peer in peers]
        return in_turns([*turns, *[self._scan] * scan], repeats)

    def _pack(self, version: Version) -> Row:
        job = self._job
        write = partial(run_shrinkpack, "pack", job.source, job.out, "--size", SIZE, environment=version.environment)
        return self._time(version.title, write, lambda: _packed_pixels(job.out, self._ids))

    def _peer(self, peer: Contender, python: Path) -> Row:
        def pixels() -> np.ndarray:
            run(*command, "sample", self._job)
            return np.load(self._job.sample_file)

        command = (python, "-m", "benchmarks.packers", peer.module)
        return self._time(peer.title, partial(run, *command, "write", self._job), pixels if peer in PEERS else None)

    def _scan(self) -> Row:
        return self._time(f"{OURS} scan --deep", partial(run_shrinkpack, "scan", self._job.source, "--deep"), None)

    def _time(self, title: str, write: Callable[[], Run], pixels: Callable[[], np.ndarray] | None) -> Row:
        shutil.rmtree(self._job.out, ignore_errors=True)
        seconds = write().seconds
        if pixels and title not in self._notes:
            self._notes[title] = self._psnr(pixels())
        return Row(title, seconds, "s", note=self._notes.get(title, ""))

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


def _rows(race: Race, ours: Sequence[Version], chosen: Sequence[str], repeats: int) -> list[Row]:
    floors = [floor for suffix, floor in FLOORS.items() if all(file.lower().endswith(suffix) for file in race.files)]
    rows = race.rows(ours, [peer for peer in (*PEERS, *floors) if peer.module in chosen], repeats, scan=True)
    if measured := [row for row in rows if row.ratio and row.name in {peer.title for peer in PEERS}]:
        fastest = min(measured, key=lambda row: row.ratio or 0)
        rows.append(replace(fastest, name=FASTEST, note=fastest.name))
    return rows


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("--folder", type=absolute, help="your own tree of class folders, instead of the generated ones")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="which generated trees (all)")
    parser.add_argument("--images", type=int, help="in each generated tree (from 1,000 to 10,000, by kind)")
    add_peers_option(parser, [*PEERS, *FLOORS.values()])
    add_commit_option(parser)
    args = parser.parse_args(argv)
    if args.folder and not args.folder.is_dir():
        parser.error(f"--folder: {args.folder} is not a folder")
    report = Report(args.work)
    ours = [*versions(args.work, args.against), without_kornia(args.work)]

    def publish(key: str, source: Path, what: str) -> None:
        with scratch_folder(args.work) as scratch:
            rows = _rows(Race(source, args.work, scratch), ours, args.peers, args.repeats)
        report.publish(Table(f"packing-{key}", f"Packing {what} to {SIZE}x{SIZE}", rows))

    if args.folder:
        publish("folder", args.folder, str(args.folder))
        return
    for key in args.cases:
        count = args.images or CASES[key].distinct
        publish(key, CASES[key].tree(args.work, count), CASES[key].describe(count))


if __name__ == "__main__":
    main()
