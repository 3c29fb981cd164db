"""This module reads arrays as a source. A sample's id is its row number, and the rows keep their order."""

import os
from collections.abc import Iterator, Sequence
from hashlib import sha256
from math import ceil, prod
from typing import Any

import numpy as np

from shrinkpack.digests import written
from shrinkpack.errors import DataError, Failure, UsageError
from shrinkpack.fields import Kind
from shrinkpack.inventory import CHANGED, Fetcher, File, Inventory, Sample
from shrinkpack.labels.targets import check_count, review_classes
from shrinkpack.options import Options
from shrinkpack.options.paths import is_array
from shrinkpack.sources.array_files import Array, check_dtype, detect_layout, mask_layout, open_array, to_stored
from shrinkpack.sources.context import Context
from shrinkpack.sources.source import Source

_BLOCK_BYTES = 16 << 20


class ArrayFetcher(Fetcher):
    """This reads one field, from one array or from several that are joined."""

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
        self.kind = Kind.MASK if is_mask else Kind.IMAGE if is_image and first.dtype.kind != "c" else Kind.ARRAY
        self._by_inode = options.scheduler is None
        self.row_bytes = prod(self.shape) * first.dtype.itemsize

    def read(self, files: Sequence[File]) -> Iterator[np.ndarray | Failure]:
        numbers = [int(file.path) for file in files]
        at, most = 0, ceil(_BLOCK_BYTES / self.row_bytes)
        while at < len(numbers):
            count = 1
            while count < min(most, len(numbers) - at) and numbers[at + count] == numbers[at] + count:
                count += 1
            block: Any
            try:
                block = self._block(numbers[at], numbers[at] + count)
            except (ValueError, FileNotFoundError, EOFError):
                block = None
            yield from block if block is not None and self.is_visible() else [CHANGED] * count
            at += count

    def is_visible(self) -> bool:
        return all(array.is_unchanged(by_inode=self._by_inode) for array in self.arrays)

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
    def __init__(self, options: Options, context: Context) -> None:
        if len(options.src) > 1 and "stack" not in options.given and getattr(options.src[0], "ndim", 4) < 4:
            raise UsageError(
                "This list could hold single images, or arrays of them to stack. "
                "Pass one array of all the samples, or say how to stack with stack='channels' or stack='axis'."
            )
        super().__init__(options, context)
        images = [self._open(source, "the array") for source in options.src]
        self._fetchers = {"image": ArrayFetcher(images, options)}
        if options.mask is not None:
            self._fetchers["mask"] = ArrayFetcher([self._open(options.mask, "mask=")], options, is_mask=True)
        for name, source in (options.pair or {}).items():
            self._fetchers[name] = ArrayFetcher([self._open(source, f"the pair '{name}'")], options)
        self._arrays = [array for fetcher in self._fetchers.values() for array in fetcher.arrays]
        for array in self._arrays:
            check_count(array.shape[0], images[0].shape[0], array.label)

    def state(self) -> str | None:
        stamps = [array.stamp for array in (*self._arrays, self.label_array) if array]
        return None if None in stamps else sha256(written((stamps, self.side.digests())).encode()).hexdigest()

    def inventory(self) -> Inventory:
        stamps = [self._stamp(fetcher) for fetcher in self._fetchers.values()]
        sizes = [fetcher.row_bytes for fetcher in self._fetchers.values()]
        count = self._arrays[0].shape[0]
        inventory = Inventory(
            samples=[
                Sample(id, tuple(File(id, size, stamp) for size, stamp in zip(sizes, stamps, strict=True)))
                for id in map(str, range(count))
            ],
            fetchers=dict(self._fetchers),
            kinds={name: fetcher.kind for name, fetcher in self._fetchers.items()},
            layout="array",
            seen=count,
            keeps_order=True,
            mask_spec=self.side.mask_spec(),
        )
        review_classes(self.resolve_and_filter(inventory))
        return inventory

    def _stamp(self, fetcher: ArrayFetcher) -> bytes:
        stamps = [array.stamp or os.urandom(16) for array in fetcher.arrays]
        return sha256(written((stamps, self.options.layout, self.options.stack)).encode()).digest()

    def _open(self, source: Any, role: str) -> Array:
        if not self.options.raw and not is_array(source):
            raise UsageError(f"{source}: beside an array, this must be an array too (.npy, .npz or .pt).")
        return open_array(source, role, self.options.raw, self.options.storage_options)
