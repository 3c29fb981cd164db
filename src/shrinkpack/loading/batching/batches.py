"""The last stage: a finished block is split into batches, which get their boxes, their columns and their index."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.boxes import Boxes
from shrinkpack.errors import UsageError, suggest
from shrinkpack.fields import Field, Kind
from shrinkpack.loading.backends.backend import Made
from shrinkpack.loading.common import mps
from shrinkpack.loading.common.draws import Span
from shrinkpack.loading.options import LoaderOptions
from shrinkpack.loading.rows.annotations import read_columns
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.transfer import upload_array

Part = Tensor | tuple[Tensor, ...] | list[Any]  # of a batch: a field, its views, or a column of text
Batch = tuple[Part, ...] | dict[str, Part] | tuple[list[Tensor], list[dict[str, Any]]]


class Batcher:
    """`names` are the parts of a batch. With `is_sent`, the blocks are made on the CPU for another device."""

    def __init__(self, mapped: MappedSplit, options: LoaderOptions, *, is_sent: bool) -> None:
        columns = mapped.manifest.columns
        self._options = options
        self._is_sent = is_sent
        self._stored = mapped.split.fields
        chosen = _beside_the_boxes(options.fields, self._stored, columns) if options.targets else options.fields
        self.names = _checked_names(chosen, self._stored, columns)
        self._columns = read_columns(mapped, [name for name in self.names if name in columns])

    def batches(self, made: Made) -> Iterable[Batch]:
        batches = zip(*[self._parts(name, made) for name in self.names], strict=True)
        if self._options.targets:
            return map(self._for_torchvision, made.span.split(made.span.draw.batch_size), batches)
        if self._options.as_dict:
            return (dict(zip(self.names, parts, strict=True)) for parts in batches)
        return batches

    def _parts(self, name: str, made: Made) -> Iterable[Part]:
        """One field of a block, for each of its batches."""
        size = made.span.draw.batch_size
        if name in made.views[0]:
            if self._options.views and not self._stored[name].is_label:
                return zip(*(self._split(view[name], size) for view in made.views), strict=True)
            return self._split(made.views[0][name], size)
        if name in self._stored:
            return (self._padded(name, span) for span in made.span.split(size))
        if name == "index":
            return self._split(made.span.rows_on_device.clone(), size)
        return self._column(name, made.span)

    def _column(self, name: str, whole: Span) -> Iterable[Part]:
        column, size = self._columns[name], whole.draw.batch_size
        if not isinstance(column, Tensor):
            return ([copy(column[row]) for row in span.rows.tolist()] for span in whole.split(size))
        on_device = self._columns[name] = column.to(whole.draw.device)
        return self._split(on_device[whole.rows_on_device], size)

    def _split(self, x: Tensor, size: int) -> Sequence[Tensor]:
        if self._is_sent:
            x = mps.send(x, self._options.device)
        # Unlike split's, these batches are not views to autograd: editing one does not invalidate the others.
        return x.unsafe_split(size) if x.shape[0] > size else (x,)

    def _padded(self, name: str, span: Span) -> Part:
        """One field of the boxes of a batch."""
        views = tuple(self._tensor(boxes.padded(name, span.start, span.stop)) for boxes in _boxes_of(span))
        return views if self._options.views else views[0]

    def _for_torchvision(self, span: Span, parts: Sequence[Any]) -> Batch:
        """The images, and a dict for each."""
        others = dict(zip(self.names, parts, strict=True))
        images = list(others.pop("image").unbind())
        (boxes,) = _boxes_of(span)
        offsets = boxes.offsets[span.start : span.stop + 1]
        counts = np.diff(offsets).tolist()
        arrays = _torchvision_arrays(boxes, slice(offsets[0], offsets[-1]))
        targets = {name: self._tensor(array).split(counts) for name, array in arrays.items()} | others
        return images, [{name: values[at] for name, values in targets.items()} for at in range(span.length)]

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        """Of an array that nothing else refers to."""
        device = self._options.device
        return torch.from_numpy(array) if device.type == "cpu" else upload_array(array, device)


def _boxes_of(span: Span) -> list[Boxes]:
    """Those of its whole draw, in each view."""
    return [view.boxes for view in span.draw.views if view.boxes is not None]


def _torchvision_arrays(boxes: Boxes, rows: slice) -> dict[str, NDArray[Any]]:
    own = boxes.by_field
    corners = own["boxes"][rows]
    arrays = {
        "boxes": corners.copy(),
        "labels": own["box_labels"][rows] + 1,  # its models keep 0 for the background
        "area": (corners[:, 2:] - corners[:, :2]).prod(1),
        "iscrowd": own["box_ignored"][rows].astype(np.int64),
    }
    if "keypoints" in own:
        arrays["keypoints"] = own["keypoints"][rows].copy()
    return arrays


def _beside_the_boxes(
    chosen: tuple[str, ...] | None, stored: Mapping[str, Field], columns: Iterable[str]
) -> tuple[str, ...]:
    """What else torchvision's images and targets are made of."""
    names = [name for name, field in stored.items() if field.is_decoded] + ["to_source", "index"]
    names += [name for name in columns if name == "image_id"]
    names += [name for name in chosen or () if name not in stored]
    return tuple(dict.fromkeys(names))


def _checked_names(
    chosen: tuple[str, ...] | None, stored: Mapping[str, Field], columns: Iterable[str]
) -> tuple[str, ...]:
    if chosen is None:
        return tuple(name for name, field in stored.items() if field.kind != Kind.MATRIX)
    known = (*stored, *columns, "index")
    for name in chosen:
        if name not in known:
            hint = suggest(str(name), known)
            raise UsageError(f"There is no field {name!r}; this split has {', '.join(known)}.{hint}")
    if not chosen or len(set(chosen)) < len(chosen):
        raise UsageError(f"fields must name at least one field, and each only once, not {chosen}.")
    return chosen
