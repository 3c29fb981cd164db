"""What the CPU kernel is asked to do to each field: as many operations as it has in a row, and then the cast."""

from collections.abc import Collection, Mapping
from itertools import takewhile
from math import prod
from typing import NamedTuple

import torch

from shrinkpack.augment.instructions import FieldProgram, as_planes, fits_kernel, floats, has_instructions
from shrinkpack.augment.scene import Step
from shrinkpack.fields import WHITE, Field
from shrinkpack.kernels.program import IDS_IN, IDS_OUT, NUMBERS_IN, NUMBERS_OUT, Code, Conversion, Instruction, Scaling
from shrinkpack.loading.casting import Cast
from shrinkpack.loading.span import Windows


class Output(NamedTuple):
    """The dtype and shape of one field of a sample, and how the kernel makes it."""

    dtype: str
    shape: tuple[int, ...]
    instructions: tuple[Instruction, ...] = ()
    conversion: Conversion | None = None  # None for a plain copy

    @property
    def channels_last(self) -> bool:
        return self.conversion is not None and self.conversion.channels_last


class Stage(NamedTuple):
    outputs: dict[str, Output]
    rest: tuple[Step, ...]  # from the first operation that the kernel lacks


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def can_read(field: Field) -> bool:
    types = IDS_IN if field.kind == "mask" else NUMBERS_IN
    return prod(field.shape) > 0 if field.kind == "label" else field.dtype in types and fits_kernel(field.shape)


def can_write(cast: Cast) -> bool:
    return dtype_name(cast.dtype) in NUMBERS_OUT


def plan_stage(
    fields: Mapping[str, Field],
    steps: tuple[Step, ...],
    wanted: Collection[str],
    casts: Mapping[str, Cast],
    windows: Windows | None = None,
) -> Stage:
    """The last stage makes only the `wanted` fields. One before it makes them all, as torch would have left them."""
    taken = tuple(takewhile(has_instructions, steps))
    rest, outputs = steps[len(taken) :], {}
    for name, field in fields.items():
        if rest or name in wanted:
            program = FieldProgram(name, field.dtype, field.shape)
            if windows and field.kind != "label":
                program.crop(windows.corners[:, 0], windows.corners[:, 1], windows.size)
                program.shape = (*field.shape[:-2], *windows.size)
            program.extend(taken)
            outputs[name] = _output(program, field, None if rest else casts.get(name))
    return Stage(outputs, rest)


def _output(program: FieldProgram, field: Field, cast: Cast | None) -> Output:
    """The reference for the conversion is `Cast` itself."""
    instructions, shape, out_shape = list(program.instructions), as_planes(field.shape), as_planes(program.shape)
    if field.kind == "label":
        return Output(field.dtype, field.shape)
    if field.kind == "mask":
        return Output(
            "int64", program.shape, (*instructions,), Conversion(IDS_IN[field.dtype], shape, IDS_OUT, out_shape)
        )
    dtype = dtype_name(cast.dtype) if cast else program.dtype
    conversion = Conversion(NUMBERS_IN[field.dtype], shape, NUMBERS_OUT[dtype], out_shape)
    if cast and cast.stats:
        gain, offset = (floats(x.numpy()) for x in cast.affine(getattr(torch, program.dtype), program.shape))
        conversion = conversion._replace(scaling=Scaling.AFFINE, gain=gain, offset=offset)
    elif program.dtype in WHITE and dtype not in WHITE:
        conversion = conversion._replace(scaling=Scaling.DIVIDE, gain=floats(WHITE[program.dtype]))
    elif dtype in WHITE and program.dtype not in WHITE:
        conversion = conversion._replace(scaling=Scaling.AFFINE, gain=floats(WHITE[dtype]))
    elif instructions and instructions[-1].code == Code.LINEAR and instructions[-1].when is None:
        last = instructions.pop()  # a closing Normalize needs no pass of its own
        conversion = conversion._replace(scaling=Scaling.AFFINE, gain=last.gain, offset=last.offset)
    if cast and cast.channels_last and len(program.shape) == 3 and program.shape[0] > 1:
        conversion = conversion._replace(channels_last=True)
    is_copy = not instructions and dtype == field.dtype and not (conversion.scaling or conversion.channels_last)
    return Output(dtype, program.shape, (*instructions,), None if is_copy else conversion)
