"""A manifest as JSON. Reading it back is in manifest.py, which is all that training imports."""

import json
from collections.abc import Mapping
from typing import Any

from shrinkpack.fields import Field
from shrinkpack.store.manifest import Manifest, Shard, Split, checksum_of_values


def manifest_bytes(manifest: Manifest) -> bytes:
    image = manifest.stats["image"]
    document = {
        "format": "shrinkpack",
        "format_version": manifest.format_version,
        "tool_version": manifest.tool_version,
        "generation": manifest.generation,
        "created": manifest.created,
        "count": manifest.count,
        "classes": manifest.classes,
        "mean": image.mean,
        "std": image.std,
        "pair_stats": {name: stats._asdict() for name, stats in manifest.stats.items() if name != "image"},
        "ignore_index": manifest.ignore_index,
        "recipe": manifest.recipe,
        "pixels": manifest.pixels,
        "state": manifest.state,
        "skipped": manifest.skipped._asdict() if manifest.skipped else None,
        **({"columns": manifest.columns} if manifest.columns else {}),
        **({"boxes": manifest.boxes._asdict()} if manifest.boxes else {}),
        **({"source": manifest.source} if manifest.source else {}),
        "splits": {name: _split_to_json(split) for name, split in manifest.splits.items()},
    }
    return json.dumps({**document, "checksum": checksum_of_values(document)}, indent=1).encode() + b"\n"


def _split_to_json(split: Split) -> dict[str, Any]:
    entry = {"count": split.count, "class_counts": split.class_counts, "fields": fields_to_json(split.fields)}
    if split.clean_fields:
        entry["clean_fields"] = fields_to_json(split.clean_fields)
    return {**entry, "shards": [shard_to_json(shard) for shard in split.shards]}


def shard_to_json(shard: Shard) -> dict[str, Any]:
    first, *others = shard.variants
    entry = {"count": shard.count, **first._asdict(), "key": shard.key, "rows": shard.rows._asdict()}
    if others:
        entry["copies"] = [blob._asdict() for blob in others]
    if shard.clean:
        entry["clean"] = shard.clean._asdict()
    return entry


def fields_to_json(fields: Mapping[str, Field]) -> list[dict[str, Any]]:
    # A list, because the order matters and tools that rewrite JSON sort keys.
    encodings = {name: {"encoding": spec.encoding} if spec.encoding else {} for name, spec in fields.items()}
    return [{"name": name, **spec._asdict(), **encodings[name]} for name, spec in fields.items()]
