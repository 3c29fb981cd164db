"""What precomputing costs beside a pretrained backbone, and what a linear head gains by it.

SOURCE is a tree or an archive of class folders with a train split and a held-out one, such as CIFAR-10.
"""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

import shrinkpack
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import absolute, parser_for
from benchmarks.harness.processes import run
from benchmarks.harness.report import Report, Row, Table

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH_SIZE = 32
SMALL_SIDE = 28  # for the runs that measure memory, so that they can take many samples


class Backbone(nn.Module):
    """This wraps a model of the Hugging Face hub, or a tiny one for the name "tiny", and adds up its own time."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.seconds = 0.0
        self.is_tiny = name == "tiny"
        if self.is_tiny:
            torch.manual_seed(0)
            self.model = nn.Sequential(nn.Conv2d(3, 24, 7, 7), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten())
        else:
            from transformers import AutoModel

            self.model = AutoModel.from_pretrained(name)

    def forward(self, images: Tensor) -> Tensor:
        start = time.perf_counter()
        features = self.model(images) if self.is_tiny else self.model(images).pooler_output.flatten(1)
        self.seconds += time.perf_counter() - start
        return features


def precompute(backbone: Backbone, pack: object, out: object, side: int) -> tuple[float, int]:
    """Return the seconds of a run, and how many images it computed."""
    start, backbone.seconds = time.perf_counter(), 0.0
    options = {"augment": f"Resize({side})", "normalize": IMAGENET, "batch_size": BATCH_SIZE, "quiet": True}
    computed = shrinkpack.precompute(backbone, pack, out, **options).computed
    return time.perf_counter() - start, computed


def _probe(pack: Path, encode: Callable[[Tensor], Tensor], width: int, **options: object) -> tuple[float, float]:
    """Train a linear head for one epoch. Return that epoch's seconds, and the held-out accuracy."""
    train, held_out = (
        shrinkpack.Loader(pack, split, BATCH_SIZE, device="cpu", **options)
        for split in list(shrinkpack.info(pack).splits)[:2]
    )
    torch.manual_seed(0)
    head = nn.Linear(width, len(train.classes))
    optimizer = torch.optim.Adam(head.parameters(), 0.003)
    start = time.perf_counter()
    for inputs, labels in train:
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(encode(inputs)), labels).backward()
        optimizer.step()
    seconds = time.perf_counter() - start
    return seconds, torch.cat([head(encode(x)).argmax(1) == y for x, y in held_out]).float().mean().item()


def _pack_part(whole: Path, out: Path, count: int) -> Path:
    """Pack the first samples of two splits, four of train for each that is held out."""
    train, held_out = (shrinkpack.PackDataset(whole, split).ids for split in list(shrinkpack.info(whole).splits)[:2])
    (names := out.with_suffix(".txt")).write_text("\n".join(train[: count - count // 5] + held_out[: count // 5]))
    shrinkpack.pack(whole, out, files_from=names, quiet=True)
    return out


def _speed_rows(whole: Path, scratch: Path, model: str, count: int, side: int) -> list[Row]:
    pack, out = _pack_part(whole, scratch / "part", count), scratch / "features"
    backbone = Backbone(model).eval().requires_grad_(False)
    width = backbone(torch.zeros(BATCH_SIZE, 3, side, side)).shape[1]  # which also warms it up

    first, _ = precompute(backbone, pack, out, side)
    within, backbone.seconds = backbone.seconds, 0.0
    slow, slow_accuracy = _probe(pack, backbone, width, augment=f"Resize({side})", normalize=IMAGENET)
    alone = backbone.seconds
    quick, quick_accuracy = _probe(out, nn.Identity(), width)
    update, computed = precompute(backbone, _pack_part(whole, pack, count + max(count // 100, 1)), out, side)
    return [
        Row("The model on ready-made batches", alone, "s", note=f"{count:,} images of {side} pixels"),
        Row("A first run", first, "s", first / alone, f"{first / within:.3f}x the model's time within that run"),
        Row("After 1% more images", update, "s", update / first, f"of the first run; it computed {computed}"),
        Row("An epoch of a head on features", quick * 1000, "ms", note=f"accuracy {quick_accuracy:.1%}"),
        Row("The same through the backbone", slow, "s", slow / quick, f"accuracy {slow_accuracy:.1%}"),
    ]


def _memory_rows(whole: Path, scratch: Path, model: str, most: int) -> list[Row]:
    code = (
        "import sys; from benchmarks.precompute import *; precompute(Backbone(sys.argv[1]), *sys.argv[2:], SMALL_SIDE)"
    )
    rows: list[Row] = []
    for count in (most // 10, most):
        pack = _pack_part(whole, scratch / f"part-{count}", count)
        peak = run(sys.executable, "-c", code, model, pack, scratch / f"features-{count}", watch="process").peak_bytes
        ratio = peak / 1e6 / rows[0].value if rows else None
        rows.append(Row(f"Memory with {count:,} samples", peak / 1e6, "MB", ratio, f"at {SMALL_SIDE} pixels"))
    return rows


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__)
    parser.add_argument("source", metavar="SOURCE", type=absolute)
    parser.add_argument("--model", default="facebook/dinov2-small", help="a name on the hub, or tiny (%(default)s)")
    parser.add_argument("--images", type=int, default=300, help="for the times (300)")
    parser.add_argument("--side", type=int, default=224, help="to which those are resized (224)")
    parser.add_argument("--most-images", type=int, default=10_000, help="for the memory (10,000)")
    args = parser.parse_args(argv)
    with scratch_folder(args.work) as scratch:
        shrinkpack.pack(args.source, whole := scratch / "whole", size=32, channels=3, quiet=True)
        rows = _speed_rows(whole, scratch, args.model, args.images, args.side)
        rows += _memory_rows(whole, scratch, args.model, args.most_images)
    Report(args.work).publish(Table("precompute", f"Precomputing with {args.model}", rows, "Ratio"))


if __name__ == "__main__":
    main()
