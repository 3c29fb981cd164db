"""Drawn operations as instructions for the kernels. Each function here mirrors one transform's own torch code."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Colour, FieldSpec, Params, Step
from shrinkpack.augment.choice import Branches, RandomApply, RandomChoice
from shrinkpack.augment.crops import BOX, FINAL, RESIZED, WINDOW
from shrinkpack.augment.ops.affine import RandomAffine, RandomRotation, Warp
from shrinkpack.augment.ops.blur import GaussianBlur
from shrinkpack.augment.ops.colour import ColorJitter, Grayscale, RandomGrayscale
from shrinkpack.augment.ops.crop import CenterCrop, Crop, Pad, RandomCrop
from shrinkpack.augment.ops.detection import SanitizeBoundingBoxes
from shrinkpack.augment.ops.distortion import RandomPerspective
from shrinkpack.augment.ops.flip import RandomHorizontalFlip, RandomQuarterTurn, RandomVerticalFlip
from shrinkpack.augment.ops.levels import SOFTENING_RADIUS
from shrinkpack.augment.ops.mixing import CutMix, Mix, MixUp
from shrinkpack.augment.ops.noise import GaussianNoise, RandomErasing
from shrinkpack.augment.ops.normalize import Normalize, ToTensor
from shrinkpack.augment.ops.policies import AugMix, AutoAugment, RandAugment, TrivialAugmentWide
from shrinkpack.augment.ops.reframe import Reframe, Reframing
from shrinkpack.augment.ops.resize import RANDOM_MODES, SMALL, RandomResizedCrop, Resize, mode_for
from shrinkpack.augment.ops.steps import (
    WARPS,
    Action,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomInvert,
    RandomPhotometricDistort,
    RandomPosterize,
    RandomSolarize,
    Stepwise,
)
from shrinkpack.augment.ops.timm_policy import TimmRandAugment
from shrinkpack.augment.transform import Geometric, Operation, Operations, Photometric
from shrinkpack.fields import WHITE, Field, Size
from shrinkpack.kernels.codes import FILTERS, PADDINGS, Code, Flag
from shrinkpack.kernels.program import (
    MAX_VALUES,
    NO_ARGUMENTS,
    ONE,
    ZERO,
    Floats,
    Instruction,
    Shape,
    as_planes,
    fits_kernel,
    floats,
)

Choice = Tensor | NDArray[np.bool_]  # the samples for which it is not 0


def kernel_run(steps: Iterable[Step], fields: Mapping[str, Field]) -> list[Operation]:
    """The leading steps that one program can hold. It mixes samples at one place at most.

    `fields` are as they really are. After a branch that holds a callable, they may not be what the steps drew for.
    """
    run: list[Operation] = []
    has_mixed = False
    for step in steps:
        if not (isinstance(step, Operation) and _has_instructions(step)):
            break
        if not run and any(fields[name].shape != step.batch.fields[name].shape for name in step.batch.aligned):
            break
        if mixes := _mixes_in(step):
            if has_mixed or not _can_mix(mixes, fields):
                break
            has_mixed = True
        run.append(step)
    return run


def _has_instructions(step: Step) -> bool:
    """Only for the very classes in the table, since a subclass may do anything."""
    if not isinstance(step, Operation) or type(step.transform) not in _TRANSLATORS:
        return False
    transform, before, after = step.transform, step.batch, step.transform.after(step.batch)
    if not all(fits_kernel(after.fields[name].shape) for name in after.aligned):
        return False
    if isinstance(transform, Resize | RandomResizedCrop):  # which goes across first, in bands of up to 8 rows
        return (before.size[0] + 8) * (after.size[1] + 8) <= MAX_VALUES
    if isinstance(step, Reframing):
        side = max(int(crop.table.max()) for crop in step.crops)
        return fits_kernel((max(before.fields[name].planes for name in before.aligned), side + 8, side + 8))
    if isinstance(transform, GaussianBlur):
        return fits_kernel(_blur_shape(transform))
    return not isinstance(step, Branches) or all(map(_is_plain_branch, step.branches))


def _is_plain_branch(branch: Operations) -> bool:
    """A sample is mixed with its partner as that was before the branching, so nothing may come before the mixing."""
    return all(map(_has_instructions, branch)) and not any(map(_mixes_in, branch[1:]))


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


class FieldProgram:
    """The instructions for one field, and the dtype and shape that torch would leave it with."""

    def __init__(self, name: str, dtype: str, shape: tuple[int, ...]) -> None:
        self.name, self.dtype, self.shape = name, dtype, shape
        self.instructions: list[Instruction] = []
        self._when: NDArray[np.bool_] | None = None  # the samples that take the branch being added

    def extend(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            transform, batch = operation.transform, operation.batch
            mixes = _mixes_in(operation)
            if mixes and self._when is None:
                self._meet(mixes[0])
            is_aligned = self.name in batch.aligned
            is_spared = (
                isinstance(transform, Photometric | Stepwise) and not transform.moves and self.name != batch.main
            )
            if is_spared or not (is_aligned or mixes):
                continue
            if isinstance(operation, Branches):
                self._branch(operation)
            elif isinstance(operation, Reframing):
                _reframe(self, operation)
            else:
                _TRANSLATORS[type(transform)](self, transform, operation.params, batch)
            if is_aligned:
                self.shape = transform.after(batch).fields[self.name].shape

    def _meet(self, mix: Operation) -> None:
        if mix.batch.fields[self.name].is_label and self.dtype == "int64":
            self.dtype, self.shape = "float32", (_classes(mix),)
            self.add(Code.ONE_HOT, shape=as_planes(self.shape))
        self.add(Code.MEET, mix.params["to_partner"], shape=as_planes(self.shape))

    def add(
        self, code: Code, *columns: Tensor | NDArray[Any] | float, when: Choice | None = None, **settings: Any
    ) -> None:
        """Each column is one argument or several: it has a row for each sample, or is a number for all."""
        if columns:
            settings["arguments"] = _side_by_side([x.numpy() if isinstance(x, Tensor) else x for x in columns])
        self.instructions.append(Instruction(code, when=self._among(when), **settings))

    def crop(
        self, top: Tensor | int, left: Tensor | int, size: Size, fill: Floats = ZERO, mode: str = "constant"
    ) -> None:
        self.add(Code.CROP, top, left, shape=(1, *size), mode=PADDINGS.index(mode), offset=fill)

    def fill(self, batch: BatchSpec, colour: Colour) -> Floats:
        """A transform's fill, in the units that the values have now."""
        return self.fill_of(FieldSpec.of(batch, self.name, colour))

    def fill_of(self, field: FieldSpec) -> Floats:
        if field.is_mask:
            return np.array(field.fill, np.int32).view(np.float32)
        return floats(field.values(getattr(torch, self.dtype)))

    def leave_levels(self) -> Floats:
        """The gain with which the next instruction turns stored levels into floats from 0 to 1."""
        white, self.dtype = WHITE.get(self.dtype, 1), "float32"
        return floats([1 / white])

    def to_float(self) -> None:
        if self.dtype != "float32":
            self.add(Code.LINEAR, gain=self.leave_levels())

    def _among(self, chosen: Choice | None) -> NDArray[np.bool_] | None:
        if chosen is None:
            return self._when
        flags = np.asarray(chosen.numpy() if isinstance(chosen, Tensor) else chosen, bool)
        return flags if self._when is None else flags & self._when

    def _branch(self, operation: Branches) -> None:
        """Unlike torch, the kernel gives each sample its own branch alone."""
        branches = []
        for number, operations in enumerate(operation.branches):
            branches.append(branch := FieldProgram(self.name, self.dtype, self.shape))
            branch._when = self._among(operation.params["choice"].numpy() == number)
            branch.extend(step for step in operations if isinstance(step, Operation))
        any_float = any(branch.dtype == "float32" for branch in branches)
        for branch in branches:
            if any_float:
                branch.to_float()
            self.instructions += branch.instructions
            self.dtype = branch.dtype


def _side_by_side(columns: Sequence[NDArray[Any] | float]) -> Floats:
    count = max((len(column) for column in columns if isinstance(column, np.ndarray)), default=1)
    parts = [np.reshape(column, (count if np.ndim(column) else 1, -1)) for column in columns]
    if len(parts) == 1 and parts[0].flags.c_contiguous:
        return parts[0].astype(np.float32, copy=False)
    arguments = np.empty((count, sum(part.shape[1] for part in parts)), np.float32)
    for at, values in enumerate(values for part in parts for values in part.T):  # long runs copy far more quickly
        arguments[:, at] = values
    return arguments


def _crop(program: FieldProgram, crop: Crop, params: Params, batch: BatchSpec) -> None:
    top, left = crop.corners(params, batch.size)
    program.crop(top, left, crop.output_size(batch.size), program.fill(batch, crop.fill), crop.padding_mode)


def _flip(program: FieldProgram, flip: Geometric, params: Params, batch: BatchSpec) -> None:
    program.add(Code.FLIP_DOWN if isinstance(flip, RandomVerticalFlip) else Code.FLIP_ACROSS, when=params["chosen"])


def _quarter_turn(program: FieldProgram, _: RandomQuarterTurn, params: Params, batch: BatchSpec) -> None:
    turns = params["turns"]
    program.add(Code.TRANSPOSE, when=turns & 1)
    program.add(Code.FLIP_DOWN, when=(turns + 1) >> 1 & 1)
    program.add(Code.FLIP_ACROSS, when=turns >> 1)


def _resize(program: FieldProgram, resize: Resize | RandomResizedCrop, params: Params, batch: BatchSpec) -> None:
    field, size, boxes = FieldSpec.of(batch, program.name, 0), resize.output_size(batch.size), params.get("box")
    if boxes is None and size == batch.size:
        return
    box = (0, 0, *batch.size) if boxes is None else (boxes,)
    choices: dict[str, Choice | None] = {resize.interpolation: None}
    if "is_bicubic" in params:
        choices = {mode: params["is_bicubic"] == number for number, mode in enumerate(RANDOM_MODES)}
    keeps_levels = boxes is None or prod(batch.size) > SMALL
    _add_resizes(program, Code.RESIZE, box, size, choices, resize.antialias, field, keeps_levels=keeps_levels)


def _add_resizes(
    program: FieldProgram,
    code: Code,
    columns: Sequence[Tensor | NDArray[Any] | int],
    size: Size,
    choices: Mapping[str, Choice | None],
    antialias: bool,
    field: FieldSpec,
    *,
    keeps_levels: bool,
) -> None:
    """`choices` has the samples that get each interpolation. Either all of those are smooth, or none is."""
    is_smooth = not mode_for(field, next(iter(choices))).startswith("nearest")
    keeps_levels = keeps_levels and program.dtype == "uint8"
    gain = program.leave_levels() if is_smooth and not keeps_levels else ONE
    for mode, when in choices.items():
        mode = mode_for(field, mode)
        flags = Flag.ANTIALIAS * antialias | Flag.LEVELS * (is_smooth and keeps_levels)
        flags |= Flag.CLAMP * (mode == "bicubic" and field.bounded and not keeps_levels)
        program.add(code, *columns, when=when, shape=(1, *size), mode=FILTERS.index(mode), flags=flags, gain=gain)


def _reframe(program: FieldProgram, reframing: Reframing) -> None:
    if reframing.is_smooth(program.name) and program.dtype != "uint8":
        program.to_float()
    for crop in reframing.crops:
        field, table = crop.fields[program.name], crop.table
        if crop.resizes:
            choices = {mode: crop.modes == mode for mode in np.unique(crop.modes).tolist()}
            columns, largest = (table[:, BOX], table[:, RESIZED]), tuple(table[:, RESIZED].max(0).tolist())
            _add_resizes(program, Code.SCALE, columns, largest, choices, crop.antialias, field, keeps_levels=True)
        else:
            program.add(Code.WINDOW, table[:, BOX], shape=(1, *table[:, RESIZED].max(0).tolist()))
        shape = (1, *table[:, FINAL].max(0).tolist())
        program.add(Code.WINDOW, table[:, WINDOW], shape=shape, offset=program.fill_of(field))


def _warp(program: FieldProgram, warp: Warp, params: Params, batch: BatchSpec) -> None:
    settings: dict[str, Any] = {}
    if warp.interpolation == "bilinear" and not batch.fields[program.name].is_mask:
        settings = {"mode": FILTERS.index("bilinear"), "gain": program.leave_levels()}
    program.add(Code.WARP, params["matrix"], offset=program.fill(batch, warp.fill), **settings)


def _perspective(program: FieldProgram, warp: RandomPerspective, params: Params, batch: BatchSpec) -> None:
    is_smooth = warp.interpolation == "bilinear" and not batch.fields[program.name].is_mask
    if is_smooth:
        program.to_float()
    settings: dict[str, Any] = {"mode": FILTERS.index("bilinear") * is_smooth, "offset": program.fill(batch, warp.fill)}
    program.add(Code.PERSPECTIVE, params["matrix"], when=params["chosen"], **settings)


def _jitter(program: FieldProgram, jitter: ColorJitter, params: Params, batch: BatchSpec) -> None:
    if jitter.brightness or jitter.contrast:
        flags = (Flag.CLAMP if jitter.brightness else 0) | (Flag.CONTRAST if jitter.contrast else 0)
        amounts = params.get("brightness", 1), params.get("contrast", 1)
        program.add(Code.TONE, *amounts, flags=flags, gain=program.leave_levels())
    program.to_float()
    for code, name in ((Code.SATURATE, "saturation"), (Code.HUE, "hue")):
        if name in params and batch.channels > 1:
            program.add(code, params[name])


def _gray(program: FieldProgram, gray: Grayscale | RandomGrayscale, params: Params, batch: BatchSpec) -> None:
    if batch.channels > 1:
        program.to_float()
    program.add(Code.GRAY, when=params.get("chosen"), shape=(gray.after(batch).channels, 1, 1))


def _erase(program: FieldProgram, erasing: RandomErasing, params: Params, batch: BatchSpec) -> None:
    arguments = params["box"], params["key"].view(torch.float32)
    if isinstance(erasing.value, str):
        program.to_float()
        mean, spread = map(floats, erasing.noise_scale(batch))
        flags = Flag.NOISE if erasing.value == "random" else Flag.FLAT
        program.add(Code.ERASE, *arguments, flags=flags, gain=spread, offset=mean)
    else:
        program.add(Code.ERASE, *arguments, offset=program.fill(batch, erasing.value))


def _steps(program: FieldProgram, stepwise: Stepwise, params: Params, batch: BatchSpec) -> None:
    is_main = program.name == batch.main
    is_smooth = stepwise.interpolation != "nearest" and not batch.fields[program.name].is_mask
    if is_main or is_smooth:
        program.to_float()
    depth = stepwise.depth if isinstance(stepwise, AugMix) else 0
    if depth:
        program.add(Code.KEEP, params["weights"][:, 0])
    for number, actions in enumerate(np.ascontiguousarray(params["action"].numpy().T, np.uint8), 1):
        amounts = params["amounts"].numpy()[:, number - 1].copy()  # whose first columns each action takes
        for action in Action:
            if not (when := actions == action.value).any():
                continue
            if action in WARPS:
                _warp_step(program, stepwise, action, amounts, when, batch)
            elif is_main and action != Action.NOTHING and (action != Action.SATURATE or batch.channels > 1):
                _change_step(program, action, amounts, when)
        if depth and number % depth == 0:
            is_last = number == params["action"].shape[1]
            program.add(Code.MIX, params["weights"][:, number // depth], flags=Flag.LAST * is_last)


def _warp_step(
    program: FieldProgram, stepwise: Stepwise, action: Action, matrices: Floats, when: Choice, batch: BatchSpec
) -> None:
    field = FieldSpec.of(batch, program.name, stepwise.fill or 0)
    mode, flags = stepwise.interpolation, Flag.UNFADED * (stepwise.fill is None)
    if field.is_mask:
        mode = "nearest"
    elif action != Action.WARP:
        mode = "bicubic" if action == Action.WARP_AS_PILLOW_BICUBIC else "bilinear"
        flags = Flag.AS_PILLOW | Flag.CLAMP * (mode == "bicubic" and field.bounded)
    program.add(Code.WARP, matrices, when=when, mode=FILTERS.index(mode), flags=flags, offset=program.fill_of(field))


def _change_step(program: FieldProgram, action: Action, amounts: Floats, when: Choice) -> None:
    if action == Action.BRIGHTEN:
        program.add(Code.TONE, amounts[:, 0], 1, when=when, flags=Flag.CLAMP)
    elif action == Action.CONTRAST:
        program.add(Code.TONE, 1, amounts[:, 0], when=when, flags=Flag.CONTRAST)
    elif action == Action.BLUR:
        program.add(Code.BLUR, amounts[:, 0], when=when, shape=(1, 2 * SOFTENING_RADIUS + 1, 2 * SOFTENING_RADIUS + 1))
    else:
        code, count = _CHANGES[action]
        program.add(code, arguments=amounts[:, :count] if count else NO_ARGUMENTS, when=when)


# The instruction of each other action, and how many amounts it takes.
_CHANGES = {
    Action.SATURATE: (Code.SATURATE, 1),
    Action.SHARPEN: (Code.SHARPEN, 1),
    Action.POSTERIZE: (Code.POSTERIZE, 4),
    Action.SOLARIZE: (Code.SOLARIZE, 1),
    Action.AUTOCONTRAST: (Code.AUTOCONTRAST, 0),
    Action.EQUALIZE: (Code.EQUALIZE, 0),
    Action.LIFT: (Code.LIFT, 2),
    Action.TURN_HUE: (Code.HUE, 1),
    Action.PERMUTE: (Code.PERMUTE, 3),
}


def _normalize(program: FieldProgram, normalize: Normalize, params: Params, batch: BatchSpec) -> None:
    if program.name in normalize.targets(batch):
        gain, offset = (floats(params[name][0].numpy()) for name in ("gain", "offset"))
        program.add(Code.LINEAR, gain=gain * program.leave_levels(), offset=offset)


def _blur_shape(blur: GaussianBlur) -> Shape:
    across, down = blur.radii
    return 1, 2 * down + 1, 2 * across + 1


def _blur(program: FieldProgram, blur: GaussianBlur, params: Params, batch: BatchSpec) -> None:
    program.add(Code.BLUR, params["sigma"], shape=_blur_shape(blur), gain=program.leave_levels())


def _noise(program: FieldProgram, noise: GaussianNoise, params: Params, batch: BatchSpec) -> None:
    program.to_float()
    key, flags = params["key"].view(torch.float32), Flag.CLAMP * noise.clip
    program.add(Code.ADD_NOISE, key, flags=flags, gain=floats(noise.sigma), offset=floats(noise.mean))


def _mix(program: FieldProgram, mix: Mix, params: Params, batch: BatchSpec) -> None:
    if isinstance(mix, CutMix) and program.name in batch.aligned:
        program.add(Code.PASTE, params["box"])
    else:
        program.add(Code.BLEND, params["share"], gain=program.leave_levels())


def _nothing(*_: object) -> None:
    """For what changes no value itself, or is no plain operation."""


_TRANSLATORS: dict[type, Callable[[FieldProgram, Any, Params, BatchSpec], None]] = {
    CenterCrop: _crop,
    ColorJitter: _jitter,
    CutMix: _mix,
    GaussianBlur: _blur,
    GaussianNoise: _noise,
    Grayscale: _gray,
    MixUp: _mix,
    Normalize: _normalize,
    Pad: _crop,
    RandomAffine: _warp,
    RandomApply: _nothing,
    RandomChoice: _nothing,
    RandomCrop: _crop,
    RandomErasing: _erase,
    RandomGrayscale: _gray,
    RandomHorizontalFlip: _flip,
    RandomPerspective: _perspective,
    RandomQuarterTurn: _quarter_turn,
    RandomResizedCrop: _resize,
    RandomRotation: _warp,
    RandomVerticalFlip: _flip,
    Reframe: _nothing,
    Resize: _resize,
    SanitizeBoundingBoxes: _nothing,
    ToTensor: _nothing,
    **dict.fromkeys((AugMix, AutoAugment, RandAugment, TrivialAugmentWide), _steps),
    **dict.fromkeys((RandomAdjustSharpness, RandomAutocontrast, RandomEqualize, RandomInvert), _steps),
    **dict.fromkeys((RandomPhotometricDistort, RandomPosterize, RandomSolarize, TimmRandAugment), _steps),
}
