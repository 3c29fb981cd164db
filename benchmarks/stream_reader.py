"""`python -m benchmarks.stream_reader NAME CASE write|read ...`: one contender's process in the streaming benchmark.

LitData has chunks of about its usual 64 MB. They are cut so that its workers share none, since it reads a shared one
far more slowly. Each dense image is given to it as bytes, and read without workers, which is its quickest way. Photos
are read as in the photos benchmark, with a worker for each core.
"""

import json
import os
import sys
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness.cores import CORES
from benchmarks.photo_loaders.recipe import BATCH, CROP, MEAN, STD, normalised

SIDE = 64  # of the dense images
BATCHES = {"dense": 256, "encoded": BATCH}
_CHUNK_ROWS = {"dense": 4608, "encoded": 3072}


def _ours(case: str, url: str, cache: str, limit: int) -> Iterable[Any]:
    import shrinkpack

    augment = f"RandomResizedCrop({CROP}), RandomHorizontalFlip()" if case == "encoded" else None
    options = {"shuffle": "shards", "augment": augment, "normalize": (MEAN, STD), "device": "cpu"}
    return shrinkpack.Loader(url, batch_size=BATCHES[case], cache_dir=cache, cache_size=limit, **options)


def _dense_sample(sample: Any) -> tuple[torch.Tensor, int]:
    return torch.frombuffer(bytearray(sample[0]), dtype=torch.uint8).view(3, SIDE, SIDE), sample[1]


def _litdata(case: str, url: str, cache: str, limit: int) -> Iterable[Any]:
    import litdata

    from benchmarks.photo_loaders.litdata import augmented

    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no setting for that
    torch.set_num_threads(1 if case == "encoded" else CORES)
    transform = augmented if case == "encoded" else _dense_sample
    data = litdata.StreamingDataset(url, cache_dir=cache, max_cache_size=limit, shuffle=True, transform=transform)
    loader = litdata.StreamingDataLoader(data, batch_size=BATCHES[case], num_workers=CORES * (case == "encoded"))
    return ((normalised(images), labels) for images, labels in loader)


def _row_of(tensors: dict[str, torch.Tensor], row: int) -> tuple[bytes, int]:
    offsets = tensors.get("image_offsets")
    image = tensors["image"][row] if offsets is None else tensors["image"][offsets[row] : offsets[row + 1]]
    return image.numpy().tobytes(), int(tensors["label"][row])


def _rows_of(path: str) -> Iterable[tuple[bytes, int]]:
    tensors = torch.load(path, mmap=True)
    yield from map(partial(_row_of, tensors), range(len(tensors["label"])))


def _write_litdata(case: str, pack: Path, out: Path) -> None:
    """The very rows of the pack."""
    import litdata

    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = f"{out}-cache"
    os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = f"{out}-data-cache"
    paths = [str(path) for path in pack.glob("shards/*.pt")]

    def rows(number: int) -> Iterable[tuple[bytes, int]]:
        yield from _rows_of(paths[number])

    options = {"chunk_size": _CHUNK_ROWS[case], "num_workers": 1, "start_method": "fork", "verbose": False}
    litdata.optimize(rows, list(range(len(paths))), str(out), **options)


if __name__ == "__main__":
    name, case, action, *arguments = sys.argv[1:]
    if action == "write":
        _write_litdata(case, *map(Path, arguments))
        sys.exit()
    # Importing is no part of the wait for the first batch.
    for module in (
        ("shrinkpack.loading.loader", "s3fs") if name == "ours" else ("benchmarks.photo_loaders.litdata", "boto3")
    ):
        __import__(module)
    url, cache, limit = arguments
    start = time.perf_counter()
    batches = iter((_ours if name == "ours" else _litdata)(case, url, cache, int(limit)))
    samples, first = len(next(batches)[0]), time.perf_counter() - start
    samples += sum(len(images) for images, _ in batches)
    print(json.dumps([first, time.perf_counter() - start, samples]))
