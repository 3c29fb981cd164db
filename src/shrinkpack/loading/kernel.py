"""Batches from the CPU kernel, in any placement: it takes each sample from its stored row to its finished batch."""

import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack import kernels
from shrinkpack.fields import ITEM_BYTES, WHITE, Field, dtype_name
from shrinkpack.kernels.program import (
    IDS_IN,
    IDS_OUT,
    NUMBERS_IN,
    NUMBERS_OUT,
    Conversion,
    Instruction,
    Scaling,
    as_planes,
    fits_kernel,
    floats,
)
from shrinkpack.loading.casting import Cast
from shrinkpack.loading.mapping import Columns
from shrinkpack.loading.order import Indices
from shrinkpack.loading.spans import Block, BlockReader, Blocks, Draw, Span

if TYPE_CHECKING:
    from shrinkpack.loading.paging import Pager


VALUES_AT_ONCE = 1 << 25  # in all the blocks that are under way
_MOST_AHEAD = 10  # blocks: about one of the system's time slices
_NUMPY: dict[str, np.dtype[Any]] = {name: np.dtype(name) for name in ITEM_BYTES} | {"bfloat16": np.dtype("int16")}
_SMALL = 1 << 15  # bytes, which malloc keeps by itself
_KEPT = 4 << 20  # bytes of each buffer that may wait for the next pass
_ALIGNMENT = 64


class FieldOutput(NamedTuple):
    """The dtype and shape of one field of a sample, and how the kernel makes it."""

    dtype: str
    shape: tuple[int, ...]
    instructions: tuple[Instruction, ...] = ()
    conversion: Conversion | None = None  # None for a plain copy

    @property
    def channels_last(self) -> bool:
        return self.conversion is not None and self.conversion.channels_last


@dataclass(eq=False)
class KernelReader(BlockReader):
    shards: Sequence[Columns]
    fields: Mapping[str, Field]  # those that are read, as stored
    wanted: Sequence[str]  # those of a batch
    casts: Mapping[str, Cast]
    pager: "Pager | None"
    is_mapped: bool

    finishes = True

    def __post_init__(self) -> None:
        self.buffers: defaultdict[object, Buffers] = defaultdict(Buffers)  # by field and stage

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        try:
            with closing(self._tasks(spans, size)) as tasks:
                yield from self.run(tasks, size)
        finally:
            for buffers in list(self.buffers.values()):
                buffers.trim()

    def work_for(self, draw: Draw) -> "Work":
        return Work(self, draw, {n: field_output(f, (), f, self.casts.get(n)) for n, f in self.fields.items()})

    def run(self, tasks: Iterator[tuple["Work", Span]], size: int) -> Blocks:
        """The helpers go on to the next block while Python hands one over. More blocks would only crowd the cache.

        But while a busy machine keeps a helper waiting, and so the oldest block, this thread starts on further ones.
        """
        # A mapped shard may have to be read from the disk, which need not wait for the training step.
        pool = Pool(max(torch.get_num_threads() - 1, self.is_mapped))
        queue: deque[tuple[int, Callable[[], tuple[Span, Block]]]] = deque()
        for work, span in tasks:
            finish = work.start(span, pool)
            queue.append((pool.submitted, finish))
            del finish
            most = min(max(VALUES_AT_ONCE // 2 // ((span.stop - span.start) * work.values), 1), _MOST_AHEAD)
            while len(queue) > most or (len(queue) > 1 and pool.finish(queue[0][0], False)):
                yield queue.popleft()[1]()
        while queue:
            yield queue.popleft()[1]()

    def _tasks(self, spans: Iterable[Span], size: int) -> Generator[tuple["Work", Span], None, None]:
        work = None
        with closing(self.pager.ahead(spans, size) if self.pager else (span for span in spans)) as requested:
            for read in requested:
                work = work if work and work.draw is read.draw else self.work_for(read.draw)
                yield from ((work, span) for span in read.cut(size))


class Pool:
    """The kernel's threads. The thread that waits for a job works on it too."""

    def __init__(self, helpers: int) -> None:
        self._pool = kernels.native.pool(helpers)
        self.submitted = self._finished = 0

    def submit(self, program: Any, first: int, out: NDArray[Any]) -> None:
        kernels.native.submit(self._pool, program, first, out)
        self.submitted += 1

    def finish(self, count: int, waits: bool = True) -> bool:
        """The first `count` jobs that it was ever given. False if that would mean waiting idly for a helper."""
        while self._finished < count:
            if not kernels.native.finish(self._pool, waits):
                return False
            self._finished += 1
        return True


class Work:
    """Makes the blocks of one draw."""

    def __init__(self, reader: KernelReader, draw: Draw, outputs: Mapping[str, FieldOutput]) -> None:
        self.reader, self.draw, self._outputs = reader, draw, outputs
        self._programs = programs_for(outputs, reader.shards, draw.rows) if reader.shards else {}
        self.values = max(1, sum(prod(output.shape) for output in outputs.values()))  # of a sample

    def start(self, span: Span, pool: Pool, rows: Columns | None = None) -> Callable[[], tuple[Span, Block]]:
        """Give the block to the pool, with its `rows` if the reader has no shards. Returns what waits for it."""
        programs = self._programs if rows is None else programs_for(self._outputs, [rows], None)
        arrays = self.submit(self._outputs, programs, span, pool)
        return partial(self.finish, span, pool, arrays, pool.submitted)

    def submit(
        self, outputs: Mapping[str, FieldOutput], programs: Mapping[str, Any], span: Span, pool: Pool, stage: int = -1
    ) -> dict[str, NDArray[Any]]:
        arrays = {}
        for name, program in programs.items():
            output = outputs[name]
            shape = (*output.shape[1:], output.shape[0]) if output.channels_last else output.shape
            arrays[name] = self.reader.buffers[name, stage].take((span.stop - span.start, *shape), _NUMPY[output.dtype])
            pool.submit(program, span.start, arrays[name])
        return arrays

    def finish(self, span: Span, pool: Pool, arrays: Mapping[str, NDArray[Any]], jobs: int) -> tuple[Span, Block]:
        pool.finish(jobs)
        return span, as_tensors(arrays, self._outputs)


class Buffers:
    """Uses the memory of a batch again once nothing refers to it. Fresh memory costs a page fault for every 4 kB."""

    def __init__(self) -> None:
        self._free: deque[NDArray[np.uint8]] = deque(maxlen=32)

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Make the tensor from this very array. A numpy view of it would not keep its memory from being used again."""
        size = prod(shape) * dtype.itemsize
        if size < _SMALL:
            return np.empty(shape, dtype)
        try:
            memory = self._free.pop()
        except IndexError:
            memory = None
        if memory is None or len(memory) < size:
            memory = np.empty(size + _ALIGNMENT, np.uint8)
            memory = memory[-memory.ctypes.data % _ALIGNMENT :]
        array = np.ndarray(shape, dtype, memory)
        weakref.finalize(array, self._free.append, memory).atexit = False
        return array

    def trim(self) -> None:
        """Let go of all but a few small buffers, and of those that are still out."""
        self._free = deque([memory for memory in self._free.copy() if len(memory) <= _KEPT][-6:], self._free.maxlen)


def programs_for(outputs: Mapping[str, FieldOutput], shards: Sequence[Columns], rows: Indices | None) -> dict[str, Any]:
    programs = {}
    for name, output in outputs.items():
        columns = tuple(shard[name] for shard in shards)
        nbytes = prod(columns[0].shape[1:]) * columns[0].itemsize
        programs[name] = kernels.native.program(columns, nbytes, rows, output.instructions, output.conversion)
    return programs


def as_tensors(arrays: Mapping[str, NDArray[Any]], outputs: Mapping[str, FieldOutput]) -> Block:
    block = {}
    for name, array in arrays.items():
        x, output = torch.from_numpy(array), outputs[name]
        x = x.view(torch.bfloat16) if output.dtype == "bfloat16" else x
        block[name] = x.permute(0, 3, 1, 2) if output.channels_last else x
    return block


def kernel_suits(fields: Mapping[str, Field], casts: Mapping[str, Cast]) -> bool:
    # The kernel takes int64 masks back from torch, but keeps only the 32 bits that a stored id can have.
    readable = all(can_read(field) and not (field.is_mask and field.dtype == "int64") for field in fields.values())
    writable = all(dtype_name(cast.dtype) in NUMBERS_OUT for cast in casts.values())
    return readable and writable


def can_read(field: Field) -> bool:
    types = IDS_IN if field.is_mask else NUMBERS_IN
    return field.numel > 0 if field.is_label else field.dtype in types and fits_kernel(field.shape)


def field_output(field: Field, steps: Sequence[Instruction], result: Field, cast: Cast | None) -> FieldOutput:
    """`result` is the field as the `steps` leave it. The reference for the conversion is `Cast` itself."""
    instructions, shape, out_shape = tuple(steps), as_planes(field.shape), as_planes(result.shape)
    if field.is_label:
        return FieldOutput(field.dtype, field.shape)
    if field.is_mask:
        return FieldOutput(
            "int64", result.shape, instructions, Conversion(IDS_IN[field.dtype], shape, IDS_OUT, out_shape)
        )
    dtype = dtype_name(cast.dtype) if cast else result.dtype
    conversion = Conversion(NUMBERS_IN[field.dtype], shape, NUMBERS_OUT[dtype], out_shape)
    if cast and cast.stats:
        gain, offset = (floats(x.numpy()) for x in cast.affine(getattr(torch, result.dtype), result.shape))
        conversion = conversion._replace(scaling=Scaling.AFFINE, gain=gain, offset=offset)
    elif result.dtype in WHITE and dtype not in WHITE:
        conversion = conversion._replace(scaling=Scaling.DIVIDE, gain=floats(WHITE[result.dtype]))
    elif dtype in WHITE and result.dtype not in WHITE:
        conversion = conversion._replace(scaling=Scaling.AFFINE, gain=floats(WHITE[dtype]))
    if cast and cast.channels_last and len(result.shape) == 3 and result.shape[0] > 1:
        conversion = conversion._replace(channels_last=True)
    is_copy = not instructions and dtype == field.dtype and not (conversion.scaling or conversion.channels_last)
    return FieldOutput(dtype, result.shape, instructions, None if is_copy else conversion)
