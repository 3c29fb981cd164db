"""A map-style Dataset as a source.

Its labels are known only by reading it, and reading it twice would double the work and could give other samples. So
each item is read once, shrunk at once, and set aside in a temporary file.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shrinkpack.errors import DataError, ShrinkpackError, Skip, StorageError
from shrinkpack.fields import Kind
from shrinkpack.imaging.convert import convert_array, convert_mask, convert_pillow
from shrinkpack.inventory import File, Inventory, Reader, Sample
from shrinkpack.labels.targets import Targets, read_values, review_classes
from shrinkpack.options import Options
from shrinkpack.sources.array_files import as_numpy, check_dtype, detect_layout, mask_layout, to_stored
from shrinkpack.sources.source import Source


class TemporaryRows(Reader):
    in_process = True
    gives_arrays = True
    streams = True

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  # lives as long as the inventory
        self._stamp = os.urandom(16)

    def add(self, id: str, array: np.ndarray) -> File:
        offset = self._file.seek(0, os.SEEK_END)
        try:
            self._file.write(array.tobytes())
        except OSError as error:
            raise StorageError(f"{tempfile.gettempdir()}: {error.strerror}. Point TMPDIR at a larger disk.") from error
        return File(id, array.nbytes, self._stamp, (offset, array.dtype.name, array.shape))

    def read(self, files: Sequence[File]) -> Iterator[np.ndarray]:
        for file in files:
            offset, dtype, shape = file.locator
            self._file.seek(offset)
            yield np.frombuffer(self._file.read(file.size), dtype).reshape(shape)


class DatasetSource(Source):
    """Items are an image, a tuple of an image and its label, mask or target image, or a dict with such keys."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._dataset = options.src[0]
        self._mask_spec = self.side.mask_spec()

    def inventory(self) -> Inventory:
        options, rows = self.options, TemporaryRows()
        inventory = Inventory([], {}, {}, "Dataset", len(self._dataset), keeps_order=True, mask_spec=self._mask_spec)
        labels = []
        for index in range(len(self._dataset)):
            try:
                parts = _parts(self._dataset[index])
            except ShrinkpackError:
                raise
            except Exception as error:  # the user's own code, which stands where a decoder would
                inventory.skipped.append(Skip(str(index), f"the Dataset raised {type(error).__name__}: {error}"))
                continue
            if "label" in parts:
                labels.append(as_numpy(parts.pop("label")))
            shrunk = {name: self._shrink(name, value, f"'{name}' of item {index}") for name, value in parts.items()}
            kinds = {name: kind for name, (kind, _) in shrunk.items()}
            if kinds != (inventory.kinds or kinds) or (labels and labels[0].shape != labels[-1].shape):
                raise DataError(f"Item {index} of the Dataset has other parts than the first. Make them alike.")
            inventory.kinds = kinds
            inventory.samples.append(Sample(str(index), tuple(rows.add(str(index), a) for _, a in shrunk.values())))
        inventory.readers = dict.fromkeys(inventory.kinds, rows)
        inventory.history = (options.pixel_spec("keep"),)
        own = Targets()
        if labels and options.target != "none":
            own = read_values(inventory, np.stack(labels), options, "the Dataset's labels")
        names = list(map(str, getattr(self._dataset, "classes", None) or ())) if options.classes is None else []
        if names and own.target == "class" and own.are_fixed and len(names) >= len(own.classes):
            own = replace(own.converted(lambda index: names[int(index)]), classes=names)
        review_classes(self.label_and_filter(inventory, own))
        return inventory

    def _shrink(self, name: str, value: Any, label: str) -> tuple[Kind, np.ndarray]:
        options = self.options
        if name != "mask" and _is_pillow(value):
            return Kind.IMAGE, convert_pillow(value, options.pixel_spec())
        array = as_numpy(value)
        check_dtype(array.dtype, label)
        spec = options.pixel_spec("keep")
        if name == "mask":
            return Kind.MASK, convert_mask(
                array.reshape(mask_layout(array.shape, array.dtype, label)), spec, self._mask_spec
            )
        layout = detect_layout(array.shape, options.layout, label)
        return (
            (Kind.ARRAY, array) if layout == "any" else (Kind.IMAGE, convert_array(to_stored(array, layout), spec)[0])
        )


def _parts(item: Any) -> dict[str, Any]:
    """An item's parts by field name, in batch order."""
    if isinstance(item, Mapping):
        parts = dict(item)
    else:
        image, *others = item if isinstance(item, tuple | list) else [item]
        parts = {"image": image}
        for other in others:
            parts.setdefault(_role(other), other)
        if len(parts) <= len(others):
            raise DataError("The Dataset's items have two parts of one kind. Return a dict that names them.")
    if "image" not in parts:
        raise DataError(f"The Dataset's items have the keys {', '.join(map(str, parts))}. One must be 'image'.")
    return {name: parts[name] for name in sorted(parts, key=lambda name: (name != "image", name != "mask"))}


def _role(value: Any) -> str:
    if _is_pillow(value):
        return "mask" if value.mode in ("P", "L", "I", "1") else "target"
    array = as_numpy(value)
    is_plane = array.ndim == 2 or (array.ndim == 3 and len(array) == 1)
    return "label" if array.ndim < 2 else "mask" if is_plane and array.dtype.kind in "biu" else "target"


def _is_pillow(value: Any) -> bool:
    return hasattr(value, "getbands")
