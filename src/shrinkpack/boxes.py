"""The boxes and keypoints of many samples, and how they follow pixels. Packing and augmenting both move them here.

Coordinates are continuous, with x first: an image reaches from 0 to its width, and pixel i from i to i + 1.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shrinkpack.fields import RaggedRows, Size

Floats = NDArray[np.floating[Any]]
Numbers = NDArray[np.integer[Any]]

_LEAST_SIDE = 0.01  # pixels. Less is what rounding leaves of a box that has gone
_PADDING = {"box_labels": -1}


def scaling(scales: ArrayLike = 1, shifts: ArrayLike = 0) -> Floats:
    """Matrices that scale and then shift. Both end in an axis of (down, across), as sizes do."""
    scale, shift, _ = np.broadcast_arrays(scales, shifts, np.zeros(2))
    matrices = np.zeros((*scale.shape[:-1], 3, 3))
    matrices[..., [1, 0], [1, 0]] = scale
    matrices[..., [1, 0], 2] = shift
    matrices[..., 2, 2] = 1
    return matrices


def cropping(windows: ArrayLike, sizes: ArrayLike) -> Floats:
    """Matrices that take each (top, left, height, width) to a whole image of that size."""
    windows = np.asarray(windows)
    scales = np.divide(sizes, windows[..., 2:])
    return scaling(scales, -windows[..., :2] * scales)


def undoing(sources: Floats, size: Size) -> Floats:
    """Matrices that move as a warp does, given its own: those from each pixel to its source, both from the middle."""
    whole = np.tile(np.eye(3), (len(sources), 1, 1))
    whole[:, : sources.shape[1]] = sources
    return scaling(1, np.divide(size, 2)) @ np.linalg.inv(whole) @ scaling(1, np.divide(size, -2))


@dataclass(frozen=True, eq=False)
class Boxes:
    """All arrays but `to_source` have a row for each box, in the order of their samples."""

    owners: Numbers  # the number of its sample
    corners: Floats  # left, top, right, bottom
    labels: Numbers
    ignored: NDArray[np.bool_]
    keypoints: Floats  # x, y and visibility of each
    to_source: Floats  # a matrix for each sample
    flip_idx: Sequence[int] | None = None

    @classmethod
    def stored(cls, rows: Mapping[str, Any], flip_idx: Sequence[int] | None) -> "Boxes":
        """From the fields of one shard."""
        corners, counts = rows["boxes"].values, np.diff(rows["boxes"].offsets)
        keypoints = rows["keypoints"].values if "keypoints" in rows else np.zeros((len(corners), 0, 3), np.float32)
        owners, labels, ignored = np.repeat(np.arange(len(counts)), counts), rows["box_labels"], rows["box_ignored"]
        return cls(owners, corners, labels.values, ignored.values, keypoints, rows["to_source"], flip_idx)

    @classmethod
    def none(cls, to_source: Floats) -> "Boxes":
        numbers = np.zeros(0, np.int64)
        return cls(numbers, np.zeros((0, 4)), numbers, numbers > 0, np.zeros((0, 0, 3)), to_source)

    def __len__(self) -> int:
        """The samples."""
        return len(self.to_source)

    @cached_property
    def offsets(self) -> Numbers:
        return np.searchsorted(self.owners, np.arange(len(self) + 1))

    @property
    def sides(self) -> Floats:
        """The width and the height of each box."""
        return self.corners[:, 2:] - self.corners[:, :2]

    def only(self, chosen: NDArray[Any]) -> "Boxes":
        """Some of the boxes, by a flag for each or by their numbers."""
        parts = self.owners, self.corners, self.labels, self.ignored, self.keypoints
        owners, corners, labels, ignored, keypoints = (part[chosen] for part in parts)
        return replace(self, owners=owners, corners=corners, labels=labels, ignored=ignored, keypoints=keypoints)

    def of_samples(self, samples: Numbers) -> "Boxes":
        """In that order. A sample may come several times."""
        starts = self.offsets[samples]
        counts = self.offsets[samples + 1] - starts
        chosen = self.only(np.repeat(starts + counts - counts.cumsum(), counts) + np.arange(counts.sum()))
        return replace(chosen, owners=np.repeat(np.arange(len(samples)), counts), to_source=self.to_source[samples])

    def joined(self, *others: "Boxes") -> "Boxes":
        """Each sample also gets the boxes that it has in the others, after its own."""
        every = self._stacked([self, *others], [each.owners for each in (self, *others)])
        return every.only(np.argsort(every.owners, kind="stable"))

    @staticmethod
    def end_to_end(parts: Sequence["Boxes"]) -> "Boxes":
        """The samples of all."""
        firsts = np.cumsum([0, *map(len, parts)])
        every = parts[0]._stacked(parts, [part.owners + first for part, first in zip(parts, firsts, strict=False)])
        return replace(every, to_source=np.concatenate([part.to_source for part in parts]))

    def _stacked(self, parts: Sequence["Boxes"], owners: Sequence[Numbers]) -> "Boxes":
        names = "corners", "labels", "ignored", "keypoints"
        arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return replace(self, owners=np.concatenate(owners), **arrays)

    def moved(self, matrices: Floats) -> "Boxes":
        """By one matrix, or one for each sample. A box becomes the bounds of its four corners."""
        matrices = np.broadcast_to(matrices, (len(self), 3, 3))
        own = matrices[self.owners]
        x, y = _mapped(own, self.corners[:, [0, 2, 2, 0]], self.corners[:, [1, 1, 3, 3]])
        corners = np.stack([x.min(1), y.min(1), x.max(1), y.max(1)], 1)
        keypoints = np.stack([*_mapped(own, self.keypoints[..., 0], self.keypoints[..., 1]), self.keypoints[..., 2]], 2)
        if self.flip_idx:
            is_mirrored = own[:, 0, 0] * own[:, 1, 1] < own[:, 0, 1] * own[:, 1, 0]
            keypoints[is_mirrored] = keypoints[is_mirrored][:, self.flip_idx]
        return replace(self, corners=corners, keypoints=keypoints, to_source=self.to_source @ np.linalg.inv(matrices))

    def clipped(self, sizes: ArrayLike, corners: ArrayLike = 0) -> "Boxes":
        """To frames of these (height, width) at these (top, left). Empty boxes go, and keypoints outside get zeros."""
        low, high = (
            np.broadcast_to(each, (len(self), 2))[self.owners, ::-1] for each in (corners, np.add(corners, sizes))
        )
        places = self.keypoints[..., :2]
        is_seen = ((places >= low[:, None]) & (places <= high[:, None])).all(2) & (self.keypoints[..., 2] > 0)
        inside = self.corners.clip(np.tile(low, 2), np.tile(high, 2))
        kept = replace(self, corners=inside, keypoints=np.where(is_seen[..., None], self.keypoints, 0))
        return kept.only(kept.sides.min(1) > _LEAST_SIDE)

    @cached_property
    def by_field(self) -> dict[str, NDArray[Any]]:
        """In the dtypes of shards and batches."""
        arrays = {"boxes": self.corners.astype(np.float32), "box_labels": self.labels, "box_ignored": self.ignored}
        arrays |= {"keypoints": self.keypoints.astype(np.float32)} if self.keypoints.shape[1] else {}
        to_source = self.to_source / self.to_source[:, 2:, 2:] + 0.0  # so that no zero has a sign
        return arrays | {"to_source": to_source.astype(np.float32)}

    def tensors(self) -> dict[str, NDArray[Any]]:
        """As a shard holds them."""
        tensors: dict[str, NDArray[Any]] = {}
        for name, values in self.by_field.items():
            tensors |= {name: values} if name == "to_source" else RaggedRows(values, self.offsets).tensors(name)
        return tensors

    def padded(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """One field of some samples, each with room for as many boxes as any of them has."""
        values = self.by_field[name]
        if name == "to_source":
            return values[start:stop].copy()
        offsets = self.offsets[start : stop + 1]
        counts = np.diff(offsets)
        padded = np.full((len(counts), counts.max(), *values.shape[1:]), _PADDING.get(name, 0), values.dtype)
        padded[np.arange(padded.shape[1]) < counts[:, None]] = values[offsets[0] : offsets[-1]]
        return padded


def _mapped(matrices: Floats, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Some points for each matrix. Without `@`, whose rounding differs between processors."""
    across, down, depth = (line[:, :1] * x + line[:, 1:2] * y + line[:, 2:] for line in matrices.swapaxes(0, 1))
    return across / depth, down / depth
