"""Accuracy: does the loader's augmentation train a network as well as torchvision's?

One small network is trained on the CPU, with each seed in each of four arms: torchvision's per-sample pipeline in a
DataLoader, the Loader with the same augmentation, that augmentation baked once, and none. The augmentation is
RandomCrop(padding=4), a flip and ColorJitter(0.3, 0.3). All arms start from the same decoded pixels and, for a seed,
the same weights. The spread is the range over the seeds. The wall time is one run's, with its baking but without the
first pack.
"""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

import shrinkpack
from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Batches
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import absolute, parser_for
from benchmarks.harness.report import OURS, Report, Row, Table
from benchmarks.harness.threads import BESIDE_WORKERS, torch_threads
from benchmarks.loaders.job import Epochs
from benchmarks.network import Trainer
from benchmarks.recipe import on_all_cores, per_sample_dataset, spec

BATCH = 128
_REFERENCE, _LIVE = "torchvision per sample", f"{OURS}, the same augmentation"


@dataclass(frozen=True)
class _Study:
    pack: Path
    side: int
    epochs: int
    test_split: str

    def per_sample(self, seed: int) -> Batches:
        loader = on_all_cores(per_sample_dataset(*shrinkpack.PackDataset(self.pack).tensors("cpu")), BATCH)
        return Epochs(lambda: ((images / 255, labels) for images, labels in loader))

    def live(self, seed: int) -> Batches:
        return _loader(self.pack, seed, augment=spec(self.side))

    def baked(self, seed: int) -> Batches:
        out = self.pack.with_name(f"baked-{seed}")
        shrinkpack.pack(self.pack, out, augment=spec(self.side), seed=seed)
        return _loader(out, seed)

    def plain(self, seed: int) -> Batches:
        return _loader(self.pack, seed)

    def train(self, arm: Callable[[int], Batches], seed: int) -> tuple[float, float]:
        """The test accuracy in percent, and the seconds taken."""
        data = shrinkpack.PackDataset(self.pack)
        start = time.perf_counter()
        torch.manual_seed(seed)
        trainer = Trainer(len(data[0][0]), len(data.classes), self.epochs * math.ceil(len(data) / BATCH))
        batches = arm(seed)
        for _ in range(self.epochs):
            trainer.epoch(batches)
        accuracy = trainer.accuracy(shrinkpack.Loader(self.pack, split=self.test_split, batch_size=BATCH, device="cpu"))
        return 100 * accuracy, time.perf_counter() - start


def _loader(pack: Path, seed: int, augment: str | None = None) -> Batches:
    return shrinkpack.Loader(pack, batch_size=BATCH, shuffle=True, seed=seed, augment=augment, device="cpu")


def _rows(study: _Study, seeds: int) -> list[Row]:
    arms = {_REFERENCE: study.per_sample, _LIVE: study.live, "Baked once": study.baked, "None": study.plain}
    rows, means = [], {}
    for name, arm in arms.items():
        with torch_threads(BESIDE_WORKERS if name == _REFERENCE else CORES):
            accuracies, seconds = zip(*(study.train(arm, seed) for seed in range(seeds)), strict=True)
        means[name] = statistics.mean(accuracies)
        each = ", ".join(f"{accuracy:.1f}" for accuracy in accuracies)
        note = f"spread {max(accuracies) - min(accuracies):.1f} ({each}); {statistics.median(seconds):.0f} s a run"
        rows.append(Row(name, means[name], "%", note=note))
    gap = abs(means[_LIVE] - means[_REFERENCE])
    return [*rows, Row(f"Between {OURS} and torchvision", gap, "points")]


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__)
    parser.add_argument("dataset", type=absolute, help="a folder or archive that holds a train and a test split")
    parser.add_argument("--test-split", default="test", help="the split to score on (test)")
    parser.add_argument("--size", type=int, default=32, help="the side that images are resized to (32)")
    parser.add_argument("--epochs", type=int, default=20, help="in each run (20)")
    parser.add_argument("--seeds", type=int, default=3, help="runs in each arm (3)")
    args = parser.parse_args(argv)
    report = Report(args.work)
    with scratch_folder(args.work) as scratch:
        study = _Study(scratch / "clean", args.size, args.epochs, args.test_split)
        shrinkpack.pack(args.dataset, study.pack, size=args.size)
        shrinkpack.PackDataset(study.pack, split=args.test_split)  # a missing split should fail before any training
        title = f"Test accuracy on {args.dataset.name} after {args.epochs} epochs, mean of {args.seeds} seeds"
        report.publish(Table("accuracy", title, _rows(study, args.seeds)))


if __name__ == "__main__":
    main()
