"""This module reads Parquet files with a column of images, as the Hugging Face hub has them."""

import json
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import groupby, islice
from typing import Any

from shrinkpack.errors import DataError, Failure, ShrinkpackError, UsageError, import_extra, some
from shrinkpack.inventory import CHANGED, Fetcher, File, base_name, read_failure
from shrinkpack.options import Options
from shrinkpack.resources import usable_cores
from shrinkpack.sources.records.features import class_names_in
from shrinkpack.sources.records.source import Index, RecordFileSource, content_stamp, image_columns, only_image
from shrinkpack.sources.records.splits import RecordFile
from shrinkpack.store import open_parent
from shrinkpack.store.local import LocalStorage

USUAL_IMAGES = ("image", "img", "jpg", "png", "pixel_values")
_AT_ONCE = 32  # This many images are read between two looks at their file's stamp.
_BATCH_BYTES = 4 << 20  # The rows in memory take about this much, however large their row group is.

_cursors = threading.local()  # Each thread has one for each column, from which its next task usually goes on.


class ParquetSource(RecordFileSource):
    layout = "Parquet"

    def _fetcher(self, field: str) -> Fetcher:
        return ParquetFetcher(self.files)

    def _below(self, prefix: str, name: str) -> int:
        return len(prefix) + name.rfind("/") + 1

    def _index(self, file: RecordFile) -> Index:
        with _blaming(file), _open(file) as parquet:
            schema, groups = parquet.schema_arrow, range(parquet.num_row_groups)
            if not (found := _image_columns(schema)):
                if not file.is_named and file.split != "train":  # A stray table may lie beside the splits.
                    return Index()
                raise DataError(
                    f"{file.label} has no column of images. Its columns are {some(map(repr, schema.names), 40)}. "
                    "If it is a table of labels, name the folder of images as SRC and pass it as --labels."
                )
            chosen = image_columns(found, USUAL_IMAGES, self.options, file.label)
            index = Index(columns=[name for name in schema.names if name not in found])
            index.unused_images = [name for name in found if name not in chosen.values()]
            features = {}
            with suppress(KeyError, TypeError, ValueError):
                features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
            index.class_names = class_names_in({name: features.get(name) for name in index.columns})
            typed = {*index.class_names, *file.class_names}
            wanted = [name for name in index.columns if name in typed or self.asked.wants(name)]
            index.values = json.loads(json.dumps(parquet.read(wanted).to_pydict() if wanted else {}, default=_as_text))
            width = max(usable_cores() // len(self.files), 1)
            shares = [groups[len(groups) * at // width : len(groups) * (at + 1) // width] for at in range(width)]
            with ThreadPoolExecutor(width) as threads:
                for name, column in chosen.items():
                    parts = threads.map(partial(_index_groups, file, parquet.metadata, column), filter(None, shares))
                    index.images[name] = [image for part in parts for image in part]
        index.names = record_names(index.images["image"])
        return index


def holds_images(location: str, options: Options) -> bool:
    """Say whether a file can be read and has a column of images. Otherwise it may be a table of labels."""
    storage, name = open_parent(location, options.storage_options)
    file = RecordFile(storage, name, size=0, stamp=b"", prefix="", split="", class_names={})
    with suppress(UsageError, DataError), _blaming(file), _open(file) as parquet:
        return bool(_image_columns(parquet.schema_arrow))
    return False


def record_names(images: Sequence[Any]) -> list[str]:
    """Return for each row the name of its image, or else its number. Where names repeat, both are used."""
    names, seen = [], set()
    for row, image in enumerate(images):
        name = "" if isinstance(image, str) or image[0].isdecimal() else image[0]
        names.append(f"{row}/{name}" if name in seen else name or str(row))
        if name:
            seen.add(name)
    return names


def image_name(path: str | None) -> str:
    """Return the name in an image's path, whose folders are often those of the machine that wrote the file."""
    return base_name((path or "").replace("\\", "/").partition("::")[0]).lstrip(".")


def _as_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _image_columns(schema: Any) -> list[str]:
    """Return the columns of images. Lists of images count where there are no single ones."""
    lists = [column for column in schema if re.match(r"\w*list<", str(column.type))]
    single = [column.name for column in schema if _is_image_type(column.type)]
    return single or [column.name for column in lists if _is_image_type(column.type.value_type)]


def _is_image_type(kind: Any) -> bool:
    if str(kind).startswith("struct") and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return str(kind) in ("binary", "large_binary", "binary_view")


def _index_groups(file: RecordFile, metadata: Any, column: str, groups: range) -> list[Any]:
    images: list[Any] = []
    with _open(file, metadata) as parquet:
        for group in groups:
            for row, (content, path) in enumerate(_images(parquet, column, group)):
                if isinstance(content, bytes) and content:
                    images.append([image_name(path), len(content), content_stamp(content), column, group, row])
                elif isinstance(content, Failure):
                    images.append(content.cause)
                elif path:
                    images.append(f"its '{column}' is only the path {path}. Pack the folder of images")
                else:
                    images.append(f"its '{column}' is blank")
    return images


def _images(parquet: Any, column: str, group: int) -> Iterator[tuple[bytes | Failure | None, str | None]]:
    """Yield the bytes and the path of each image in a row group."""
    described = parquet.metadata.row_group(group)
    rows = min(max(_BATCH_BYTES * described.num_rows // max(described.total_byte_size, 1), 1), 1024)
    for batch in parquet.iter_batches(rows, [group], [column], use_threads=False):
        for value in batch.column(column).to_pylist():
            image = only_image(value)
            yield (image["bytes"], image.get("path")) if isinstance(image, dict) else (image, None)


@contextmanager
def _open(file: RecordFile, metadata: Any = None) -> Iterator[Any]:
    parquet = import_extra("pyarrow.parquet", "parquet", f"Reading {file.label}")
    options = {"metadata": metadata, "buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
    if isinstance(file.storage, LocalStorage) and str(file.storage.root / file.name).isascii():
        with parquet.ParquetFile(file.storage.root / file.name, **options) as opened:
            yield opened
    else:
        with file.storage.open(file.name) as stream:
            yield parquet.ParquetFile(stream, **options)


@contextmanager
def _blaming(file: RecordFile) -> Iterator[None]:
    try:
        yield
    except (ShrinkpackError, PermissionError, MemoryError):
        raise
    except Exception as error:  # pyarrow raises many kinds.
        cause = f"the Parquet file is damaged or cut short ({' '.join(str(error).split())[:160]}). Fetch it again"
        if file.storage.read_range(file.name, 0, 23) == b"version https://git-lfs":
            cause = "this is a Git LFS pointer, not the file itself. Run git lfs pull"
        raise DataError(f"{file.label}: {cause}.") from None


class ParquetFetcher(Fetcher):
    streams = True

    def __init__(self, files: Sequence[RecordFile]) -> None:
        self._files = files

    def shares_block(self, first: File, second: File) -> bool:
        return first.locator[:3] == second.locator[:3]  # These are the file, the column and the row group.

    def is_visible(self) -> bool:
        return self._files[0].storage.stat(self._files[0].name) is not None

    def read(self, files: Sequence[File]) -> Iterator[bytes | Failure]:
        for start in range(0, len(files), _AT_ONCE):
            for number, run in groupby(files[start : start + _AT_ONCE], lambda image: image.locator[0]):
                file, images = self._files[number], list(run)
                try:
                    with _blaming(file):
                        cursor = _cursor(file, images[0].locator[1])
                        contents = [cursor.image(*image.locator[2:]) for image in images]
                except DataError as error:
                    vars(_cursors).clear()
                    yield from [read_failure(str(error).rstrip("."))] * len(images)
                    continue
                now = file.storage.is_local and file.storage.stat(file.name)
                is_unchanged = now and now.stamp == file.stamp  # No image then needs a check of its own.
                for image, content in zip(images, contents, strict=True):
                    yield (
                        content
                        if content and (is_unchanged or content_stamp(content) == image.stamp.hex())
                        else CHANGED
                    )


class _Cursor:
    """A cursor keeps a file open, since that takes as long as reading a small row group, and its place in a column."""

    def __init__(self, file: RecordFile, column: str) -> None:
        self.key = file.label, file.stamp
        self._stack = ExitStack()  # The file is closed when the cursor is dropped.
        self._read_group = partial(_images, self._stack.enter_context(_open(file)), column)
        self._group, self._row = -1, 0

    def image(self, group: int, row: int) -> bytes | None:
        if group != self._group or row < self._row:
            self._rows, self._group, self._row = self._read_group(group), group, 0
        content, _ = next(islice(self._rows, row - self._row, None), (None, None))
        self._row = row + 1
        return content if isinstance(content, bytes) else None


def _cursor(file: RecordFile, column: str) -> _Cursor:
    cursors = vars(_cursors)
    if column not in cursors or cursors[column].key != (file.label, file.stamp):
        cursors[column] = _Cursor(file, column)
    return cursors[column]
