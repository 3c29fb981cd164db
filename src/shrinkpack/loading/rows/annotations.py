"""What a split has beside its pixels and labels. It stays on the host, wherever the rows are kept."""

from collections.abc import Sequence
from math import nan
from typing import Any

import torch
from torch import Tensor

from shrinkpack.boxes import Boxes
from shrinkpack.loading.rows.mapped import MappedSplit


def read_boxes(mapped: MappedSplit) -> Boxes | None:
    spec, field = mapped.manifest.boxes, mapped.split.fields.get("boxes")
    if not (spec and field and field.is_of_boxes):
        return None
    flip_idx = spec.whole_flip_idx
    return Boxes.end_to_end([Boxes.stored(shard, flip_idx) for shard in mapped.shards()])


def read_columns(mapped: MappedSplit, names: Sequence[str]) -> dict[str, Tensor | list[Any]]:
    """Of those that `pack --column` kept: numbers as a tensor, and texts or lists as a list."""
    values: dict[str, list[Any]] = {name: [] for name in names}
    for facts in mapped.facts() if names else ():
        stored = facts.columns or {}
        for name in names:
            values[name] += stored[name]
    return {name: _typed(column, mapped.manifest.columns[name]) for name, column in values.items()}


def _typed(values: list[Any], kind: str) -> Tensor | list[Any]:
    if kind in ("text", "list"):
        return values
    return torch.tensor([nan if x is None else x for x in values], dtype=getattr(torch, kind), device="cpu")
