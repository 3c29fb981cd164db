"""The index that `shrink` leaves in its output: which files are its own, and what they came from."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from shrinkpack.errors import DataError
from shrinkpack.options import Options
from shrinkpack.options.recipe import from_recipe
from shrinkpack.sources.listing import SHRINK_INDEX, Tree

_VERSION = 1

# The options whose work `shrink` has done, and put in its table.
LABELLING = ("labels", "classes", "file_column", "label_column", "split_column", "group_by", "label_separator")


class ShrunkFile(NamedTuple):
    origin: str  # the id that it was first made from
    key: str = ""  # of the source and the options. This and the rest are empty until the file has been written
    stamp: str = ""
    digest: str = ""  # of its content, for when the stamp has changed


@dataclass
class ShrinkIndex:
    finished: bool = False
    outputs: dict[str, ShrunkFile] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)  # made for classes with no image
    table: bool = False  # metadata.jsonl is ours
    pixels: list[dict[str, Any]] = field(default_factory=list)
    given: dict[str, Any] = field(default_factory=dict)  # the LABELLING options that `shrink` had
    defaults: dict[str, Any] = field(default_factory=dict)  # options with which `pack` gets the same labels

    def to_bytes(self) -> bytes:
        return json.dumps({"version": _VERSION, **vars(self)}, separators=(",", ":")).encode()

    def origin(self, path: str) -> str:
        return output.origin if (output := self.outputs.get(path)) else path

    def adapt(self, options: Options, tree: Tree) -> Options:
        """The options for reading this tree. Those that worked on its source keep working, and none is needed."""
        blank = Options()
        repeated = {name for name, value in from_recipe(self.given, "").items() if getattr(options, name) == value}
        repeated -= {name for name in ("labels", "classes") if str(getattr(options, name)) in tree.listing.others}
        if options.labels is not None and "labels" not in repeated:
            return options
        options = replace(options, **{name: getattr(blank, name) for name in repeated})
        defaults = from_recipe(self.defaults, "")
        if options.label_from or options.target == "none":
            defaults = {name: value for name, value in defaults.items() if name not in ("classes", "target")}
        return replace(options, **{k: v for k, v in defaults.items() if getattr(options, k) == getattr(blank, k)})


def read_index(tree: Tree) -> ShrinkIndex:
    """An empty one for a tree that `shrink` did not write."""
    if (data := tree.read(SHRINK_INDEX)) is None:
        return ShrinkIndex()
    index = parse_index(data, tree.label)
    if not index.finished:
        raise DataError(
            f"{tree.label}: this tree is unfinished: the shrink that writes it failed, was killed or is "
            "still running. Run that shrink again, then this command."
        )
    return index


def parse_index(data: bytes, label: str) -> ShrinkIndex:
    try:
        document = json.loads(data)
        if document.pop("version") > _VERSION:
            raise DataError(f"{label}: this tree was written by a newer shrinkpack. Upgrade.")
        index = ShrinkIndex(**document)
        index.outputs = {name: ShrunkFile(*entry) for name, entry in document["outputs"].items()}
        if any(name.startswith("/") or ".." in name.split("/") for name in (*index.outputs, *index.folders)):
            raise ValueError("a path leads outside")
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise DataError(f"{label}/{SHRINK_INDEX}: the index is damaged. Delete {label} and shrink again.") from None
    return index
