"""A kernel makes each field with some instructions, and with a conversion that ends them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from shrinkpack.fields import WHITE, Field, dtype_name
from shrinkpack.kernels.codes import Code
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


class FieldOutput(NamedTuple):
    """This gives the dtype and shape of one field of a sample, and says how the kernel makes it."""

    dtype: str
    shape: tuple[int, ...]
    instructions: tuple[Instruction, ...] = ()
    conversion: Conversion | None = None  # None for a plain copy

    @property
    def channels_last(self) -> bool:
        return self.conversion is not None and self.conversion.channels_last

    @property
    def shape_in_memory(self) -> tuple[int, ...]:
        return (*self.shape[1:], self.shape[0]) if self.channels_last else self.shape


class NoKernelError(Exception):
    """A kernel cannot do this work, so torch or the CPU will. The text gives the reason."""


def require_readable(fields: Mapping[str, Field], casts: Mapping[str, Cast]) -> None:
    """Raise NoKernelError unless the kernels can read these fields, and write them as they are to be cast."""
    for name, field in fields.items():
        # They take int64 masks back from torch, but keep only the 32 bits that a stored id can have.
        if not can_read(field) or (field.is_mask and field.dtype == "int64"):
            raise NoKernelError(f"the kernels cannot read '{name}', which is {field.dtype} of shape {field.shape}")
    for cast in casts.values():
        if dtype_name(cast.dtype) not in NUMBERS_OUT:
            raise NoKernelError(f"the kernels cannot write {dtype_name(cast.dtype)}")


def can_read(field: Field) -> bool:
    types = IDS_IN if field.is_mask else NUMBERS_IN
    return field.numel > 0 if field.is_label else field.dtype in types and fits_kernel(field.shape)


def field_output(field: Field, steps: Sequence[Instruction], result: Field, cast: Cast | None) -> FieldOutput:
    """Add the conversion that does what `cast` does. `result` is the field as the `steps` leave it."""
    instructions, shape, out_shape = tuple(steps), as_planes(field.shape), as_planes(result.shape)
    if field.is_label and not instructions:
        return FieldOutput(field.dtype, field.shape)
    if field.is_label:
        kind = (IDS_IN if field.is_class_index else NUMBERS_IN)[field.dtype]
        conversion = Conversion(kind, shape, NUMBERS_OUT[result.dtype], out_shape)
        return FieldOutput(result.dtype, result.shape, instructions, conversion)
    if field.is_mask:
        return FieldOutput(
            "int64", result.shape, instructions, Conversion(IDS_IN[field.dtype], shape, IDS_OUT, out_shape)
        )
    dtype = dtype_name(cast.dtype) if cast else result.dtype
    conversion = Conversion(NUMBERS_IN[field.dtype], shape, NUMBERS_OUT[dtype], out_shape)
    if cast and cast.stats:
        gain, offset = (floats(x) for x in cast.scale_and_bias(getattr(torch, result.dtype), result.shape))
        conversion = conversion._replace(scaling=Scaling.AFFINE, gain=gain, offset=offset)
    elif result.dtype in WHITE and dtype not in WHITE:
        conversion = conversion._replace(scaling=Scaling.DIVIDE, gain=floats(WHITE[result.dtype]))
    elif dtype in WHITE and result.dtype not in WHITE:
        conversion = conversion._replace(scaling=Scaling.AFFINE, gain=floats(WHITE[dtype]))
    if cast and cast.channels_last and len(result.shape) == 3 and result.shape[0] > 1:
        conversion = conversion._replace(channels_last=True)
    is_copy = not instructions and dtype == field.dtype and not (conversion.scaling or conversion.channels_last)
    return _fuse_last(FieldOutput(dtype, result.shape, instructions, None if is_copy else conversion))


def _fuse_last(output: FieldOutput) -> FieldOutput:
    """Fold a closing Normalize into the conversion, so that it needs no pass of its own."""
    conversion = output.conversion
    if not output.instructions or not conversion or conversion.scaling:
        return output
    last = output.instructions[-1]
    if last.code != Code.LINEAR or last.when is not None:
        return output
    conversion = conversion._replace(scaling=Scaling.AFFINE, gain=last.gain, offset=last.offset)
    return output._replace(instructions=output.instructions[:-1], conversion=conversion)
