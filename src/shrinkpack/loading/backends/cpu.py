"""On the CPU, the C kernel takes each sample from its stored row to its finished batch, in any placement."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack import kernels
from shrinkpack.augment.batch_spec import Block
from shrinkpack.fields import ITEM_BYTES
from shrinkpack.loading.backends.backend import BackendName, Made, Target
from shrinkpack.loading.backends.outputs import FieldOutput
from shrinkpack.loading.backends.stages import Outputs, Stages
from shrinkpack.loading.common.draws import Indices, Span
from shrinkpack.loading.common.memory import Buffers, keep_freed_memory
from shrinkpack.loading.common.prefetch import prefetch, thread_pool
from shrinkpack.loading.common.torch_threads import one_thread
from shrinkpack.loading.rows.mapped import dense
from shrinkpack.loading.rows.source import Read, Rows, Shards, Tensors

_BLOCK = (1 << 21) // 3  # values, so that a block of floats stays in the cache
_VALUES_AT_ONCE = 1 << 25  # in all the blocks that are under way
_MOST_AHEAD = 10  # blocks: about one of the system's time slices
_NUMPY: dict[str, np.dtype[Any]] = {name: np.dtype(name) for name in ITEM_BYTES} | {"bfloat16": np.dtype("int16")}

Arrays = Sequence[NDArray[Any]]  # one for each output


class CpuBackend:
    name: BackendName = "cpu"
    draws_ahead = 0

    def __init__(self, target: Target, *, is_thread_safe: bool) -> None:
        """A pipeline is not thread-safe if it has code of the user's own, which runs on the user's thread, in order."""
        self.block_values = _BLOCK
        self._target = target
        self._is_thread_safe = is_thread_safe
        self._buffers: defaultdict[object, Buffers] = defaultdict(Buffers)  # by what they hold

    def make(self, reads: Iterable[Read], size: int) -> Generator[Made, None, None]:
        tasks = self._tasks(reads, size)
        first = next(tasks, None)
        if first is None:
            return
        threads = torch.get_num_threads()
        values = size * max(1, sum(work.programs.values for work in first.works))
        needs_torch = any(work.stages.first.rest for work in first.works)
        is_mapped = first.is_mapped
        tasks = chain([first], tasks)
        del first
        if needs_torch:
            keep_freed_memory()
        try:
            if needs_torch and threads > 1 and self._is_thread_safe and threads * values <= _VALUES_AT_ONCE:
                # Each thread makes whole blocks alone, so that none waits for another, as torch's own threads do.
                with thread_pool(threads, "batches") as executor:
                    yield from prefetch((executor.submit(_make_alone, task) for task in tasks), threads + 1)
            else:
                # A mapped shard may have to be read from the disk, which need not wait for the training step.
                pool = _Pool(max(threads - 1, is_mapped))
                # The helpers go on to the next block while Python hands one over. More would only crowd the cache.
                # But while a busy machine keeps a helper waiting, this thread starts on further ones.
                most = min(max(_VALUES_AT_ONCE // 2 // values, 1), _MOST_AHEAD)
                yield from prefetch((_Making(task, pool) for task in tasks), 1, most)
        finally:
            for buffers in list(self._buffers.values()):
                buffers.trim()

    def _tasks(self, reads: Iterable[Read], size: int) -> Iterator["_Task"]:
        last: Read | None = None
        for read in reads:
            draw = read.span.draw
            each_rows = [read.of_view(view) for view in range(len(draw.views))]
            if last is None or draw is not last.span.draw:
                each_stages = [
                    Stages(draw, view, rows, self._target, _as_they_are) for view, rows in enumerate(each_rows)
                ]
            if last is None or read.rows != last.rows:
                works = [
                    _Work(stages, _Programs(stages.first.program, rows, self._buffers))
                    for stages, rows in zip(each_stages, each_rows, strict=True)
                ]
            last = read
            is_mapped = isinstance(read.rows[0], Shards) and read.rows[0].is_mapped
            yield from (_Task(span, works, is_mapped) for span in read.span.blocks(size))


def _as_they_are(outputs: Outputs) -> Outputs:
    return outputs


class _Pool:
    """These are the kernel's threads. The thread that waits for a job works on it too."""

    def __init__(self, helpers: int) -> None:
        self._pool = kernels.native.pool(helpers)
        self._finished = 0
        self.submitted = 0

    def submit(self, program: "kernels.native.Program", first: int, out: NDArray[Any]) -> None:
        kernels.native.submit(self._pool, program, first, out)
        self.submitted += 1

    def finish(self, count: int, waits: bool = True) -> bool:
        """Finish the pool's first `count` jobs. Without `waits`, return False in place of waiting for a helper."""
        while self._finished < count:
            if not kernels.native.finish(self._pool, waits):
                return False
            self._finished += 1
        return True


def _program(name: str, output: FieldOutput, rows: Rows) -> "kernels.native.Program":
    numbers: Indices | None
    if isinstance(rows, Shards):
        shards = tuple(dense(shard[name]) for shard in rows.shards)
        numbers = rows.numbers
    else:
        shards = (rows.columns[name].numpy(),)
        numbers = None if rows.numbers is None else rows.numbers.numpy()
    steps = tuple(step._replace(arguments=np.ascontiguousarray(step.arguments)) for step in output.instructions)
    return kernels.native.program(shards, rows.fields[name].nbytes, numbers, steps, output.conversion)


def _kind(name: str, output: FieldOutput) -> object:
    """Return a key under which outputs of about one size share memory, since an epoch may have very many shapes."""
    return name, output.dtype, prod(output.shape).bit_length()


class _Programs:
    """These programs of the kernel make some outputs from some rows."""

    def __init__(self, outputs: Outputs, rows: Rows, buffers: Mapping[object, Buffers]) -> None:
        self._outputs = outputs
        self.buffers = buffers
        self.values = sum(prod(output.shape) for output in outputs.values())  # of a sample
        self._jobs = [
            (_program(name, out, rows), buffers[_kind(name, out)], out.shape_in_memory, _NUMPY[out.dtype])
            for name, out in outputs.items()
        ]

    def submit(self, span: Span, pool: _Pool) -> Arrays:
        """Start on a span, and return the arrays that the pool will fill."""
        arrays = []
        for program, buffers, shape, dtype in self._jobs:
            arrays.append(buffers.take((span.stop - span.start, *shape), dtype))
            pool.submit(program, span.start, arrays[-1])
        return arrays

    def as_block(self, arrays: Arrays) -> Block:
        block = {}
        for (name, output), array in zip(self._outputs.items(), arrays, strict=True):
            x = torch.from_numpy(array)
            x = x.view(torch.bfloat16) if output.dtype == "bfloat16" else x
            block[name] = x.permute(0, 3, 1, 2) if output.channels_last else x
        return block


class _Work(NamedTuple):
    """A view is made in these stages, and the first of them runs these programs."""

    stages: Stages[Outputs]
    programs: _Programs


class _Task(NamedTuple):
    span: Span
    works: Sequence[_Work]
    is_mapped: bool


class _Making:
    """This job makes one block."""

    def __init__(self, task: _Task, pool: _Pool) -> None:
        self._task = task
        self._pool = pool
        self._arrays = [work.programs.submit(task.span, pool) for work in task.works]
        self._jobs = pool.submitted

    def done(self) -> bool:
        return self._pool.finish(self._jobs, waits=False)

    def result(self) -> Made:
        self._pool.finish(self._jobs)
        views = []
        for (stages, programs), arrays in zip(self._task.works, self._arrays, strict=True):
            block = programs.as_block(arrays)
            if stages.first.rest:
                block = stages.finish(block, self._task.span, partial(self._run_later, programs.buffers))
            views.append(block)
        return Made(self._task.span, views)

    def cancel(self) -> None:
        """The pool stops when it is dropped."""

    def _run_later(self, buffers: Mapping[object, Buffers], outputs: Outputs, rows: Tensors) -> Block:
        programs = _Programs({name: output for name, output in outputs.items() if output.conversion}, rows, buffers)
        arrays = programs.submit(self._task.span, self._pool)
        self._pool.finish(self._pool.submitted)
        return dict(rows.columns) | programs.as_block(arrays)


def _make_alone(task: _Task) -> Made:
    with one_thread():
        return _Making(task, _Pool(0)).result()
