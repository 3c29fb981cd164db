"""A run of an epoch's samples whose random draws are made together."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from shrinkpack.augment import Plan
from shrinkpack.loading.order import Rows

Block = dict[str, Tensor]
Blocks = Generator[tuple["Part", Block], None, None]


class Windows(NamedTuple):
    """The part of each sample to read. `corners` holds (top, left) for each."""

    size: tuple[int, int]
    corners: Tensor
    corners_on_device: Tensor


@dataclass(frozen=True)
class Span:
    rows: Rows
    index: Tensor  # the same rows, on the device
    windows: Windows | None
    plan: Plan | None
    first: int  # where to begin: above 0 only when resuming

    def parts(self, size: int) -> Iterator["Part"]:
        return Part(self, self.first, len(self.rows)).parts(size)


class Part(NamedTuple):
    """Whole batches of a span."""

    span: Span
    start: int
    stop: int

    def parts(self, size: int) -> Iterator["Part"]:
        return (Part(self.span, start, min(start + size, self.stop)) for start in range(self.start, self.stop, size))


class Source(Protocol):
    """Where the rows are kept: see placement.py."""

    finishes: bool = False  # whether its blocks are already augmented and cast

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        """The spans in parts of at most `size` samples, each with its fields in new tensors on the device."""
