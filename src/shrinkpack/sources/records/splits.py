"""The Parquet files or tars of every SRC, each with its split: by the card, by its name, or else its own."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from shrinkpack.errors import DataError, Problem, counted, some
from shrinkpack.inventory import base_name
from shrinkpack.labels.split_names import split_in
from shrinkpack.options import Options
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.listing import no_stamps
from shrinkpack.sources.records.card import BOTH, CARD, CARD_YAML, Configuration, read_card
from shrinkpack.sources.records.files import contents_of, is_file, without_ending
from shrinkpack.sources.records.hub import own_splits, review_numbers, rival_folders, splits_by_names
from shrinkpack.store import open_parent, open_storage
from shrinkpack.store.locations import redact
from shrinkpack.store.storage import Storage

_AS_THE_HUB_NAMES = re.compile(r"(-\d{5}-of-\d{5}[^/]*|/0000)\.parquet$")


class RecordFile(NamedTuple):
    storage: Storage
    name: str
    size: int
    stamp: bytes
    prefix: str  # of its ids, with a slash. A lone SRC has none
    split: str
    class_names: Mapping[str, list[str]]  # those that the card gives, by column
    is_spare: bool = False  # no rule gives it a split, so it need not hold images

    @property
    def label(self) -> str:
        return f"{self.storage.label}/{self.name}".removeprefix("./")


@dataclass
class RecordFiles:
    files: list[RecordFile] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    # Of each SRC that may hold several configurations: the labels of the files in each folder.
    rivals: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    unstamped: list[str] = field(default_factory=list)  # the labels of the files that may change unnoticed


@dataclass
class _Part:
    """One SRC. Its files go by their names in its storage."""

    storage: Storage
    prefixes: dict[str, str]
    folder: str  # its own name, or that of a file's folder
    is_folder: bool
    splits: dict[str, str] = field(default_factory=dict)  # "" for a file that is left out
    class_names: Mapping[str, list[str]] = field(default_factory=dict)
    is_declared: bool = False  # a card lists its files

    def label(self, name: str) -> str:
        return f"{self.storage.label}/{name}".removeprefix("./")


def record_files(options: Options) -> RecordFiles:
    """Of every SRC, each of which has a `first_file`."""
    found = RecordFiles()
    names = options.src_names or [""]
    parts = [_open_part(location, own, options) for location, own in zip(options.src, names, strict=True)]
    for part in parts:
        found.warnings += _follow_card(part, options)
    _split_by_names([part for part in parts if not part.splits])
    spare = _split_the_rest(parts, found)
    for location, part in zip(options.src, parts, strict=True):
        kept = {name: split for name, split in part.splits.items() if split}
        for name in sorted(kept):
            if not (stat := part.storage.stat(name)):
                where = part.label(redact(name))
                raise DataError(f"{where}: there is no such file. Check the path, and that its disk is mounted.")
            facts = part.prefixes[name], kept[name], part.class_names, part.label(name) in spare
            found.files.append(RecordFile(part.storage, name, stat.size, stat.stamp, *facts))
            if not stat.is_stamped:
                found.unstamped.append(part.label(name))
        if part.is_folder:
            _review_folder(part, kept, contents_of(location, options).pictures, found)
    if found.unstamped:
        found.warnings.append(no_stamps(found.unstamped, "every run reads it again"))
    return found


def _open_part(location: str, own: str, options: Options) -> _Part:
    if is_file(location):
        storage, name = open_parent(location, options.storage_options)
        folder = posixpath.dirname(own) or base_name(storage.label)
        return _Part(storage, {name: own and f"{own}/"}, folder, is_folder=False)
    storage = open_storage(location, options.storage_options)
    prefixes = {name: f"{own}/{without_ending(name)}/".lstrip("/") for name in contents_of(location, options).files}
    return _Part(storage, prefixes, own or base_name(storage.label), is_folder=True)


def _cards(part: _Part, options: Options) -> Iterator[tuple[str, list[Configuration]]]:
    """The path from each card to the part's files, and what it says. SRC may be a folder inside a snapshot."""
    places = [("", part.storage)] if part.is_folder or part.storage.is_local else []
    if part.storage.is_local:
        above, name = os.path.split(os.path.abspath(part.storage.label))
        places.append((f"{name}/", open_storage(above)))
    for way, storage in places:
        if (label := f"{storage.label}/{CARD}") not in options.found:
            options.found[label] = []
            # Only its own card must be sound. One further up may be about anything.
            with suppress(*([] if part.is_folder and not way else [DataError, OSError])):
                readme, own_file = (storage.read(name) if storage.stat(name) else b"" for name in (CARD, CARD_YAML))
                options.found[label] = read_card(
                    readme, own_file, f"{storage.label}/{CARD_YAML}" if own_file else label
                )
        yield way, options.found[label]


def _follow_card(part: _Part, options: Options) -> list[Problem]:
    for way, configurations in _cards(part, options):
        paths = [way + name for name in part.prefixes]
        is_own = part.is_folder and not way
        offers = [(each, each.splits_of(paths)) for each in configurations if is_own or each.patterns or each.folder]
        offers = [(each, named) for each, named in offers if named and (is_own or len(named) == len(paths))]
        if not offers:
            continue
        chosen, named = max(offers, key=lambda offer: offer[0].is_default)
        others = [each.name for each, theirs in offers if theirs.keys() != named.keys()]
        if others and not chosen.is_default:
            raise several_configurations(part.storage.label, [each.name for each, _ in offers])
        _check_configuration(chosen, named, part.storage.label)
        if chosen.patterns or chosen.folder or len(configurations) == 1:
            part.class_names = chosen.class_names
        if others or not chosen.patterns:
            part.prefixes = {name: prefix for name, prefix in part.prefixes.items() if way + name in named}
        if chosen.patterns:
            part.is_declared = True
            splits = {name: named.get(way + name, "").lower() for name in part.prefixes}
            part.splits = {name: SPLIT_NAMES.get(split, split) for name, split in splits.items()}
        message = f"{part.storage.label}: its default configuration, {chosen.name}, is packed, and not {some(others)}."
        return [Problem("configurations", (), f"{message} For another, name its folder as SRC.")] if others else []
    return []


def _check_configuration(chosen: Configuration, splits: Mapping[str, str], label: str) -> None:
    through_datasets = "pass shrinkpack.pack the splits that you want of datasets.load_dataset"
    if chosen.has_filters:
        raise DataError(
            f"{label}: the configuration {chosen.name} of its card has filters, which leave rows out. From Python, "
            f"{through_datasets}. To pack every row, take the filters out of the card."
        )
    if shared := [path for path, split in splits.items() if BOTH in split]:
        raise DataError(
            f"{label}: its card puts {some(shared, 3)} in the splits {splits[shared[0]]}, and a sample can be in only "
            f"one. Take it out of all but one in the card or, from Python, {through_datasets}."
        )


def _split_by_names(parts: Sequence[_Part]) -> None:
    """A folder that tells several splits apart stands alone. The other SRC are judged together, by their names too."""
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


def _split_the_rest(parts: Sequence[_Part], found: RecordFiles) -> dict[str, str]:
    """A SRC in which no file names a split is train, unless another is. Returns the files with a split of their own."""
    named = {part.label(name): split for part in parts for name, split in part.splits.items() if split}
    rest = {part.label(name): (part, name) for part in parts for name in part.prefixes if name not in part.splits}
    has_train = "train" in named.values()
    own = own_splits([label for label, (part, _) in rest.items() if has_train or any(part.splits.values())], named)
    for label, (part, name) in rest.items():
        part.splits[name] = own.get(label, "train")
    if own:
        message = (
            f"Other files name their splits, so {some(own, 3)} went to the split {some(sorted(set(own.values())))}."
        )
        found.warnings.append(
            Problem("own_split", tuple(own), f"{message} To choose, put train, val or test in the name.")
        )
    if hidden := [label for label, split in named.items() if split == "train" != (split_in(base_name(label)) or split)]:
        message = f"{some(hidden, 3)} went to train, as the folder or the README says, though the name says otherwise."
        found.warnings.append(Problem("hidden_split", tuple(hidden), f"{message} If that is wrong, move it."))
    return own


def _review_folder(part: _Part, kept: Mapping[str, str], pictures: Sequence[str], found: RecordFiles) -> None:
    label = part.storage.label
    if rivals := rival_folders(kept) if not part.is_declared else {}:
        if all(map(_AS_THE_HUB_NAMES.search, kept)):
            raise several_configurations(label, sorted(rivals))
        found.rivals[label] = {folder: list(map(part.label, names)) for folder, names in rivals.items()}
    found.warnings += review_numbers(label, list(kept))
    if left := [name for name, split in part.splits.items() if not split]:
        message = f"{label}: as in the datasets library, no split takes {some(left, 3)}. To pack one, name it as SRC."
        found.warnings.append(Problem("unused_files", tuple(left), message))
    if pictures and not part.storage.stat(CARD):
        message = f"{label} is read as records, without {counted(len(pictures), 'picture')} beside them"
        advice = "To pack those, move them apart."
        found.warnings.append(Problem("unused_files", tuple(pictures), f"{message}: {some(pictures)}. {advice}"))


def several_configurations(label: str, names: Sequence[str]) -> DataError:
    return DataError(
        f"{label} holds several configurations of a data set: {some(names)}. Name the folder or the files of one as "
        "SRC, or name several to merge them."
    )
