"""An epoch is made in draws, each of which covers many samples. A span is some whole batches of a draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.augment.cropper import Cropper
from shrinkpack.augment.crops import ResizedCrop
from shrinkpack.augment.layouts import Layout
from shrinkpack.augment.pixels import to_device
from shrinkpack.augment.transform import Augmentation
from shrinkpack.boxes import Boxes
from shrinkpack.fields import Size

Indices = NDArray[np.integer[Any]]  # row numbers


@dataclass(frozen=True, eq=False)
class Windows:
    """Only this part of each sample is read. `corners` holds (top, left) for each."""

    size: Size
    corners: Tensor
    device: torch.device

    @cached_property
    def corners_on_device(self) -> Tensor:
        return to_device(self.corners, self.device)


class DrawnView(NamedTuple):
    """These are the random parameters of one view. They stay on the host until a stage takes them."""

    augmentation: Augmentation | None = None
    crops: Sequence[ResizedCrop] = ()  # These bring encoded rows to one size, before the augmentation.
    cropper: Cropper | None = None  # This drew the crops.
    boxes: Boxes | None = None  # as the augmentation leaves them


@dataclass(frozen=True, eq=False)
class Draw:
    """These consecutive samples, in batches of one size, had their random parameters drawn together."""

    rows: Indices  # as int64
    later: Indices  # the rest of the pass's rows
    batch_size: int
    device: torch.device
    seed: int = 0
    views: tuple[DrawnView, ...] = ()
    windows: Windows | None = None
    bucket: Size | None = None  # Only slow steps need it, since nothing is drawn for them yet.
    ends_batch: bool = True  # Where the samples of a batch differ in size, each is a draw, and only the last ends it.
    layouts: tuple[Layout, ...] = ()  # If a slow step has made several of `views` out of one, each of those has one.

    @cached_property
    def rows_on_device(self) -> Tensor:
        rows = torch.from_numpy(self.rows)
        return rows if self.device.type == "cpu" else to_device(rows, self.device)

    @property
    def croppers(self) -> list[Cropper]:
        """List what brings encoded rows to the size of each view."""
        return [view.cropper for view in self.views if view.cropper]

    def whole_batches(self, samples: int) -> int:
        """Round a number of samples down to whole batches, but to one at least."""
        return max(samples // self.batch_size, 1) * self.batch_size


class Span(NamedTuple):
    draw: Draw
    start: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start

    @property
    def rows(self) -> Indices:
        return self.draw.rows[self.start : self.stop]

    @property
    def rows_on_device(self) -> Tensor:
        return self.draw.rows_on_device[self.start : self.stop]

    def split(self, size: int) -> Iterator["Span"]:
        return (Span(self.draw, start, min(start + size, self.stop)) for start in range(self.start, self.stop, size))

    def blocks(self, samples: int) -> Iterator["Span"]:
        """Split this span into whole batches, with about that many samples in each piece."""
        return self.split(self.draw.whole_batches(samples))
