"""These translators are for the transforms that follow the rules of Albumentations and of Hugging Face."""

import numpy as np
import torch

from shrinkpack.augment.batch_spec import BatchSpec, Params
from shrinkpack.augment.libraries import processors
from shrinkpack.augment.libraries.albumentations import sizes
from shrinkpack.augment.libraries.albumentations.clahe import Clahe
from shrinkpack.augment.libraries.albumentations.colour import (
    BrightnessContrast,
    Curve,
    Gamma,
    NormalizeLevels,
    ShiftHsv,
    ShuffledJitter,
)
from shrinkpack.augment.libraries.albumentations.degrading import Blur, Holes, Noise
from shrinkpack.augment.libraries.albumentations.warps import AffineWarp, BorderedWarp, PerspectiveWarp
from shrinkpack.kernels.codes import Code, Flag, border_flags
from shrinkpack.loading.backends.lowering.colour import add_normalize
from shrinkpack.loading.backends.lowering.geometry import add_crop, add_resize
from shrinkpack.loading.backends.lowering.policies import add_steps
from shrinkpack.loading.backends.lowering.program import FieldProgram, Translators


def _transpose(program: FieldProgram, *_: object) -> None:
    program.add(Code.TRANSPOSE)


def _warp(program: FieldProgram, warp: BorderedWarp, params: Params, batch: BatchSpec) -> None:
    code = Code.PERSPECTIVE if isinstance(warp, PerspectiveWarp) else Code.WARP
    program.warp(code, params["matrix"], warp.interpolation, warp.fill, batch, Flag.UNFADED | border_flags(warp.border))


def _curve(program: FieldProgram, _: Curve, params: Params, batch: BatchSpec) -> None:
    program.add(Code.CURVE, params["curve"], gain=program.leave_levels())


def _shift_hsv(program: FieldProgram, _: ShiftHsv, params: Params, batch: BatchSpec) -> None:
    if batch.channels == 1:
        program.add(Code.CURVE, 1, params["shifts"][:, 2], 1, gain=program.leave_levels())
    else:
        program.to_float()
        program.add(Code.SHIFT_HSV, params["shifts"])


def _clahe(program: FieldProgram, clahe: Clahe, params: Params, batch: BatchSpec) -> None:
    program.to_float()
    if batch.channels > 1:
        program.add(Code.TO_LAB)
    program.add(Code.CLAHE, params["clip_limit"], shape=(1, *clahe.grid))
    if batch.channels > 1:
        program.add(Code.FROM_LAB)


def _noise(program: FieldProgram, noise: Noise, params: Params, batch: BatchSpec) -> None:
    program.to_float()
    flags = Flag.CLAMP | Flag.COLOURLESS * noise.is_colourless
    program.add(Code.ADD_NOISE, params["key"].view(torch.float32), params["std"], params["mean"], flags=flags)


def _blur(program: FieldProgram, _: Blur, params: Params, batch: BatchSpec) -> None:
    gain, radii = program.leave_levels(), params["radius"].numpy()
    for radius in np.unique(radii).tolist():
        side = 2 * radius + 1
        program.add(Code.BLUR, params["sigma"], when=radii == radius, shape=(1, side, side), gain=gain)


def _holes(program: FieldProgram, holes: Holes, params: Params, batch: BatchSpec) -> None:
    for boxes in params["boxes"].unbind(1):
        program.add(Code.ERASE, boxes, 0, offset=program.fill(batch, holes.fill))


TRANSLATORS: Translators = {
    **dict.fromkeys((sizes.FixedCrop, sizes.Padding), add_crop),
    **dict.fromkeys((sizes.CropByArea, sizes.CropByHeight, sizes.PlainResize, sizes.ResizeToFit), add_resize),
    **dict.fromkeys((AffineWarp, PerspectiveWarp), _warp),
    **dict.fromkeys((BrightnessContrast, Gamma), _curve),
    **dict.fromkeys((processors.ResizeShortest, processors.ResizeWithin), add_resize),
    processors.CentreWindow: add_crop,
    Blur: _blur,
    Clahe: _clahe,
    Holes: _holes,
    Noise: _noise,
    NormalizeLevels: add_normalize,
    ShiftHsv: _shift_hsv,
    ShuffledJitter: add_steps,
    sizes.Transposing: _transpose,
}
