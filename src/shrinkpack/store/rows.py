"""The per-sample facts that live beside a shard. Strings inside it would make it slow to open and its bytes unstable."""

import json
from dataclasses import asdict, dataclass
from hashlib import sha256
from typing import Any

from shrinkpack.errors import PackError, Skip
from shrinkpack.store.manifest import Blob


@dataclass(frozen=True)
class Rows:
    ids: list[str]
    groups: list[str | None] | None  # None when no sample has a group
    # The rest serves the next `pack`: which rows it may copy, and what they were before they were made alike.
    keys: str  # 32 hex digits a row
    forms: list[Any]
    form_of_row: list[int]
    moments: dict[str, Any]

    def to_bytes(self) -> bytes:
        return json.dumps(vars(self), separators=(",", ":")).encode()


def parse_rows(data: bytes, blob: Blob, label: str) -> Rows:
    """`label` names the pack in messages."""
    document = json.loads(_checked(data, blob, label))
    return Rows(**{name: document[name] for name in Rows.__dataclass_fields__})


@dataclass(frozen=True)
class Skipped:
    """The samples that a generation left out. `retry` is set if any cause may pass by itself, such as a timeout."""

    samples: list[Skip]
    retry: bool

    def to_bytes(self) -> bytes:
        return json.dumps({**asdict(self), "samples": [skip._asdict() for skip in self.samples]}, indent=1).encode()


def parse_skipped(data: bytes, blob: Blob, label: str) -> Skipped:
    document = json.loads(_checked(data, blob, label))
    return Skipped([Skip(entry["path"], entry["reason"]) for entry in document["samples"]], document["retry"])


def damage(label: str, blob: Blob, cause: str) -> str:
    """The message for a file of a pack that is not as the manifest says."""
    return f"{label}/{blob.path}: {cause}. Rebuild it with: shrinkpack pack SRC {label} --repair"


def _checked(data: bytes, blob: Blob, label: str) -> bytes:
    if sha256(data).hexdigest() != blob.sha256:
        raise PackError(damage(label, blob, "its checksum does not match the manifest"))
    return data
