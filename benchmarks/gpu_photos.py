"""Photos that are decoded on the GPU, beside the CPU's decoder on all cores and nvJPEG. `make gpu` runs it.

The photos have a short side of 256. An epoch is RandomResizedCrop(224), a flip and normalising, as shuffled float32
batches of 256 on the device. A figure is the median of the rounds. nvJPEG has a process of its own, and its set-up is
the docstring of benchmarks/photo_loaders/nvjpeg.py.
"""

import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.gpu import Bench, gpu_parser, open_bench, training_table
from benchmarks.harness.contenders import Contender, add_peers_option
from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Timing
from benchmarks.harness.folders import bytes_in, scratch_folder, warm
from benchmarks.harness.options import absolute
from benchmarks.harness.processes import run
from benchmarks.harness.report import Report, Row, Table, in_turns
from benchmarks.packers.job import Job
from benchmarks.photo_loaders.recipe import CROP, SHORT
from benchmarks.photos import write_pack
from benchmarks.trees import PHOTO
from shrinkpack import Loader
from shrinkpack.loading.rows.opening import open_split
from shrinkpack.loading.rows.photos import resident_bytes

NVJPEG = Contender("nvjpeg", "nvJPEG through DALI, on all cores", peer="dali")
USUAL = f"RandomResizedCrop({CROP}), RandomHorizontalFlip()"
MODERN = f"{USUAL}, RandAugment(), RandomChoice([MixUp(0.2), CutMix()])"
_IMAGENET = 1_281_167

# For each: its title, its cores, its augmentation, and the Loader's arguments.
CASES = (
    ("Resident, on one core", 1, USUAL, {"decode": "gpu"}),
    ("Resident, with RandAugment and mixing, on one core", 1, MODERN, {"decode": "gpu"}),
    ("From the host's memory, on two cores", 2, USUAL, {"decode": "gpu", "placement": "host"}),
    ("The CPU's decoder, on all cores", CORES, USUAL, {"decode": "cpu", "placement": "host"}),
)


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """For this thread, and those that it starts meanwhile."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _rates(bench: Bench, job: Job, work: Path, peers: Sequence[str]) -> Table:
    def ours(title: str, cores: int, loader: Loader) -> Row:
        with on_cores(cores):
            return Row(title, bench.batch_size / bench.each_batch(loader.__iter__), "photos a second")

    def nvjpeg(python: Path) -> Row:
        own, loaders = replace(job, out=job.out.with_name("files")), "benchmarks.photo_loaders"
        if not own.out.exists():
            run(sys.executable, "-m", loaders, "dali", "write", own)
        timing = Timing(*json.loads(run(python, "-m", loaders, NVJPEG.module, "load", own, 0).stdout.splitlines()[-1]))
        return Row(NVJPEG.title, timing.samples / timing.epoch, "photos a second")

    turns = [partial(ours, title, cores, bench.loader(str(job.out), spec, **how)) for title, cores, spec, how in CASES]
    for turn in turns:
        turn()  # which absorbs starting up
    rows = in_turns(turns, bench.repeats)
    if NVJPEG.module in peers:  # once, since each of its runs starts Python and DALI
        peer = NVJPEG.row(work, nvjpeg)
        rows.append(replace(peer, ratio=peer.value and peer.value / rows[0].value))
    return Table("gpu-photos", f"Epochs of {len(job.files):,} photos", rows, "÷ the first")


def _opening(bench: Bench, job: Job) -> Table:
    warm(job.out)
    start = time.perf_counter()
    assert bench.loader(str(job.out), USUAL, decode="gpu").placement == "device"
    seconds, count, split = bench.now() - start, len(job.files), open_split(job.out, "train")
    files = sum(shard["image"].data.size for shard in split.shards())
    rows = [
        Row("Sending and marking them", seconds, "s", note=f"{seconds / count * _IMAGENET:,.0f} s for 1.28 million"),
        Row("Their memory", (held := resident_bytes(split, split.split.fields, None)) / 1e6, "MB", held / files),
    ]
    title = f"Opening {count:,} photos of {bytes_in(job.out) / count / 1e3:.0f} kB from the page cache"
    return Table("gpu-photos-opening", title, rows, "÷ the files")


def main(argv: Sequence[str] | None = None) -> None:
    parser = gpu_parser(__doc__)
    parser.add_argument("--folder", type=absolute, help="your own class folders of JPEG files, instead of drawn ones")
    parser.add_argument("--images", type=int, default=16_384, help="made from 1,000 drawn ones (16,384)")
    add_peers_option(parser, [NVJPEG])
    args = parser.parse_args(argv)
    bench, report = open_bench(args), Report(args.work)
    source = args.folder or replace(PHOTO, name="few-photos", distinct=1000).tree(args.work, args.images)
    with scratch_folder(args.work) as scratch:
        write_pack(job := Job(source, scratch / "pack", SHORT))
        report.publish(_rates(bench, job, args.work, args.peers))
        with on_cores(2):
            loader = bench.loader(str(job.out), USUAL, decode="gpu", channels_last=True)
            report.publish(training_table(bench, "gpu-photos-training", "on resident photos, with two cores", loader))
        report.publish(_opening(bench, job))


if __name__ == "__main__":
    main()
