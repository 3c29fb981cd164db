"""These functions read what a split has beside its pixels and labels, which stays on the host."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shrinkpack.boxes import Boxes, Numbers
from shrinkpack.digests import digest
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.store.blobs import BOX_AREAS, IMAGE_ID

_ID_DIGITS = 12  # An image id that is made up has this many hex digits, so that a double holds it exactly.


def has_boxes(mapped: MappedSplit) -> bool:
    field = mapped.split.fields.get("boxes")
    return bool(mapped.manifest.boxes and field and field.is_of_boxes)


def read_boxes(mapped: MappedSplit, *, with_areas: bool = False) -> Boxes | None:
    """Return the boxes of every row, or None if the split has none. The stated areas take longer to read."""
    if not (mapped.manifest.boxes and has_boxes(mapped)):
        return None
    flip_idx = mapped.manifest.boxes.whole_flip_idx
    boxes = Boxes.end_to_end([Boxes.stored(shard, flip_idx) for shard in mapped.shards()])
    if with_areas and any(BOX_AREAS in part.manifest.columns for part in mapped.packs):
        return _with_stated_areas(boxes, mapped)
    return boxes


def _with_stated_areas(boxes: Boxes, mapped: MappedSplit) -> Boxes:
    rows = (
        row
        for row_list in mapped.row_lists()
        for row in (row_list.columns or {}).get(BOX_AREAS, [None] * len(row_list.ids))
    )
    stated: list[float | None] = []
    for row, count in zip(rows, np.diff(boxes.offsets).tolist(), strict=True):
        stated += row if isinstance(row, list) and len(row) == count else [None] * count
    in_an_original_pixel = np.abs(np.linalg.det(boxes.to_source.astype(np.float64)))
    return replace(boxes, areas=np.array(stated, np.float64) / in_an_original_pixel[boxes.owners])


def read_original_sizes(mapped: MappedSplit) -> Numbers:
    """Return the height and the width of each row's upright original. Only a split with boxes records them."""
    return np.array(
        [original[:2] for row_list in mapped.row_lists() for original in row_list.originals or ()], np.int64
    )


def column_names(mapped: MappedSplit) -> list[str]:
    """Return the columns that the pack keeps, and `image_id`, which every split with boxes has."""
    names = list(mapped.manifest.columns)
    return [*names, IMAGE_ID] if has_boxes(mapped) and IMAGE_ID not in names else names


def read_columns(mapped: MappedSplit, names: Sequence[str]) -> dict[str, Tensor | list[Any]]:
    """Return some of the `column_names`, with numbers as a tensor and with texts or lists as a list."""
    kinds = mapped.manifest.columns
    values: dict[str, list[Any]] = {name: [] for name in names if name in kinds}
    for row_list in mapped.row_lists() if values else ():
        for name, column in values.items():
            column += (row_list.columns or {})[name]
    columns = {name: _typed(column, kinds[name]) for name, column in values.items()}
    if IMAGE_ID in names and IMAGE_ID not in kinds:
        columns[IMAGE_ID] = _typed(_image_ids(mapped.ids()), "int64")
    return columns


def _image_ids(names: Iterable[str]) -> list[int]:
    """Derive a distinct number from each sample's name, so that saved predictions still fit after an update."""
    ids: dict[int, None] = {}
    for name in names:
        number = int(digest(name)[:_ID_DIGITS], 16)
        while number in ids:
            number += 1
        ids[number] = None
    return list(ids)


def _typed(values: list[Any], kind: str) -> Tensor | list[Any]:
    if kind in ("text", "list"):
        return values
    return torch.tensor([nan if x is None else x for x in values], dtype=getattr(torch, kind), device="cpu")
