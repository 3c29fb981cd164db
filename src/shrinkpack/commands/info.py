"""The info command."""

from typing import Any

from shrinkpack.options import Options
from shrinkpack.results import InfoResult, Progress
from shrinkpack.store import open_storage
from shrinkpack.store.locations import pack_folder
from shrinkpack.store.manifest import Manifest, Split, read_manifest
from shrinkpack.store.publish import pins, readable_records
from shrinkpack.store.upkeep import read_upkeep


def info(pack: str, options: Options, progress: Progress) -> InfoResult:
    storage = open_storage(pack_folder(pack), options.storage_options)
    manifest, newest = read_manifest(storage, options.generation), read_manifest(storage)
    behind = sorted(readable_records(storage).items(), reverse=True)
    kept = [newest, *(old for number, old in behind if number < newest.generation)]
    pinned, upkeep = pins(storage), read_upkeep(storage, manifest)
    return InfoResult(
        pack=storage.label,
        format_version=manifest.format_version,
        tool_version=manifest.tool_version,
        generation=manifest.generation,
        created=manifest.created,
        samples=manifest.count,
        bytes=manifest.nbytes,
        classes=list(manifest.classes),
        splits={name: _describe(split, manifest) for name, split in manifest.splits.items()},
        mean=list(manifest.stats["image"].mean),
        std=list(manifest.stats["image"].std),
        columns=manifest.columns,
        recipe=upkeep.recipe,
        skipped=upkeep.skipped.samples,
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


def _describe(split: Split, manifest: Manifest) -> dict[str, Any]:
    return {
        "count": split.count,
        "shards": len(split.shards),
        "copies": split.copies,
        "fields": {
            name: {"dtype": f.dtype, "shape": list(f.shape)} | ({"encoding": f.encoding} if f.encoding else {})
            for name, f in split.fields.items()
        },
        "classes": dict(zip(manifest.classes, split.class_counts, strict=False)),
    }
