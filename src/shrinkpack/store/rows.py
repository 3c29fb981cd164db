"""The per-sample facts that live beside a shard. Inside it, strings would slow opening and unsettle the bytes."""

import json
from dataclasses import asdict, dataclass
from hashlib import sha256
from typing import Any

from shrinkpack.errors import PackError, Skip
from shrinkpack.store.blobs import damage, sound_content
from shrinkpack.store.manifest import Blob
from shrinkpack.store.place import Place


@dataclass(frozen=True)
class Rows:
    ids: list[str]
    groups: list[str | None] | None  # None when no sample has a group
    # The rest serves the next `pack`: which rows it may copy, and what they were before they were made alike.
    keys: str  # 32 hex digits a row
    labels: list[int]  # the class index, or else a checksum of the label
    forms: list[Any]
    form_of_row: list[int]
    moments: dict[str, Any]

    def to_bytes(self) -> bytes:
        return json.dumps(vars(self), separators=(",", ":")).encode()


def parse_rows(data: bytes, blob: Blob, label: str) -> Rows:
    """`label` names the pack in messages."""
    if sha256(data).hexdigest() != blob.sha256:
        raise PackError(damage(label, blob, "its checksum does not match the manifest"))
    document = json.loads(data)
    return Rows(**{name: document[name] for name in Rows.__dataclass_fields__})


def read_rows(place: Place, blob: Blob) -> Rows:
    try:
        return parse_rows(place.read(blob.path), blob, place.label)
    except FileNotFoundError:
        raise PackError(damage(place.label, blob, "the file is missing")) from None


@dataclass(frozen=True)
class Skipped:
    """The samples that a generation left out. `retry` is set if any cause may pass by itself, such as a timeout."""

    samples: list[Skip]
    retry: bool
    keys: list[str]  # of those that failed to decode, and would again

    def to_bytes(self) -> bytes:
        return json.dumps({**asdict(self), "samples": [skip._asdict() for skip in self.samples]}, indent=1).encode()


def read_skipped(place: Place, blob: Blob | None) -> Skipped:
    if blob is None:
        return Skipped([], False, [])
    document = json.loads(bytes(sound_content(place, blob)))
    return Skipped([Skip(**entry) for entry in document["samples"]], document["retry"], document["keys"])
