"""RandAugment and its kin on the CPU, against torchvision's v2 transforms on one sample at a time.

Both give shuffled, normalised float32 batches from pixels in memory. torchvision has a persistent DataLoader worker
for each core, and is tried on Pillow images and on uint8 tensors. A figure is the median of their turns.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

import shrinkpack
from benchmarks import pictures
from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Opener, time_epochs
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import parser_for
from benchmarks.harness.report import OURS, Report, Row, Table, in_turns, number
from benchmarks.harness.threads import torch_threads
from benchmarks.loaders.job import Epochs
from benchmarks.photo_loaders.recipe import MEAN, STD, normalised

TRANSFORMS = (
    v2.RandAugment(),
    v2.TrivialAugmentWide(),
    v2.AutoAugment(),
    v2.AugMix(),
    v2.RandomPerspective(),
)


class _Samples(Dataset):
    def __init__(self, images: torch.Tensor, transform: v2.Transform, by_pillow: bool) -> None:
        self._images = list(map(v2.ToPILImage(), images)) if by_pillow else images
        self._transform = v2.Compose([transform, v2.PILToTensor()]) if by_pillow else transform

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self._transform(self._images[row]), 0


def _microseconds(title: str, opener: Opener, seconds: float) -> Row:
    timing = time_epochs(opener, seconds)
    return Row(title, timing.epoch / timing.samples * 1e6)


def _theirs(samples: _Samples, batch_size: int, seconds: float) -> Row:
    loader = DataLoader(samples, batch_size, shuffle=True, num_workers=CORES, persistent_workers=True)
    with torch_threads(1):
        return _microseconds("torchvision", lambda: Epochs(lambda: ((normalised(x), y) for x, y in loader)), seconds)


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("--images", type=int, default=8192, help="of 32x32; an eighth as many are 224x224 (8,192)")
    parser.add_argument("--seconds", type=float, default=1.5, help="the least that a turn lasts (1.5)")
    args = parser.parse_args(argv)
    report = Report(args.work)
    for side, count, batch_size in ((32, args.images, 256), (224, args.images // 8, 64)):
        images, rows = torch.from_numpy(np.stack(pictures.tiles(side, count))).permute(0, 3, 1, 2).contiguous(), []
        with scratch_folder(args.work) as pack:
            shrinkpack.pack(images, pack, labels=torch.arange(count) % 10, quiet=True)
            options = {"batch_size": batch_size, "shuffle": True, "normalize": (MEAN, STD), "device": "cpu"}
            for transform in TRANSFORMS:
                opener = partial(shrinkpack.Loader, pack, augment=transform, **options)
                turns = [partial(_microseconds, OURS, opener, args.seconds)]
                turns += [partial(_theirs, _Samples(images, transform, p), batch_size, args.seconds) for p in (1, 0)]
                ours, *theirs = in_turns(turns, args.repeats)
                note = "torchvision: {} µs on Pillow images, {} on tensors".format(*(number(r.value) for r in theirs))
                ratio = min(row.ratio for row in theirs)
                rows.append(Row(type(transform).__name__, ours.value, "µs", ratio, note, ours.spread))
        report.publish(Table(f"policies-{side}", f"One sample of 3x{side}x{side}", rows, "Times as fast"))


if __name__ == "__main__":
    main()
