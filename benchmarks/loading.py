"""Loading: an epoch of 57,000 32x32 images as shuffled, normalised float32 batches of 256.

With one channel and three, and without and with augmentation: RandomCrop(32, padding=4), a flip and
ColorJitter(0.3, 0.3), drawn for each sample. Each contender and case has a fresh process, which runs one epoch and then
times more, of which it reports the median. So start-up, such as compiling, is left out, and shown as the time from
opening the loader to its first batch. The contenders take turns, and a figure is the median of the rounds. Each
contender's set-up is the docstring of its file in benchmarks/loaders.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import torch

from benchmarks.harness.contenders import Contender, add_peers_option
from benchmarks.harness.epochs import Timing
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import parser_for
from benchmarks.harness.processes import run
from benchmarks.harness.report import OURS, Report, Row, Table, in_turns
from benchmarks.loaders.job import SIDE, Job

TENSORDATASET = Contender("tensordataset", "TensorDataset + DataLoader")
TORCHVISION = Contender("torchvision", "torchvision v2 per sample, all cores")
KORNIA = Contender("kornia", "kornia", needs="kornia")
FFCV = Contender("ffcv", "FFCV")
DALI = Contender("dali", "DALI on the CPU")
FLOOR = Contender("floor", "The floor: uint8 to float32, in order")
PLAIN = (TENSORDATASET, FFCV, Contender("tensordict", "TensorDict memory map"), DALI, FLOOR)
AUGMENTED = (TORCHVISION, KORNIA, FFCV, DALI, FLOOR)


def _measure(python: Path, contender: Contender, job: Job, work: Path) -> Row:
    with scratch_folder(work) as scratch:
        output = run(python, "-m", "benchmarks.loaders", contender.module, replace(job, folder=str(scratch))).stdout
    timing = Timing(*json.loads(output.splitlines()[-1]))
    return Row(contender.title, timing.epoch * 1e3, "ms", note=f"first batch after {timing.first_batch * 1e3:,.0f} ms")


def _rows(job: Job, work: Path, chosen: Sequence[str], repeats: int) -> list[Row]:
    measure = partial(_measure, job=job, work=work)
    peers = [peer for peer in (AUGMENTED if job.augment else PLAIN) if peer.module in chosen]
    turns = [partial(peer.row, work, partial(measure, contender=peer)) for peer in peers]
    rows = in_turns([partial(measure, Path(sys.executable), Contender("ours", OURS)), *turns], repeats)
    if rows[-1].name == FLOOR.title and rows[-1].ratio:
        rows[-1] = replace(rows[-1], note=f"{OURS} takes {1 / rows[-1].ratio:.2f}x this")
    return rows


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("--device", default="cpu", help="where the batches are delivered: cpu, cuda or mps (cpu)")
    parser.add_argument("--images", type=int, default=57_000, help="in an epoch (57,000)")
    parser.add_argument("--channels", type=int, nargs="+", choices=(1, 3), default=[1, 3], help="(both)")
    parser.add_argument("--seconds", type=float, default=2, help="run each set-up's epochs for this long (2)")
    add_peers_option(parser, PLAIN + AUGMENTED)
    args = parser.parse_args(argv)
    cuda = args.device.startswith("cuda")
    if cuda and not torch.cuda.is_available():
        parser.error(f"--device {args.device}: torch finds no GPU")
    device = torch.cuda.get_device_name(args.device) if cuda else args.device.upper()
    report = Report(args.work)
    for augment, channels in product((False, True), args.channels):
        job = Job("", args.images, channels, augment, args.device, args.seconds)
        case = "augmented" if augment else "plain"
        title = f"An epoch of {args.images:,} images of {channels}x{SIDE}x{SIDE}, {case}, on {device}"
        key = f"loading-{case}-{channels}-{torch.device(args.device).type}"
        report.publish(Table(key, title, _rows(job, args.work, args.peers, args.repeats)))


if __name__ == "__main__":
    main()
