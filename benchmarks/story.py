"""The whole story at full size: 57,000 gray 1000x1000 PNG files to 32x32, kept fresh, and trained on.

The commands are timed as whole processes: the first pack, a pack with nothing to do beside a bare Python process that
walks the tree and stats every file, and a refresh that bakes in new jitter. Then one epoch of a small network is
trained on the CPU, from the pack and from the raw files (ImageFolder + Resize in a DataLoader on all cores).

The tree is hard links to 10,000 distinct files. Each link is decoded like any other file, but all of them fit in the
page cache, so a real tree of this size would wait longer for its disk in the first pack and in the raw epoch.
"""

import json
import math
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from torchvision import transforms
from torchvision.datasets import ImageFolder

import shrinkpack
from benchmarks.data import STORY_IMAGES
from benchmarks.harness.epochs import Opener
from benchmarks.harness.folders import bytes_in, scratch_folder, warm
from benchmarks.harness.options import parser_for
from benchmarks.harness.processes import Run, median_run, run, run_shrinkpack
from benchmarks.harness.report import Report, Row, Table
from benchmarks.harness.threads import BESIDE_WORKERS, torch_threads
from benchmarks.network import Trainer
from benchmarks.recipe import JITTER, on_all_cores
from benchmarks.trees import CLASSES, GRAY

SIZE = 32
BATCH = 256
REFRESH = "Refresh with new jitter"
PACK_EPOCH = "An epoch from the pack"
_WALK = "import os, sys; [os.stat(os.path.join(d, n)) for d, _, names in os.walk(sys.argv[1]) for n in names]"


def _pack(source: Path, out: Path, *options: object, decoded: int, changed: bool) -> Run:
    """A time means nothing unless the run did the work that its row names."""
    result = run_shrinkpack("pack", source, out, "--json", *options)
    summary = json.loads(result.stdout)
    if (summary["decoded"], summary["changed"]) != (decoded, changed):
        raise RuntimeError(f"expected {decoded=} and {changed=}, but pack reported {summary}")
    return result


def _command_rows(source: Path, out: Path, count: int, repeats: int) -> list[Row]:
    pack = partial(_pack, source, out)
    first = pack("--size", SIZE, decoded=count, changed=True).seconds
    raw_bytes, packed_bytes = bytes_in(source), bytes_in(out)
    walk = median_run(repeats, partial(run, sys.executable, "-c", _WALK, source)).seconds
    idle = median_run(repeats, partial(pack, decoded=0, changed=False)).seconds
    jitter = ("--augment", f"ColorJitter({JITTER}, {JITTER})", "--seed", "auto")
    refresh = median_run(repeats, partial(pack, *jitter, decoded=0, changed=True)).seconds
    return [
        Row("First pack", first, "s", note=f"{count / first:,.0f} images a second"),
        Row("Bare walk and stat", walk, "s"),
        Row("Pack with nothing to do", idle, "s", idle / walk, note="÷ the bare walk"),
        Row(REFRESH, refresh, "s", first / refresh, note="faster than the first pack"),
        Row("The raw files", raw_bytes / 1e6, "MB"),
        Row("The first pack on disk", packed_bytes / 1e6, "MB", raw_bytes / packed_bytes, note="smaller"),
        Row("The pack after refreshing", bytes_in(out) / 1e6, "MB", note="with clean rows and kept generations"),
    ]


def _epoch_seconds(open_loader: Opener, count: int) -> float:
    trainer = Trainer(1, CLASSES, math.ceil(count / BATCH))
    start = time.perf_counter()
    trainer.epoch(open_loader())
    return time.perf_counter() - start


def _epoch_rows(source: Path, out: Path, count: int) -> list[Row]:
    shrink = transforms.Compose([transforms.Grayscale(), transforms.Resize((SIZE, SIZE)), transforms.ToTensor()])
    packed = _epoch_seconds(partial(shrinkpack.Loader, out, batch_size=BATCH, shuffle=True, device="cpu"), count)
    with torch_threads(BESIDE_WORKERS):
        raw = _epoch_seconds(lambda: on_all_cores(ImageFolder(source, shrink), BATCH), count)
    return [Row("An epoch from the raw files", raw, "s"), Row(PACK_EPOCH, packed, "s", raw / packed, note="faster")]


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("--images", type=int, default=STORY_IMAGES, help="in the tree (57,000)")
    args = parser.parse_args(argv)
    report, source = Report(args.work), GRAY.tree(args.work, args.images)
    warm(source)
    with scratch_folder(args.work) as scratch:
        out, what = scratch / "pack", f"{GRAY.describe(args.images)} to {SIZE}x{SIZE}"
        rows = _command_rows(source, out, args.images, args.repeats)
        report.publish(Table("story-commands", f"Packing and refreshing {what}", rows, "Ratio"))
        report.publish(Table("story-training", f"Training on {what}", _epoch_rows(source, out, args.images), "Ratio"))


if __name__ == "__main__":
    main()
