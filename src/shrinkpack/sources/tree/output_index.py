"""`shrink` and `export` leave an index in their output, which says which files are ours and how to read them back."""

import json
import os
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from shrinkpack.errors import DataError
from shrinkpack.options import Options
from shrinkpack.options.recipe import from_recipe
from shrinkpack.sources.listing import SHRINK_INDEX, Tree
from shrinkpack.store.storage import Storage

TABLE = "metadata.jsonl"  # In a CSV file, a spreadsheet would take a label for a number, a date or a formula.

# The work of these options is done once the table is written.
LABELLING = ("labels", "classes", "file_column", "label_column", "split_column", "group_by", "label_separator")

_VERSION = 1


class OutputFile(NamedTuple):
    """This is one of our files. All but its origin is empty until it has been written."""

    origin: str  # the id that `shrink` first made it from
    key: str = ""  # of the source and the options of `shrink`
    stamp: str = ""
    digest: str = ""  # of its content, for when the stamp has changed


@dataclass
class OutputIndex:
    """Each command keeps its index under a name of its own, so that neither takes over the other's files."""

    finished: bool = False
    outputs: dict[str, OutputFile] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)  # made for classes with no image
    pixels: list[dict[str, Any]] = field(default_factory=list)  # the steps that made the images from the originals
    given: dict[str, Any] = field(default_factory=dict)  # the LABELLING options that `shrink` had
    defaults: dict[str, Any] = field(default_factory=dict)  # the options with which `pack` gets the same samples

    def to_bytes(self) -> bytes:
        document = {"version": _VERSION, **vars(self), "outputs": dict(sorted(self.outputs.items()))}
        return json.dumps(document, separators=(",", ":")).encode()

    def origin(self, path: str) -> str:
        """Return the id that a file had before it was shrunk."""
        return (output.origin if (output := self.outputs.get(path)) else "") or path

    def adapt(self, options: Options, tree: Tree) -> Options:
        """Return the options for reading a shrunk tree. Those for its source still work, but none is needed."""
        blank = Options()
        repeated = {name for name, value in from_recipe(self.given, "").items() if getattr(options, name) == value}
        repeated -= {name for name in ("labels", "classes") if str(getattr(options, name)) in tree.listing.others}
        if options.labels is not None and "labels" not in repeated:
            return options
        options = replace(options, **{name: getattr(blank, name) for name in repeated})
        defaults = from_recipe(self.defaults, "")
        if options.label_from or options.target == "none":
            defaults = {name: value for name, value in defaults.items() if name not in ("classes", "target")}
        unset = {name: value for name, value in defaults.items() if getattr(options, name) == getattr(blank, name)}
        return replace(options, **unset)


def read_index(tree: Tree) -> OutputIndex:
    """Return the index of a tree that `shrink` has finished, or an empty one for a tree that it did not write."""
    if (data := tree.read(SHRINK_INDEX)) is None:
        return OutputIndex()
    index = _parse(data, tree.label, SHRINK_INDEX)
    if not index.finished:
        raise DataError(
            f"{tree.label}: this tree is unfinished: the shrink that writes it failed, was killed or is "
            "still running. Run that shrink again, then this command."
        )
    return index


def load_index(storage: Storage, name: str) -> OutputIndex | None:
    """Return the index of this name, finished or not, or None if there is none."""
    return _parse(storage.read(name), storage.label, name) if storage.stat(name) else None


def damaged_index(label: str, name: str) -> DataError:
    return DataError(f"{label}/{name}: the index is damaged. Write the images again, into an empty folder.")


def _parse(data: bytes, label: str, name: str) -> OutputIndex:
    try:
        document = _as_document(data)
        if document.pop("version") > _VERSION:
            raise DataError(f"{label}: this tree was written by a newer shrinkpack. Upgrade.")
        index = OutputIndex(**document)
        index.outputs = {path: OutputFile(*entry) for path, entry in document["outputs"].items()}
        if any(map(_leads_outside, (*index.outputs, *index.folders))):
            raise damaged_index(label, name)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise damaged_index(label, name) from None
    return index


def _as_document(data: bytes) -> dict[str, Any]:
    """Parse an index, in today's form or in one of the two that releases up to 1.2.0 wrote."""
    first, _, second = data.partition(b"\n")
    if second.startswith(b"{"):  # `export` wrote a line of options, or null while unfinished, and a line of digests.
        options, digests = json.loads(first), json.loads(second)
        outputs = {path: OutputFile("", digest=digest) for path, digest in digests.items()}
        return {"version": 1, "finished": options is not None, "outputs": outputs, "defaults": options or {}}
    document = json.loads(data)
    if document.pop("table", False):  # `shrink` had a flag for its table.
        document["outputs"][TABLE] = OutputFile("")
    return document


def _leads_outside(path: str) -> bool:
    parts = path.replace(os.sep, "/").split("/")
    return not parts[0] or ".." in parts or bool(os.path.splitdrive(path)[0])
