"""Photos at 224 pixels: writing them with a short side of 256 as JPEG of quality 90, and then training from them.

An epoch is RandomResizedCrop(224), a flip and normalising, as shuffled float32 batches of 64. Every contender is a
process of its own on the same cores, and they take turns; a figure is the median of the rounds. Each contender's
set-up is the docstring of its file in benchmarks/photo_loaders.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness.contenders import Contender, add_peers_option
from benchmarks.harness.epochs import Timing
from benchmarks.harness.folders import bytes_in, scratch_folder, warm
from benchmarks.harness.options import absolute, parser_for
from benchmarks.harness.processes import Run, Watched, run, run_shrinkpack
from benchmarks.harness.report import OURS, Report, Row, Table, in_turns
from benchmarks.packers.job import Job
from benchmarks.photo_loaders.recipe import QUALITY, SHORT
from benchmarks.trees import PHOTO

PACK = Contender("ours", OURS)
WRITERS = (Contender("ffcv", "FFCV"), Contender("litdata", "LitData"), Contender("dali", "DALI on the CPU"))
IMAGEFOLDER = Contender("imagefolder", "ImageFolder on the originals")
FLOOR = Contender("floor", "The floor: decoding only", needs="simplejpeg")


def _own(job: Job, contender: Contender) -> Job:
    return replace(job, out=job.out / (PACK if contender is FLOOR else contender).module)


def write_pack(job: Job, watch: Watched = None) -> Run:
    options = "--size", SHORT, "--fit", "short", "--filter", "bilinear", "--encode", "jpeg", "--quality", QUALITY
    return run_shrinkpack("pack", job.source, job.out, *options, watch=watch)


def _write(job: Job, contender: Contender, python: Path) -> Row:
    shutil.rmtree((job := _own(job, contender)).out, ignore_errors=True)
    command = python, "-m", "benchmarks.photo_loaders", contender.module, "write", job
    seconds = (write_pack(job) if contender is PACK else run(*command)).seconds
    return Row(contender.title, seconds, "s", note=f"{bytes_in(job.out) / len(job.files) / 1e3:.1f} kB a photo")


def _load(job: Job, contender: Contender, python: Path, seconds: float) -> Row:
    done = run(python, "-m", "benchmarks.photo_loaders", contender.module, "load", _own(job, contender), seconds)
    timing = Timing(*json.loads(done.stdout.splitlines()[-1]))
    return Row(contender.title, timing.epoch, "s", note=f"{timing.samples / timing.epoch:,.0f} photos a second")


def _memory(job: Job, scratch: Path) -> list[Row]:
    """Of packing and of two epochs: for these photos, and for ten links to each."""
    files = job.files
    for number, file in enumerate(files * 10):
        link = scratch / "links" / Path(file).parent.name / f"{number}{Path(file).suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        os.symlink(file, link)
    peaks = []
    for source in (job.source, scratch / "links"):
        own = Job(source, scratch / f"memory{len(peaks)}", SHORT)
        epochs = sys.executable, "-m", "benchmarks.photo_loaders", PACK.module, "load", own, 0
        peaks.append([write_pack(own, "tree").peak_bytes / 1e6, run(*epochs, watch="process").peak_bytes / 1e6])
    return [
        Row(name, large, "MB", large / small, note=f"{small:,.0f} MB for a tenth")
        for name, small, large in zip(("Packing, with its workers", "Training"), *peaks, strict=True)
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("--folder", type=absolute, help="your own class folders of JPEG files, instead of drawn ones")
    parser.add_argument("--images", type=int, default=PHOTO.distinct, help="how many to draw (4,000)")
    parser.add_argument("--seconds", type=float, default=2, help="run each set-up's epochs for this long (2)")
    parser.add_argument("--no-memory", action="store_true", help="leave out the run with ten times the photos")
    add_peers_option(parser, [*WRITERS, IMAGEFOLDER, FLOOR])
    args = parser.parse_args(argv)
    source, report = args.folder or PHOTO.tree(args.work, args.images), Report(args.work)
    warm(source)

    def race(measure: Callable[..., Row], peers: Sequence[Contender]) -> list[Row]:
        chosen = [PACK, *(peer for peer in peers if peer.module in args.peers)]
        return in_turns([partial(each.row, args.work, partial(measure, job, each)) for each in chosen], args.repeats)

    with scratch_folder(args.work) as scratch:
        job = Job(source, scratch, SHORT)
        what = f"{len(job.files):,} photos of {bytes_in(source) / len(job.files) / 1e3:.0f} kB"
        report.publish(Table("photos-packing", f"Writing {what}", race(_write, WRITERS)))
        rows = race(partial(_load, seconds=args.seconds), [*WRITERS, IMAGEFOLDER, FLOOR])
        report.publish(Table("photos-loading", f"An epoch of {what}", rows))
        if not args.no_memory:
            title = f"Peak anonymous memory for {10 * len(job.files):,} photos"
            report.publish(Table("photos-memory", title, _memory(job, scratch), "÷ a tenth"))


if __name__ == "__main__":
    main()
