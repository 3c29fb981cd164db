"""This module reads a Dataset as a source, be it map-style or iterable.

Its labels are known only by reading it, and reading it twice would double the work and could give other samples. So
each item is read once, shrunk at once, and set aside in a temporary file.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from shrinkpack.errors import DataError, Failure, ShrinkpackError, Skip, StorageError, with_prefix
from shrinkpack.fields import Kind
from shrinkpack.imaging.convert import convert_array, convert_pillow
from shrinkpack.imaging.decode import decode, decode_mask
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.masks import convert_mask
from shrinkpack.imaging.spec import Header, Notes, PixelSpec
from shrinkpack.inventory import Fetcher, File, Inventory, Sample
from shrinkpack.labels.facts import Rank
from shrinkpack.labels.targets import Targets, read_values, review_classes
from shrinkpack.oddities.images import DecodeWarnings, Oddities, find_oddities
from shrinkpack.options import Options
from shrinkpack.sources.array_files import as_numpy, check_dtype, detect_layout, mask_layout, to_stored
from shrinkpack.sources.context import Context
from shrinkpack.sources.readers.reading import Records
from shrinkpack.sources.records.features import class_names_in
from shrinkpack.sources.records.hugging_face import features_of, file_of, image_features
from shrinkpack.sources.source import Source, own_labels

_END = object()


class _Part(NamedTuple):
    """A part is one field of an item, once it is shrunk."""

    kind: Kind
    pixels: np.ndarray
    oddities: Oddities | None = None


class TemporaryRows(Fetcher):
    in_process = True
    gives_arrays = True
    streams = True

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  # It lives as long as the inventory.

    def add(self, id: str, array: np.ndarray) -> File:
        offset = self._file.seek(0, os.SEEK_END)
        try:
            self._file.write(content := array.tobytes())
        except OSError as error:
            raise StorageError(f"{tempfile.gettempdir()}: {error.strerror}. Point TMPDIR at a larger disk.") from error
        stamp = sha256(f"{array.dtype} {array.shape}".encode() + content).digest()[:16]
        return File(id, array.nbytes, stamp, (offset, array.dtype.name, array.shape))

    def read(self, files: Sequence[File]) -> Iterator[np.ndarray]:
        for file in files:
            offset, dtype, shape = file.locator
            self._file.seek(offset)
            yield np.frombuffer(self._file.read(file.size), dtype).reshape(shape)


class DatasetSource(Source):
    """Items are an image, a tuple of an image and its label, mask or target image, or a dict with such keys."""

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self._dataset = options.src[0]
        is_subset = type(self._dataset).__name__ == "Subset"
        self._features = features_of(self._dataset.dataset if is_subset else self._dataset)
        for name in image_features(self._dataset):  # They are then decoded as the files of a tree are.
            self._dataset = self._dataset.cast_column(name, type(self._dataset.features[name])(decode=False))
        self._mask_spec = self.side.mask_spec()
        self._asked = self.side.asked(options)

    def inventory(self) -> Inventory:
        options, rows = self.options, TemporaryRows()
        inventory = Inventory([], {}, {}, "Dataset", 0, keeps_order=True, mask_spec=self._mask_spec)
        labels, records, oddities = [], [], DecodeWarnings(inventory)
        for index, item in enumerate(self._items()):
            inventory.seen += 1
            try:
                if isinstance(item, Failure):
                    raise ImageError(item.cause)
                parts, record = self._parts(item)
                label = parts.pop("label", None)
                shrunk = {name: self._shrink(name, value, f"'{name}' of item {index}") for name, value in parts.items()}
            except ImageError as error:
                inventory.skipped.append(Skip(str(index), with_prefix("", error)))
                continue
            if label is not None:
                labels.append(as_numpy(label))
            kinds = {name: part.kind for name, part in shrunk.items()}
            if kinds != (inventory.kinds or kinds) or (labels and labels[0].shape != labels[-1].shape):
                raise DataError(f"Item {index} of the Dataset has other parts than the first. Make them alike.")
            inventory.kinds = kinds
            inventory.samples.append(Sample(str(index), tuple(rows.add(str(index), p.pixels) for p in shrunk.values())))
            oddities.add(str(index), next((part.oddities for part in shrunk.values() if part.oddities), None))
            records.append(record)
        inventory.warnings += oddities.problems()
        inventory.fetchers = dict.fromkeys(inventory.kinds, rows)
        inventory.history = (options.pixel_spec("keep"),)
        columns = list(dict.fromkeys(name for record in records for name in record))
        values = {name: [record.get(name) for record in records] for name in columns}
        own = []
        if labels and options.target != "none":
            targets = self._with_names(read_values(inventory, np.stack(labels), options, "the Dataset's labels"))
            own.append(own_labels(inventory, targets, "the Dataset", Rank.DECLARED))
        wanted = {name: cells for name, cells in values.items() if self._asked.wants(name) or name in self._features}
        part = Records("The Dataset", len(records), wanted, columns, class_names_in(self._features))
        review_classes(self.resolve_and_filter(inventory, own, [part] if columns else []))
        return inventory

    def _with_names(self, own: Targets) -> Targets:
        names = list(map(str, getattr(self._dataset, "classes", None) or ())) if self.options.classes is None else []
        if names and own.target == "class" and own.are_fixed and len(names) >= len(own.classes):
            return replace(own.converted(lambda index: names[int(index)]), classes=names)
        return own

    def _items(self) -> Iterator[Any]:
        """Yield each item, or a Failure where the user's code raises. An iterator that has raised cannot go on."""
        dataset = self._dataset
        is_iterable = any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)
        is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and not is_iterable
        items = None if is_indexed else iter(dataset)
        for index in range(len(dataset)) if is_indexed else count():
            try:
                item = dataset[index] if items is None else next(items, _END)
            except ShrinkpackError:
                raise
            except Exception as error:
                item = Failure(f"the Dataset raised {type(error).__name__}: {error}")
                if not is_indexed:
                    raise DataError(f"At item {index}, {item.cause}. Put that right, and pack again.") from error
            if item is _END:
                return
            yield item

    def _parts(self, item: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return an item's parts by field name, in the order of a batch, and its other columns."""
        if not isinstance(item, Mapping):
            image, *others = item if isinstance(item, tuple | list) else [item]
            parts = {"image": image}
            for other in others:
                parts.setdefault(_role(other), other)
            if len(parts) <= len(others):
                raise DataError("The Dataset's items have two parts of one kind. Return a dict that names them.")
            return _in_order(parts), {}
        asked = self._asked.flags
        is_record = "image" not in item or bool(self._features)
        pictures = [name for name, value in item.items() if _is_picture(name, value) and name != self._asked.boxes]
        main = "image" if "image" in item else self.options.file_column or next(iter(pictures), None)
        if main not in item:
            raise DataError(f"The Dataset's items have the keys {', '.join(map(str, item))}. One must be 'image'.")
        parts, record = {"image": item[main]}, {}
        for name, value in item.items():
            if name == main or name.startswith("__"):
                continue
            is_text = isinstance(value, str) and name != "label"
            is_rival = name == "label" and (self.options.label_column or value is None)
            if name in asked or is_text or is_rival or (is_record and name not in pictures and name != "mask"):
                record[name] = _plain(value) if self._asked.wants(name) or name in self._features else None
            else:
                parts[name] = value
        return _in_order(parts), record

    def _shrink(self, name: str, value: Any, label: str) -> _Part:
        options = self.options
        if isinstance(value, dict) and isinstance(value := file_of(value), Failure):
            raise ImageError(value.cause)
        if isinstance(value, bytes) and name == "mask":
            return _Part(Kind.MASK, decode_mask(value, options.pixel_spec(), self._mask_spec).pixels)
        if isinstance(value, bytes):
            pixels, header, notes = decode(value, options.pixel_spec(), max_pixels=options.max_pixels)
            return _image(pixels, notes, header.format, header.frames)
        if name != "mask" and _is_pillow(value):
            return _image(*convert_pillow(value, options.pixel_spec()))
        array = as_numpy(value)
        check_dtype(array.dtype, label)
        spec = options.pixel_spec("keep")
        if name == "mask":
            plane = array.reshape(mask_layout(array.shape, array.dtype, label))
            return _Part(Kind.MASK, convert_mask(plane, spec, self._mask_spec))
        layout = detect_layout(array.shape, options.layout, label)
        if layout == "any":
            return _Part(Kind.ARRAY, array)
        return _image(*convert_array(to_stored(array, layout), spec))


def _image(pixels: np.ndarray, notes: Notes, format: str = "array", frames: int = 1) -> _Part:
    """Note what was odd about an image now, since the later stages see only these pixels."""
    bands, height, width = pixels.shape
    header = Header(format, height, width, pixels.dtype.name, 8 * pixels.itemsize, bands == 1, bands, frames)
    return _Part(Kind.IMAGE, pixels, find_oddities(header, notes, PixelSpec(dtype=pixels.dtype.name)))


def _in_order(parts: dict[str, Any]) -> dict[str, Any]:
    return {name: parts[name] for name in sorted(parts, key=lambda name: (name != "image", name != "mask"))}


def _is_picture(name: str, value: Any) -> bool:
    is_file = (isinstance(value, bytes) and is_image_name(f".{name}")) or (isinstance(value, dict) and "bytes" in value)
    return is_file or _is_pillow(value) or getattr(value, "ndim", 0) > 1


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.tolist() if hasattr(value, "tolist") else value


def _role(value: Any) -> str:
    if isinstance(value, bytes):
        return "label"
    if _is_pillow(value):
        return "mask" if value.mode in ("P", "L", "I", "1") else "target"
    array = as_numpy(value)
    is_plane = array.ndim == 2 or (array.ndim == 3 and len(array) == 1)
    return "label" if array.ndim < 2 else "mask" if is_plane and array.dtype.kind in "biu" else "target"


def _is_pillow(value: Any) -> bool:
    return hasattr(value, "getbands")
