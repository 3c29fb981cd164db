"""The CPU decodes one row into a buffer that it uses again, and crops it straight into its place in a batch."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack import kernels
from shrinkpack.augment.cropper import apply_crop
from shrinkpack.augment.crops import FINAL, ResizedCrop
from shrinkpack.augment.ops.resize import mode_for
from shrinkpack.encoded import DamagedRowError, EncodedRows, jpeg_decoder
from shrinkpack.kernels.codes import FILTERS, RGBX, Flag
from shrinkpack.kernels.program import NUMBERS_IN, as_planes, fits_kernel, floats

Arrays = Mapping[str, NDArray[Any]]


class ThreadMemory(threading.local):
    """Each thread has its own buffers to decode into, and its own scratch memory for the kernel."""

    def __init__(self) -> None:
        self._buffers: dict[str, NDArray[np.uint8]] = {}
        self.pool = kernels.native.pool(0) if kernels.enabled else None

    def decode(self, files: EncodedRows, name: str, row: int, size: list[int], takes_rgbx: bool) -> NDArray[Any]:
        """With `takes_rgbx`, a colour JPEG comes as H x W of uint32, which the kernel reads as it is."""
        height, width = size
        if takes_rgbx and files.field.encoding == "jpeg" and files.field.planes == 3 and (decode := jpeg_decoder()):
            with suppress(ValueError):  # The way below says what is wrong.
                pixels = decode(files.file(row), "RGBX", buffer=self._at_least(name, 4 * height * width))
                if pixels.shape == (height, width, 4):
                    return pixels.view(np.uint32)[..., 0]
        if (pixels := files[row]).shape[-2:] != (height, width):
            raise DamagedRowError(f"it is not {height}x{width}")
        return pixels

    def _at_least(self, name: str, size: int) -> NDArray[np.uint8]:
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = np.empty(size, np.uint8)
        return self._buffers[name]


class ViewCrops:
    """This brings the `drawn` samples to one view's size, and writes them to `targets`."""

    def __init__(self, crops: Sequence[ResizedCrop], drawn: slice, targets: Arrays) -> None:
        self._targets = targets
        self._chains = {name: [_FieldCrop(crop, name, x, drawn) for crop in crops] for name, x in targets.items()}

    @property
    def takes_rgbx(self) -> bool:
        return all(chain and chain[0].by_kernel for chain in self._chains.values())

    def apply(self, sample: Arrays, at: int, memory: ThreadMemory) -> None:
        for name, chain in self._chains.items():
            pixels = sample[name]
            for crop in chain:
                pixels = crop.apply(pixels, at, self._targets[name][at] if crop is chain[-1] else None, memory)


class _FieldCrop:
    """This applies one crop to one field of a few samples."""

    def __init__(self, crop: ResizedCrop, name: str, target: NDArray[Any], drawn: slice) -> None:
        self._antialias = crop.antialias
        self._field = crop.fields[name]
        self._rows = crop.table[drawn].tolist()
        self._modes = [mode_for(self._field, mode) for mode in crop.modes[drawn].tolist()]
        self._dtype = target.dtype
        self._planes = target.shape[1:-2]
        largest = int(crop.table[drawn].max())
        self.by_kernel = kernels.enabled and target.dtype.name in NUMBERS_IN and fits_kernel((3, largest, largest))
        if self.by_kernel:
            flags = Flag.ANTIALIAS * crop.antialias | Flag.LEVELS * (target.dtype == np.uint8)
            fill = floats(self._field.values(getattr(torch, target.dtype.name)))
            self._type = NUMBERS_IN[target.dtype.name]
            self._settings = flags, fill

    def apply(self, pixels: NDArray[Any], at: int, out: NDArray[Any] | None, memory: ThreadMemory) -> NDArray[Any]:
        row, mode = self._rows[at], self._modes[at]
        out = np.empty((*self._planes, *row[FINAL]), self._dtype) if out is None else out
        if not (self.by_kernel and memory.pool):
            apply_crop(pixels, row, mode, self._antialias, self._field, out)
            return out
        kind, shape = RGBX, (3, *pixels.shape)
        if pixels.dtype != np.uint32:
            pixels = np.ascontiguousarray(pixels, self._dtype)
            kind, shape = self._type, as_planes(pixels.shape)
        kernels.native.resized_crop(memory.pool, pixels, kind, shape, row, FILTERS.index(mode), *self._settings, out)
        return out
