"""Finding the Parquet or tar files that SRC stands for, and the split that each one's name gives."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from shrinkpack.errors import DataError, Problem, some
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import base_name
from shrinkpack.options import Options
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.listing import is_hidden, is_litter, is_our_output
from shrinkpack.store import open_parent, open_storage
from shrinkpack.store.locations import is_url, redact
from shrinkpack.store.storage import Storage

PARQUET = re.compile(r"(?i)\.(parquet|pq)$")
TAR = re.compile(r"(?i)\.(tar|tgz|tar\.(gz|bz2|xz))$")
FILE_ENDING = re.compile(r"(?i)\.(parquet|pq|zip|tar|tgz|tar\.\w+)$")

_HUB = re.compile(r"(\w+)-(\d{5})-of-(\d{5})(?:-\w+)?")  # the split, this file's number, and how many there are
_HELD_OUT = re.compile(r"(?<![a-z])(test|val|eval|dev|holdout|heldout|ood)[a-z]*")
_STRAY_IMAGES = 20  # beside the files, as for a README. With more, the folder is a tree of images
_FIRST_PAGE = 1000  # of a listing at a URL


class RecordFile(NamedTuple):
    storage: Storage
    name: str
    size: int
    stamp: bytes
    prefix: str  # of its ids, with a slash. A lone SRC has none
    split: str
    warnings: tuple[Problem, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.storage.label}/{self.name}".removeprefix("./")


def files_in(location: str, options: Options) -> list[str]:
    """The Parquet files of a folder, or its tars. Empty for a tree of images, which is found out quickly."""
    images, files = 0, []
    for path in _paths(location, options, is_whole=False):
        images += is_image_name(path)
        if images > _STRAY_IMAGES:
            return []
        if PARQUET.search(path) or TAR.search(path):
            files.append(path)
    if files and is_url(location):
        files = [path for path in _paths(location, options, is_whole=True) if PARQUET.search(path) or TAR.search(path)]
    # img2dataset writes a table beside each tar.
    tars = {_bare(path): path for path in files if TAR.search(path)}
    tables = (os.path.basename(str(options.labels)), "metadata.parquet")
    parquet = [path for path in files if _bare(path) not in tars and base_name(path) not in tables]
    if parquet and (not images or any(_HUB.fullmatch(base_name(_bare(path))) for path in parquet)):
        return sorted(parquet)
    return [] if images else sorted(tars.values())


def _paths(location: str, options: Options, *, is_whole: bool) -> Iterator[str]:
    if is_url(location):
        from shrinkpack.store.remote import RemoteStorage

        found = RemoteStorage(location, options.storage_options or {}).find(None if is_whole else _FIRST_PAGE)
        yield from (path for path in found if not is_hidden(path))
        return
    stack, seen = [""], set()
    while stack:
        with suppress(OSError), os.scandir(folder := os.path.join(location, prefix := stack.pop())) as entries:
            if (identity := os.stat(folder)[1:3]) not in seen and not (prefix and is_our_output(_Inside(folder))):
                seen.add(identity)
                for entry in (entry for entry in entries if not is_litter(entry.name)):
                    if entry.is_dir():
                        stack.append(f"{prefix}{entry.name}/")
                    else:
                        yield prefix + entry.name


class _Inside(NamedTuple):
    folder: str

    def __contains__(self, name: object) -> bool:
        return os.path.lexists(f"{self.folder}/{name}")


def is_file(location: str) -> bool:
    """Whether it is named as a file of images is."""
    return bool(FILE_ENDING.search(redact(location))) and not os.path.isdir(location)


def is_of_kind(ending: re.Pattern[str], location: object, options: Options) -> bool:
    if not isinstance(location, str):
        return False
    if is_file(location):
        return bool(ending.search(redact(location)))
    if location not in options.found:
        options.found[location] = files_in(location, options)
    return any(map(ending.search, options.found[location][:1]))


def record_files(options: Options) -> list[RecordFile]:
    """Of every SRC, each of which `is_of_kind`."""
    files = []
    for location, own in zip(options.src, options.src_names or [""], strict=True):
        if inside := options.found.get(location):
            storage = open_storage(location, options.storage_options)
            names = [(name, f"{own}/{_bare(name)}".lstrip("/")) for name in inside]
            warnings = _review_hub_files(storage.label, inside)
        else:
            storage, name = open_parent(location, options.storage_options)
            names, warnings = [(name, own)], ()
        for name, prefix in names:
            if not (found := storage.stat(name)):
                where = f"{storage.label}/{redact(name)}".removeprefix("./")
                raise DataError(f"{where}: there is no such file. Check the path, and that its disk is mounted.")
            split = _split_of(f"{base_name(storage.label)}/{own}/{_bare(name)}")
            files.append(RecordFile(storage, name, found.size, found.stamp, prefix and f"{prefix}/", split, warnings))
            warnings = ()
    if any(file.split == "train" for file in files):
        files = [file if file.split else file._replace(split=_held_out_split(file)) for file in files]
        if unsure := [file.label for file in files if not file.split]:
            message = f"Only other files are named train, but these go to it too: {some(unsure, 3)}."
            problem = Problem("hidden_split", (), f"{message} If they are held out, put val or test in their names.")
            files[0] = files[0]._replace(warnings=(*files[0].warnings, problem))
    return [file._replace(split=file.split or "train") for file in files]


def _held_out_split(file: RecordFile) -> str:
    """Beside files that are named train, less usual names count too."""
    *_, folder, name = f"/{_bare(file.label)}".lower().split("/")
    if match := _HELD_OUT.search(name):
        return match[0]
    return folder if re.fullmatch(r"\d{4}", name) and re.fullmatch(r"\w[\w.-]*", folder) else ""  # the hub's own way


def _bare(path: str) -> str:
    return TAR.sub("", PARQUET.sub("", path))


def _split_of(path: str) -> str:
    """The hub may name any split. Other names must have one of the usual words, or else this is empty."""
    *folders, name = path.lower().split("/")
    if (match := _HUB.fullmatch(name)) and match[1] not in ("data", "shard", "part"):
        return SPLIT_NAMES.get(match[1], match[1])
    words = {SPLIT_NAMES[word] for word in re.split(r"[\W\d_]+", name) if word in SPLIT_NAMES}
    above = (SPLIT_NAMES.get(folder.removeprefix("partial-").removeprefix("split=")) for folder in reversed(folders))
    return words.pop() if len(words) == 1 else next(filter(None, above), "")


def _review_hub_files(label: str, names: Sequence[str]) -> tuple[Problem, ...]:
    sets = defaultdict(set)
    for name in names:
        if match := _HUB.fullmatch(base_name(_bare(name))):
            sets[name.rpartition("/")[0], match[1], int(match[3])].add(int(match[2]))
    # The hub keeps each configuration of a data set in a folder of its own, often with the same pictures.
    homes, has_splits = defaultdict(set), any(_split_of(_bare(name)) for name in names)
    for name in filter(PARQUET.search, names):
        *folders, file = _bare(name).split("/")
        if file == "0000" and has_splits and folders:  # CONFIGURATION/SPLIT/0000.parquet
            homes[folders[-1]].add("/".join(folders[:-1]))
        elif _HUB.fullmatch(file) or file == "0000":
            homes[_split_of(_bare(name))].add("/".join(each for each in folders if each.lower() not in SPLIT_NAMES))
    if rivals := next((sorted(folders) for folders in homes.values() if len(folders) > 1), None):
        raise DataError(
            f"{label} holds several configurations of a data set: {some(rivals)}. Name one of those folders as SRC, "
            "or name several to merge them."
        )
    return tuple(
        Problem("missing_files", (), f"{label} has {len(found)} of the {count} files of {split}. Fetch the others.")
        for (_, split, count), found in sets.items()
        if len(found) < count
    )
