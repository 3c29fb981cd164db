"""A pasted pipeline with one step that has no batched equivalent, against its own DataLoader on all cores.

The DataLoader's workers are persistent, and it reads the same pixels from memory, or the same JPEG files.

pillow: a function of a Pillow image in the middle of torchvision's ImageNet recipe, at 224 pixels from memory.
albumentations: MotionBlur in the middle of a pipeline of that library, at 224 pixels from memory.
last: a function of the normalised tensor at the end, so that every step runs in the workers.
small: Cutout, as people write it, at the end of the CIFAR recipe at 32 pixels.
photos: torchvision's recipe with the function of a Pillow image, from JPEG files.
first: a Lanczos resize at the head of an evaluation pipeline, from JPEG files.
"""

import os
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import Dataset
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import shrinkpack
from benchmarks.harness.epochs import Opener, time_epochs
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import parser_for
from benchmarks.harness.report import OURS, Report, Row, Table, in_turns
from benchmarks.recipe import on_all_cores
from benchmarks.trees import PHOTO

PEER = "Its own DataLoader, all cores"
BATCH = 64
_TO_FLOATS = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]


class InMemory(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, images: np.ndarray, transform: Callable[..., Any]) -> None:
        self._images, self._transform = images, transform

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        if isinstance(self._transform, T.Compose):
            return self._transform(Image.fromarray(self._images[row])), 0
        return self._transform(image=self._images[row])["image"], 0


def cutout(image: torch.Tensor) -> torch.Tensor:
    kept = np.ones(image.shape[1:], np.float32)
    y, x = (np.random.randint(side) for side in kept.shape)
    kept[max(y - 8, 0) : y + 8, max(x - 8, 0) : x + 8] = 0
    return image * torch.from_numpy(kept)


def _albumentations() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A

    steps = [A.RandomResizedCrop((224, 224)), A.HorizontalFlip(), A.MotionBlur(p=1), A.RandomBrightnessContrast()]
    return A.Compose([*steps, A.Normalize(), A.ToTensorV2()])


def pipeline(case: str) -> Any:
    crop, jitter = [T.RandomResizedCrop(224), T.RandomHorizontalFlip()], T.ColorJitter(0.4, 0.4, 0.4)
    if case == "albumentations":
        return _albumentations()
    steps = {
        "last": [*crop, *_TO_FLOATS, cutout],
        "small": [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), *_TO_FLOATS, cutout],
        "first": [T.Resize(256, T.InterpolationMode.LANCZOS), T.CenterCrop(224), *_TO_FLOATS],
    }
    return T.Compose(steps.get(case, [*crop, T.Lambda(ImageOps.autocontrast), jitter, *_TO_FLOATS]))


def contenders(case: str, work: Path, count: int, pack: Path) -> tuple[Opener, Opener]:
    """Make the pack, and return what opens the Loader and what opens its peer."""
    source, transform = PHOTO.tree(work, count), pipeline(case)
    if case in ("photos", "first"):
        shrinkpack.pack(source, pack, encode="jpeg")
        peer: Dataset[Any] = ImageFolder(source, transform)
    else:
        side, copies = (32, 16) if case == "small" else (256, 1)
        images = np.stack([Image.open(path).resize((side, side)) for path in sorted(source.glob("*/*"))] * copies)
        shrinkpack.pack(images, pack, layout="hwc")
        peer = InMemory(images, transform)
    ours = partial(shrinkpack.Loader, pack, batch_size=BATCH, shuffle=True, augment=transform, device="cpu")
    return ours, partial(on_all_cores, peer, BATCH)


def _table(case: str, args: Namespace, scratch: Path) -> Table:
    def turn(title: str, open_loader: Opener) -> Row:
        timing = time_epochs(open_loader, args.seconds)
        return Row(title, 1e3 * timing.epoch / timing.samples, "ms a sample")

    ours, peer = contenders(case, args.work, args.images, scratch / "pack")
    rows = in_turns([partial(turn, OURS, ours), partial(turn, PEER, peer)], args.repeats)
    return Table(f"slow-steps-{case}", f"A pipeline with one slow step: {case}, batch {BATCH}", rows)


def main(argv: Sequence[str] | None = None) -> None:
    cases = ["pillow", "albumentations", "last", "small", "photos", "first"]
    parser = parser_for(__doc__, repeats=1)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases, help="(all)")
    parser.add_argument("--images", type=int, default=1536, help="in an epoch, and 16 times as many small ones (1536)")
    parser.add_argument("--seconds", type=float, default=2, help="run each contender's epochs for this long (2)")
    args = parser.parse_args(argv)
    warnings.filterwarnings("ignore", "There is no batched equivalent")
    report = Report(args.work)
    for case in args.cases:
        with scratch_folder(args.work) as scratch:
            report.publish(_table(case, args, scratch))


if __name__ == "__main__":
    main()
