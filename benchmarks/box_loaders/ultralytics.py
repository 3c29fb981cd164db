"""Ultralytics' training loader with its default augmentation and a worker a core, from files or with `cache="ram"`.

`python -m benchmarks.box_loaders.ultralytics ROOT files|ram SECONDS` prints its timing.
"""

import json
import sys
from functools import partial
from pathlib import Path

from ultralytics.cfg import get_cfg
from ultralytics.data.build import build_dataloader, build_yolo_dataset

from benchmarks.box_loaders import BATCH, CLASSES, SIDE
from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Batches, time_epochs
from benchmarks.loaders.job import Epochs


def open_loader(root: Path, cache: str) -> Batches:
    # Where Albumentations is installed it would add some of that library's steps, which our pipeline does not have.
    settings = get_cfg(overrides={"imgsz": SIDE, "cache": cache == "ram" and cache, "augmentations": []})
    about = {"names": {number: str(number) for number in range(CLASSES)}, "nc": CLASSES, "channels": 3}
    data = build_yolo_dataset(settings, str(root / "images/train"), BATCH, about)
    loader = build_dataloader(data, BATCH, CORES, device="cpu")
    return Epochs(lambda: ((batch["img"], batch["bboxes"]) for batch in loader))


if __name__ == "__main__":
    root, cache, seconds = sys.argv[1:]
    print(json.dumps(time_epochs(partial(open_loader, Path(root), cache), float(seconds))))
