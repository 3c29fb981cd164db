"""A drawn augmentation is divided here between a kernel and torch.

An operation that the kernels lack is applied by torch, to a block that the kernel has brought that far, and the kernel
then goes on from the result.
"""

from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor

from shrinkpack.augment.batch_spec import Block, Step
from shrinkpack.augment.compose import Deferred
from shrinkpack.fields import Field
from shrinkpack.loading.backends.backend import Target
from shrinkpack.loading.backends.lowering.operations import kernel_run, lower
from shrinkpack.loading.backends.lowering.program import FieldProgram
from shrinkpack.loading.backends.outputs import FieldOutput, can_read, field_output
from shrinkpack.loading.common.draws import Draw, Span, Windows
from shrinkpack.loading.rows.source import Rows, Tensors

Outputs = Mapping[str, FieldOutput]
Program = TypeVar("Program")  # This is a back end's own form of some outputs.


class Stage(NamedTuple, Generic[Program]):
    """`program` runs as many operations in a row as the kernel has, and `rest` are those after them."""

    program: Program
    rest: tuple[Step, ...]


class Stages(Generic[Program]):
    """Hold the stages of one view of one draw. `load` is called once for each."""

    def __init__(self, draw: Draw, view: int, rows: Rows, target: Target, load: Callable[[Outputs], Program]) -> None:
        self._augmentation = draw.views[view].augmentation
        self._fields = rows.fields
        self._target = target
        self._load = load
        self._later: dict[tuple[object, ...], Stage[Program] | None] = {}
        is_cropped = isinstance(rows, Tensors) and rows.numbers is None
        if self._augmentation is None:
            wanted = {name: field for name, field in rows.fields.items() if name in target.names}
            outputs = {name: field_output(field, (), field, target.casts.get(name)) for name, field in wanted.items()}
            self.first = Stage(load(outputs), ())
        else:
            self.first = self._stage(rows.fields, self._augmentation.operations, None if is_cropped else draw.windows)

    def finish(self, block: Block, span: Span, run: Callable[[Program, Tensors], Block]) -> Block:
        """Take a block from the first stage to the end."""
        steps = self.first.rest
        while steps:
            assert self._augmentation
            fields = {name: Field.of(self._fields[name].kind, x) for name, x in block.items()}
            if self._is_plain_data(block) and (stage := self._later_stage(fields, steps)):
                block = run(stage.program, Tensors(fields, {name: x.contiguous() for name, x in block.items()}))
                steps = stage.rest
            elif isinstance(steps[0], Deferred):
                steps = steps[0].drawn_for(block) + steps[1:]
            else:
                block = self._augmentation.only(steps[0]).apply(block, span.start)
                steps = steps[1:]
                if not steps:  # torch casts in place, while its result is still in the cache.
                    block = self._target.finish(block, fields)
        return block

    def _is_plain_data(self, block: Block) -> bool:
        """A user's function may leave it in a form that only torch can go on from."""
        device = self._target.device
        return all(type(x) is Tensor and x.device == device and not x.requires_grad for x in block.values())

    def _later_stage(self, fields: Mapping[str, Field], steps: tuple[Step, ...]) -> Stage[Program] | None:
        key = (id(steps[0]), *fields.values())  # The draw keeps every step alive.
        if key not in self._later:
            fits = all(map(can_read, fields.values())) and kernel_run(steps, fields)
            self._later[key] = self._stage(fields, steps, None) if fits else None
        return self._later[key]

    def _stage(self, fields: Mapping[str, Field], steps: tuple[Step, ...], windows: Windows | None) -> Stage[Program]:
        """The last stage makes only the wanted fields. One before it makes them all, as torch would have left them."""
        cropped = {name: field.resized(windows.size) if windows else field for name, field in fields.items()}
        taken = kernel_run(steps, cropped)
        rest = steps[len(taken) :]
        outputs = {}
        for name, field in fields.items():
            if rest or name in self._target.names:
                program = FieldProgram(name, field.dtype, cropped[name].shape)
                if windows and field.has_size:
                    program.crop(windows.corners[:, 0], windows.corners[:, 1], windows.size)
                lower(program, taken)
                result = field._replace(dtype=program.dtype, shape=program.shape)
                cast = None if rest else self._target.casts.get(name)
                outputs[name] = field_output(field, program.instructions, result, cast)
        return Stage(self._load(outputs), rest)
