"""Time epochs with boxes at 640 pixels beside torchvision and Ultralytics, and the packing of a file of COCO's size.

The photos are drawn, of 640x480 or 480x640, with seven boxes each on average. Everybody gives shuffled uint8 batches of
16. Each peer's set-up is the docstring of its file in benchmarks/box_loaders, and the peers always work on the CPU.
"""

import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import shrinkpack
from benchmarks.box_loaders import BATCH, CLASSES, SIDE, torchvision
from benchmarks.harness.contenders import Contender
from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Opener, Timing, time_epochs
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import parser_for
from benchmarks.harness.processes import run, run_shrinkpack
from benchmarks.harness.report import OURS, Report, Row, Table, in_turns
from benchmarks.harness.threads import torch_threads
from benchmarks.trees import SCENE, TINY

PLAIN = f"Resize(({SIDE}, {SIDE})), RandomHorizontalFlip(), ColorJitter(0.4, 0.4, 0.4)"
MOSAIC = (  # The amounts are Ultralytics' defaults.
    f"Mosaic({SIDE}), RandomAffine(0, (0.1, 0.1), (0.5, 1.5), interpolation='bilinear', fill=114), "
    "ColorJitter(0.4, 0, 0.7, 0.015), RandomHorizontalFlip(), SanitizeBoundingBoxes(2, min_visibility=0.1)"
)
ULTRALYTICS = Contender("ultralytics", "Ultralytics")
_BOXES_AN_IMAGE = 7.27  # COCO's train2017 has as many.
_OUTLINE = 58  # With this many numbers for each box, the file is as large as COCO's.


def _yolo_set(photos: Path, root: Path) -> Path:
    rng = np.random.default_rng(0)
    for folder in ("images/train", "labels/train"):
        (root / folder).mkdir(parents=True)
    for photo in sorted(photos.glob("*/*")):
        os.link(photo, root / "images/train" / photo.name)
        sizes = rng.uniform(0.05, 0.5, (1 + rng.poisson(_BOXES_AN_IMAGE - 1), 2))
        table = np.column_stack([rng.integers(CLASSES, size=len(sizes)), rng.uniform(sizes / 2, 1 - sizes / 2), sizes])
        np.savetxt(root / f"labels/train/{photo.stem}.txt", table, "%d %.6f %.6f %.6f %.6f")
    (root / "data.yaml").write_text(f"train: images/train\nnames: {[f'class{n}' for n in range(CLASSES)]}\n")
    return root


def _row(title: str, timing: Timing) -> Row:
    return Row(title, timing.epoch, "s", note=f"{timing.samples / timing.epoch:,.0f} images a second")


def _epoch(title: str, opener: Opener, seconds: float, threads: int = CORES) -> Row:
    with torch_threads(threads):
        return _row(title, time_epochs(opener, seconds))


def _ultralytics(root: Path, cache: str, seconds: float, python: Path) -> Row:
    settings = {"YOLO_CONFIG_DIR": str(root), "YOLO_OFFLINE": "1", "NO_ALBUMENTATIONS_UPDATE": "1"}
    done = run(python, "-m", "benchmarks.box_loaders.ultralytics", root, cache, seconds, environment=settings)
    return _row(ULTRALYTICS.title, Timing(*json.loads(done.stdout.splitlines()[-1])))


def _coco_file(tree: Path, path: Path) -> int:
    """Write a COCO file a record at a time, and return the number of its boxes."""
    rng, names = np.random.default_rng(0), sorted(file.relative_to(tree).as_posix() for file in tree.glob("*/*"))
    images = [{"id": at, "file_name": name, "height": 32, "width": 32} for at, name in enumerate(names)]
    categories = [{"id": number + 1, "name": f"class{number}"} for number in range(CLASSES)]
    count = round(len(names) * _BOXES_AN_IMAGE)
    with path.open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "categories": {json.dumps(categories)}, "annotations": [')
        for at in range(count):
            outline = rng.uniform(100, 640, _OUTLINE).round(2).tolist()
            box = {"bbox": rng.uniform(2, 15, 4).round(2).tolist(), "category_id": at % CLASSES + 1, "iscrowd": 0}
            record = {"segmentation": [outline], "image_id": int(rng.integers(len(names))), "id": at, **box}
            file.write("," * bool(at) + json.dumps(record, separators=(",", ":")))
        file.write("]}")
    return count


def _large_file(tree: Path, scratch: Path) -> Table:
    count = _coco_file(tree, path := scratch / "instances.json")
    done = run_shrinkpack("pack", tree, scratch / "large", "--size", 32, "--boxes", path, watch="tree")
    rows = [Row("Time", done.seconds, "s"), Row("Peak anonymous memory, with its workers", done.peak_bytes / 1e6, "MB")]
    return Table("detection-large", f"Packing {count:,} boxes from {path.stat().st_size / 1e6:,.0f} MB of JSON", rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("--images", type=int, default=1024, help="how many photos to use (1,024)")
    parser.add_argument("--annotated", type=int, default=118_287, help="tiny images in the large file, or 0 (118,287)")
    parser.add_argument("--seconds", type=float, default=3, help="the least that a turn lasts (3)")
    parser.add_argument("--device", default="cpu", help="where our batches are made (cpu)")
    args = parser.parse_args(argv)
    report = Report(args.work)

    def ours(title: str, pack: str, augment: str) -> Callable[[], Row]:
        options = {"batch_size": BATCH, "shuffle": True, "augment": augment, "dtype": None, "device": args.device}
        return partial(_epoch, title, partial(shrinkpack.Loader, scratch / pack, **options), args.seconds)

    def race(key: str, title: str, *turns: Callable[[], Row]) -> None:
        report.publish(Table(f"detection-{key}", title, in_turns(turns, args.repeats), "÷ the first"))

    with scratch_folder(args.work) as scratch:
        root = _yolo_set(SCENE.tree(args.work, args.images), scratch / "set")
        as_jpeg = {"size": SIDE, "fit": "long", "filter": "bilinear", "encode": "jpeg", "quiet": True}
        shrinkpack.pack(root, scratch / "jpeg", boxes=root / "data.yaml", **as_jpeg)
        shrinkpack.pack(root / "images/train", scratch / "bare", **as_jpeg)
        shrinkpack.pack(root, scratch / "dense", boxes=root / "data.yaml", size=SIDE, fit="pad", quiet=True)
        theirs = partial(_epoch, "torchvision", partial(torchvision.open_loader, root), args.seconds, 1)
        race("plain", "Resize, flip and jitter", ours(OURS, "jpeg", PLAIN), theirs)
        for pack, cache, title in (("jpeg", "files", "JPEG"), ("dense", "ram", "decoded pixels in memory")):
            theirs = partial(ULTRALYTICS.row, args.work, partial(_ultralytics, root, cache, args.seconds))
            race(cache, f"Mosaic, affine, colour and flip, from {title}", ours(OURS, pack, MOSAIC), theirs)
        for key, augment in (("plain", PLAIN), ("mosaic", MOSAIC)):
            turns = ours("Without boxes", "bare", augment), ours("With boxes", "jpeg", augment)
            race(f"cost-{key}", f"What boxes add: {key}", *turns)
        if args.annotated:
            report.publish(_large_file(TINY.tree(args.work, args.annotated), scratch))


if __name__ == "__main__":
    main()
