"""This module reads WebDataset tars, in which the members of a sample share their name up to its first dot.

The rest of an image's name is its column, as in "jpg" or "seg.png". The other members are read as `sidecars.py` says.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby, islice
from typing import Any

from shrinkpack.errors import DataError, Failure
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import CHANGED, Fetcher, File, Inventory
from shrinkpack.labels.columns import Asked, is_usual_label
from shrinkpack.options import Options
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.context import Context
from shrinkpack.sources.listing import HIDDEN, NOT_IMAGE, is_hidden
from shrinkpack.sources.records.source import Index, RecordFileSource, image_columns, is_indexed
from shrinkpack.sources.records.splits import RecordFile
from shrinkpack.sources.sidecars import MOST_BYTES, Owners, add_columns, has_json_name, key_of, may_give, read_value
from shrinkpack.sources.tree.archive import Tar, open_archive
from shrinkpack.sources.tree.members import Member, inside
from shrinkpack.store import open_parent
from shrinkpack.store.locations import redact

_USUAL_IMAGES = ("jpg", "jpeg", "png", "webp")
_LOOKED_AT = 12  # This many members of a tar tell what it is.


def is_webdataset(location: str, options: Options, context: Context, *, is_lone: bool) -> bool:
    """Say whether a tar holds records, and is no tree. Its first members decide, unless the pack has indexed it."""
    storage, name = open_parent(location, options.storage_options)
    if not (found := storage.stat(name)) or is_indexed(found.stamp, options, context):
        return bool(found) or not is_lone
    tar = open_archive(storage, name, found.size, redact(location), options.name_encoding)
    columns: dict[str, set[str]] = defaultdict(set)
    with suppress(DataError):  # Whoever reads it will say what is wrong.
        for path, _, content in islice(tar.members(_is_value, 1 << 17), _LOOKED_AT) if isinstance(tar, Tar) else ():
            key, column = key_of(inside(path))
            seen = {column: None}
            add_columns({}, seen, column, read_value(path, content, options.encoding) if content else None, bool)
            columns[key] |= seen.keys()
    records = {key: names for key, names in columns.items() if any(is_image_name(f".{name}") for name in names)}
    named = Asked.of(options).flags
    asked = {"cls", *named, *map(str, (options.mask, *(options.pair or {}).values()))}
    if "cls" in named or any(names & asked for names in records.values()):
        return True
    if is_lone and (options.labels is not None or options.label_from or "metadata" in columns):
        return False
    # Folders may be classes, with notes or boxes beside the images.
    if any("/" in key for key in records):
        return any(is_usual_label(name) for names in records.values() for name in names) and not is_lone
    return not is_lone or any(names & {"txt", "json"} for names in records.values())


def _is_value(path: str, size: int) -> bool:
    return size <= MOST_BYTES and not is_image_name(path)


class WebDatasetSource(RecordFileSource):
    layout = "WebDataset"
    _has_only_images = False

    def _fetcher(self, field: str) -> Fetcher:
        return _TarsFetcher(self.files, self.options.name_encoding)

    def _add_path_columns(self, indexes: Sequence[Index]) -> None:
        """Take the folders within a tar for splits and classes, as in a tree, unless the records say otherwise."""
        super()._add_path_columns(indexes)
        folders = [[name.split("/")[:-1] for name in index.names] for index in indexes]
        if all(parts and parts[0].lower() in SPLIT_NAMES for each in folders for parts in each):
            for index, each in zip(indexes, folders, strict=True):
                index.add("split", [parts.pop(0) for parts in each])
        classes = {parts[0] if parts else "" for each in folders for parts in each}
        has_labels = any(is_usual_label(column) for index in indexes for column in index.columns)
        if len(classes) > 1 and not has_labels and all(name and not name.isdecimal() for name in classes):
            for index, each in zip(indexes, folders, strict=True):
                index.add("class", [parts[0] for parts in each])
        self._has_only_images = not any(index.columns for index in indexes)

    def inventory(self) -> Inventory:
        inventory, options = super().inventory(), self.options
        is_bare = self._has_only_images and inventory.target == "none" and len(inventory.kinds) == 1
        if is_bare and options.target != "none" and len(self.files) > 1 and options.labels is None:
            advice = "If each tar is a class, pass --label-from '^([^/]+)/'. If there are none, pass --target none."
            inventory.warn("no_labels", (), f"The tars hold images but no labels. {advice}")
        return inventory

    def _index(self, file: RecordFile) -> Index:
        images: dict[str, Any] = {}  # Both go by path.
        others: dict[str, Any] = {}
        ignored = Counter[str]()
        is_kept = cache(self.asked.wants)
        is_kept_whole = cache(lambda column: may_give(column, is_kept))
        tar = _open(file, self.options.name_encoding)
        for name, member, content in tar.members(_is_value):
            column = key_of(path := inside(name))[1]
            if not path or is_hidden(path) or not column:
                ignored[HIDDEN if path and column else NOT_IMAGE] += 1
            elif path in images or path in others:
                raise DataError(f"{file.label} has two members called {path}. Give each sample a key of its own.")
            elif is_image_name(path):
                images[path] = _image(path, member)
            elif content is not None and is_kept_whole(column):
                others[path] = read_value(path, content, self.options.encoding)
            else:
                others[path] = _pared(read_value(path, content), is_kept) if content and has_json_name(path) else None
        index = Index(ignored=dict(ignored), doubt=tar.doubt)
        records = self._records(images, others)
        chosen = self._choose_images(index, records, file)
        mains = {key: record.get(chosen["image"]) or next(iter(record.values())) for key, record in records.items()}

        owners = Owners(mains.values())
        values: dict[str, dict[str, Any]] = defaultdict(dict)  # These go by the main image's path, or else by key.
        columns: dict[str, None] = {}
        for path, value in others.items():
            for owner, column in owners.of(path) or [key_of(path)]:
                add_columns(values[owner], columns, column, value, is_kept)
        lone = {key: key for key, record in values.items() if record and key not in images}
        index.columns = list(columns)
        for name, column in chosen.items():
            paths = [record.get(column) if column else mains[key] for key, record in records.items()]
            lack = f"it has no {column or 'image'} member"
            index.images[name] = [images[path] if path else lack for path in paths] + [lack] * len(lone)
        keys = [*records, *lone]
        index.names = [key if isinstance(i, str) else i[0] for key, i in zip(keys, index.images["image"], strict=True)]
        wanted = {name for record in values.values() for name in record}
        owned = [*mains.values(), *lone]
        index.values = {name: [values[owner].get(name) for owner in owned] for name in columns if name in wanted}
        return index

    @property
    def _named_images(self) -> list[str]:
        options = self.options
        named = options.mask, *(options.pair or {}).values(), options.labels is None and options.file_column
        return [os.path.basename(str(column)) for column in named if column]

    def _records(self, images: Collection[str], others: Collection[str]) -> dict[str, dict[str, str]]:
        """Return the path of each image, by key and column.

        A dot may also be part of a name. Then the ending is one that few keys have, and files beside it share it.
        """
        parts = {path: key_of(path) for path in images}
        uses = Counter(column for _, column in parts.values())
        usual = max(len({key for key, _ in parts.values()}) / 2, 1)
        described = {path.rpartition(".")[0] for path in others}
        named = self._named_images
        records: dict[str, dict[str, str]] = defaultdict(dict)
        for path, (key, column) in parts.items():
            name, _, extension = path.rpartition(".")
            if uses[column] <= usual and column not in named and (name in described or path in described):
                key, column = name, extension.lower()
            records[key][column] = path
        return records

    def _choose_images(
        self, index: Index, records: Mapping[str, Mapping[str, str]], file: RecordFile
    ) -> dict[str, str]:
        """Return each field's column.

        One that the options name may be missing from this tar, so long as another has it.
        """
        index.image_columns = list(dict.fromkeys(column for record in records.values() for column in record))
        # One column may go by several extensions, as when some samples are JPEG and others PNG.
        if not self._named_images and all(len(record) == 1 for record in records.values()):
            return {"image": ""}
        found = list(dict.fromkeys([*index.image_columns, *self._named_images]))
        if len(found) == len(self._named_images) and not self.options.file_column:
            found.append(_USUAL_IMAGES[0])
        chosen = image_columns(found, _USUAL_IMAGES, self.options, file.label)
        index.unused_images = [name for name in index.image_columns if name not in chosen.values()]
        return chosen

    def _compare(self, indexes: Sequence[Index]) -> None:
        """Fault the samples of a tar that has only the images which the other tars have beside their main ones."""
        found = list(dict.fromkeys(column for index in indexes for column in index.image_columns))
        if self._named_images and found:
            image_columns(found, [*_USUAL_IMAGES, *found], self.options, self.files[0].label)
        unused = {column for index in indexes for column in index.unused_images}
        for index in (index for index in indexes if unused and not index.unused_images and not self._named_images):
            index.images["image"] = [
                f"its only image is {column}, which other samples have beside theirs"
                if not isinstance(image, str) and (column := key_of(image[0])[1]) in unused
                else image
                for image in index.images["image"]
            ]


def _pared(value: Any, is_kept: Callable[[str], bool]) -> Any:
    """Return an object without the values that are not wanted, since they wait in memory for their images."""
    return {key: item if is_kept(key) else None for key, item in value.items()} if isinstance(value, dict) else None


def _image(path: str, member: Member) -> Any:
    if isinstance(member, File):
        return [path, member.size, member.stamp.hex(), *member.locator]
    return member.cause if isinstance(member, Failure) else "its image is a link, or no regular file"


def _open(file: RecordFile, encoding: str | None) -> Tar:
    if not isinstance(tar := open_archive(file.storage, file.name, file.size, file.label, encoding), Tar):
        raise DataError(f"{file.label}: this is not a tar, or its start is damaged. Fetch it again.")
    return tar


class _TarsFetcher(Fetcher):
    streams = True

    def __init__(self, files: Sequence[RecordFile], encoding: str | None) -> None:
        self._files, self._encoding = files, encoding
        self._fetchers: dict[int, Fetcher] = {}

    def is_visible(self) -> bool:
        return self._files[0].storage.stat(self._files[0].name) is not None

    def read(self, files: Sequence[File]) -> Iterator[bytes | Failure]:
        for number, run in groupby(files, lambda file: file.locator[0]):
            members = [File(file.path, file.size, file.stamp, file.locator[1:]) for file in run]
            with suppress(DataError, FileNotFoundError):
                if number not in self._fetchers:
                    self._fetchers[number] = _open(self._files[number], self._encoding).fetcher()
            yield from self._fetchers[number].read(members) if number in self._fetchers else [CHANGED] * len(members)
