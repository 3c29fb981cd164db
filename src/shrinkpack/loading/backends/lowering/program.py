"""A field's program collects the instructions that the translators add."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Colour, FieldSpec, Fill, Params
from shrinkpack.fields import WHITE, Size
from shrinkpack.kernels.codes import FILTERS, PADDINGS, Code, Flag
from shrinkpack.kernels.program import ZERO, Floats, Instruction, floats

Choice = Tensor | NDArray[np.bool_]  # It picks the samples for which it is not 0.


class FieldProgram:
    """Hold the instructions for one field, and the dtype and shape that torch would leave it with.

    In a branch, `when` says which samples take it.
    """

    def __init__(self, name: str, dtype: str, shape: tuple[int, ...], when: NDArray[np.bool_] | None = None) -> None:
        self.name, self.dtype, self.shape, self.when = name, dtype, shape, when
        self.instructions: list[Instruction] = []

    def add(
        self, code: Code, *columns: Tensor | NDArray[Any] | float, when: Choice | None = None, **settings: Any
    ) -> None:
        """Append an instruction. Each column of arguments has a row for each sample, or is one number for all."""
        if columns:
            settings["arguments"] = _side_by_side([x.numpy() if isinstance(x, Tensor) else x for x in columns])
        self.instructions.append(Instruction(code, when=self._among(when), **settings))

    def crop(
        self, top: Tensor | int, left: Tensor | int, size: Size, fill: Floats = ZERO, mode: str = "constant"
    ) -> None:
        self.add(Code.CROP, top, left, shape=(1, *size), mode=PADDINGS.index(mode), offset=fill)

    def fill(self, batch: BatchSpec, colour: Colour | Fill) -> Floats:
        """Return a transform's fill in the units that the values have now."""
        return self.fill_of(FieldSpec.of(batch, self.name, colour))

    def fill_of(self, field: FieldSpec) -> Floats:
        if field.is_mask:
            return np.array(field.fill, np.int32).view(np.float32)
        return floats(field.values(getattr(torch, self.dtype)))

    def leave_levels(self) -> Floats:
        """Return the gain with which the next instruction must turn stored levels into floats from 0 to 1."""
        white, self.dtype = WHITE.get(self.dtype, 1), "float32"
        return floats([1 / white])

    def warp(
        self, code: Code, matrices: Tensor, mode: str, fill: Colour | Fill, batch: BatchSpec, flags: int = 0
    ) -> None:
        """Add a warp of all samples. A mask takes the nearest pixel in any mode, and a smooth warp leaves floats."""
        settings: dict[str, Any] = {"flags": flags}
        if mode == "bilinear" and not batch.fields[self.name].is_mask:
            flags |= Flag.LEVELS * (self.dtype == "uint8")
            settings = {"mode": FILTERS.index(mode), "flags": flags, "gain": self.leave_levels()}
        self.add(code, matrices, offset=self.fill(batch, fill), **settings)

    def to_float(self) -> None:
        if self.dtype != "float32":
            self.add(Code.LINEAR, gain=self.leave_levels())

    def branch(self, chosen: Choice) -> "FieldProgram":
        """Start a program for some of the samples, which `join` takes back."""
        return FieldProgram(self.name, self.dtype, self.shape, self._among(chosen))

    def join(self, branches: Sequence["FieldProgram"]) -> None:
        """Append the instructions of all branches. If one leaves floats, they all must."""
        any_float = any(branch.dtype == "float32" for branch in branches)
        for branch in branches:
            if any_float:
                branch.to_float()
            self.instructions += branch.instructions
            self.dtype = branch.dtype

    def _among(self, chosen: Choice | None) -> NDArray[np.bool_] | None:
        if chosen is None:
            return self.when
        flags = np.asarray(chosen.numpy() if isinstance(chosen, Tensor) else chosen, bool)
        return flags if self.when is None else flags & self.when


# A translator takes a transform and its parameters, and adds the instructions that mirror its torch code.
Translators = dict[type, Callable[[FieldProgram, Any, Params, BatchSpec], None]]


def _side_by_side(columns: Sequence[NDArray[Any] | float]) -> Floats:
    count = max((len(column) for column in columns if isinstance(column, np.ndarray)), default=1)
    parts = [np.reshape(column, (count if np.ndim(column) else 1, -1)) for column in columns]
    if len(parts) == 1 and parts[0].flags.c_contiguous:
        return parts[0].astype(np.float32, copy=False)
    arguments = np.empty((count, sum(part.shape[1] for part in parts)), np.float32)
    for at, values in enumerate(values for part in parts for values in part.T):  # long runs copy far more quickly
        arguments[:, at] = values
    return arguments
