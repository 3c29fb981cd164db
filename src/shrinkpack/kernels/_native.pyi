"""These are the functions of c/module.c. Every array must be contiguous. Whatever does not fit raises ValueError."""

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from shrinkpack.kernels.program import Conversion, Instruction

class Program: ...
class Pool: ...

def use(widest: bool, /) -> str:
    """Choose the widest vectors that this processor has, or else those that all have, and return their name."""

def read_png(
    pieces: Iterable[bytes],
    layout: tuple[int, int, int, int],
    out: NDArray[Any],
    box: tuple[int, int] = ...,
    channels: int = ...,
    wide: bool = ...,
    background: tuple[int, int, int] = ...,
    table: NDArray[Any] | None = ...,
    /,
) -> int:
    """Unfilter the inflated rows of a PNG, whose layout is its height, width, bands and bytes to a value.

    `out` gets the values or, given a box's height and width, the mean of each box in 1 or 3 channels. The means are
    uint8, or float32 of 16-bit values if `wide`. `table` has the level of each stored value. Returns the largest
    16-bit colour value that was scaled without a table.
    """

def resample(
    pixels: NDArray[Any],
    shape: tuple[int, ...],
    across: tuple[NDArray[Any], int],
    down: tuple[NDArray[Any], int],
    out: NDArray[Any],
    /,
) -> None:
    """Resize H x W x C bytes by two int32 tables of weights, each given with the length of its rows."""

def program(
    shards: tuple[NDArray[Any], ...],
    row_bytes: int,
    rows: NDArray[Any] | None,
    instructions: tuple[Instruction, ...],
    conversion: Conversion | None,
    /,
) -> Program:
    """Make a program for the samples at these int64 rows, counted through the shards. With no conversion, it copies.

    With no rows, row i of each job's output comes from row i of the shards.
    """

def pool(helpers: int, /) -> Pool:
    """Make a queue of jobs. Its threads start when they are needed, and end with it."""

def submit(pool: Pool, program: Program, first: int, out: NDArray[Any], /) -> None:
    """Queue the filling of `out` with the samples from `first` on."""

def finish(pool: Pool, waits: bool = True, /) -> bool:
    """Work, without the GIL, until the oldest job is done, and say whether it is.

    Unless it `waits`, it gives up when every sample of every job is done or in a helper's hands.
    """

def resized_crop(
    pool: Pool,
    sample: NDArray[Any],
    type: int,
    shape: tuple[int, ...],
    crop: Sequence[int],
    filter: int,
    flags: int,
    fill: NDArray[Any],
    out: NDArray[Any],
    /,
) -> None:
    """Crop one C x H x W sample of uint8, uint16 or RGBX, resize it and crop it again, on this thread without the GIL.

    `crop` is a row of the table that augment/crops.py describes. The pool only lends its working memory.
    """
