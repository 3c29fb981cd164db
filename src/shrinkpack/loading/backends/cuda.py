"""On a GPU, the CUDA kernel gathers, augments and casts each block in a few launches, and nothing waits for it."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from math import prod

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
from shrinkpack.loading.common.draws import Draw, Span
from shrinkpack.loading.common.torch_threads import one_thread
from shrinkpack.loading.rows.source import Read, Tensors
from shrinkpack.loading.rows.transfer import on_device, transfer_to

SOURCE = "augment.cu"

_BLOCK = 1 << 24  # values. The host spends as long on a small block as on a large one
_MOST_SCRATCH = 320 << 20  # bytes, unless one sample needs more. A block that would is made in chunks
_MOST_PLANS = 32 << 20  # bytes, unless one block needs more
_COPIED_AT_ONCE = 1 << 14  # values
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
                    with one_thread():
                        each_stages = [
                            Stages(draw, n, read.of_view(n), self._target, load) for n in range(len(draw.views))
                        ]
                for span in read.span.blocks(size):
                    yield Made(span, [_view(stages, read, number, span) for number, stages in enumerate(each_stages)])


def _view(stages: "Stages[_Loaded]", read: Read, view: int, span: Span) -> Block:
    rows = read.of_view(view)
    assert isinstance(rows, Tensors)
    block = stages.first.program.run(rows, span)
    if len(read.rows) < len(span.draw.views):  # views must not share what they may overwrite
        block = {name: x.clone() if x is rows.columns[name] else x for name, x in block.items()}
    return stages.finish(block, span, lambda loaded, later: loaded.run(later, span))


class _Loaded:
    """This holds the programs of one stage on the device."""

    def __init__(self, outputs: Outputs, module: Module, draw: Draw) -> None:
        self._chains: dict[str, Sequence[_Program | _Copy]] = {
            name: [_Program(part, module, draw) for part in _in_parts(output)] or [_Copy(output)]
            for name, output in outputs.items()
        }

    def run(self, rows: Tensors, span: Span) -> Block:
        block = {}
        for name, chain in self._chains.items():
            x, numbers = rows.columns[name], rows.numbers
            for program in chain:
                x, numbers = program.run(x, numbers, span), None
            block[name] = x
        return block


class _Copy:
    """This gathers a field that stays as it is. One as small as a class is gathered for many blocks at once."""

    def __init__(self, output: FieldOutput) -> None:
        self._at_once = _COPIED_AT_ONCE // max(prod(output.shape), 1)
        self._ready: dict[tuple[int, int], Tensor] = {}  # by a block's first sample and its length

    def run(self, column: Tensor, numbers: Tensor | None, span: Span) -> Tensor:
        if numbers is None:
            return column
        start, length = span.start, span.length
        if (start, length) not in self._ready:
            ahead = numbers[start : start + max(self._at_once // length, 1) * length]
            blocks = select(column, ahead).unsafe_split(length)  # editing one does not invalidate the others
            self._ready = {(start + at * length, block.shape[0]): block for at, block in enumerate(blocks)}
        return self._ready.pop((start, length))


def _in_parts(output: FieldOutput) -> Sequence[FieldOutput]:
    """Divide an output's instructions at a MEET, since samples can meet only in memory. A plain copy has no parts."""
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
    """This makes one field of the blocks of one draw. It uploads its parameters once, and makes its plans ahead."""

    def __init__(self, output: FieldOutput, module: Module, draw: Draw) -> None:
        assert output.conversion
        self._output = output
        self._module = module
        self._device = draw.device
        self._count = len(draw.rows)
        self._reads_tiles = any(step.code == Code.TILES for step in output.instructions)
        self._needs = needs = needs_of(output.instructions, output.conversion)
        packed = PackedProgram(output.instructions, output.conversion, needs)
        transfer = transfer_to(draw.device)
        buffer = transfer.buffer((4 * packed.words,), torch.uint8)
        packed.write(buffer.numpy())
        self._program = buffer.to(draw.device, non_blocking=True)
        self._plans: Tensor | None = None
        self._planned = range(0)
        self._dtype, self._shape = getattr(torch, output.dtype), output.shape_in_memory
        # Each launch has a first and a last pass. Only within one block can threads wait for the end of a pass.
        first, last = -1 if needs.weight_words else 0, needs.most_passes - 1
        self._launches = [(first, last)] if needs.tiles == 1 else [(each, each) for each in range(first, last + 1)]
        self._shared, self._scratch_words = SHARED_BYTES + 4 * needs.scratch_words, 0
        if needs.tiles > 1 or self._shared > _MOST_SHARED:
            self._shared, self._scratch_words = SHARED_BYTES, needs.scratch_words

    def run(self, column: Tensor, numbers: Tensor | None, span: Span) -> Tensor:
        assert numbers is None or not self._reads_tiles, "the kernel finds a mosaic's samples by their distance"
        start, length = span.start, span.length
        if start not in self._planned or span.stop > self._planned.stop:
            self._make_plans(span)
        out = torch.empty((length, *self._shape), dtype=self._dtype, device=self._device)
        scratch, at_once = None, length
        if self._scratch_words:
            chunks = -(-length // max(1, _MOST_SCRATCH // (4 * self._scratch_words)))
            at_once = -(-length // chunks)
            scratch = torch.empty(at_once * self._scratch_words, dtype=torch.float32, device=self._device)
        memory = self._program, self._plans, start - self._planned.start, column, numbers, start, scratch, out
        for first in range(0, length, at_once):
            samples = min(at_once, length - first)
            for first_pass, last_pass in self._launches:
                blocks = samples * (self._needs.tiles if last_pass >= 0 else 1)
                self._module.launch("augment", blocks, self._shared, *memory, first, first_pass, last_pass)
        return out.permute(0, 3, 1, 2) if self._output.channels_last else out

    def _make_plans(self, span: Span) -> None:
        each = self._needs.plan_bytes
        count = max(span.length, min(_MOST_PLANS // each, self._count - span.start))
        self._planned = range(span.start, span.start + count)
        self._plans = torch.empty(count * each, dtype=torch.uint8, device=self._device)
        self._module.launch("plan", -(-count // THREADS), 0, self._program, self._plans, span.start, count)
