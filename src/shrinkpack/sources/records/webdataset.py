"""WebDataset: tars in which the members of a sample share their name up to its first dot.

The rest of the name is the member's column, as in "jpg", "cls" or "seg.png". So is each key of a "json" member.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from typing import Any

from shrinkpack.errors import DataError, Failure
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import CHANGED, File, Inventory, Reader, base_name
from shrinkpack.labels.records import asked_columns, is_usual_label, is_wanted
from shrinkpack.options import Options
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.listing import HIDDEN, NOT_IMAGE, is_hidden
from shrinkpack.sources.records.placing import RecordFile
from shrinkpack.sources.records.source import Index, RecordFileSource, image_columns, is_indexed
from shrinkpack.sources.tree.archive import Tar, open_archive
from shrinkpack.sources.tree.members import Member, inside
from shrinkpack.store import open_parent
from shrinkpack.store.locations import redact

_USUAL_IMAGES = ("jpg", "jpeg", "png", "webp")
_MOST_TEXT = 16 << 20  # bytes of a member that is read as a value
_LOOKED_AT = 12  # members of a tar, to tell what it is


def is_webdataset(location: str, options: Options, *, is_lone: bool) -> bool:
    """Otherwise the tar is a tree of files. Its first members decide, unless the pack has it indexed already."""
    storage, name = open_parent(location, options.storage_options)
    if not (found := storage.stat(name)) or is_indexed(found.stamp, options):
        return bool(found) or not is_lone
    tar = open_archive(storage, name, found.size, redact(location), options.name_encoding)
    columns: dict[str, set[str]] = defaultdict(set)
    with suppress(DataError):  # whoever reads it will say what is wrong
        for path, _, content in islice(tar.members(_is_value, 1 << 17), _LOOKED_AT) if isinstance(tar, Tar) else ():
            key, column = _parts(inside(path))
            columns[key] |= {column, *(_values(column, content) if content else ())}
    records = {key: names for key, names in columns.items() if any(is_image_name(f".{name}") for name in names)}
    asked = {"cls", *asked_columns(options), *map(str, (options.mask, *(options.pair or {}).values()))}
    if "cls" in asked_columns(options) or any(names & asked for names in records.values()):
        return True
    if is_lone and (options.labels is not None or options.label_from or "metadata" in columns):
        return False
    # Folders may be classes, with notes or boxes beside the images.
    if any("/" in key for key in records):
        return any(is_usual_label(name) for names in records.values() for name in names) and not is_lone
    return not is_lone or any(names & {"txt", "json"} for names in records.values())


def _parts(path: str) -> tuple[str, str]:
    name, _, column = base_name(path).partition(".")
    return path[: path.rfind("/") + 1] + name, column.lower()


def _is_value(path: str, size: int) -> bool:
    return size <= _MOST_TEXT and not is_image_name(path)


def _values(column: str, content: bytes) -> dict[str, Any]:
    """Only text is read. What else a member may hold, such as a pickle, is never opened."""
    with suppress(ValueError, RecursionError):
        text = _text(content, is_text=column.endswith("txt"))
        if column.rpartition(".")[2] in ("json", "jsn"):
            return {column: value, **value} if isinstance(value := json.loads(text), dict) else {column: value}
        value = int(text) if re.fullmatch(r"\s*-?(0|[1-9][0-9]*)\s*", text) and "cls" in column else text.strip()
        return {column: value, "cls": value} if re.fullmatch(r"[a-z]+\.cls", column) else {column: value}
    return {column: None}


def _text(content: bytes, *, is_text: bool) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        if not is_text:
            raise
        return content.decode("cp1252", errors="replace")


class WebDatasetSource(RecordFileSource):
    layout = "WebDataset"

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._has_only_images = False

    def _reader(self, field: str) -> Reader:
        return _TarsReader(self.files, self.options.name_encoding)

    def _add_path_columns(self, indexes: Sequence[Index]) -> None:
        """The folders within a tar are splits and classes, as in a tree, unless the records say otherwise."""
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
        images: dict[str, dict[str, Any]] = defaultdict(dict)  # by key, and then by column
        values: dict[str, dict[str, Any]] = defaultdict(dict)
        columns: dict[str, None] = {}
        seen, ignored = set(), Counter[str]()
        tar = _open(file, self.options.name_encoding)
        for name, member, content in tar.members(_is_value):
            key, column = _parts(path := inside(name))
            if not path or is_hidden(path) or not column:
                ignored[HIDDEN if path and column else NOT_IMAGE] += 1
            elif path in seen:
                raise DataError(f"{file.label} has two members called {path}. Give each sample a key of its own.")
            elif is_image_name(path):
                images[key][column] = _image(path, member)
            else:
                found = _values(column, content) if content is not None else {column: None}
                columns |= dict.fromkeys(found)
                values[key] |= {name: value for name, value in found.items() if is_wanted(name, self.options)}
            seen.add(path)
        index = Index(columns=list(columns), ignored=dict(ignored), doubt=tar.doubt)
        if not images and not values:
            return index
        found_columns = list(dict.fromkeys(column for record in images.values() for column in record))
        # One column may go by several extensions, as when some samples are JPEG and others PNG.
        is_mixed = all(len(record) == 1 for record in images.values()) and not (self.options.mask or self.options.pair)
        chosen = {"image": ""} if is_mixed else image_columns(found_columns, _USUAL_IMAGES, self.options, file.label)
        index.unused_images = [] if is_mixed else [name for name in found_columns if name not in chosen.values()]
        keys = list(dict.fromkeys([*images, *(key for key, record in values.items() if record)]))
        for name, column in chosen.items():
            index.images[name] = [
                images[key].get(column or next(iter(images[key]), ""), f"it has no {column or 'image'} member")
                for key in keys
            ]
        index.names = [key if isinstance(i, str) else i[0] for key, i in zip(keys, index.images["image"], strict=True)]
        wanted = {name for record in values.values() for name in record}
        index.values = {name: [values[key].get(name) for key in keys] for name in columns if name in wanted}
        return index


def _image(path: str, member: Member) -> Any:
    if isinstance(member, File):
        return [path, member.size, member.stamp.hex(), *member.locator]
    return member.cause if isinstance(member, Failure) else "its image is a link, or no regular file"


def _open(file: RecordFile, encoding: str | None) -> Tar:
    if not isinstance(tar := open_archive(file.storage, file.name, file.size, file.label, encoding), Tar):
        raise DataError(f"{file.label}: this is not a tar, or its start is damaged. Fetch it again.")
    return tar


class _TarsReader(Reader):
    streams = True

    def __init__(self, files: Sequence[RecordFile], encoding: str | None) -> None:
        self._files, self._encoding = files, encoding
        self._readers: dict[int, Reader] = {}

    def is_visible(self) -> bool:
        return self._files[0].storage.stat(self._files[0].name) is not None

    def read(self, files: Sequence[File]) -> Iterator[bytes | Failure]:
        for number, run in groupby(files, lambda file: file.locator[0]):
            members = [File(file.path, file.size, file.stamp, file.locator[1:]) for file in run]
            with suppress(DataError, FileNotFoundError):
                if number not in self._readers:
                    self._readers[number] = _open(self._files[number], self._encoding).reader()
            yield from self._readers[number].read(members) if number in self._readers else [CHANGED] * len(members)
