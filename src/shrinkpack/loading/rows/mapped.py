"""A `MappedSplit` is one split of one generation, mapped into memory."""

import json
import mmap
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from shrinkpack.digests import digest
from shrinkpack.encoded import EncodedRows
from shrinkpack.errors import (
    GenerationGoneError,
    PackError,
    ShrinkpackError,
    StorageError,
    is_out_of_memory,
)
from shrinkpack.fields import RaggedRows
from shrinkpack.loading.rows.checking import Checker, MappedFile
from shrinkpack.store.blobs import RowList, parse_row_list
from shrinkpack.store.generation import Generation
from shrinkpack.store.joined import named_splits
from shrinkpack.store.locations import LocalFolder
from shrinkpack.store.manifest import Blob, Shard, damage
from shrinkpack.store.shard import shard_arrays

_WINDOWS = sys.platform == "win32"

Column = NDArray[Any] | EncodedRows | RaggedRows  # the rows of one field in one shard
Columns = Mapping[str, Column]


class _Files(NamedTuple):
    copies: list[list[Columns]]  # by baked copy, then by shard
    rows: list[NDArray[np.uint8]]  # each shard's ids and groups, not yet parsed
    shards: list[MappedFile]


class MappedSplit:
    """Every file is mapped on opening, which reads next to nothing and keeps it readable after it is pruned.

    The arrays are the data itself, so copy whatever leaves this package. A pickle leaves them out, and maps them anew.
    """

    is_clean = False  # it has the rows from before baking

    def __init__(self, generation: Generation, name: str, verify: bool, is_clean: bool = False) -> None:
        self.is_clean = is_clean
        self.generation = generation
        self.manifest = generation.manifest
        self.label = generation.storage.label  # the pack's name in messages
        self.generation_number: int | list[Any] = generation.number  # a list for several packs
        self.name = name  # several are joined by "+"
        self.split = generation.split(name, is_clean=is_clean)
        self.identity = self.split.identity
        self.offsets = np.cumsum([0, *(shard.count for shard in self.split.shards)])
        self.pack_offsets = self.offsets[[0, -1]]  # the first row of each pack, and then the count
        self._verify = verify
        self._open(verify)

    @property
    def blobs(self) -> list[Blob]:
        """List the split's shards and its lists of rows."""
        return [blob for shard in self.split.shards for blob in (*shard.variants, shard.rows)]

    def _open(self, verify: bool) -> None:
        self._files = self._map_all(verify)

    def is_streamed(self) -> bool:
        return False

    def mapped_files(self) -> list[MappedFile]:
        """Return the shards, whose checksums are yet to be checked. A list of rows is checked as it is parsed."""
        return self._files.shards

    @cached_property
    def checker(self) -> Checker:
        return Checker(self.mapped_files())

    @property
    def packs(self) -> Sequence["MappedSplit"]:
        """List the split of each pack that this one is made of."""
        return [self]

    @cached_property
    def is_baked(self) -> bool:
        splits = named_splits(self.manifest, self.name, self.label)
        has_clean_rows = any(split.clean_fields for split in splits.values())
        is_baked = has_clean_rows or ("train" in splits and self.manifest.is_train_augmented)
        return is_baked and not (self.is_clean and has_clean_rows)

    def unbaked(self) -> "MappedSplit":
        """Return the same rows as they were before baking. They are still baked if the pack does not keep those."""
        return self._unbaked if self.is_baked else self

    @cached_property
    def _unbaked(self) -> "MappedSplit":
        return type(self)(self.generation, self.name, self._verify, is_clean=True)

    @classmethod
    def newest(cls, generation: Generation, name: str, verify: bool, is_clean: bool = False) -> "MappedSplit":
        """Map a generation that was the newest a moment ago, or its successor if a publish has pruned it since."""
        while True:
            try:
                return cls(generation, name, verify, is_clean)
            except GenerationGoneError:
                stale, generation = generation.number, generation.reopen()
                if generation.number == stale:
                    raise

    def latest(self) -> "MappedSplit":
        """Return the same split of the newest generation, which is this object if nothing was published."""
        generation = self.generation.reopen()
        if generation.manifest == self.manifest:
            return self
        return self.newest(generation, self.name, self._verify, self.is_clean)

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_files", "_copies", "checker")}

    def shards(self, copy: int = 0) -> list[Columns]:
        return self._files.copies[copy]

    def column(self, name: str, copy: int = 0) -> NDArray[Any]:
        """Return one dense field of every row, in new memory."""
        return np.concatenate([dense(shard[name]) for shard in self.shards(copy)])

    def row_lists(self, numbers: Iterable[int] | None = None) -> Iterator[RowList]:
        """Yield the ids, groups and columns of these shards, or of all."""
        shards, label = self.split.shards, self.label
        for number in range(len(shards)) if numbers is None else numbers:
            yield parse_row_list(self._files.rows[number].tobytes(), shards[number].rows, label)

    def ids(self) -> list[str]:
        return [id for row_list in self.row_lists() for id in row_list.ids]

    @property
    def place(self) -> str:
        """Name its packs and its split, in the same way however their paths were spelled."""
        storages = (part.generation.storage for part in self.packs)
        names = (os.path.realpath(each.root) if isinstance(each, LocalFolder) else each.label for each in storages)
        return f"split '{self.name}' of {' + '.join(names)}"

    @cached_property
    def lists_digest(self) -> str:
        """Return a digest of its lists of rows, which takes only the manifest. If it is equal, so are the ids."""
        return digest([shard.rows.sha256 for shard in self.split.shards])

    @cached_property
    def ids_digest(self) -> str:
        return sha256(json.dumps(self.ids()).encode()).hexdigest()

    @cached_property
    def has_numbers_for_ids(self) -> bool:
        """Say whether it was made from arrays, so that an id tells only where a sample was in those."""
        return all(map(str.isdigit, next(self.row_lists([0])).ids))

    def damaged_row(self, row: int, error: Exception) -> PackError:
        shard = int(parts_of(row, self.offsets))
        id = next(self.row_lists([shard])).ids[row - self.offsets[shard]]
        cause = f"the row of {id} is damaged: {error}"
        return PackError(damage(self.label, self.split.shards[shard].variants[0], cause))

    @cached_property
    def _files(self) -> _Files:
        # Reached only after unpickling, and on first use, so that a DataLoader passes any error on from its worker.
        return self._map_all(verify=False)

    def _map_all(self, verify: bool) -> _Files:
        shards, blobs = self.split.shards, self.blobs
        found = dict(zip(blobs, self.generation.found_files(blobs, verify=verify), strict=True))
        paths = {blob: path for blob, (path, _) in found.items()}
        copies = [
            [self.map_shard(shard, shard.variants[copy], paths[shard.variants[copy]]) for shard in shards]
            for copy in range(self.split.copies)
        ]
        damaged = self.generation.damaged_here
        files = [MappedFile(blob, *found[blob], damaged) for shard in shards for blob in shard.variants]
        return _Files(copies, [self._map_bytes(shard.rows, paths[shard.rows]) for shard in shards], files)

    def map_shard(self, shard: Shard, blob: Blob, path: Path) -> Columns:
        """Return the rows of each field. The checksum may be yet to come, so nothing in the file is trusted."""
        try:
            with path.open("rb") as file:
                return shard_arrays(_map(file, blob.bytes), self.split.fields_of(shard), shard.count, file)
        except Exception as error:  # a damaged zip can raise anything
            raise self._unreadable(blob, path, error) from error

    def _map_bytes(self, blob: Blob, path: Path) -> NDArray[np.uint8]:
        try:
            with path.open("rb") as file:
                return _map(file, blob.bytes)
        except (RuntimeError, OSError) as error:
            raise self._unreadable(blob, path, error) from error

    def _unreadable(self, blob: Blob, path: Path, error: Exception) -> ShrinkpackError:
        if not path.exists():  # pruned since its size was checked
            return self.generation.missing(blob)
        reason = str(error).partition("\n")[0][:160]
        if is_out_of_memory(error):
            remedy = "The pack is not damaged. Raise ulimit -v or the system's vm.max_map_count"
            return StorageError(f"{path}: there is not enough memory to map it ({reason}). {remedy}.")
        cause = f"it cannot be mapped ({type(error).__name__}: {reason})"
        if isinstance(error, ValueError | StopIteration):
            cause = f"it does not hold what the manifest says ({reason or 'a field is missing'})"
        return PackError(damage(self.label, blob, cause))


def _map(file: BinaryIO, size: int) -> NDArray[np.uint8]:
    """Map a file. Python's mmap would keep a descriptor for each, and Windows charges torch's to the page file."""
    if _WINDOWS:
        return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
    return torch.from_file(file.name, shared=False, size=size, dtype=torch.uint8, device="cpu").numpy()


def parts_of(rows: ArrayLike, offsets: NDArray[Any]) -> NDArray[np.intp]:
    """Return the number of each row's shard or pack, given the first row of each."""
    return offsets.searchsorted(rows, side="right") - 1  # type: ignore[arg-type]


def dense(column: Column) -> NDArray[Any]:
    assert isinstance(column, np.ndarray)
    return column


def encoded(column: Column) -> EncodedRows:
    assert isinstance(column, EncodedRows)
    return column
