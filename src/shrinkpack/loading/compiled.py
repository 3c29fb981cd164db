"""Batches from the CPU kernel, in any placement: it takes each sample from its stored row to its finished batch.

An operation that the kernel lacks is applied by torch, to a block that the kernel has brought that far, and the
kernel then goes on from the result.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack import kernels
from shrinkpack.augment.compose import Deferred
from shrinkpack.augment.instructions import has_instructions
from shrinkpack.augment.scene import Step
from shrinkpack.fields import ITEM_BYTES, Field
from shrinkpack.loading.buffers import Buffers, keep_freed_memory
from shrinkpack.loading.casting import Cast
from shrinkpack.loading.one_thread import one_thread
from shrinkpack.loading.paging import Pager
from shrinkpack.loading.read_ahead import read_ahead
from shrinkpack.loading.shards import Arrays
from shrinkpack.loading.span import Block, Blocks, Part, Source, Span
from shrinkpack.loading.stages import Output, Stage, can_read, can_write, dtype_name, plan_stage

_PAGED_BYTES = 8 << 20  # asked of the disk at once
_VALUES_AT_ONCE = 1 << 25  # in all the blocks that are under way
_MOST_AHEAD = 10  # blocks: about one of the system's time slices
_NUMPY: dict[str, np.dtype[Any]] = {name: np.dtype(name) for name in ITEM_BYTES} | {"bfloat16": np.dtype("int16")}

Columns = Mapping[str, tuple[NDArray[Any], ...]]  # each field's array in each shard


class CompiledSource(Source):
    """`fields` are those that are read, as stored, and `wanted` are those of a batch."""

    finishes = True

    def __init__(
        self,
        shards: Sequence[Arrays],
        fields: Mapping[str, Field],
        wanted: Sequence[str],
        casts: Mapping[str, Cast],
        *,
        is_thread_safe: bool,
        is_mapped: bool,
        pager: Pager | None,
    ) -> None:
        self.columns = {name: tuple(shard[name] for shard in shards) for name in fields}
        self.fields, self.wanted, self.casts = fields, wanted, casts
        self.is_thread_safe = is_thread_safe  # a user's own code runs on the user's thread, in order
        self.buffers: defaultdict[tuple[str, int], Buffers] = defaultdict(Buffers)  # by field and stage
        self._is_mapped, self._pager = is_mapped, pager

    @staticmethod
    def suits(fields: Mapping[str, Field], casts: Mapping[str, Cast], device: torch.device) -> bool:
        # The kernel takes int64 masks back from torch, but keeps only the 32 bits that a stored id can have.
        readable = all(can_read(field) and (field.kind, field.dtype) != ("mask", "int64") for field in fields.values())
        return kernels.enabled and device.type == "cpu" and readable and all(map(can_write, casts.values()))

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        threads = torch.get_num_threads()
        try:
            with closing(self._tasks(spans, size)) as waiting:
                if not (first := next(waiting, None)):
                    return
                tasks, is_shared_out = chain([first], waiting), threads > 1 and first[0].can_share_out(size * threads)
                del first
                if is_shared_out:
                    yield from _side_by_side(tasks, threads)
                else:  # a mapped shard may have to be read from the disk, which need not wait for the training step
                    yield from _ahead(tasks, _Pool(max(threads - 1, self._is_mapped)))
        finally:
            for buffers in list(self.buffers.values()):
                buffers.trim()

    def _tasks(self, spans: Iterable[Span], size: int) -> Generator["_Task", None, None]:
        pager, work = self._pager, None
        step = size * max(1, _PAGED_BYTES // (size * max(1, sum(field.nbytes for field in self.fields.values()))))
        reads = (read for span in spans for read in span.parts(step if pager else len(span.rows)))
        with closing(read_ahead(partial(_request, pager), reads) if pager else reads) as requested:
            for read in requested:
                work = work if work and work.span is read.span else _Work(self, read.span)
                yield from ((work, part) for part in read.parts(size))


class _Pool:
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


class _Work:
    """Makes the blocks of one span."""

    def __init__(self, source: CompiledSource, span: Span) -> None:
        self.span, self._source = span, source
        steps = span.plan.operations if span.plan else ()
        self._first = plan_stage(source.fields, steps, source.wanted, source.casts, span.windows)
        self._programs = _programs(self._first.outputs, source.columns, span.rows)
        if self._first.rest:
            keep_freed_memory()
        self.values = max(1, sum(prod(output.shape) for output in self._first.outputs.values()))  # of a sample
        self._later: dict[tuple[object, ...], Stage | None] = {}

    def can_share_out(self, samples: int) -> bool:
        """Whether torch has a part in it that may run on other threads, with so many samples under way."""
        return bool(self._first.rest) and self._source.is_thread_safe and samples * self.values <= _VALUES_AT_ONCE

    def start(self, part: Part, pool: _Pool) -> Callable[[], tuple[Part, Block]]:
        """Give the first stage to the pool. Returns what finishes the block."""
        arrays = self._submit(self._first, self._programs, part, pool)
        return partial(self._finish, part, pool, arrays, pool.submitted)

    def _submit(self, stage: Stage, programs: Mapping[str, Any], part: Part, pool: _Pool) -> dict[str, NDArray[Any]]:
        arrays = {}
        for name, program in programs.items():
            output = stage.outputs[name]
            shape = (*output.shape[1:], output.shape[0]) if output.channels_last else output.shape
            buffers = self._source.buffers[name, len(stage.rest)]
            arrays[name] = buffers.take((part.stop - part.start, *shape), _NUMPY[output.dtype])
            pool.submit(program, part.start, arrays[name])
        return arrays

    def _finish(self, part: Part, pool: _Pool, arrays: dict[str, NDArray[Any]], jobs: int) -> tuple[Part, Block]:
        pool.finish(jobs)
        block, steps, plan = _tensors(arrays, self._first), self._first.rest, self.span.plan
        while plan and steps:
            step, steps = steps[0], steps[1:]
            if isinstance(step, Deferred):
                steps = step.drawn_for(block) + steps
            else:
                block = plan.only(step).apply(block, part.start)
            if not steps:  # torch casts in place, while its result is still in the cache
                block |= {name: cast(block[name]) for name, cast in self._source.casts.items()}
                block |= {"mask": block["mask"].long().contiguous()} if "mask" in block else {}
            elif stage := self._stage_from(block, steps):
                changed = {name: output for name, output in stage.outputs.items() if output.conversion}
                programs = _programs(changed, {name: (block[name].contiguous().numpy(),) for name in changed}, None)
                arrays = self._submit(stage, programs, part, pool)
                pool.finish(pool.submitted)
                block, steps = {name: x.contiguous() for name, x in block.items()} | _tensors(arrays, stage), stage.rest
        return part, block

    def _stage_from(self, block: Block, steps: tuple[Step, ...]) -> Stage | None:
        """None unless the kernel has the next operation, and can go on from the form in which torch left the block."""
        source = self._source
        if not all(type(x) is Tensor and x.is_cpu and not x.requires_grad for x in block.values()):
            return None
        fields = {n: Field(source.fields[n].kind, dtype_name(x.dtype), tuple(x.shape[1:])) for n, x in block.items()}
        key = (id(steps[0]), *fields.values())  # the span's plan keeps every step alive
        if key not in self._later:
            fits = has_instructions(steps[0], fields) and all(map(can_read, fields.values()))
            self._later[key] = plan_stage(fields, steps, source.wanted, source.casts) if fits else None
        return self._later[key]


_Task = tuple[_Work, Part]


def _ahead(tasks: Iterable[_Task], pool: _Pool) -> Blocks:
    """The helpers go on to the next block while Python hands one over. More blocks would only crowd the cache.

    But while a busy machine keeps a helper waiting, and so the oldest block, this thread starts on further ones.
    """
    queue: deque[tuple[int, Callable[[], tuple[Part, Block]]]] = deque()
    for work, part in tasks:
        finish = work.start(part, pool)
        queue.append((pool.submitted, finish))
        del finish
        most = min(max(_VALUES_AT_ONCE // 2 // ((part.stop - part.start) * work.values), 1), _MOST_AHEAD)
        while len(queue) > most or (len(queue) > 1 and pool.finish(queue[0][0], False)):
            yield queue.popleft()[1]()
    while queue:
        yield queue.popleft()[1]()


def _side_by_side(tasks: Iterable[_Task], threads: int) -> Blocks:
    """Each thread makes whole blocks alone, so that none waits for another, as torch's own threads do."""

    def make(work: _Work, part: Part) -> tuple[Part, Block]:
        with one_thread():
            return work.start(part, _Pool(0))()

    executor = ThreadPoolExecutor(threads, "shrinkpack-batches")
    queue: deque[Future[tuple[Part, Block]]] = deque()
    try:
        for task in tasks:
            queue.append(executor.submit(make, *task))
            if len(queue) > threads + 1:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
    finally:  # with no wait, since the garbage collector can close the iterator from one of those very threads
        executor.shutdown(wait=False, cancel_futures=True)


def _request(pager: Pager, part: Part) -> Part:
    pager.request(part.span.rows[part.start : part.stop])
    return part


def _programs(outputs: Mapping[str, Output], columns: Columns, rows: NDArray[Any] | None) -> dict[str, Any]:
    programs = {}
    for name, output in outputs.items():
        row_bytes = prod(columns[name][0].shape[1:]) * columns[name][0].itemsize
        programs[name] = kernels.native.program(columns[name], row_bytes, rows, output.instructions, output.conversion)
    return programs


def _tensors(arrays: Mapping[str, NDArray[Any]], stage: Stage) -> Block:
    block = {}
    for name, array in arrays.items():
        x, output = torch.from_numpy(array), stage.outputs[name]
        x = x.view(torch.bfloat16) if output.dtype == "bfloat16" else x
        block[name] = x.permute(0, 3, 1, 2) if output.channels_last else x
    return block
