"""The immutable files under shards/ are written and checked here. Two kinds of them are JSON."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from shrinkpack.digests import KEY_BYTES
from shrinkpack.errors import PackError, Skip
from shrinkpack.store.checksums import is_noted, is_sound, note_read, note_written
from shrinkpack.store.locations import MANIFEST, LocalFolder
from shrinkpack.store.manifest import Blob, Manifest, damage
from shrinkpack.store.storage import Storage

# Pruning deletes nothing that is named otherwise.
OURS = re.compile(r"shards/(shard-[0-9a-f]{32}(-[0-9a-f]{8})?\.pt|(rows|skipped)-[0-9a-f]{32}(-[0-9a-f]{8})?\.json)")
IMAGE_ID = "image_id"  # This column has the ids that a COCO file gives its images.
BOX_AREAS = "box_areas"  # This column has the areas that it gives their objects, in the pixels of the originals.


def write_blob(storage: Storage, kind: str, parts: Sequence[Any], sound: Iterable[Blob] = ()) -> Blob:
    """Store buffers as a "shard", "rows" or "skipped" file that is named by its content.

    If one of the `sound` files, which the pack already holds, has this content, that is the result.
    """
    digest = sha256()
    for part in parts:
        digest.update(part)
    if same := next((blob for blob in sound if blob.sha256 == digest.hexdigest()), None):
        return same
    # With no lock, a name must never be used twice: another run may be about to delete the old file of that name.
    suffix = "" if storage.is_local else f"-{os.urandom(4).hex()}"
    path = f"shards/{kind}-{digest.hexdigest()[:32]}{suffix}.{'pt' if kind == 'shard' else 'json'}"
    blob = Blob(path, digest.hexdigest(), sum(map(len, parts)))
    if not storage.is_local or read_sound(storage, blob) is None:
        storage.write(path, parts)
        if isinstance(storage, LocalFolder):
            note_written(blob, storage.root / path)
    return blob


def read_sound(storage: Storage, blob: Blob) -> Any | None:
    """Return a file's content as a buffer, or None if it is missing or fails its checksum."""
    try:
        content = storage.view(blob.path)
    except FileNotFoundError:
        return None
    return content if len(content) == blob.bytes and sha256(content).hexdigest() == blob.sha256 else None


def sound_content(storage: Storage, blob: Blob) -> Any:
    if (content := read_sound(storage, blob)) is None:
        raise PackError(damage(storage.label, blob, "it is missing, or its checksum does not match the manifest"))
    return content


def incomplete(storage: Storage, manifest: Manifest) -> set[Blob]:
    """Return the files of a generation that are missing or of the wrong size, from one listing."""
    sizes = {name: stat.size for name, stat in storage.list("shards").items()}
    return {blob for blob in manifest.blobs() if sizes.get(blob.path) != blob.bytes}


def damaged_files(storage: Storage, manifest: Manifest) -> set[Blob]:
    """Return the files of a generation that are missing, of the wrong size, or fail their checksums.

    A local file is read only if its stamp has changed since this machine wrote or checked it. A store guards its own
    bytes, so an object is fetched, once, only if it is newer than the manifest.
    """
    stats = storage.list("shards")
    whole = {blob for blob in manifest.blobs() if blob.path in stats and stats[blob.path].size == blob.bytes}
    if isinstance(storage, LocalFolder):
        sound = {blob for blob in whole if is_sound(blob, storage.root / blob.path, trusts_writer=True)}
    else:
        published = head.modified if (head := storage.stat(MANIFEST)) else 0
        sound = {
            blob
            for blob in whole
            if stats[blob.path].modified <= published or _is_sound_object(storage, blob, stats[blob.path].stamp)
        }
    return set(manifest.blobs()) - sound


def _is_sound_object(storage: Storage, blob: Blob, stamp: bytes) -> bool:
    name = Path(storage.label, blob.path)
    if not is_noted(blob, name, stamp):
        if read_sound(storage, blob) is None:
            return False
        note_read(blob, name, stamp)
    return True


@dataclass(frozen=True)
class RowList:
    """This is the list of a shard's rows, with their ids, groups and columns."""

    ids: list[str]
    groups: list[str | None] | None  # None when no sample has a group
    # The rest serves the next `pack`: which rows it may copy, and what they were before they were made alike.
    keys: str  # 32 hex digits a row
    labels: list[int]  # the class index, or else a checksum of the label
    forms: list[Any]  # the distinct dtypes and shapes of the rows as decoded; the format fixes this name
    form_of_row: list[int]
    moments: dict[str, Any]
    columns: dict[str, list[Any]] | None = None  # those of --column
    originals: list[list[int]] | None = None  # with boxes: each source's upright height and width, and its orientation

    def row_keys(self) -> list[bytes]:
        joined = bytes.fromhex(self.keys)
        return [joined[start : start + KEY_BYTES] for start in range(0, len(joined), KEY_BYTES)]

    def to_bytes(self) -> bytes:
        document = {name: value for name, value in vars(self).items() if name not in ("columns", "originals") or value}
        return json.dumps(document, separators=(",", ":")).encode()


def parse_row_list(data: bytes, blob: Blob, label: str) -> RowList:
    """Check and parse a list of rows. `label` names the pack in messages."""
    if sha256(data).hexdigest() != blob.sha256:
        raise PackError(damage(label, blob, "its checksum does not match the manifest"))
    document = json.loads(data)
    return RowList(**{name: document[name] for name in RowList.__dataclass_fields__ if name in document})


def read_row_list(storage: Storage, blob: Blob) -> RowList:
    try:
        return parse_row_list(storage.read(blob.path), blob, storage.label)
    except FileNotFoundError:
        raise PackError(damage(storage.label, blob, "the file is missing")) from None


@dataclass(frozen=True)
class Skipped:
    """This lists the samples that a generation left out. `retry` says that a cause, such as a timeout, may pass."""

    samples: list[Skip]
    retry: bool
    keys: list[str]  # of those that failed to decode, and would again

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "samples": [skip._asdict() for skip in self.samples]}

    def to_bytes(self) -> bytes:
        return json.dumps(self.to_json(), indent=1).encode()

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Skipped":
        return cls([Skip(**entry) for entry in document["samples"]], document["retry"], document["keys"])


def read_skipped(storage: Storage, blob: Blob | None) -> Skipped:
    return Skipped.from_json(json.loads(bytes(sound_content(storage, blob)))) if blob else Skipped([], False, [])
