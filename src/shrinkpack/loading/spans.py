"""The units in which an epoch is made: a draw covers many samples, a span is some whole batches of it, and a block
holds the tensors of a span.
"""

from collections.abc import Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from torch import Tensor

from shrinkpack.fields import Size
from shrinkpack.loading.order import Indices

if TYPE_CHECKING:
    from shrinkpack.augment import Plan

Block = dict[str, Tensor]
Blocks = Generator[tuple["Span", Block], None, None]


class Windows(NamedTuple):
    """The part of each sample to read. `corners` holds (top, left) for each."""

    size: Size
    corners: Tensor
    corners_on_device: Tensor


class Draw(NamedTuple):
    """Consecutive samples of an epoch whose random parameters were drawn together."""

    rows: Indices
    rows_on_device: Tensor
    windows: Windows | None = None
    plan: "Plan | None" = None
    views: tuple["Draw", ...] = ()  # where samples are read first and augmented afterwards: see staged.py
    later: Any = None  # the rest of the pass's rows
    cuts: Any = None  # of a view of encoded rows


class Span(NamedTuple):
    draw: Draw
    start: int
    stop: int

    @property
    def rows(self) -> Indices:
        return self.draw.rows[self.start : self.stop]

    @property
    def rows_on_device(self) -> Tensor:
        return self.draw.rows_on_device[self.start : self.stop]

    def cut(self, size: int) -> Iterator["Span"]:
        return (Span(self.draw, start, min(start + size, self.stop)) for start in range(self.start, self.stop, size))


class BlockReader(Protocol):
    """Reads rows from where they are kept: see placement.py."""

    finishes: bool = False  # whether its blocks are already augmented and cast

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        """The spans cut to at most `size` samples, each with its fields in new tensors on the device."""
