"""This module packs instructions as the CUDA kernel reads them, and finds the memory and launches that they need."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shrinkpack.kernels.codes import FILTERS, Code, Flag
from shrinkpack.kernels.program import Conversion, Floats, Instruction

THREADS = 256  # A block has this many.
PIXEL_ROWS = 4  # A thread holds this many pixels of a column.

# These are the sizes of the structs in program.cuh and block.cuh. The compiler checks them.
PROGRAM_BYTES, INSTRUCTION_BYTES = 88, 56
PLAN_BYTES, PASS_BYTES, STEP_BYTES = 16, 192, 80
SHARED_BYTES = 10896

# photos.cu shares these numbers in the same way.
PHOTO_BYTES = 72
MOST_PIXELS = 1 << 25  # A photo has at most this many, which bounds the scratch memory.
BYTES_FOR_A_MARK = 96  # A file gets at most one mark, of 8 bytes, for this many of its own.
MARKED_AT_ONCE = 13  # A block marks as many files as have room for their tables.
MARKING_SHARED_BYTES, DECODING_SHARED_BYTES = MARKED_AT_ONCE * 3524, 42496

TILE_PIXELS = 7 * THREADS * PIXEL_ROWS  # A block's share of a sample has this many.
_MOST_TILES = 64  # Eight large samples then fill a GPU. More would cost, since each reads what all have measured.

_RESIZES, _CROPS = {Code.RESIZE, Code.SCALE}, {Code.CROP, Code.WINDOW}
_WARPS = {Code.WARP, Code.PERSPECTIVE}
_ALWAYS_GATHER = {*_RESIZES, *_WARPS, Code.TRANSPOSE, Code.SHARPEN, Code.BLUR, Code.CLAHE, Code.ONE_HOT, Code.TILES}
_MOVE_NO_VALUE = {Code.FLIP_ACROSS, Code.FLIP_DOWN, Code.MEET}
# A tile writes this many words for each channel that it measures.
_NOTES = {Code.TONE: 1, Code.AUTOCONTRAST: 2, Code.EQUALIZE: 256}

Count = TypeVar("Count", int, NDArray[np.int64])  # This is for one sample, or for each.


class Needs(NamedTuple):
    """These amounts suffice for any sample. The fields are those of `Program` in program.cuh."""

    tiles: int
    most_passes: int
    most_steps: int
    image_words: int
    images: int
    measure_words: int
    weight_words: int

    @property
    def plan_bytes(self) -> int:
        return PLAN_BYTES + self.most_passes * PASS_BYTES + self.most_steps * STEP_BYTES

    @property
    def scratch_words(self) -> int:
        return self.images * self.image_words + 2 * self.measure_words + self.weight_words


def needs_of(instructions: Sequence[Instruction], conversion: Conversion) -> Needs:
    """Return an upper bound of what plan.cuh makes. The tiles follow the shapes alone, so sums keep their order."""
    channels, *size = conversion.shape
    has_mean = channels not in (1, 3)  # Gray is then gathered.
    pixels = size[0] * size[1]  # A sample has at most this many at each point.
    stored = stores = notes = weight_words = 0
    passes, steps = _Most(1), _Most(0)
    is_plain = True  # There have been only flips so far.
    is_cheap = True  # Nothing has been gathered or measured so far.
    for at, step in enumerate(instructions):
        code = Code(step.code)
        is_plain |= at > 0 and instructions[at - 1].code == Code.TILES and _is_smooth_warp(step)
        gathers = code in _ALWAYS_GATHER or (has_mean and code in (Code.SATURATE, Code.GRAY))
        gathers |= code in _CROPS and step.mode != 0
        measures = code in _NOTES and (code != Code.TONE or bool(step.flags & Flag.CONTRAST))
        own_stores = (
            (gathers and not is_plain) + (measures and not is_cheap) + (code in (Code.BLUR, Code.KEEP, Code.MIX))
        )
        passes.add(1 if measures else own_stores + (code == Code.CLAHE), step.when)
        steps.add(code not in _ALWAYS_GATHER and code not in _MOVE_NO_VALUE, step.when)
        stores += own_stores
        stored = max(stored, pixels * (own_stores > 0))
        notes = max(notes, _NOTES[code] if measures else 0)
        weight_words += _weight_words(step)
        is_plain &= code in _MOVE_NO_VALUE or _is_gain(step)
        is_cheap &= not (gathers or measures)
        if code in (*_CROPS, *_RESIZES, Code.ONE_HOT):
            pixels = max(step.shape[1] * step.shape[2], 0 if step.when is None else pixels)
        if code == Code.GRAY:
            channels = max(channels, step.shape[0])
    tiles = _tiles(instructions, conversion)
    images = 4 if any(step.code == Code.KEEP for step in instructions) else min(stores, passes.most - 1, 2)
    return Needs(
        tiles,
        passes.most,
        steps.most,
        _aligned(channels * stored),
        images,
        _aligned(channels * tiles * notes),
        weight_words,
    )


class _Most:
    """This finds the greatest count that any sample reaches.

    Past 255 additions it may say more, since it counts in bytes.
    """

    def __init__(self, start: int) -> None:
        self._all = start
        self._own: list[NDArray[np.bool_]] = []

    def add(self, count: int, when: NDArray[np.bool_] | None) -> None:
        if when is None:
            self._all += count
        else:
            self._own += [when] * count

    @cached_property
    def most(self) -> int:
        groups = (self._own[at : at + 255] for at in range(0, len(self._own), 255))
        return self._all + sum(int(reduce(np.add, (when.view(np.uint8) for when in own)).max()) for own in groups)


def _is_smooth_warp(step: Instruction) -> bool:
    """Say whether every sample gets a warp that can read the tiles of a mosaic in the same pass."""
    return (
        step.code in _WARPS
        and FILTERS[step.mode] == "bilinear"
        and not step.flags & Flag.AS_PILLOW
        and step.when is None
    )


def _is_gain(step: Instruction) -> bool:
    return step.code == Code.LINEAR and len(step.gain) == len(step.offset) == 1 and not step.offset[0]


def _tiles(instructions: Sequence[Instruction], conversion: Conversion) -> int:
    """Count the tiles by the largest size that is made, leaving out a source that is cropped or resized at once."""
    sizing = [step for step in instructions if step.code in _CROPS | _RESIZES]
    shapes = [conversion.out_shape, *(step.shape for step in sizing)]
    first = next((step for step in instructions if step.code not in _MOVE_NO_VALUE), None)
    if not (sizing and first is sizing[0]):
        shapes.append(conversion.shape)
    pixels = max(-(-height // PIXEL_ROWS) * PIXEL_ROWS * width for _, height, width in shapes)
    return min(-(-pixels // TILE_PIXELS), _MOST_TILES)


def _weight_words(step: Instruction) -> int:
    """Return the words that an instruction's tables take: a resize's weights, or CLAHE's 256 bytes for each tile."""
    if step.code == Code.CLAHE:
        return 64 * step.shape[1] * step.shape[2]
    if step.code not in _RESIZES or FILTERS[step.mode].startswith("nearest"):
        return 0
    boxes = np.atleast_2d(step.arguments)
    return table_words(int(boxes[:, 2].max()), int(boxes[:, 3].max()), *step.shape[1:], FILTERS[step.mode])


def table_words(from_height: Count, from_width: Count, height: Count, width: Count, mode: str) -> Count:
    """Return the words that the weights of a resizing fit in, as `table_words` in weights.cuh does."""
    taps = {"bicubic": 4, "bilinear": 2}.get(mode, 1)
    return _aligned((taps + 3) * (from_height + from_width + height + width) + 8 * from_height + 16)


def _aligned(words: Count) -> Count:
    """Round up to the four words that a kernel may read at once."""
    return (words + 3) // 4 * 4


class PackedProgram:
    """This lays out a `Program`, its instructions, and then the arrays that they refer to."""

    def __init__(self, instructions: Sequence[Instruction], conversion: Conversion, needs: Needs) -> None:
        self.words = (PROGRAM_BYTES + INSTRUCTION_BYTES * len(instructions)) // 4
        self._channels = max(conversion.shape[0], 3)
        self._arrays: dict[int, tuple[int, NDArray[np.generic]]] = {}  # Each id leads to a place and an array.
        self._repeated: dict[int, Floats] = {}  # The id of a single value leads to a copy for each channel.
        head = [conversion.type, *conversion.shape, conversion.out_type, *conversion.out_shape, conversion.scaling]
        head += [*self._per_channel(conversion.gain), *self._per_channel(conversion.offset), conversion.channels_last]
        head += [*needs, len(instructions)]
        for step in instructions:
            rows, each = step.arguments.shape if step.arguments.ndim == 2 else (1, step.arguments.size)
            whole = step.arguments if step.arguments.flags.c_contiguous else step.arguments.base
            assert whole is not None
            head += [step.code, step.mode, step.flags, *step.shape, 0 if step.when is None else self._place(step.when)]
            head += [self._place(whole), whole.size // rows * (rows > 1), each]
            head += [*self._per_channel(step.gain), *self._per_channel(step.offset)]
        self._head = np.array(head, np.int32)

    def write(self, out: NDArray[np.uint8]) -> None:
        for place, array in [(0, self._head), *self._arrays.values()]:
            out[4 * place : 4 * place + array.nbytes] = array.reshape(-1).view(np.uint8)

    def _place(self, array: NDArray[np.generic]) -> int:
        """Make room for an array, unless another instruction has the same one."""
        if id(array) not in self._arrays:
            self._arrays[id(array)] = self.words, array
            self.words += -(-array.nbytes // 4)
        return self._arrays[id(array)][0]

    def _per_channel(self, values: Floats) -> tuple[int, int]:
        if len(values) == 1 and id(values) not in self._repeated:
            self._repeated[id(values)] = values.repeat(self._channels)
        return self._place(self._repeated.get(id(values), values)), len(values)
