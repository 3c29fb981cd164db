"""Large samples: crops from big images, a wide blur, and packing an array of 4 GB and one huge PNG.

crops: random 256x256 crops with flips from 1040x1920 PNG at batch 8, from a native-size pack mapped from disk,
    against Pillow + RandomCrop in a DataLoader on all cores.
blur: GaussianBlur(51, sigma=(0.1, 2)) on float32 samples of 1x160x392, against torchvision per sample in a
    DataLoader on all cores.
array: the peak anonymous memory of `shrinkpack pack` on a .npy file, summed over its processes and sampled every
    50 ms. Nothing is subtracted for the interpreters or their imports.
huge: the same for one drawn colour picture, tiled to 12,000 pixels square, with and without the kernels.
"""

import math
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import shrinkpack
from benchmarks.harness.epochs import Opener, time_epochs
from benchmarks.harness.folders import bytes_in, scratch_folder, warm
from benchmarks.harness.options import parser_for
from benchmarks.harness.processes import run_shrinkpack
from benchmarks.harness.report import OURS, Report, Row, Table, in_turns
from benchmarks.harness.versions import add_commit_option, versions
from benchmarks.pictures import colour_png
from benchmarks.recipe import PerSample, on_all_cores
from benchmarks.trees import WIDE

BATCH = 8
PILLOW = "Pillow + RandomCrop, all cores"
_SAMPLE = (1, 160, 392)


def _duel(pack: Path, spec: str, name: str, peer: Dataset[Any], args: Namespace) -> list[Row]:
    def turn(title: str, open_loader: Opener) -> Row:
        timing = time_epochs(open_loader, args.seconds)
        return Row(title, 1e3 * timing.epoch / timing.samples, "ms a sample")

    ours = partial(
        shrinkpack.Loader, pack, batch_size=BATCH, shuffle=True, augment=spec, device="cpu", placement="disk"
    )
    return in_turns([partial(turn, OURS, ours), partial(turn, name, partial(on_all_cores, peer, BATCH))], args.repeats)


def _crops(args: Namespace, scratch: Path) -> Table:
    source = WIDE.tree(args.work, args.images)
    warm(source)
    run_shrinkpack("pack", source, scratch / "pack")
    steps = [v2.RandomCrop(256), v2.RandomHorizontalFlip(), v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)]
    peer = ImageFolder(source, v2.Compose(steps))
    rows = _duel(scratch / "pack", "RandomCrop(256), RandomHorizontalFlip()", PILLOW, peer, args)
    return Table("large-crops", f"256x256 crops from {WIDE.describe(args.images)}, batch {BATCH}", rows)


def _blur(args: Namespace, scratch: Path) -> Table:
    samples = torch.rand(args.images, *_SAMPLE, generator=torch.Generator().manual_seed(0))
    shrinkpack.pack(samples, scratch / "pack")
    spec, name = "GaussianBlur(51, sigma=(0.1, 2))", "torchvision v2 per sample, all cores"
    rows = _duel(scratch / "pack", spec, name, PerSample(v2.GaussianBlur(51, sigma=(0.1, 2)), samples), args)
    return Table("large-blur", f"{spec} on {args.images:,} float32 samples of 1x160x392, batch {BATCH}", rows)


def _array(args: Namespace, scratch: Path) -> Table:
    count = math.ceil(args.gigabytes * 1e9 / (4 * math.prod(_SAMPLE)))
    array = np.lib.format.open_memmap(scratch / "array.npy", "w+", np.float32, (count, *_SAMPLE))
    np.random.default_rng(0).random(dtype=np.float32, out=array)
    array.flush()
    packed = run_shrinkpack("pack", scratch / "array.npy", scratch / "pack", watch="tree")
    rows = [
        Row("Time", packed.seconds, "s"),
        Row("Peak anonymous memory", packed.peak_bytes / 1e6, "MB", note="all processes"),
    ]
    return Table("large-array", f"Packing a float32 array of {args.gigabytes:g} GB", rows)


def _huge(args: Namespace, scratch: Path) -> Table:
    tile = cv2.imdecode(np.frombuffer(colour_png(0), np.uint8), cv2.IMREAD_COLOR) & 0xF0  # so that the file is smaller
    (source := scratch / "raw").mkdir()
    cv2.imwrite(str(source / "huge.png"), np.tile(tile, (args.tiles, args.tiles, 1)))
    rows: list[Row] = []
    for number, (title, environment) in enumerate(versions(args.work, args.against)):
        run = run_shrinkpack("pack", source, scratch / str(number), "--size", 32, watch="tree", environment=environment)
        ratio = run.peak_bytes / 1e6 / rows[0].value if rows else None
        rows.append(Row(title, run.peak_bytes / 1e6, "MB", ratio, note=f"{run.seconds:.1f} s"))
    what = f"a colour PNG of {args.tiles * 1000:,} pixels square and {bytes_in(source) / 1e6:,.0f} MB"
    return Table("large-huge", f"Peak memory in packing {what}", rows)


_CASES = {"crops": _crops, "blur": _blur, "array": _array, "huge": _huge}


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("--cases", nargs="+", choices=_CASES, default=list(_CASES), help="(all)")
    parser.add_argument("--images", type=int, default=WIDE.distinct, help="to crop and to blur (200)")
    parser.add_argument("--gigabytes", type=float, default=4, help="the size of the array (4)")
    parser.add_argument("--seconds", type=float, default=2, help="run each contender's epochs for this long (2)")
    parser.add_argument("--tiles", type=int, default=12, help="the side of the huge PNG, in thousands of pixels (12)")
    add_commit_option(parser)
    args = parser.parse_args(argv)
    report = Report(args.work)
    for case in args.cases:
        with scratch_folder(args.work) as scratch:
            report.publish(_CASES[case](args, scratch))


if __name__ == "__main__":
    main()
