"""A Loader's arguments choose its sampler."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shrinkpack.errors import UsageError
from shrinkpack.fields import Size
from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.common.memory import free_on_host
from shrinkpack.loading.options import LoaderOptions, chosen_rows
from shrinkpack.loading.rows.features import shape_numbers
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.sampling import weights
from shrinkpack.loading.sampling.buckets import Buckets, fill_buckets
from shrinkpack.loading.sampling.order import Order, Weights
from shrinkpack.loading.sampling.per_class import PerClass, numbered
from shrinkpack.loading.sampling.sampler import Sampler
from shrinkpack.loading.sampling.user_sampler import UserSampler
from shrinkpack.store.manifest import Shapes

# At its peak, drawing an epoch takes this much for each sample.
_BYTES_BY_WEIGHT = 4
_BYTES_OTHERWISE = 32


def choose_sampler(
    mapped: MappedSplit, options: LoaderOptions, indices: Indices | None, sizes_of: Callable[[Indices], Indices]
) -> Sampler:
    """Return the sampler of a whole epoch, as a single rank would get it. `indices` are the only rows to use."""
    common: dict[str, Any] = {name: getattr(options, name) for name in ("batch_size", "drop_last")}
    common["pad_ranks"] = options.pads_ranks
    if count := options.num_samples:
        each = _BYTES_BY_WEIGHT if options.weights is not None else _BYTES_OTHERWISE
        if each * count > free_on_host():
            raise weights.too_many(count, each)
    if given := options.own_sampler:
        return UserSampler(given, len(mapped if indices is None else indices), indices, **common)
    if len(mapped.split.shapes) > 1 and options.batch_size > 1:
        if options.is_drawn:
            raise UsageError(
                "These features differ in shape, so the Loader forms batches of one shape, and cannot also draw by "
                "weights, per_class, shares or num_samples. Leave that out."
            )
        rows = _rows(mapped, indices)
        used, of_rows = np.unique(shape_numbers(mapped)[rows], return_inverse=True)
        return Buckets(
            rows, of_rows, [_size_in(mapped.split.shapes[at]) for at in used], bool(options.shuffle), **common
        )
    if options.per_class:
        rows, classes = _rows(mapped, indices), _classes(mapped, indices, "per_class", "Pass a batch_sampler instead.")
        return PerClass(rows, numbered(classes), options.per_class, options.num_samples or len(rows), **common)
    if options.buckets:
        rows = _rows(mapped, indices)
        numbers = fill_buckets(sizes_of(rows), options.buckets)
        return Buckets(rows, numbers, options.buckets, bool(options.shuffle), **common)
    drawn_by, is_appended = _weights(mapped, options, indices), bool(mapped.manifest.recipe.get("append"))
    return Order(mapped.offsets, options.shuffle, indices, drawn_by, options.num_samples, is_appended, **common)


def _size_in(shapes: Shapes) -> Size:
    """Return the last two lengths of the first field that varies, by which its bucket is named."""
    _, shape = shapes[0]
    *_, height, width = 1, *shape
    return height, width


def _rows(mapped: MappedSplit, indices: Indices | None) -> Indices:
    return np.arange(len(mapped)) if indices is None else indices


def _classes(mapped: MappedSplit, indices: Indices | None, option: str, remedy: str) -> Indices:
    label = mapped.split.fields.get("label")
    if label is None or not label.is_class_index:
        raise UsageError(f"{option} needs one class per sample. {remedy}")
    return mapped.column("label")[slice(None) if indices is None else indices]


def _weights(mapped: MappedSplit, options: LoaderOptions, indices: Indices | None) -> Weights | None:
    count = options.num_samples
    if isinstance(options.weights, str):
        classes = _classes(mapped, indices, "weights='balanced'", "Pass one weight per row instead.")
        return weights.RowWeights(weights.balanced(classes))
    if options.weights is not None:
        total = len(mapped if options.subset is None else options.subset)
        chosen = slice(None) if options.indices is None else chosen_rows(options.indices, total)
        return weights.RowWeights(weights.checked(options.weights, total, chosen))
    if options.shares or (count and len(mapped.pack_offsets) > 2):
        rows = _rows(mapped, indices)
        shares = options.shares or np.histogram(rows, mapped.pack_offsets)[0].tolist()
        return weights.PackShares(shares, mapped.pack_offsets, rows)
    if count:
        raise UsageError("num_samples is the number of weighted draws. Pass weights too, or use indices.")
    return None
