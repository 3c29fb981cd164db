"""Checks a subset and sample weights, and brings them to the form that an Order takes."""

import hashlib
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack.errors import UsageError
from shrinkpack.loading.order import Rows
from shrinkpack.loading.shards import MappedSplit


def as_array(values: object) -> NDArray[Any]:
    """A private copy, so that the caller's later edits change nothing here."""
    return np.array(values.numpy(force=True) if isinstance(values, torch.Tensor) else values)


def digest(values: NDArray[Any] | None) -> str | None:
    """A short description that differs whenever the values do."""
    if values is None:
        return None
    return f"{len(values):,} values, digest {hashlib.sha256(values.tobytes()).hexdigest()[:12]}"


def subset(indices: NDArray[Any] | None, count: int) -> Rows | None:
    """The chosen rows, from row numbers or from a mask with one flag per row."""
    if indices is None:
        return None
    if indices.dtype == bool:
        if indices.shape != (count,):
            raise UsageError(f"indices is a mask of shape {indices.shape}, but the split has {count:,} rows.")
        indices = np.flatnonzero(indices)
    if indices.size == 0:
        raise UsageError("indices selects no row. Leave it out to use the whole split.")
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise UsageError(f"indices must be a flat sequence of row numbers, not {indices.dtype} {indices.shape}.")
    outside = indices[(indices < 0) | (indices >= count)]
    if len(outside):
        raise UsageError(f"indices holds {outside[0]}, but the split's rows are 0 to {count - 1}.")
    return indices.astype(np.int64)


def row_weights(
    weights: str | NDArray[Any] | None, mapped: MappedSplit, rows: Rows | None
) -> NDArray[np.float64] | None:
    """One weight for each of `rows`, or for each row of the split."""
    if weights is None:
        return None
    chosen = slice(None) if rows is None else rows
    if isinstance(weights, str):
        if weights != "balanced":
            raise UsageError(f"weights must be 'balanced' or one number per row, not {weights!r}.")
        label = mapped.split.fields.get("label")
        if label is None or label.dtype != "int64":
            raise UsageError("weights='balanced' needs one class per sample. Pass one weight per row instead.")
        labels = mapped.column("label")[chosen]
        return 1 / np.bincount(labels)[labels]
    if weights.shape != (len(mapped),) or weights.dtype.kind not in "biuf":
        raise UsageError(
            f"weights must hold one number for each of the split's {len(mapped):,} rows, with or without indices, "
            f"not {weights.dtype} {weights.shape}."
        )
    values = weights[chosen].astype(np.float64)
    if not np.isfinite(values).all() or (values < 0).any() or not values.any():
        raise UsageError("weights must be finite and not negative, and at least one chosen row must weigh more than 0.")
    return values
