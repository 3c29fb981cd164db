"""Arrays as a source. A sample's id is its row number, and the rows keep their order."""

import os
from collections.abc import Iterator, Sequence
from hashlib import sha256
from math import prod
from typing import Any

import numpy as np

from shrinkpack.digests import written
from shrinkpack.errors import DataError, UsageError
from shrinkpack.fields import Kind
from shrinkpack.options import Options
from shrinkpack.sources.array_files import Array, open_array
from shrinkpack.sources.array_labels import check_count, take_values
from shrinkpack.sources.axes import check_dtype, detect_layout, mask_layout, to_stored
from shrinkpack.sources.filters import Filters
from shrinkpack.sources.labelling import read_table, take_row
from shrinkpack.sources.model import CHANGED, File, Inventory, Reader, ReadFailure, Sample, Source
from shrinkpack.sources.opening import is_array, refuse_options
from shrinkpack.sources.side_files import SideFiles
from shrinkpack.sources.targets import impose_classes, read_targets, review_classes

_BLOCK_BYTES = 16 << 20


class ArrayReader(Reader):
    """One field, from one array or from several that are joined."""

    gives_arrays = True
    streams = True

    def __init__(self, arrays: Sequence[Array], options: Options, *, is_mask: bool = False) -> None:
        first = arrays[0]
        for array in arrays:
            check_dtype(array.dtype, array.label)
        self.arrays = arrays
        self.in_process = any(array.in_process for array in arrays)
        self._sides = mask_layout(first.shape[1:], first.dtype, first.label) if is_mask else None
        self._new_axis = len(arrays) > 1 and options.stack == "axis"
        asked = "any" if is_mask or (self._new_axis and options.layout == "auto") else options.layout
        self._layouts = [detect_layout(array.shape[1:], asked, array.label) for array in arrays]
        try:
            self.shape = self._block(0, 0).shape[1:]
            if len({array.dtype.name for array in arrays}) > 1:
                raise ValueError
        except ValueError:
            shapes = ", ".join(f"{a.label} is {a.dtype} {'x'.join(map(str, a.shape))}" for a in arrays)
            raise DataError(f"These arrays cannot be stacked: {shapes}. Make them alike, or use --pair.") from None
        is_image = len(self.shape) == 3 and ("any" not in self._layouts or (self._new_axis and asked != options.layout))
        self.kind: Kind = "mask" if is_mask else "image" if is_image and first.dtype.kind != "c" else "array"
        self.row_bytes = prod(self.shape) * first.dtype.itemsize

    def read(self, files: Sequence[File]) -> Iterator[np.ndarray | ReadFailure]:
        numbers = [int(file.path) for file in files]
        at = 0
        while at < len(numbers):
            count = 1
            while (
                numbers[at + count : at + count + 1] == [numbers[at] + count] and count * self.row_bytes < _BLOCK_BYTES
            ):
                count += 1
            block: Any
            try:
                block = self._block(numbers[at], numbers[at] + count)
            except (ValueError, FileNotFoundError, EOFError):
                block = None
            yield from block if block is not None and self.is_visible() else [CHANGED] * count
            at += count

    def is_visible(self) -> bool:
        return all(array.is_unchanged() for array in self.arrays)

    def _block(self, start: int, stop: int) -> np.ndarray:
        parts = [
            to_stored(array.rows(start, stop), layout, leading=1).astype(array.dtype.name, copy=False)
            for array, layout in zip(self.arrays, self._layouts, strict=True)
        ]
        if self._sides:
            return parts[0].reshape(stop - start, *self._sides)
        if self._new_axis:
            return np.stack(parts, axis=1)
        return parts[0] if len(parts) == 1 else np.concatenate([p[:, None] if p.ndim == 1 else p for p in parts], 1)


class ArraySource(Source):
    def __init__(self, options: Options) -> None:
        refuse_options(options, "arrays", "label_from", "group_from", "mask_colours", "checksum")
        if len(options.src) > 1 and "stack" not in options.given and getattr(options.src[0], "ndim", 4) < 4:
            raise UsageError(
                "This list could hold single images, or arrays of them to stack. "
                "Pass one array of all the samples, or say how to stack with stack='channels' or stack='axis'."
            )
        self._options = options
        self._side = SideFiles(options)
        images = [self._open(source, "the array") for source in options.src]
        self._readers = {"image": ArrayReader(images, options)}
        if options.mask is not None:
            self._readers["mask"] = ArrayReader([self._open(options.mask, "mask=")], options, is_mask=True)
        for name, source in (options.pair or {}).items():
            self._readers[name] = ArrayReader([self._open(source, f"the pair '{name}'")], options)
        self._arrays = [array for reader in self._readers.values() for array in reader.arrays]
        for array in self._arrays:
            check_count(array.shape[0], images[0].shape[0], array.label)
        self._labels = None
        if options.labels is not None and is_array(options.labels):
            self._labels = open_array(options.labels, "labels=", None, options.storage_options)

    def state(self) -> str | None:
        stamps = [array.stamp for array in (*self._arrays, self._labels) if array]
        return None if None in stamps else sha256(written((stamps, self._side.digests())).encode()).hexdigest()

    def inventory(self) -> Inventory:
        options = self._options
        stamps = [
            sha256(
                written(([a.stamp or os.urandom(16) for a in r.arrays], options.layout, options.stack)).encode()
            ).digest()
            for r in self._readers.values()
        ]
        sizes = [reader.row_bytes for reader in self._readers.values()]
        count = self._arrays[0].shape[0]
        inventory = Inventory(
            samples=[
                Sample(id, tuple(File(id, size, stamp) for size, stamp in zip(sizes, stamps, strict=True)))
                for id in map(str, range(count))
            ],
            readers=dict(self._readers),
            kinds={name: reader.kind for name, reader in self._readers.items()},
            layout="array",
            keeps_order=True,
            mask_spec=self._side.mask_spec(),
        )
        if self._labels and options.target != "none":
            take_values(inventory, self._labels.rows(0, self._labels.shape[0]), options, self._labels.label)
        elif options.labels is not None and not self._labels:
            self._take_table(inventory)
        if options.classes is not None:
            impose_classes(inventory, *self._side.classes(options.classes))
        Filters(options, self._side.read).apply_to_rows(inventory)
        review_classes(inventory)
        return inventory

    def _open(self, source: Any, role: str) -> Array:
        if not self._options.raw and not is_array(source):
            raise UsageError(f"{source}: beside an array, this must be an array too (.npy, .npz or .pt).")
        return open_array(source, role, self._options.raw, self._options.storage_options)

    def _take_table(self, inventory: Inventory) -> None:
        """A table's rows go with the array's in order, or by a file column that holds the row numbers."""
        options = self._options
        labelled = options.target != "none"
        rows = read_table(
            self._side.read(options.labels), options.labels, options, need_file=False, need_label=labelled
        )
        check_count(len(rows), len(inventory.samples), options.labels)
        if {row.file for row in rows} == {sample.id for sample in inventory.samples}:
            rows.sort(key=lambda row: int(row.file))
        pairs = zip(inventory.samples, rows if labelled else [row._replace(labels=()) for row in rows], strict=True)
        inventory.skip({sample.id: fault for sample, row in pairs if (fault := take_row(sample, row, options))})
        if labelled:
            read_targets(inventory, options)
