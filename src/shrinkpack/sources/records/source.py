"""This module indexes each file of records once, and makes an inventory of the indexes.

An image's stamp is a digest of its bytes, so a file that was written again with other labels decodes nothing.
"""

import json
import os
import re
import zlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

from shrinkpack.digests import digest
from shrinkpack.errors import DataError, Failure, Skip, UsageError, some, suggest
from shrinkpack.fields import Kind
from shrinkpack.inventory import Fetcher, File, Inventory, Sample, base_name
from shrinkpack.labels.columns import Asked
from shrinkpack.labels.facts import SPLIT, Facts, Rank
from shrinkpack.labels.targets import review_classes
from shrinkpack.options import Options
from shrinkpack.resources import usable_cores
from shrinkpack.sources.context import Context
from shrinkpack.sources.readers.reading import Records
from shrinkpack.sources.records.splits import RecordFile, record_files
from shrinkpack.sources.source import Source
from shrinkpack.store import open_storage
from shrinkpack.store.storage import PRIVATE, Storage

_INDEX_VERSION = 4
_INDEX = f"{PRIVATE}index."
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_TASK_BYTES = 8 << 20  # So many bytes of images are worth starting a worker for.
_AT_ONCE = 8  # This many files at a URL are indexed at once.


def content_stamp(content: bytes | memoryview) -> str:
    return sha256(content).hexdigest()[:32]


@dataclass
class Index:
    """An index holds all of one file but its images, as plain JSON."""

    names: list[str] = field(default_factory=list)  # Each record has this name within the file.
    # In each column of images, a record has its image's name, size, stamp and place, or the reason why it has none.
    images: dict[str, list[Any]] = field(default_factory=dict)
    values: dict[str, list[Any]] = field(default_factory=dict)  # Only the wanted columns are here.
    columns: list[str] = field(default_factory=list)  # This names all the columns but those of images.
    class_names: dict[str, list[str]] = field(default_factory=dict)
    image_columns: list[str] = field(default_factory=list)  # Only a tar has these.
    unused_images: list[str] = field(default_factory=list)  # These columns of images are not packed.
    ignored: dict[str, int] = field(default_factory=dict)
    doubt: str | None = None  # This says why the file may not be whole.

    def add(self, column: str, values: list[Any]) -> None:
        """Add a column, unless the records have it themselves."""
        if column not in self.columns:
            self.columns.append(column)
            self.values[column] = values


def image_columns(found: Sequence[str], usual: Collection[str], options: Options, name: str) -> dict[str, str]:
    """Return the column of each field, among those that were `found` to hold images."""

    def named(value: object, flag: str) -> str:
        if (column := os.path.basename(str(value))) not in found:  # It was taken for a path if one has that name.
            listing = f"Those with images are {some(map(repr, found))}.{suggest(column, found)}"
            raise UsageError(f"{name} has no column of images called '{column}' for {flag}. {listing}")
        return column

    partners = {} if options.mask is None else {"mask": named(options.mask, "--mask")}
    partners |= {pair: named(column, "--pair") for pair, column in (options.pair or {}).items()}
    if options.file_column and options.labels is None:
        return {"image": named(options.file_column, "--file-column"), **partners}
    rest = [column for column in found if column not in partners.values()]
    likely = [column for each in usual for column in rest if column.lower() == each][:1] or rest
    if len(likely) != 1:
        raise UsageError(f"{name} has images in the columns {some(map(repr, found))}. Name one with --file-column.")
    return {"image": likely[0], **partners}


def only_image(value: Any) -> Any:
    """Return the image of a cell, which may hold a list of one. Several give a Failure."""
    if not isinstance(value, list):
        return value
    return Failure(f"it has {len(value)} images in one cell") if len(value) > 1 else next(iter(value), None)


class RecordSource(Source):
    layout: str

    @cached_property
    def asked(self) -> Asked:
        return self.side.asked(self.options)

    @abstractmethod
    def _fetcher(self, field: str) -> Fetcher:
        """Return the fetcher of a field. A file's locator is the number of its index, and then its place."""

    def _inventory_of(self, indexes: Sequence[tuple[str, str, str, Index]], *, keeps_order: bool = False) -> Inventory:
        """Join the indexes.

        Each comes with its name for messages, what its ids begin with, and its split if it has one.
        """
        options, parts = self.options, []
        names = ["image"] if options.mask is None else ["image", "mask"]
        names += options.pair or ()
        inventory = Inventory(
            samples=[],
            fetchers={name: self._fetcher(name) for name in names},
            kinds={name: Kind.MASK if name == "mask" else Kind.IMAGE for name in names},
            layout=self.layout,
            seen=0,
            keeps_order=keeps_order,
            mask_spec=self.side.mask_spec(),
        )
        for number, (label, prefix, split, index) in enumerate(indexes):
            samples, rows, split = [], [], split or "train"
            columns = (_files(number, index.images[field]) for field in names if index.names)
            for row, (name, files) in enumerate(zip(index.names, zip(*columns, strict=True), strict=True)):
                if faults := [file for file in files if isinstance(file, str)]:
                    inventory.skipped.append(Skip(prefix + name, faults[0]))
                    continue
                below, split_by = self._below(prefix, name), files[0].stamp.hex() if name.isdecimal() else ""
                samples.append(Sample(prefix + name, files, split=split, below=below, split_by=split_by))
                rows.append(row)
            values = {column: [cells[row] for row in rows] for column, cells in index.values.items()}
            parts.append(Records(label, len(samples), values, index.columns, index.class_names))
            inventory.samples += samples
            inventory.ignored += Counter(index.ignored)
            inventory.seen += len(index.names) + sum(index.ignored.values())
            if index.doubt:
                inventory.warn("maybe_damaged", [label], f"{label}: {index.doubt}")
            index.images.clear()
        if not inventory.samples and not inventory.skipped:
            raise DataError(f"{some(label for label, *_ in indexes)}: there are no images in it. Check the path.")
        unused = list(dict.fromkeys(column for *_, index in indexes for column in index.unused_images))
        if unused and not options.file_column:
            advice = f"To keep one, pass --mask {unused[0]} or --pair NAME={unused[0]}."
            inventory.warn("unused_images", (), f"The images in {some(unused)} are left out. {advice}")
        are_named = any(split for _, _, split, _ in indexes)
        splits = Facts("the files' names", Rank.LAYOUT, {SPLIT: [sample.split for sample in inventory.samples]})
        review_classes(self.resolve_and_filter(inventory, [splits] if are_named else [], parts))
        return inventory

    def _below(self, prefix: str, name: str) -> int:
        """Return where in an id the name begins that --split goes by.

        It lacks the file's, so new files move no sample.
        """
        return len(prefix)


def _files(number: int, images: Sequence[Any]) -> list[Any]:
    """Return the file of each image in a column of an index, or the reason why there is none."""
    return [
        image if isinstance(image, str) else File(image[0], image[1], bytes.fromhex(image[2]), (number, *image[3:]))
        for image in images
    ]


def _identity(file: RecordFile) -> str:
    """Return what tells a file apart, with its stamp.

    On a disk it may move, and a web server may give many one stamp.
    """
    return base_name(file.name) if file.storage.is_local else file.label


def _pack_of(options: Options) -> Storage | None:
    return open_storage(options.out, options.storage_options) if options.command in ("pack", "verify") else None


def _index_start(context: Context, stamp: bytes | None = None) -> str:
    """Return how the names of this source's indexes begin, or those of one of its files."""
    return f"{_INDEX}{digest(context.part)[:8]}-{'' if stamp is None else digest(stamp)[:16]}"


def is_indexed(stamp: bytes, options: Options, context: Context) -> bool:
    pack = _pack_of(options)
    return bool(pack and any(name.startswith(_index_start(context, stamp)) for name in pack.list("")))


class RecordFileSource(RecordSource):
    """`pack` keeps each file's index in the pack, so that a file that has not changed is not read again."""

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self._found = record_files(options, context)
        self.files = self._found.files

    @abstractmethod
    def _index(self, file: RecordFile) -> Index: ...

    def _compare(self, indexes: Sequence[Index]) -> None:
        """Find the faults that show only beside the other files."""

    def _add_path_columns(self, indexes: Sequence[Index]) -> None:
        """Add the columns that Spark and pyarrow keep in the names of folders, as in split=test/part-0.parquet."""
        for file, index in zip(self.files, indexes, strict=True):
            for column, value in re.findall(r"([^/=]+)=([^/]+)/", file.label):
                index.add(column, [None if value == _NULL_PARTITION else unquote(value)] * len(index.names))

    def likely_tasks(self) -> int:
        return sum(file.size for file in self.files) // _TASK_BYTES

    def state(self) -> str | None:
        if self._found.unstamped:
            return None
        files = [(file.prefix, file.split, file.stamp, json.dumps(file.class_names)) for file in self.files]
        return digest(files, [(each.kind, each.paths) for each in self._found.warnings], self.side.digests())

    def inventory(self) -> Inventory:
        options = self.options
        pack = None if self._found.unstamped else _pack_of(options)
        may_write = pack is not None and options.command == "pack" and not options.dry_run
        asked = options.file_column, options.labels is None, str(options.mask), str(options.pair), options.name_encoding
        keys = [
            digest(_INDEX_VERSION, _identity(f), asked, [*self.asked.flags], options.encoding, [*f.class_names])
            for f in self.files
        ]
        names = [
            f"{_index_start(self.context, f.stamp)}-{key}.settled" for f, key in zip(self.files, keys, strict=True)
        ]

        def index_of(file: RecordFile, name: str) -> Index:
            with suppress(FileNotFoundError, zlib.error, ValueError, TypeError):
                if pack:
                    return Index(**json.loads(zlib.decompress(pack.read(name))))
            index = self._index(file)
            if pack and may_write:
                pack.write(name, [zlib.compress(json.dumps(vars(index)).encode(), 1)], durable=False)
            return index

        threads = ThreadPoolExecutor(usable_cores() if self.files[0].storage.is_local else _AT_ONCE)
        try:
            indexes = list(threads.map(index_of, self.files, names))
        finally:
            threads.shutdown(cancel_futures=True)
        if pack and may_write:
            pack.delete({name for name in pack.list("") if name.startswith(_index_start(self.context))} - set(names))
        for file, index in zip(self.files, indexes, strict=True):
            index.class_names |= {
                column: names for column, names in file.class_names.items() if column.partition(".")[0] in index.values
            }
        self._compare(indexes)
        self._add_path_columns(indexes)
        inventory = self._inventory_of(
            [
                (f.label, f.prefix, f.split if f.is_named or f.split != "train" else "", index)
                for f, index in zip(self.files, indexes, strict=True)
            ]
        )
        if empty := [file.label for file, index in zip(self.files, indexes, strict=True) if not index.names]:
            inventory.warn("empty_files", empty, f"These files hold no images, and add nothing: {some(empty)}.")
        inventory.warnings += self._found.warnings
        return inventory
