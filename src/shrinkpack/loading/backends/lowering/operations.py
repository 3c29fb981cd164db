"""This module finds the drawn operations that the kernels can run, and hands each to its translator."""

from collections.abc import Iterable, Mapping, Sequence

from shrinkpack.augment.batch_spec import BatchSpec, Params, Step
from shrinkpack.augment.choice import Branches, RandomApply, RandomChoice
from shrinkpack.augment.libraries.albumentations.boxes import (
    FilterBoxes,
    FormatBoxes,
    FormatKeypoints,
    KeepOutsideKeypoints,
)
from shrinkpack.augment.libraries.processors import NoteUnpadded
from shrinkpack.augment.ops.blur import GaussianBlur
from shrinkpack.augment.ops.detection import ClampBoundingBoxes, ConvertBoundingBoxFormat, SanitizeBoundingBoxes
from shrinkpack.augment.ops.mixing import CutMix, Mix, MixUp
from shrinkpack.augment.ops.mosaic import Tiling
from shrinkpack.augment.ops.normalize import ToTensor
from shrinkpack.augment.ops.reframe import Reframe, Reframing
from shrinkpack.augment.ops.resize import RandomResizedCrop, Resize
from shrinkpack.augment.ops.steps import Stepwise
from shrinkpack.augment.transform import Operation, Operations, Photometric
from shrinkpack.fields import Field
from shrinkpack.kernels.codes import Code
from shrinkpack.kernels.program import MAX_VALUES, as_planes, fits_kernel
from shrinkpack.loading.backends.lowering import albumentations, colour, geometry, policies
from shrinkpack.loading.backends.lowering.program import FieldProgram, Translators


def kernel_run(steps: Iterable[Step], fields: Mapping[str, Field]) -> list[Operation]:
    """Return the leading steps that one program can hold. It mixes samples at one place at most.

    `fields` are as they really are. After a branch that holds a callable, they may not be what the steps drew for.
    """
    run: list[Operation] = []
    has_mixed = False
    for step in steps:
        if not (isinstance(step, Operation) and _has_instructions(step)):
            break
        if not run and any(fields[name].shape != step.batch.fields[name].shape for name in step.batch.aligned):
            break
        if isinstance(step.transform, Tiling):  # It reads four samples as they lie in memory, so it must come first.
            if run:
                break
            has_mixed = True
        elif mixes := _mixes_in(step):
            if has_mixed or not _can_mix(mixes, fields):
                break
            has_mixed = True
        run.append(step)
    return run


def _has_instructions(step: Step) -> bool:
    """Say whether the kernels can run a step.

    Only the very classes in the table count, since a subclass may do anything.
    """
    if not isinstance(step, Operation) or type(step.transform) not in TRANSLATORS:
        return False
    transform, before, after = step.transform, step.batch, step.transform.after(step.batch)
    if not all(fits_kernel(after.fields[name].shape) for name in after.aligned):
        return False
    if isinstance(transform, Resize | RandomResizedCrop):  # A resize goes across first, in bands of up to 8 rows.
        return (before.size[0] + 8) * (after.size[1] + 8) <= MAX_VALUES
    if isinstance(step, Reframing):
        side = max(int(crop.table.max()) for crop in step.crops)
        return fits_kernel((max(before.fields[name].planes for name in before.aligned), side + 8, side + 8))
    if isinstance(transform, Tiling):  # The CUDA kernel counts the values of a batch in 32 bits.
        return (before.batch_size + 1) * max(before.fields[name].numel for name in before.aligned) < 2**31
    if isinstance(transform, GaussianBlur):
        return fits_kernel(colour.blur_shape(transform))
    return not isinstance(step, Branches) or all(map(_is_plain_branch, step.branches))


def _is_plain_branch(branch: Operations) -> bool:
    """A sample is mixed with its partner as that was before the branching, so nothing may come before the mixing."""
    is_tiled = any(isinstance(operation.transform, Tiling) for operation in branch.walk())
    return all(map(_has_instructions, branch)) and not is_tiled and not any(map(_mixes_in, branch[1:]))


def _mixes_in(step: Step) -> list[Operation]:
    return [operation for operation in Operations.of(step).walk() if operation.transform.mixes]


def _classes(mix: Operation) -> int:
    assert isinstance(mix.transform, Mix)
    return mix.transform.num_classes or mix.batch.num_classes


def _can_mix(mixes: Sequence[Operation], fields: Mapping[str, Field]) -> bool:
    """The kernels mix what has a height and a width, classes, and labels of float32."""
    for field in fields.values():
        if field.is_class_index:
            counts = {_classes(mix) for mix in mixes}
            if field.shape or len(counts) > 1 or not fits_kernel((counts.pop(),)):
                return False
        elif not (field.has_size or (field.is_label and field.dtype == "float32" and fits_kernel(field.shape))):
            return False
    return True


def lower(program: FieldProgram, operations: Iterable[Operation]) -> None:
    """Add the instructions of a kernel run to the program of one field."""
    for operation in operations:
        transform, batch = operation.transform, operation.batch
        mixes = _mixes_in(operation)
        if mixes and program.when is None and not isinstance(transform, Tiling):
            _meet(program, mixes[0])
        is_aligned = program.name in batch.aligned
        is_for_main = isinstance(transform, Photometric | Stepwise) and not transform.moves
        if (is_for_main and program.name != batch.main) or not (is_aligned or mixes):
            continue
        if isinstance(operation, Branches):
            _branch(program, operation)
        elif isinstance(operation, Reframing):
            geometry.add_reframe(program, operation)
        else:
            TRANSLATORS[type(transform)](program, transform, operation.params, batch)
        if is_aligned:
            program.shape = transform.after(batch).fields[program.name].shape


def _branch(program: FieldProgram, operation: Branches) -> None:
    """Give each sample its own branch alone, where torch would run them all."""
    choices = operation.params["choice"].numpy()
    branches = [program.branch(choices == number) for number in range(len(operation.branches))]
    for branch, steps in zip(branches, operation.branches, strict=True):
        lower(branch, (step for step in steps if isinstance(step, Operation)))
    program.join(branches)


def _meet(program: FieldProgram, mix: Operation) -> None:
    if mix.batch.fields[program.name].is_label and program.dtype == "int64":
        program.dtype, program.shape = "float32", (_classes(mix),)
        program.add(Code.ONE_HOT, shape=as_planes(program.shape))
    program.add(Code.MEET, mix.params["to_partner"], shape=as_planes(program.shape))


def _mix(program: FieldProgram, mix: Mix, params: Params, batch: BatchSpec) -> None:
    if isinstance(mix, CutMix) and program.name in batch.aligned:
        program.add(Code.PASTE, params["box"])
    else:
        program.add(Code.BLEND, params["share"], gain=program.leave_levels())


def _nothing(*_: object) -> None:
    """Stand in for a transform that changes no value, or whose operation `lower` takes apart itself."""


TRANSLATORS: Translators = {
    **geometry.TRANSLATORS,
    **colour.TRANSLATORS,
    **policies.TRANSLATORS,
    **albumentations.TRANSLATORS,
    **dict.fromkeys((CutMix, MixUp), _mix),
    **dict.fromkeys((RandomApply, RandomChoice, Reframe, ToTensor), _nothing),
    **dict.fromkeys((ClampBoundingBoxes, ConvertBoundingBoxFormat, SanitizeBoundingBoxes), _nothing),
    **dict.fromkeys((FilterBoxes, FormatBoxes, FormatKeypoints, KeepOutsideKeypoints, NoteUnpadded), _nothing),
}
