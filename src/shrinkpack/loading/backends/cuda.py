"""The CUDA back end: a kernel gathers, augments and casts each block in a few launches, and nothing waits for it."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from functools import partial

import torch
from torch import Tensor

from shrinkpack.augment.batch_spec import Block
from shrinkpack.kernels.codes import Code
from shrinkpack.kernels.cuda.launching import Module
from shrinkpack.kernels.cuda.program import SHARED_BYTES, THREADS, PackedProgram, needs_of
from shrinkpack.kernels.program import IDS_IN, NUMBERS_IN, NUMBERS_OUT, Conversion
from shrinkpack.loading.backends.backend import BackendName, Made, Target
from shrinkpack.loading.backends.outputs import FieldOutput
from shrinkpack.loading.backends.stages import Outputs, Stages
from shrinkpack.loading.backends.torch import select
from shrinkpack.loading.draws import Draw, Span
from shrinkpack.loading.rows.source import Read, Rows, Tensors
from shrinkpack.loading.rows.transfer import on_device, transfer_to

SOURCE = "augment.cu"

_BLOCK = 1 << 24  # values. The host spends as long on a small block as on a large one
_MOST_SCRATCH = 320 << 20  # bytes, unless one sample needs more. A block that would is made in several goes
_MOST_PLANS = 32 << 20  # bytes, unless one block needs more
_MOST_SHARED = 48 << 10  # bytes, which every GPU gives to a block


class CudaBackend:
    name: BackendName = "cuda"
    draws_ahead = 3  # a GPU can use up a draw sooner than a core can make one

    def __init__(self, target: Target, module: Module) -> None:
        self.block_values = _BLOCK
        self._target = target
        self._module = module

    def make(self, reads: Iterable[Read], size: int) -> Generator[Made, None, None]:
        draw: Draw | None = None
        each_stages: list[Stages[_Loaded]] = []
        with closing(on_device(reads, size, self._target.device)) as blocks:
            for read in blocks:
                if read.span.draw is not draw:
                    draw = read.span.draw
                    load = partial(_Loaded, module=self._module, draw=draw)
                    each_stages = [Stages(draw, n, read.of_view(n), self._target, load) for n in range(len(draw.views))]
                for span in read.span.blocks(size):
                    yield Made(span, [_view(stages, read.of_view(n), span) for n, stages in enumerate(each_stages)])


def _view(stages: "Stages[_Loaded]", rows: Rows, span: Span) -> Block:
    assert isinstance(rows, Tensors)
    block = stages.first.program.run(rows, span)
    return stages.finish(block, span, lambda loaded, later: loaded.run(later, span))


class _Loaded:
    """The programs of one stage, on the device."""

    def __init__(self, outputs: Outputs, module: Module, draw: Draw) -> None:
        self._chains = {
            name: [_Program(part, module, draw) for part in _in_parts(output)] for name, output in outputs.items()
        }

    def run(self, rows: Tensors, span: Span) -> Block:
        block = {}
        for name, chain in self._chains.items():
            x, numbers = rows.columns[name], rows.numbers
            if not chain:
                x = x.clone() if numbers is None else select(x, numbers[span.start : span.stop])
            for program in chain:
                x, numbers = program.run(x, numbers, span), None
            block[name] = x
        return block


def _in_parts(output: FieldOutput) -> Sequence[FieldOutput]:
    """No part for a plain copy. Samples can meet only in memory, so what comes before a MEET is a part of its own."""
    steps, conversion = output.instructions, output.conversion
    if conversion is None:
        return []
    at = next((at for at, step in enumerate(steps) if step.code == Code.MEET), 0)
    if not at:
        return [output]
    shape = steps[at].shape
    holds_ids = conversion.type in IDS_IN.values() and steps[at - 1].code != Code.ONE_HOT
    to_memory = Conversion(conversion.type, conversion.shape, NUMBERS_OUT["float32"], shape)
    from_memory = conversion._replace(type=IDS_IN["int32"] if holds_ids else NUMBERS_IN["float32"], shape=shape)
    return [
        FieldOutput("float32", shape, steps[:at], to_memory),
        output._replace(instructions=steps[at:], conversion=from_memory),
    ]


class _Program:
    """Makes one field of the blocks of one draw. Its parameters are uploaded once, and its plans are made ahead."""

    def __init__(self, output: FieldOutput, module: Module, draw: Draw) -> None:
        assert output.conversion
        self._output = output
        self._module = module
        self._device = draw.device
        self._count = len(draw.rows)
        self._needs = needs_of(output.instructions, output.conversion)
        packed = PackedProgram(output.instructions, output.conversion, self._needs)
        transfer = transfer_to(draw.device)
        buffer = transfer.buffer((4 * packed.words,), torch.uint8)
        packed.write(buffer.numpy())
        self._program = buffer.to(draw.device, non_blocking=True)
        self._plans: Tensor | None = None
        self._planned = range(0)

    def run(self, column: Tensor, numbers: Tensor | None, span: Span) -> Tensor:
        needs, output = self._needs, self._output
        if span.start not in self._planned or span.stop > self._planned.stop:
            self._plan(span)
        out = torch.empty(
            (span.length, *output.shape_in_memory), dtype=getattr(torch, output.dtype), device=self._device
        )
        scratch, shared, at_once = None, SHARED_BYTES + 4 * needs.scratch_words, span.length
        if needs.scratch_words and (needs.tiles > 1 or shared > _MOST_SHARED):
            goes = -(-span.length // max(1, _MOST_SCRATCH // (4 * needs.scratch_words)))
            shared, at_once = SHARED_BYTES, -(-span.length // goes)
            scratch = torch.empty((at_once, needs.scratch_words), dtype=torch.float32, device=self._device)
        memory = self._program, self._plans, span.start - self._planned.start, column, numbers, span.start, scratch, out
        for first in range(0, span.length, at_once):
            samples = min(at_once, span.length - first)
            for first_pass, last_pass in self._launches():
                blocks = samples * (needs.tiles if last_pass >= 0 else 1)
                self._module.launch("augment", blocks, shared, *memory, first, first_pass, last_pass)
        return out.permute(0, 3, 1, 2) if output.channels_last else out

    def _plan(self, span: Span) -> None:
        each = self._needs.plan_bytes
        count = max(span.length, min(_MOST_PLANS // each, self._count - span.start))
        self._planned = range(span.start, span.start + count)
        self._plans = torch.empty(count * each, dtype=torch.uint8, device=self._device)
        self._module.launch("plan", -(-count // THREADS), 0, self._program, self._plans, span.start, count)

    def _launches(self) -> list[tuple[int, int]]:
        """The first and the last pass of each. Only within one block can threads wait for the end of a pass."""
        first, last = -1 if self._needs.weight_words else 0, self._needs.most_passes - 1
        return [(first, last)] if self._needs.tiles == 1 else [(number, number) for number in range(first, last + 1)]
