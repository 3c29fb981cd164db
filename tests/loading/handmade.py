"""Packs written straight through the store, so that a test chooses the shards, the copies and the generations."""

from itertools import pairwise

import numpy as np
import torch

from shrinkpack.fields import Field
from shrinkpack.store import open_storage
from shrinkpack.store.blobs import RowList, write_blob
from shrinkpack.store.manifest import Manifest, Shard, Split, Stats
from shrinkpack.store.publish import next_generation, prune, publish, read_head
from shrinkpack.store.shard import shard_parts

PLACEMENTS = ("device", "host", "disk")
AUGMENT = "RandomCrop(8, padding=2), RandomHorizontalFlip(), ColorJitter(0.3, 0.3)"


def labelled(count=50, shape=(3, 8, 8), seed=0):
    rng = np.random.default_rng(seed)
    return {"image": rng.integers(0, 256, (count, *shape), dtype=np.uint8), "label": np.arange(count) % 3}


def stats_of(array):
    values = array.real.astype(float) / {"uint8": 255, "uint16": 65535}.get(array.dtype.name, 1)
    values = values.swapaxes(0, 1).reshape(array.shape[1], -1) if array.ndim == 4 else values.reshape(1, -1)
    return Stats(tuple(values.mean(1).tolist()), tuple(values.std(1).tolist()))


def write_pack(path, *copies, shards=3, keep=None, groups=None, classes=("a", "b", "c"), splits=("train",)):
    """Publish a generation in which each split holds these arrays: one dict, or one for each baked copy."""
    path.mkdir(exist_ok=True)
    storage, arrays = open_storage(path), copies[0]
    fields = {
        name: Field(
            name if name in ("label", "mask") else "image" if a.ndim == 4 else "array", a.dtype.name, a.shape[1:]
        )
        for name, a in arrays.items()
    }
    written = []
    for start, stop in pairwise(np.linspace(0, len(arrays["image"]), shards + 1).astype(int).tolist()):
        parts = [shard_parts({name: a[start:stop] for name, a in copy.items()}) for copy in copies]
        facts = dict.fromkeys(RowList.__dataclass_fields__)  # the rest serves only the next `pack`
        facts.update(ids=[f"{row}.png" for row in range(start, stop)], groups=groups and groups[start:stop])
        variants = tuple(write_blob(storage, "shard", part) for part in parts)
        written.append(Shard(stop - start, variants, write_blob(storage, "rows", [RowList(**facts).to_bytes()])))
    stats = {name: stats_of(arrays[name]) for name, field in fields.items() if field.kind in ("image", "array")}
    head = read_head(storage)
    splits = dict.fromkeys(splits, Split(fields, tuple(written)))
    publish(storage, head, Manifest(next_generation(storage, head), tuple(classes), splits, stats))
    prune(storage, keep)
    return path


def set_blocks(monkeypatch, values):
    """Makes the blocks of every back end hold about this many values."""
    for constant in ("cpu._BLOCK", "cuda._BLOCK", "torch._CPU_BLOCK", "torch._ACCELERATOR_BLOCK"):
        monkeypatch.setattr(f"shrinkpack.loading.backends.{constant}", values)


def joined(batches):
    """Each field of some batches as one tensor."""
    return [torch.cat(column) for column in zip(*batches, strict=True)]


def same(left, right):
    """Whether two runs of batches are equal to the bit. Empty runs prove nothing, and so are not."""
    left, right = list(left), list(right)
    return 0 < len(left) == len(right) and all(
        a.dtype == b.dtype and torch.equal(a.cpu(), b.cpu())
        for one, other in zip(left, right, strict=True)
        for a, b in zip(one, other, strict=True)
    )


def visited(loader):
    """The rows of one pass of a loader whose last field is the index."""
    return [row for batch in loader for row in batch[-1].tolist()]
