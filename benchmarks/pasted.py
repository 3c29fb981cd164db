"""Time pasted pipelines of Albumentations at 224 pixels, in a Loader and in the library's own DataLoader.

Both sides hold the same decoded 256x256 pixels in memory, and give shuffled, normalised float32 batches of 64. The peer
has a persistent worker for each core, with OpenCV's and torch's threads turned off, as Albumentations advises. It works
on the CPU, and its masks stay uint8, while ours become int64.
"""

import os
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

import shrinkpack
from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Opener, time_epochs
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import absolute, parser_for
from benchmarks.harness.report import OURS, Report, Row, Table, in_turns
from benchmarks.harness.threads import torch_threads
from benchmarks.trees import GRAY, PHOTO

BATCH, STORED, SIDE = 64, 256, 224
_DISTINCT = 256  # The images are repeated from this many files.


def pipeline(channels: int) -> Any:
    """Return the pipeline for photos, or for X-rays, which get CLAHE and those changes of colour that gray can take."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    albu = import_module("albumentations")
    geometry = [
        albu.RandomResizedCrop((SIDE, SIDE)),
        albu.HorizontalFlip(),
        albu.Affine((0.9, 1.1), translate_percent=(-0.1, 0.1), rotate=(-15, 15), p=1),
    ]
    if channels == 3:
        values = [albu.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1), albu.Normalize()]
    else:
        values = [albu.CLAHE(p=1), albu.RandomBrightnessContrast(p=1), albu.Normalize(0.5, 0.25)]
    return albu.Compose([*geometry, *values, albu.ToTensorV2()])


class InMemory(Dataset[tuple[Any, Any]]):
    def __init__(self, images: np.ndarray, targets: np.ndarray, steps: Any) -> None:
        self.images, self.targets, self.steps = images, targets, steps

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        if self.targets.ndim == 1:
            return self.steps(image=self.images[index])["image"], self.targets[index]
        result = self.steps(image=self.images[index], mask=self.targets[index])
        return result["image"], result["mask"]


def _one_thread(_: int) -> None:
    import_module("cv2").setNumThreads(0)


def _their_loader(data: InMemory) -> DataLoader[tuple[Any, Any]]:
    return DataLoader(data, BATCH, shuffle=True, num_workers=CORES, persistent_workers=True, worker_init_fn=_one_thread)


def prepared(tree: Path, channels: int, count: int, out: Path) -> InMemory:
    """Pack `count` images of a tree in `out`, with masks if they are gray, and return the same for the peer."""
    files = out.with_suffix(".files")
    shrinkpack.pack(tree, files, size=STORED, channels=channels, quiet=True)
    decoded = np.concatenate([batch[0].numpy() for batch in shrinkpack.Loader(files, dtype=None, device="cpu")])
    images = decoded[np.arange(count) % len(decoded)]
    if channels == 3:
        labels = np.arange(count) % len(decoded) % 10
        shrinkpack.pack(images, out, labels=labels, layout="chw", quiet=True)
        return InMemory(np.ascontiguousarray(images.transpose(0, 2, 3, 1)), labels, pipeline(channels))
    masks = images[:, 0] // 86
    shrinkpack.pack(images, out, mask=masks, layout="chw", quiet=True)
    return InMemory(np.ascontiguousarray(images[:, 0]), masks, pipeline(channels))


def _epoch(title: str, opener: Opener, seconds: float, threads: int) -> Row:
    with torch_threads(threads):
        timing = time_epochs(opener, seconds)
    return Row(title, timing.epoch, "s", note=f"{timing.samples / timing.epoch:,.0f} images a second")


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("--images", type=int, default=2048, help="how many samples an epoch has (2,048)")
    parser.add_argument("--xrays", type=absolute, help="a folder of real X-rays, instead of the drawn ones")
    parser.add_argument("--seconds", type=float, default=3, help="the least that a turn lasts (3)")
    parser.add_argument("--device", default="cpu", help="where our batches are made (cpu)")
    args = parser.parse_args(argv)
    report, distinct = Report(args.work), min(args.images, _DISTINCT)
    cases = [
        ("photos", "Resized crop, flip, affine, colour and normalise", PHOTO.tree(args.work, distinct), 3),
        ("xrays", "The same with masks and CLAHE, on X-rays", args.xrays or GRAY.tree(args.work, distinct), 1),
    ]
    with scratch_folder(args.work) as scratch:
        for key, title, tree, channels in cases:
            data = prepared(tree, channels, args.images, scratch / key)
            options = {"batch_size": BATCH, "shuffle": True, "augment": data.steps, "device": args.device}
            ours = partial(_epoch, OURS, partial(shrinkpack.Loader, scratch / key, **options), args.seconds, CORES)
            theirs = partial(_epoch, "Albumentations", partial(_their_loader, data), args.seconds, 1)
            report.publish(Table(f"pasted-{key}", title, in_turns([ours, theirs], args.repeats), "÷ the first"))


if __name__ == "__main__":
    main()
