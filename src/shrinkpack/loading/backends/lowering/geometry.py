"""These translators are for the transforms that move pixels."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec, Params
from shrinkpack.augment.crops import BOX, FINAL, RESIZED, WINDOW
from shrinkpack.augment.ops.affine import RandomAffine, RandomRotation, Warp
from shrinkpack.augment.ops.crop import CenterCrop, Crop, Pad, RandomCrop
from shrinkpack.augment.ops.distortion import RandomPerspective
from shrinkpack.augment.ops.flip import RandomHorizontalFlip, RandomQuarterTurn, RandomVerticalFlip
from shrinkpack.augment.ops.mosaic import Tiling
from shrinkpack.augment.ops.reframe import Reframing
from shrinkpack.augment.ops.resize import RANDOM_MODES, SMALL, RandomResizedCrop, Resize, mode_for
from shrinkpack.augment.transform import Geometric
from shrinkpack.fields import Size
from shrinkpack.kernels.codes import FILTERS, Code, Flag
from shrinkpack.kernels.program import ONE
from shrinkpack.loading.backends.lowering.program import Choice, FieldProgram, Translators


def add_crop(program: FieldProgram, crop: Crop, params: Params, batch: BatchSpec) -> None:
    top, left = crop.corners(params, batch.size)
    program.crop(top, left, crop.output_size(batch.size), program.fill(batch, crop.fill), crop.padding_mode)


def _flip(program: FieldProgram, flip: Geometric, params: Params, batch: BatchSpec) -> None:
    program.add(Code.FLIP_DOWN if isinstance(flip, RandomVerticalFlip) else Code.FLIP_ACROSS, when=params["chosen"])


def _quarter_turn(program: FieldProgram, _: RandomQuarterTurn, params: Params, batch: BatchSpec) -> None:
    turns = params["turns"]
    program.add(Code.TRANSPOSE, when=turns & 1)
    program.add(Code.FLIP_DOWN, when=(turns + 1) >> 1 & 1)
    program.add(Code.FLIP_ACROSS, when=turns >> 1)


def _tiles(program: FieldProgram, tiling: Tiling, params: Params, batch: BatchSpec) -> None:
    program.add(Code.TILES, tiling.arguments(params), offset=program.fill(batch, tiling.fill))


def add_resize(program: FieldProgram, resize: Resize | RandomResizedCrop, params: Params, batch: BatchSpec) -> None:
    field = FieldSpec.of(batch, program.name, 0)._replace(nearest=resize.mask_interpolation)
    size, boxes = resize.output_size(batch.size), params.get("box")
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


def add_reframe(program: FieldProgram, reframing: Reframing) -> None:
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
    program.warp(Code.WARP, params["matrix"], warp.interpolation, warp.fill, batch)


def _perspective(program: FieldProgram, warp: RandomPerspective, params: Params, batch: BatchSpec) -> None:
    is_smooth = warp.interpolation == "bilinear" and not batch.fields[program.name].is_mask
    if is_smooth:
        program.to_float()
    settings: dict[str, Any] = {"mode": FILTERS.index("bilinear") * is_smooth, "offset": program.fill(batch, warp.fill)}
    program.add(Code.PERSPECTIVE, params["matrix"], when=params["chosen"], **settings)


TRANSLATORS: Translators = {
    Tiling: _tiles,
    **dict.fromkeys((CenterCrop, Pad, RandomCrop), add_crop),
    **dict.fromkeys((RandomHorizontalFlip, RandomVerticalFlip), _flip),
    **dict.fromkeys((RandomResizedCrop, Resize), add_resize),
    **dict.fromkeys((RandomAffine, RandomRotation), _warp),
    RandomPerspective: _perspective,
    RandomQuarterTurn: _quarter_turn,
}
