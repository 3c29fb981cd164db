"""This module holds the boxes and keypoints of many samples, and moves them as their pixels move.

Packing and augmenting both use it. Coordinates are continuous, with x first: an image reaches from 0 to its width, and
pixel i from i to i + 1. Sizes, by contrast, are (height, width).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shrinkpack.fields import RaggedRows, Size

Floats = NDArray[np.floating[Any]]
Numbers = NDArray[np.integer[Any]]

_LEAST_SIDE = 0.01  # A side of fewer pixels is what rounding leaves of a box that has gone.
_PADDING = {"box_labels": -1}
# Each of these is one of our formats, in pixels or in shares of the image.
ALBUMENTATIONS_FORMATS = {"coco": ("xywh", False), "yolo": ("cxcywh", True), "albumentations": ("xyxy", True)}

_PER_BOX = "owners", "corners", "labels", "ignored", "keypoints", "areas", "visibility", "last_share", "frames"


def scaling(scales: ArrayLike = 1, shifts: ArrayLike = 0) -> Floats:
    """Return matrices that scale and then shift. Both arguments end in an axis of (down, across), as sizes do."""
    scale, shift, _ = np.broadcast_arrays(scales, shifts, np.zeros(2))
    matrices = np.zeros((*scale.shape[:-1], 3, 3))
    matrices[..., [1, 0], [1, 0]] = scale
    matrices[..., [1, 0], 2] = shift
    matrices[..., 2, 2] = 1
    return matrices


def cropping(windows: ArrayLike, sizes: ArrayLike) -> Floats:
    """Return matrices that take each window, as (top, left, height, width), to a whole image of the given size."""
    windows = np.asarray(windows)
    scales = np.divide(sizes, windows[..., 2:])
    return scaling(scales, -windows[..., :2] * scales)


def undoing(sources: Floats, size: Size) -> Floats:
    """Return matrices that move points as a warp does, whose own matrices take each pixel back to its source.

    A warp measures both places from the middle of the image.
    """
    whole = np.tile(np.eye(3), (len(sources), 1, 1))
    whole[:, : sources.shape[1]] = sources
    return scaling(1, np.divide(size, 2)) @ np.linalg.inv(whole) @ scaling(1, np.divide(size, -2))


@dataclass(frozen=True, eq=False)
class Boxes:
    """Every array but `to_source` and `unpadded` has a row for each box, in the order of their samples.

    Attributes:
        owners: The number of the box's sample.
        corners: Its left, top, right and bottom.
        labels: The index of its class.
        ignored: Whether it is a crowd, or difficult.
        keypoints: The x, the y and COCO's visibility of each of its keypoints.
        to_source: For each sample, the matrix from its pixels to those of its original.
        flip_idx: The order of the keypoints in a mirror image.
        areas: The area of the object itself, in the present pixels, or NaN if its annotation stated none.
        visibility: The share of the box that clipping has left.
        last_share: The share that the latest clipping left of the box as it then was.
        frames: The width and the height of the frame that it was last clipped to.
        format: The format in which a batch is to give the boxes. `corners` are corners in any case.
        keypoint_format: "yx" if a batch is to give the y of a keypoint first. `keypoints` have x first in any case.
        keeps_outside: Whether a keypoint that leaves the frame keeps its place and its visibility.
        unpadded: For each sample, the corners of the part that an image processor has padded, if one has.
    """

    owners: Numbers
    corners: Floats
    labels: Numbers
    ignored: NDArray[np.bool_]
    keypoints: Floats
    to_source: Floats
    flip_idx: Sequence[int] | None = None
    areas: Floats = field(default_factory=lambda: np.zeros(0))
    visibility: Floats = field(default_factory=lambda: np.zeros(0))
    last_share: Floats = field(default_factory=lambda: np.zeros(0))
    frames: Floats = field(default_factory=lambda: np.zeros(0))
    format: str = "xyxy"
    keypoint_format: str = "xy"
    keeps_outside: bool = False
    unpadded: Floats | None = None

    def __post_init__(self) -> None:
        for name, default in (("areas", np.nan), ("visibility", 1), ("last_share", 1), ("frames", (np.nan, np.nan))):
            if not len(getattr(self, name)):
                shape = len(self.owners), *np.shape(default)
                object.__setattr__(self, name, np.broadcast_to(np.array(default, np.float32), shape))

    @classmethod
    def stored(cls, rows: Mapping[str, Any], flip_idx: Sequence[int] | None) -> "Boxes":
        """Read the boxes from the fields of one shard."""
        corners, counts = rows["boxes"].values, np.diff(rows["boxes"].offsets)
        keypoints = rows["keypoints"].values if "keypoints" in rows else np.zeros((len(corners), 0, 3), np.float32)
        owners, labels, ignored = np.repeat(np.arange(len(counts)), counts), rows["box_labels"], rows["box_ignored"]
        return cls(owners, corners, labels.values, ignored.values, keypoints, rows["to_source"], flip_idx)

    @classmethod
    def none(cls, to_source: Floats) -> "Boxes":
        """Return samples that have no boxes, so that only their matrices follow the pixels."""
        numbers = np.zeros(0, np.int64)
        return cls(numbers, np.zeros((0, 4)), numbers, numbers > 0, np.zeros((0, 0, 3)), to_source)

    def __len__(self) -> int:
        """Return the number of samples, which is not that of the boxes."""
        return len(self.to_source)

    @cached_property
    def offsets(self) -> Numbers:
        """Return the number of each sample's first box, and then the count of all."""
        return np.searchsorted(self.owners, np.arange(len(self) + 1))

    @property
    def sides(self) -> Floats:
        """Return the width and the height of each box."""
        return self.corners[:, 2:] - self.corners[:, :2]

    @property
    def object_areas(self) -> Floats:
        """Return the area of each object, or that of its box where the annotation stated none."""
        return np.where(np.isnan(self.areas), self.sides.prod(1), self.areas)

    def in_format(self, format: str) -> Floats:
        """Return four numbers for each box, in the format "xyxy", "xywh" or "cxcywh", or one of Albumentations'."""
        if format in ALBUMENTATIONS_FORMATS:
            plain, is_relative = ALBUMENTATIONS_FORMATS[format]
            return self.in_format(plain) / (np.tile(self.frames, 2) if is_relative else 1)
        if format == "xyxy":
            return self.corners
        starts, sides = self.corners[:, :2], self.sides
        return np.concatenate([starts + sides / 2 if format == "cxcywh" else starts, sides], 1)

    def only(self, chosen: NDArray[Any]) -> "Boxes":
        """Keep some of the boxes, given a flag for each or their numbers."""
        return replace(self, **{name: getattr(self, name)[chosen] for name in _PER_BOX})

    def of_samples(self, samples: Numbers) -> "Boxes":
        """Return these samples, in this order. A sample may come several times."""
        starts = self.offsets[samples]
        counts = self.offsets[samples + 1] - starts
        new_starts = counts.cumsum() - counts
        chosen = self.only(np.repeat(starts - new_starts, counts) + np.arange(counts.sum()))
        owners = np.repeat(np.arange(len(samples)), counts)
        unpadded = None if self.unpadded is None else self.unpadded[samples]
        return replace(chosen, owners=owners, to_source=self.to_source[samples], unpadded=unpadded)

    def joined(self, *others: "Boxes") -> "Boxes":
        """Give each sample the boxes that it has in the others too, after its own."""
        every = _concatenated([self, *others])
        return every.only(np.argsort(every.owners, kind="stable"))

    @staticmethod
    def end_to_end(parts: Sequence["Boxes"]) -> "Boxes":
        """Return the samples of the first part, then those of the second, and so on."""
        firsts = np.cumsum([0, *map(len, parts[:-1])])
        owners = np.concatenate([part.owners + first for part, first in zip(parts, firsts, strict=True)])
        to_source = np.concatenate([part.to_source for part in parts])
        known = [part.unpadded for part in parts if part.unpadded is not None]
        unpadded = np.concatenate(known) if len(known) == len(parts) else None
        return replace(_concatenated(parts), owners=owners, to_source=to_source, unpadded=unpadded)

    def moved(self, matrices: Floats) -> "Boxes":
        """Apply one matrix, or one for each sample. A box becomes the bounds of its four corners."""
        matrices = np.broadcast_to(matrices, (len(self), 3, 3))
        own = matrices[self.owners]
        x, y = _mapped_corners(own, self.corners)
        unpadded = None if self.unpadded is None else _bounds(*_mapped_corners(matrices, self.unpadded))
        keypoints = np.stack([*_mapped(own, self.keypoints[..., 0], self.keypoints[..., 1]), self.keypoints[..., 2]], 2)
        if self.flip_idx:
            is_mirrored = own[:, 0, 0] * own[:, 1, 1] < own[:, 0, 1] * own[:, 1, 0]
            keypoints[is_mirrored] = keypoints[is_mirrored][:, self.flip_idx]
        # Twice the area of a quadrilateral is the cross product of its diagonals.
        crossed = (x[:, 2] - x[:, 0]) * (y[:, 3] - y[:, 1]) - (x[:, 3] - x[:, 1]) * (y[:, 2] - y[:, 0])
        areas = self.areas * _share(np.abs(crossed) / 2, self.sides.prod(1))
        to_source = self.to_source @ np.linalg.inv(matrices)
        return replace(
            self, corners=_bounds(x, y), keypoints=keypoints, areas=areas, to_source=to_source, unpadded=unpadded
        )

    def clipped(self, sizes: ArrayLike, corners: ArrayLike = 0) -> "Boxes":
        """Clip the boxes to frames of these sizes, whose (top, left) are `corners`.

        A box with nothing left is dropped, and a keypoint outside its frame becomes zeros unless `keeps_outside`.
        """
        low, high = (
            np.broadcast_to(each, (len(self), 2))[self.owners, ::-1] for each in (corners, np.add(corners, sizes))
        )
        places = self.keypoints[..., :2]
        is_kept = np.isfinite(places) if self.keeps_outside else (places >= low[:, None]) & (places <= high[:, None])
        is_seen = is_kept.all(2) & (self.keypoints[..., 2] > 0)
        inside = self.corners.clip(np.tile(low, 2), np.tile(high, 2))
        sides = inside[:, 2:] - inside[:, :2]
        left = _share(sides.prod(1), self.sides.prod(1))
        keypoints = np.where(is_seen[..., None], self.keypoints, 0)
        changed = replace(
            self, corners=inside, keypoints=keypoints, areas=self.areas * left, visibility=self.visibility * left
        )
        changed = replace(changed, last_share=left, frames=high - low)
        return changed.only(sides.min(1) > _LEAST_SIDE)

    def in_the_originals(self) -> "Boxes":
        """Move the boxes back into the pixels of their upright originals."""
        return self.moved(self.to_source.astype(np.float64))

    @cached_property
    def by_field(self) -> dict[str, NDArray[Any]]:
        """Return the arrays under the names and in the dtypes that shards and batches have."""
        boxes = self.in_format(self.format).astype(np.float32)
        arrays = {"boxes": boxes, "box_labels": self.labels, "box_ignored": self.ignored}
        if self.keypoints.shape[1]:
            order = [1, 0, 2] if self.keypoint_format == "yx" else [0, 1, 2]
            arrays["keypoints"] = self.keypoints.take(order, 2).astype(np.float32)
        to_source = self.to_source / self.to_source[:, 2:, 2:] + 0.0  # Adding 0 takes the sign off a negative zero.
        return arrays | {"to_source": to_source.astype(np.float32)}

    def tensors(self) -> dict[str, NDArray[Any]]:
        """Return the tensors that a shard holds for these samples."""
        tensors: dict[str, NDArray[Any]] = {}
        for name, values in replace(self, format="xyxy", keypoint_format="xy").by_field.items():
            tensors |= {name: values} if name == "to_source" else RaggedRows(values, self.offsets).tensors(name)
        return tensors

    def padded(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """Return one field of some samples, each with room for as many boxes as any of them has."""
        values = self.by_field[name]
        if name == "to_source":
            return values[start:stop].copy()
        offsets = self.offsets[start : stop + 1]
        counts = np.diff(offsets)
        padded = np.full((len(counts), counts.max(), *values.shape[1:]), _PADDING.get(name, 0), values.dtype)
        padded[np.arange(padded.shape[1]) < counts[:, None]] = values[offsets[0] : offsets[-1]]
        return padded


def _concatenated(parts: Sequence[Boxes]) -> Boxes:
    """Put the boxes of all parts in one, whose owners are not yet in order."""
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _PER_BOX}
    return replace(parts[0], **arrays)


def _mapped(matrices: Floats, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Apply each matrix to its own row of points. This avoids `@`, whose rounding differs between processors."""
    across, down, depth = (line[:, :1] * x + line[:, 1:2] * y + line[:, 2:] for line in matrices.swapaxes(0, 1))
    return across / depth, down / depth


def _mapped_corners(matrices: Floats, corners: Floats) -> tuple[Floats, Floats]:
    return _mapped(matrices, corners[:, [0, 2, 2, 0]], corners[:, [1, 1, 3, 3]])


def _bounds(x: Floats, y: Floats) -> Floats:
    return np.stack([x.min(1), y.min(1), x.max(1), y.max(1)], 1)


def _share(parts: Floats, wholes: Floats) -> Floats:
    """Divide the parts by the wholes, and give 1 for a box that had no area."""
    return np.divide(parts, wholes, out=np.ones(len(wholes)), where=wholes > 0)
