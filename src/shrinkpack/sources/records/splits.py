"""This module lists the Parquet files or tars of every SRC, and gives each its split: by the card, by its name, or its
own.
"""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from shrinkpack.errors import DataError, Problem, counted, some
from shrinkpack.inventory import base_name
from shrinkpack.labels.split_names import split_in
from shrinkpack.options import Options
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.context import Context
from shrinkpack.sources.listing import no_stamps
from shrinkpack.sources.records.card import CARD, CARD_YAML, Configuration, read_card
from shrinkpack.sources.records.files import contents_of, is_file, without_ending
from shrinkpack.sources.records.hub import own_splits, review_numbers, rival_folders, splits_by_names
from shrinkpack.store import open_parent, open_storage
from shrinkpack.store.locations import redact
from shrinkpack.store.storage import Storage

_CHOOSE = "Name the folder or the files of one as SRC, or name several to merge them."


class RecordFile(NamedTuple):
    """This is one Parquet file or tar, with all that is known of it before it is opened."""

    storage: Storage
    name: str
    size: int
    stamp: bytes
    prefix: str  # Its ids begin with this, which ends in a slash. A lone file has none.
    split: str
    class_names: Mapping[str, list[str]]  # The card gives these, by column.
    is_named: bool = False  # A rule gives it its split.

    @property
    def label(self) -> str:
        return _label(self.storage, self.name)


@dataclass
class RecordFiles:
    files: list[RecordFile] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    unstamped: list[str] = field(default_factory=list)  # The files with these labels may change unnoticed.


@dataclass
class _Part:
    """A part is one SRC. Its files go by their names in its storage."""

    storage: Storage
    prefixes: dict[str, str]
    folder: str  # This is its own name, or that of a file's folder.
    is_folder: bool
    splits: dict[str, str] = field(default_factory=dict)  # A file that is left out has "".
    class_names: Mapping[str, list[str]] = field(default_factory=dict)
    is_declared: bool = False  # A card lists its files.


def _label(storage: Storage, name: str) -> str:
    return f"{storage.label}/{name}".removeprefix("./")


def record_files(options: Options, context: Context) -> RecordFiles:
    found = RecordFiles()
    names = context.names or [""]
    parts = [_open_part(location, own, options, context) for location, own in zip(options.src, names, strict=True)]
    for part in parts:
        found.warnings += _follow_card(part, context)
    _split_by_names([part for part in parts if not part.splits])
    named = {_label(part.storage, name): split for part in parts for name, split in part.splits.items() if split}
    found.warnings += _split_the_rest(parts, named)
    for location, part in zip(options.src, parts, strict=True):
        for name in sorted(name for name, split in part.splits.items() if split):
            if not (stat := part.storage.stat(name)):
                where = _label(part.storage, redact(name))
                raise DataError(f"{where}: there is no such file. Check the path, and that its disk is mounted.")
            facts = part.prefixes[name], part.splits[name], part.class_names, _label(part.storage, name) in named
            found.files.append(file := RecordFile(part.storage, name, stat.size, stat.stamp, *facts))
            if not stat.is_stamped:
                found.unstamped.append(file.label)
        if part.is_folder:
            found.warnings += _review_folder(part, contents_of(location, options, context).pictures)
    if found.unstamped:
        found.warnings.append(no_stamps(found.unstamped, "every run reads it again"))
    return found


def _open_part(location: str, own: str, options: Options, context: Context) -> _Part:
    if is_file(location):
        storage, name = open_parent(location, options.storage_options)
        folder = posixpath.dirname(own) or base_name(storage.label)
        return _Part(storage, {name: own and f"{own}/"}, folder, is_folder=False)
    storage, names = open_storage(location, options.storage_options), contents_of(location, options, context).files
    prefixes = {name: f"{own}/{without_ending(name)}/".lstrip("/") for name in names}
    return _Part(storage, prefixes, own or base_name(storage.label), is_folder=True)


def _read_card(storage: Storage, *, is_own: bool) -> list[Configuration]:
    """Read the card in a folder. Only a source's own must be sound, since one further up may be about anything."""
    try:
        readme, own_file = (storage.read(name) if storage.stat(name) else b"" for name in (CARD, CARD_YAML))
        return read_card(readme, own_file, f"{storage.label}/{CARD_YAML if own_file else CARD}")
    except (DataError, OSError):
        if is_own:
            raise
        return []


def _follow_card(part: _Part, context: Context) -> list[Problem]:
    """Take the files, splits and classes from the card of a part or, as it may lie in a snapshot, the one above."""
    places = [("", part.storage)] if part.is_folder or part.storage.is_local else []
    if part.storage.is_local:
        above, name = os.path.split(os.path.abspath(part.storage.label))
        places.append((f"{name}/", open_storage(above)))
    for way, storage in places:
        paths, is_own = [way + name for name in part.prefixes], part.is_folder and not way
        configurations = context.once(("card", storage.label), partial(_read_card, storage, is_own=is_own))
        offers = [(each, each.splits_of(paths)) for each in configurations if is_own or each.patterns or each.folder]
        offers = [(each, named) for each, named in offers if named and (is_own or len(named) == len(paths))]
        if not offers:
            continue
        label = part.storage.label
        chosen, named = max(offers, key=lambda offer: offer[0].is_default)
        others = [each.name for each, theirs in offers if theirs.keys() != named.keys()]
        if others and not chosen.is_default:
            raise DataError(f"{label} holds several configurations: {some(each.name for each, _ in offers)}. {_CHOOSE}")
        chosen.check(named, label)
        if chosen.patterns or chosen.folder or len(configurations) == 1:
            part.class_names = chosen.class_names
        if others or not chosen.patterns:
            part.prefixes = {name: prefix for name, prefix in part.prefixes.items() if way + name in named}
        if chosen.patterns:
            part.is_declared = True
            splits = {name: "".join(named.get(way + name, ())).lower() for name in part.prefixes}
            part.splits = {name: SPLIT_NAMES.get(split, split) for name, split in splits.items()}
        message = f"{label}: its default configuration, {chosen.name}, is packed, and not {some(others)}."
        return [Problem("configurations", (), f"{message} For another, name its folder as SRC.")] if others else []
    return []


def _split_by_names(parts: Sequence[_Part]) -> None:
    """Give the files splits by their names.

    A folder that tells several splits apart is judged alone, the rest together.
    """
    for part in parts:
        start = "data/" if part.folder == "data" else ""
        splits = splits_by_names([start + name for name in part.prefixes], takes_all=False)
        if len(parts) == 1 or len(set(splits.values()) - {""}) > 1:
            part.splits = {path.removeprefix(start): split for path, split in splits.items()}
    rest = [part for part in parts if not part.splits]
    is_one_folder = len({part.folder for part in rest}) == 1
    starts = ["" if is_one_folder and part.folder != "data" else f"{part.folder}/" for part in rest]
    paths = [start + name for start, part in zip(starts, rest, strict=True) for name in part.prefixes]
    splits = splits_by_names(paths, takes_all=True)
    for start, part in zip(starts, rest, strict=True):
        of_folder = SPLIT_NAMES.get(base_name(part.folder).lower().removeprefix("partial-").removeprefix("split="))
        part.splits = {name: split for name in part.prefixes if (split := splits.get(start + name, of_folder))}


def _split_the_rest(parts: Sequence[_Part], named: Mapping[str, str]) -> Iterator[Problem]:
    """Give the other files splits of their own. A SRC in which no file names a split is train, unless another is."""
    files = ((part, name) for part in parts for name in part.prefixes if name not in part.splits)
    rest = {_label(part.storage, name): (part, name) for part, name in files}
    has_train = "train" in named.values()
    own = own_splits([label for label, (part, _) in rest.items() if has_train or any(part.splits.values())], named)
    for label, (part, name) in rest.items():
        part.splits[name] = own.get(label, "train")
    if own:
        message = f"Other files name their splits, so {some(own, 3)} went to {some(sorted(set(own.values())))}."
        yield Problem("own_split", tuple(own), f"{message} To choose, put train, val or test in the name.")
    trained = (label for label, split in named.items() if split == "train")
    if hidden := [label for label in trained if split_in(base_name(label)) in ("val", "test")]:
        message = f"{some(hidden, 3)} went to train, as the folder or the README says, though the name says otherwise."
        yield Problem("hidden_split", tuple(hidden), f"{message} If that is wrong, move it.")


def _review_folder(part: _Part, pictures: Sequence[str]) -> Iterator[Problem]:
    label, kept = part.storage.label, {name: split for name, split in part.splits.items() if split}
    if not part.is_declared and (rivals := rival_folders(kept)):
        message = f"{label} seems to hold several configurations, since the same splits are in each of {some(rivals)}."
        yield Problem("merged_configurations", (), f"{message} {_CHOOSE}")
    yield from review_numbers(label, list(kept))
    if left := [name for name in part.splits if name not in kept]:
        message = f"{label}: as in the datasets library, no split takes {some(left, 3)}. To pack one, name it as SRC."
        yield Problem("unused_files", tuple(left), message)
    if pictures and not part.storage.stat(CARD):
        message = f"{label} is read as records, without {counted(len(pictures), 'picture')} beside them"
        yield Problem("unused_files", tuple(pictures), f"{message}: {some(pictures)}. To pack those, move them apart.")
