"""Labels that come as values, one for each row of an array or a Dataset."""

from dataclasses import replace
from typing import Any

import numpy as np

from shrinkpack.errors import DataError
from shrinkpack.options import Options
from shrinkpack.sources.model import Inventory
from shrinkpack.sources.targets import read_targets


def take_values(inventory: Inventory, values: np.ndarray, options: Options, label: str) -> None:
    """Whole numbers and texts are classes. Floats and rows of numbers are numeric targets."""
    check_count(len(values), len(inventory.samples), label)
    table = values.reshape(len(values), -1)
    is_single = table.shape[1] == 1
    is_numbers = table.dtype.kind in "biuf"
    target = options.target
    if (
        target == "class"
        and is_numbers
        and (not is_single or (table.dtype.kind == "f" and "target" not in options.given))
    ):
        target = "numeric"
    if values.ndim > 2 or (not is_numbers and not is_single):
        raise DataError(f"{label}: labels of shape {values.shape} are not one row a sample. Use --mask or --pair.")
    if table.dtype.kind == "b":
        table = table.astype(np.uint8)
    for sample, row in zip(inventory.samples, table.tolist(), strict=True):
        sample.label = tuple(map(_cell, row))
    columns = () if is_single else tuple(map(str, range(table.shape[1])))
    read_targets(inventory, replace(options, target=target, label_column=columns))


def check_count(count: int, expected: int, label: str) -> None:
    if count != expected:
        raise DataError(f"{label}: it has {count:,} rows, but the source has {expected:,}. Give one for each sample.")


def _cell(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
