"""The info and pin commands."""

from typing import Any

from shrinkpack.options import Options
from shrinkpack.pipeline.results import InfoResult, PinResult
from shrinkpack.store.generation import open_pack_place
from shrinkpack.store.history import pin_name, pins, read_manifest, readable_records
from shrinkpack.store.manifest import FORMAT_VERSION, Manifest, Split
from shrinkpack.store.rows import read_skipped


def run_info(pack: str, options: Options) -> InfoResult:
    place = open_pack_place(pack, options.storage_options)
    manifest, newest = read_manifest(place, options.generation), read_manifest(place)
    behind = sorted(readable_records(place).items(), reverse=True)
    kept = [newest, *(old for number, old in behind if number < newest.generation)]
    pinned = pins(place)
    return InfoResult(
        pack=place.label,
        format_version=FORMAT_VERSION,
        tool_version=manifest.tool_version,
        generation=manifest.generation,
        created=manifest.created,
        samples=manifest.count,
        bytes=manifest.nbytes,
        classes=list(manifest.classes),
        splits={name: _describe(split, manifest) for name, split in manifest.splits.items()},
        mean=list(manifest.stats["image"].mean),
        std=list(manifest.stats["image"].std),
        recipe=manifest.recipe,
        skipped=read_skipped(place, manifest.skipped).samples,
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


def run_pin(pack: str, options: Options) -> PinResult:
    place = open_pack_place(pack, options.storage_options)
    newest = read_manifest(place).generation
    number = options.generation or newest
    with place.lock(options.wait):  # so that no pruning is under way
        if options.remove:
            place.delete([pin_name(number)])
        else:
            read_manifest(place, number)
            place.write(pin_name(number), [])
    return PinResult(pack=place.label, generation=number, pinned=not options.remove)


def _describe(split: Split, manifest: Manifest) -> dict[str, Any]:
    return {
        "count": split.count,
        "shards": len(split.shards),
        "copies": split.copies,
        "fields": {name: {"dtype": field.dtype, "shape": list(field.shape)} for name, field in split.fields.items()},
        "classes": dict(zip(manifest.classes, split.class_counts, strict=False)),
    }
