"""Augmented batches from the CPU kernel.

An operation that the kernel lacks is applied by torch, to a block that the kernel has brought that far, and the
kernel then goes on from the result.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.augment.batch_spec import Step
from shrinkpack.augment.compose import Deferred
from shrinkpack.augment.instructions import FieldProgram, has_instructions
from shrinkpack.fields import Field
from shrinkpack.kernels.codes import Code
from shrinkpack.kernels.program import Scaling
from shrinkpack.loading.augmenting import one_thread
from shrinkpack.loading.kernel import (
    VALUES_AT_ONCE,
    FieldOutput,
    KernelReader,
    Pool,
    Work,
    as_tensors,
    can_read,
    field_output,
    programs_for,
)
from shrinkpack.loading.placement import keep_freed_memory
from shrinkpack.loading.spans import Block, Blocks, Draw, Span, Windows


class Stage(NamedTuple):
    """As many operations in a row as the kernel has."""

    outputs: dict[str, FieldOutput]
    rest: tuple[Step, ...]  # from the first operation that the kernel lacks


@dataclass(eq=False)
class AugmentingReader(KernelReader):
    is_thread_safe: bool  # a user's own code runs on the user's thread, in order

    def work_for(self, draw: Draw) -> Work:
        assert draw.plan
        return _AugmentingWork(self, draw, _plan_stage(self, self.fields, draw.plan.operations, draw.windows))

    def run(self, tasks: Iterator[tuple[Any, Span]], size: int) -> Blocks:
        if not (first := next(tasks, None)):
            return
        threads, tasks = torch.get_num_threads(), chain([first], tasks)
        is_shared_out = (
            threads > 1 and self.is_thread_safe and first[0].rest and size * threads * first[0].values <= VALUES_AT_ONCE
        )
        del first
        yield from _side_by_side(tasks, threads) if is_shared_out else super().run(tasks, size)


class _AugmentingWork(Work):
    def __init__(self, reader: KernelReader, draw: Draw, first: Stage) -> None:
        super().__init__(reader, draw, first.outputs)
        self.rest = first.rest
        self._later: dict[tuple[object, ...], Stage | None] = {}
        if first.rest:
            keep_freed_memory()

    def finish(self, span: Span, pool: Pool, arrays: Mapping[str, NDArray[Any]], jobs: int) -> tuple[Span, Block]:
        block, steps, plan, reader = super().finish(span, pool, arrays, jobs)[1], self.rest, self.draw.plan, self.reader
        while plan and steps:
            step, steps = steps[0], steps[1:]
            if isinstance(step, Deferred):
                steps = step.drawn_for(block) + steps
            else:
                block = plan.only(step).apply(block, span.start)
            if not steps:  # torch casts in place, while its result is still in the cache
                block = {name: (reader.casts.get(name) or reader.fields[name].collate)(x) for name, x in block.items()}
            elif stage := self._stage_from(block, steps):
                changed = {name: output for name, output in stage.outputs.items() if output.conversion}
                programs = programs_for(changed, [{name: block[name].contiguous().numpy() for name in changed}], None)
                arrays = self.submit(changed, programs, span, pool, len(stage.rest))
                pool.finish(pool.submitted)
                block = {name: x.contiguous() for name, x in block.items()} | as_tensors(arrays, changed)
                steps = stage.rest
        return span, block

    def _stage_from(self, block: Block, steps: tuple[Step, ...]) -> Stage | None:
        """None unless the kernel has the next operation, and can go on from the form in which torch left the block."""
        if not all(type(x) is Tensor and x.is_cpu and not x.requires_grad for x in block.values()):
            return None
        fields = {name: Field.of(self.reader.fields[name].kind, x) for name, x in block.items()}
        key = (id(steps[0]), *fields.values())  # the draw's plan keeps every step alive
        if key not in self._later:
            fits = has_instructions(steps[0], fields) and all(map(can_read, fields.values()))
            self._later[key] = _plan_stage(self.reader, fields, steps) if fits else None
        return self._later[key]


def _plan_stage(
    reader: KernelReader, fields: Mapping[str, Field], steps: tuple[Step, ...], windows: Windows | None = None
) -> Stage:
    """The last stage makes only the wanted fields. One before it makes them all, as torch would have left them."""
    taken = tuple(takewhile(has_instructions, steps))
    rest, outputs = steps[len(taken) :], {}
    for name, field in fields.items():
        if rest or name in reader.wanted:
            program = FieldProgram(name, field.dtype, field.shape)
            if windows and field.has_size:
                program.crop(windows.corners[:, 0], windows.corners[:, 1], windows.size)
                program.shape = field.resized(windows.size).shape
            program.extend(taken)
            result = field._replace(dtype=program.dtype, shape=program.shape)
            cast = None if rest else reader.casts.get(name)
            outputs[name] = _fuse_last(field_output(field, program.instructions, result, cast))
    return Stage(outputs, rest)


def _fuse_last(output: FieldOutput) -> FieldOutput:
    """A closing Normalize needs no pass of its own."""
    *others, last = output.instructions or [None]
    if (
        not (last and output.conversion)
        or last.code != Code.LINEAR
        or last.when is not None
        or output.conversion.scaling
    ):
        return output
    conversion = output.conversion._replace(scaling=Scaling.AFFINE, gain=last.gain, offset=last.offset)
    return output._replace(instructions=output.instructions[: len(others)], conversion=conversion)


def _side_by_side(tasks: Iterable[tuple[Work, Span]], threads: int) -> Blocks:
    """Each thread makes whole blocks alone, so that none waits for another, as torch's own threads do."""

    def make(work: Work, span: Span) -> tuple[Span, Block]:
        with one_thread():
            return work.start(span, Pool(0))()

    executor = ThreadPoolExecutor(threads, "shrinkpack-batches")
    queue: deque[Future[tuple[Span, Block]]] = deque()
    try:
        for task in tasks:
            queue.append(executor.submit(make, *task))
            if len(queue) > threads + 1:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
    finally:  # with no wait, since the garbage collector can close the iterator from one of those very threads
        executor.shutdown(wait=False, cancel_futures=True)
