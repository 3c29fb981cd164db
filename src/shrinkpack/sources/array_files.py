"""This module opens arrays in files or in memory, reads their rows a few at a time, and finds which axis is which."""

import os
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import nullcontext
from math import prod
from typing import IO, Any

import numpy as np

from shrinkpack.errors import DataError, UsageError, some
from shrinkpack.fields import ITEM_BYTES
from shrinkpack.options.paths import split_key
from shrinkpack.store import open_parent
from shrinkpack.store.local import LocalStorage, is_same_file
from shrinkpack.store.locations import redact
from shrinkpack.store.storage import Storage

_MOST_CHANNELS = 4  # An axis this short is taken for channels without being told.


class Array(ABC):
    label: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    in_process = True
    _file: tuple[Storage, str, bytes] | None = None  # This says where it is, and its stamp when it was opened.
    _part = ""  # This says which array of that file it is.

    @abstractmethod
    def rows(self, start: int, stop: int) -> np.ndarray: ...

    @property
    def stamp(self) -> bytes | None:
        return self._file[2] + f"{self._part}{self.dtype}{self.shape}".encode() if self._file else None

    def is_unchanged(self, *, by_inode: bool) -> bool:
        if not self._file:
            return True
        storage, name, stamp = self._file
        found = storage.stat(name)
        return found is not None and is_same_file(found.stamp, stamp, by_inode=by_inode or not storage.is_local)


class InMemory(Array):
    """This wraps an ndarray or a tensor, which may well be mapped."""

    def __init__(self, data: Any, label: str) -> None:
        self.label = label
        self._data = data if hasattr(data, "shape") else np.asarray(data)
        self.shape = tuple(self._data.shape)
        self.dtype = self.rows(0, 0).dtype if self.shape else np.dtype("uint8")

    def rows(self, start: int, stop: int) -> np.ndarray:
        try:
            return as_numpy(self._data[start:stop])
        except TypeError as error:
            raise DataError(f"{self.label}: its dtype cannot be stored ({error}). Convert it to float32.") from None


class Flat(Array):
    """These rows follow one another in a file. They are read, since a mapped file that shrinks kills the process."""

    def __init__(self, label: str, dtype: np.dtype[Any], shape: tuple[int, ...], offset: int, member: IO[bytes] | None):
        self.label, self.dtype, self.shape = label, dtype, shape
        self._offset = offset
        self._member = member  # A member of an .npz stays open, since it can only be read from its start.
        self.in_process = member is not None

    def rows(self, start: int, stop: int) -> np.ndarray:
        assert self._file
        size = prod(self.shape[1:]) * self.dtype.itemsize
        with nullcontext(self._member) if self._member else self._file[0].open(self._file[1]) as file:
            file.seek(self._offset + start * size)
            data = file.read((stop - start) * size)
        return np.frombuffer(data, self.dtype).reshape(stop - start, *self.shape[1:])


def as_numpy(value: Any) -> np.ndarray:
    return value.detach().cpu().numpy() if hasattr(value, "detach") else np.asarray(value)


def open_array(source: Any, role: str, raw: str | None, storage_options: dict[str, Any] | None) -> Array:
    """Open an array. `role` names one in memory, and `raw` is the DTYPE:SHAPE of a file that has no header."""
    if not isinstance(source, str):
        return _checked(InMemory(source, role))
    location, key = split_key(source)
    label = redact(source)
    storage, name = open_parent(location, storage_options)
    if not (found := storage.stat(name)):
        raise DataError(f"{label}: there is no such file. Check the path, and that its disk is mounted.")
    extension = os.path.splitext(name)[1].lower()
    try:
        with storage.open(name) as file:
            is_npy = file.read(6) == b"\x93NUMPY"
        if raw and not is_npy and extension != ".npz":  # Files of np.memmap are often named .npy.
            array = _raw(label, raw, found.size)
        elif extension == ".npy":
            array = _npy(label, storage.open(name), found.size, storage, name, in_archive=False)
        elif extension == ".npz":
            archive = zipfile.ZipFile(storage.open(name))
            member = archive.getinfo(_choose(label, (n.removesuffix(".npy") for n in archive.namelist()), key) + ".npy")
            array = _npy(label, archive.open(member), member.file_size, storage, name, in_archive=True)
        else:
            array = _tensor(label, storage, name, key)
    except UsageError:
        raise
    except (ValueError, zipfile.BadZipFile, KeyError, EOFError, SyntaxError) as error:
        raise DataError(
            f"{label}: this is not a sound {extension} file ({error}). If it has no header, pass --raw DTYPE:SHAPE."
        ) from None
    array._file, array._part = (storage, name, found.stamp), key or ""
    return _checked(array)


def _raw(label: str, raw: str, size: int) -> Array:
    dtype, _, sides = raw.partition(":")
    count, *shape = map(int, sides.split("x"))
    row = prod(shape) * ITEM_BYTES[dtype]
    count = max(size // row, 1) if count < 0 else count
    _check_size(label, size, count * row, f"{dtype} {'x'.join(map(str, (count, *shape)))}", "Correct --raw.")
    return Flat(label, np.dtype(dtype), (count, *shape), 0, None)


def _npy(label: str, file: IO[bytes], size: int, storage: Storage, name: str, *, in_archive: bool) -> Array:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read_header(file)
    if dtype.hasobject:
        raise DataError(f"{label}: it holds pickled Python objects, which are never loaded. Save numbers or texts.")
    offset = file.tell()
    needed = offset + prod(shape) * dtype.itemsize
    _check_size(label, size, needed, f"{dtype} {'x'.join(map(str, shape))}", "Save or copy it again.")
    if not fortran_order:
        if not in_archive:
            file.close()
        return Flat(label, dtype, shape, offset, file if in_archive else None)
    with file:
        if isinstance(storage, LocalStorage) and not in_archive:
            return InMemory(np.memmap(storage.root / name, dtype, "r", offset, shape, "F"), label)
        return InMemory(np.frombuffer(file.read(), dtype).reshape(shape, order="F"), label)


def _tensor(label: str, storage: Storage, name: str, key: str | None) -> Array:
    import torch

    try:
        if isinstance(storage, LocalStorage):
            path = storage.root / name
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        else:
            with storage.open(name) as file:
                content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many kinds for a damaged file.
        cause = str(error).partition("\n")[0][:100]
        raise DataError(
            f"{label}: it cannot be loaded as plain tensors ({cause}). Save a tensor with torch.save."
        ) from None
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    if isinstance(content, dict):
        named = {str(entry): value for entry, value in content.items()}
        content = named[_choose(label, named, key)]
    if not isinstance(content, torch.Tensor):
        raise DataError(f"{label}: it holds a {type(content).__name__}, not a tensor. Save a tensor with torch.save.")
    return InMemory(content, label)


def _choose(label: str, keys: Iterable[str], key: str | None) -> str:
    keys = list(keys)
    if key in keys or (key is None and len(keys) == 1):
        return key or keys[0]
    path = split_key(label)[0]
    raise UsageError(f"{path}: it holds {some(keys, 20)}. Name one of them, as in {path}:{keys[0] if keys else 'x'}.")


def _check_size(label: str, size: int, needed: int, what: str, remedy: str) -> None:
    if size != needed:
        raise DataError(f"{label}: the file has {size:,} bytes, but {what} needs {needed:,}. {remedy}")


def _checked(array: Array) -> Array:
    if not array.shape or 0 in array.shape:
        raise DataError(f"{array.label}: its shape is {array.shape}, so it holds no samples. Check what wrote it.")
    return array


def detect_layout(shape: tuple[int, ...], asked: str, label: str) -> str:
    """Return "chw", "hwc", "hw" or "any" for the shape of a sample."""
    text = "x".join(map(str, shape))
    if asked in ("classes", "flat"):
        raise UsageError(f"--layout {asked} is for trees. An array takes chw, hwc, hw or any.")
    if asked == "any" or (asked in ("chw", "hwc", "hw") and len(shape) == len(asked)):
        return asked
    if len(shape) != 3:
        return "hw" if len(shape) == 2 else "any"
    first, middle, last = shape
    if (first <= _MOST_CHANNELS) != (last <= _MOST_CHANNELS):
        return "chw" if first <= _MOST_CHANNELS else "hwc"
    if first > _MOST_CHANNELS and (first < middle == last or first == middle > last):  # It is a square with many bands.
        return "chw" if middle == last else "hwc"
    raise UsageError(
        f"{label}: a sample of {text} could have its channels first or last. "
        "Pass --layout chw or --layout hwc, or --layout any if it is not an image."
    )


def to_stored(rows: np.ndarray, layout: str, *, leading: int = 0) -> np.ndarray:
    """Put the channels first, behind `leading` axes that count samples."""
    if layout == "hw":
        return np.expand_dims(rows, leading)
    return np.moveaxis(rows, -1, leading) if layout == "hwc" else rows


def mask_layout(shape: tuple[int, ...], dtype: np.dtype[Any], label: str) -> tuple[int, ...]:
    """Return the height and width of a mask, without the channel axis that it may have."""
    sides = shape
    if len(shape) == 3 and 1 in (shape[0], shape[2]):
        sides = shape[1:] if shape[0] == 1 else shape[:2]
    if len(sides) != 2 or dtype.kind not in "biu":
        raise DataError(
            f"{label}: a mask holds one whole number a pixel, but these are {dtype} of {'x'.join(map(str, shape))}. "
            "Convert them to class ids, or give them with --pair NAME=PATH."
        )
    return sides


def check_dtype(dtype: np.dtype[Any], label: str) -> None:
    if dtype.name not in ITEM_BYTES:
        raise DataError(f"{label}: a tensor cannot hold its dtype, {dtype}. Save it as numbers.")
