"""The columns that `pack --column` kept: numbers as a tensor, and texts or lists as a list."""

from collections.abc import Sequence
from copy import copy
from math import nan
from typing import Any

import torch
from torch import Tensor

from shrinkpack.loading.draws import Span
from shrinkpack.loading.rows.mapped import MappedSplit


def read_columns(mapped: MappedSplit, names: Sequence[str]) -> dict[str, Tensor | list[Any]]:
    values: dict[str, list[Any]] = {name: [] for name in names}
    for facts in mapped.facts() if names else ():
        stored = facts.columns or {}
        for name in names:
            values[name] += stored[name]
    types = mapped.manifest.columns
    return {
        name: column if types[name] in ("text", "list") else _tensor(column, types[name])
        for name, column in values.items()
    }


def _tensor(numbers: list[Any], dtype: str) -> Tensor:
    return torch.tensor([nan if x is None else x for x in numbers], dtype=getattr(torch, dtype), device="cpu")


class BatchColumns:
    """Those that a Loader's `fields` names."""

    def __init__(self, mapped: MappedSplit, names: Sequence[str]) -> None:
        self._columns = read_columns(mapped, names)

    def of(self, name: str, span: Span) -> Tensor | list[Any]:
        column = self._columns[name]
        if not isinstance(column, Tensor):
            return [copy(column[row]) for row in span.rows.tolist()]
        self._columns[name] = column = column.to(span.draw.device)
        return column[span.rows_on_device]
