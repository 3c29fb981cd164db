"""Writing and checking the immutable files under shards/."""

import os
import re
from collections.abc import Iterable, Sequence
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from shrinkpack.errors import PackError
from shrinkpack.store.manifest import Blob, Manifest
from shrinkpack.store.place import Place

# Pruning deletes nothing that is named otherwise.
OURS = re.compile(r"shards/(shard-[0-9a-f]{32}(-[0-9a-f]{8})?\.pt|(rows|skipped)-[0-9a-f]{32}(-[0-9a-f]{8})?\.json)")


def write_blob(place: Place, kind: str, parts: Sequence[Any], sound: Iterable[Blob] = ()) -> Blob:
    """Store buffers as a "shard", "rows" or "skipped" file that is named by its content.

    If one of the `sound` files, which the pack already holds, has this content, that is the result.
    """
    digest = sha256()
    for part in parts:
        digest.update(part)
    if same := next((blob for blob in sound if blob.sha256 == digest.hexdigest()), None):
        return same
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


def sound_content(place: Place, blob: Blob) -> Any:
    if (content := read_sound(place, blob)) is None:
        raise PackError(damage(place.label, blob, "it is missing, or its checksum does not match the manifest"))
    return content


def incomplete(place: Place, manifest: Manifest) -> set[Blob]:
    """The files of a generation that are missing or of the wrong size. One listing tells, and nothing is read."""
    sizes = {name: stat.size for name, stat in place.list("shards").items()}
    return {blob for blob in manifest.blobs() if sizes.get(blob.path) != blob.bytes}


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def damage(label: str, blob: Blob, cause: str) -> str:
    """The message for a file of a pack that is not as the manifest says."""
    return f"{label}/{blob.path}: {cause}. Rebuild it with: shrinkpack pack SRC {label} --repair"
