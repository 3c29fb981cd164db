"""The size of an encoded row decides how it is brought to the size of its batch."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from shrinkpack.augment import Compose
from shrinkpack.augment.cropper import Cropper, SizeError, gives_one_size
from shrinkpack.augment.crops import ANY_SIZES
from shrinkpack.encoded import VARIES
from shrinkpack.errors import UsageError, some
from shrinkpack.fields import Field, Size
from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.rows.mapped import MappedSplit, parts_of
from shrinkpack.store.blobs import RowList


class RowSizes:
    """Sizes are read shard by shard, when they are first needed. `used` are the only rows that a Loader visits."""

    def __init__(self, mapped: MappedSplit, used: Indices | None) -> None:
        self._mapped = mapped
        self._used = used
        fields = mapped.split.fields
        self._stated = {
            field.size for name, field in fields.items() if field.encoding or (name == "image" and field.has_size)
        }
        self._is_known = np.zeros(len(mapped.split.shards), bool)

    def of(self, rows: Indices) -> NDArray[np.int32]:
        """Return the height and the width of each of these rows."""
        if not self._stated:
            raise UsageError("These samples have no height and width, so they have no sizes and fit in no bucket.")
        offsets = self._mapped.offsets
        if not self._is_known.all():
            numbers = np.unique(parts_of(rows, offsets))
            unknown = numbers[~self._is_known[numbers]].tolist()
            row_lists = self._mapped.row_lists(unknown) if VARIES in self._stated else repeat(None)
            for number, row_list in zip(unknown, row_lists, strict=False):
                self._sizes[offsets[number] : offsets[number + 1]] = self._in_shard(row_list)
                self._is_known[number] = True
        return self._sizes[rows]

    def stay_different(self, composes: Sequence[Compose]) -> bool:
        """Say whether some view leaves the samples with different sizes."""
        return VARIES in self._stated and not all(
            gives_one_size(compose, ANY_SIZES) or gives_one_size(compose, self._distinct) for compose in composes
        )

    def croppers(self, composes: Sequence[Compose], fields: Mapping[str, Field], size: Size | None) -> list[Cropper]:
        """Return, for each view, what brings the rows to one size. With `size`, only rows of that size count."""
        # Most pipelines suit any size, and then a stream need not wait to learn them all.
        is_open = [not size and VARIES in self._stated and gives_one_size(compose, ANY_SIZES) for compose in composes]
        sizes = [size] if size else list(ANY_SIZES) if all(is_open) and self._mapped.is_streamed() else self._distinct
        ignore_index = self._mapped.manifest.ignore_index
        try:
            return [
                Cropper(compose, fields, sizes + ANY_SIZES * is_any, ignore_index)
                for compose, is_any in zip(composes, is_open, strict=True)
            ]
        except SizeError as error:
            rows = np.flatnonzero((self.of(np.arange(len(self._mapped))) == error.size).all(1))
            ids = self._mapped.ids()
            which = f" It is {some(ids[row] for row in rows)}, of {error.size[0]}x{error.size[1]}." if len(rows) else ""
            raise UsageError(f"{error}{which}") from None

    @cached_property
    def _sizes(self) -> NDArray[np.int32]:
        return np.empty((len(self._mapped), 2), np.int32)

    @cached_property
    def _distinct(self) -> list[Size]:
        sizes = self.of(np.arange(len(self._mapped)) if self._used is None else self._used).astype(np.int64)
        return [divmod(size, 1 << 32) for size in np.unique(sizes[:, 0] << 32 | sizes[:, 1]).tolist()]

    def _in_shard(self, row_list: RowList | None) -> NDArray[np.int64]:
        forms = (
            [{(shape[-2], shape[-1]) for _, shape in form} for form in row_list.forms] if row_list else [self._stated]
        )
        if any(len(form) > 1 for form in forms):
            raise UsageError(
                "The fields of these encoded samples differ in size. Pack them with one --size, or use PackDataset."
            )
        return np.array([min(form) for form in forms])[row_list.form_of_row if row_list else 0]
