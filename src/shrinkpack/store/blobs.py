"""Writing and checking the immutable files under shards/."""

import os
import re
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from shrinkpack.store.manifest import Blob
from shrinkpack.store.place import Place

# Pruning deletes nothing that is named otherwise.
OURS = re.compile(r"shards/(shard-[0-9a-f]{32}(-[0-9a-f]{8})?\.pt|(rows|skipped)-[0-9a-f]{32}(-[0-9a-f]{8})?\.json)")


def write_blob(place: Place, kind: str, parts: Sequence[Any]) -> Blob:
    """Store buffers as a "shard", "rows" or "skipped" file that is named by its content."""
    digest = sha256()
    for part in parts:
        digest.update(part)
    # With no lock, a name must never be used twice: another run may be about to delete the old file of that name.
    suffix = "" if place.is_local else f"-{os.urandom(4).hex()}"
    path = f"shards/{kind}-{digest.hexdigest()[:32]}{suffix}.{'pt' if kind == 'shard' else 'json'}"
    blob = Blob(path, digest.hexdigest(), sum(map(len, parts)))
    if not place.is_local or read_sound(place, blob) is None:
        place.write(path, parts)
    return blob


def read_sound(place: Place, blob: Blob) -> Any | None:
    """A file's content as a buffer, or None if it is missing or fails its checksum."""
    try:
        content = place.view(blob.path)
    except FileNotFoundError:
        return None
    return content if len(content) == blob.bytes and sha256(content).hexdigest() == blob.sha256 else None
