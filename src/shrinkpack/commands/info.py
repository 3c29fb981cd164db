"""The `info` command describes a pack and lists its generations."""

from collections import Counter
from typing import Any

from shrinkpack.options import Options
from shrinkpack.options.recipe import absolute_path
from shrinkpack.results import InfoResult, Progress
from shrinkpack.store import open_storage
from shrinkpack.store.blobs import read_sound
from shrinkpack.store.last_run import read_last_run
from shrinkpack.store.manifest import Manifest, Split, read_manifest
from shrinkpack.store.publish import pins, readable_records
from shrinkpack.store.storage import Storage

# So much of a split's masks is counted. Shards are random samples, so the first ones speak for the rest.
_MOST_BYTES, _MOST_FETCHED_BYTES, _MOST_DECODED = 2 << 30, 256 << 20, 5000


def info(pack: str, options: Options, progress: Progress) -> InfoResult:
    storage = open_storage(pack, options.storage_options)
    manifest = read_manifest(storage, options.generation)
    newest = read_manifest(storage)
    behind = sorted(readable_records(storage).items(), reverse=True)
    kept = [newest, *(old for number, old in behind if number < newest.generation)]
    pinned = pins(storage)
    last_run = read_last_run(storage, manifest)
    return InfoResult(
        pack=storage.label,
        format_version=manifest.format_version,
        tool_version=manifest.tool_version,
        generation=manifest.generation,
        created=manifest.created,
        samples=manifest.count,
        bytes=manifest.nbytes,
        classes=list(manifest.classes),
        splits={name: _describe(storage, split, manifest) for name, split in manifest.splits.items()},
        mean=list(manifest.stats["image"].mean),
        std=list(manifest.stats["image"].std),
        columns=manifest.columns,
        boxes=manifest.boxes and manifest.boxes._asdict(),
        precomputed=manifest.precomputed.arguments if manifest.precomputed else None,
        source=[absolute_path(name, storage.label) for name in last_run.source],
        recipe=last_run.recipe,
        skipped=last_run.skipped.samples,
        generations=[
            {
                "generation": entry.generation,
                "created": entry.created,
                "samples": entry.count,
                "bytes": entry.nbytes,
                "seed": entry.recipe.get("seed") if entry.recipe.get("augment") else None,
                "current": entry is newest,
                "pinned": entry.generation in pinned,
            }
            for entry in kept
        ],
    )


def _describe(storage: Storage, split: Split, manifest: Manifest) -> dict[str, Any]:
    return {
        "count": split.count,
        "shards": len(split.shards),
        "copies": split.copies,
        "fields": {
            name: {"dtype": f.dtype, "shape": list(f.shape)} | ({"encoding": f.encoding} if f.encoding else {})
            for name, f in split.fields.items()
        },
        "classes": dict(zip(manifest.classes, split.class_counts, strict=False)),
        **_mask_ids(storage, split),
    }


def _mask_ids(storage: Storage, split: Split) -> dict[str, Any]:
    """Count the pixels and the masks that have each id.

    Return nothing if a shard is damaged, which `verify` reports.
    """
    if "mask" not in split.fields:
        return {}
    import numpy as np

    from shrinkpack.store.shard import shard_arrays

    pixels, masks = Counter[int](), Counter[int]()
    counted = 0
    budget = _MOST_BYTES if storage.is_local else _MOST_FETCHED_BYTES
    for shard in split.shards:
        if budget <= 0 or (split.fields["mask"].encoding and counted >= _MOST_DECODED):
            break
        if (content := read_sound(storage, shard.variants[0])) is None:
            return {}
        rows = shard_arrays(content, split.fields_of(shard), shard.count)["mask"]
        for mask in map(rows.__getitem__, range(shard.count)):
            if mask.dtype == np.uint8:  # Counting is quicker than sorting.
                counts = np.bincount(mask.reshape(-1))
                ids = np.flatnonzero(counts)
                counts = counts[ids]
            else:
                ids, counts = np.unique(mask, return_counts=True)
            pixels.update(dict(zip(ids.tolist(), counts.tolist(), strict=True)))
            masks.update(ids.tolist())
        counted += shard.count
        budget -= len(content)
    return {
        "mask_ids": {str(id): {"pixels": pixels[id], "masks": masks[id]} for id in sorted(masks)},
        "masks_counted": counted,
    }
