"""What a sampler costs beside a shuffled epoch, and timm's training recipe beside timm.

The samplers have 50,000 images of 3x32x32 in 100 classes, in batches of 256 with a crop, a flip and jitter. The batch
sampler is a ready-made list, so that its own time does not count. timm's recipe runs on a JPEG pack of photos, in
batches of 64 at 224 pixels: in a Loader, and as timm's own transform in a DataLoader with a worker for each core.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import timm.data
import torch
from torch.utils.data import DataLoader

import shrinkpack
from benchmarks import pictures
from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Opener, time_epochs
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import parser_for
from benchmarks.harness.report import OURS, Report, Row, Table, in_turns
from benchmarks.harness.threads import torch_threads
from benchmarks.trees import PHOTO

_AUGMENT = "RandomCrop(32, padding=4), RandomHorizontalFlip(), ColorJitter(0.3, 0.3)"
_TIMM = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}


def _epoch(title: str, opener: Opener, seconds: float, threads: int = CORES) -> Row:
    with torch_threads(threads):
        timing = time_epochs(opener, seconds)
    return Row(title, timing.epoch * 1e3, "ms", note=f"{timing.samples / timing.epoch:,.0f} a second")


def _samplers(pack: Path, count: int, seconds: float, repeats: int) -> list[Row]:
    images = torch.from_numpy(np.stack(pictures.tiles(32, count))).permute(0, 3, 1, 2).contiguous()
    shrinkpack.pack(images, pack, labels=torch.arange(count) % 100, quiet=True)
    opener = partial(shrinkpack.Loader, pack, augment=_AUGMENT, normalize=True, device="cpu")
    cases = {
        "Shuffled": {"batch_size": 256, "shuffle": True},
        "per_class=4": {"batch_size": 256, "per_class": 4},
        "A batch sampler": {"batch_sampler": [batch.tolist() for batch in torch.randperm(count).split(256)]},
    }
    return in_turns([partial(_epoch, name, partial(opener, **own), seconds) for name, own in cases.items()], repeats)


def _timm(pack: Path, source: Path, seconds: float, repeats: int) -> list[Row]:
    shrinkpack.pack(source, pack, size=256, fit="short", filter="bilinear", encode="jpeg", quiet=True)
    recipe = timm.data.create_transform(224, is_training=True, **_TIMM)
    ours = partial(shrinkpack.Loader, pack, batch_size=64, shuffle=True, augment=recipe, device="cpu")
    data = shrinkpack.PackDataset(pack, pil=True, transform=recipe)
    theirs = partial(DataLoader, data, 64, shuffle=True, num_workers=CORES, persistent_workers=True)
    return in_turns([partial(_epoch, OURS, ours, seconds), partial(_epoch, "timm", theirs, seconds, 1)], repeats)


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=5)
    parser.add_argument("--images", type=int, default=50_000, help="of 32x32 (50,000)")
    parser.add_argument("--photos", type=int, default=1024, help="how many to draw (1,024)")
    parser.add_argument("--seconds", type=float, default=1, help="the least that a turn lasts (1)")
    args = parser.parse_args(argv)
    report = Report(args.work)
    with scratch_folder(args.work) as scratch:
        rows = _samplers(scratch / "small", args.images, args.seconds, args.repeats)
        report.publish(Table("sampling", f"An epoch of {args.images:,} small images", rows, "÷ shuffled"))
        rows = _timm(scratch / "photos", PHOTO.tree(args.work, args.photos), args.seconds, args.repeats)
        report.publish(Table("timm", f"timm's recipe on {args.photos:,} photos", rows))


if __name__ == "__main__":
    main()
