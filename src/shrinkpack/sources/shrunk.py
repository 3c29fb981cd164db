"""The index that `shrink` leaves in its output: which files are its own, and what they came from."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shrinkpack.errors import DataError
from shrinkpack.sources.tree import SHRINK_INDEX

_VERSION = 1


class Output(NamedTuple):
    origin: str  # the id that it was first made from
    below: int  # as in Sample
    key: str = ""  # of the source and the options; empty until the file has been written
    stamp: str = ""  # of the file as written


@dataclass
class ShrinkIndex:
    finished: bool = False
    outputs: dict[str, Output] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)  # made for classes with no image
    table: bool = False  # metadata.jsonl is ours
    pixels: list[dict[str, Any]] = field(default_factory=list)
    defaults: dict[str, Any] = field(default_factory=dict)  # options with which `pack` gets the same labels

    def to_bytes(self) -> bytes:
        return json.dumps({"version": _VERSION, **vars(self)}, separators=(",", ":")).encode()


def parse_index(data: bytes, label: str) -> ShrinkIndex:
    try:
        document = json.loads(data)
        if document.pop("version") > _VERSION:
            raise DataError(f"{label}: this tree was written by a newer shrinkpack. Upgrade.")
        index = ShrinkIndex(**document)
        index.outputs = {name: Output(*entry) for name, entry in document["outputs"].items()}
        if any(name.startswith("/") or ".." in name.split("/") for name in (*index.outputs, *index.folders)):
            raise ValueError("a path leads outside")
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise DataError(f"{label}/{SHRINK_INDEX}: the index is damaged. Delete {label} and shrink again.") from None
    return index
