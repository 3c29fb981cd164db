"""These translators are for the transforms that change values and move nothing."""

import torch

from shrinkpack.augment.batch_spec import BatchSpec, Params
from shrinkpack.augment.ops.blur import GaussianBlur
from shrinkpack.augment.ops.colour import ColorJitter, Grayscale, RandomGrayscale
from shrinkpack.augment.ops.noise import GaussianNoise, RandomErasing
from shrinkpack.augment.ops.normalize import Normalize
from shrinkpack.kernels.codes import Code, Flag
from shrinkpack.kernels.program import Shape, floats
from shrinkpack.loading.backends.lowering.program import FieldProgram, Translators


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


def add_normalize(program: FieldProgram, normalize: Normalize, params: Params, batch: BatchSpec) -> None:
    if program.name in normalize.targets(batch):
        gain, offset = (floats(params[name][0].numpy()) for name in ("gain", "offset"))
        program.add(Code.LINEAR, gain=gain * program.leave_levels(), offset=offset)


def blur_shape(blur: GaussianBlur) -> Shape:
    across, down = blur.radii
    return 1, 2 * down + 1, 2 * across + 1


def _blur(program: FieldProgram, blur: GaussianBlur, params: Params, batch: BatchSpec) -> None:
    program.add(Code.BLUR, params["sigma"], shape=blur_shape(blur), gain=program.leave_levels())


def _noise(program: FieldProgram, noise: GaussianNoise, params: Params, batch: BatchSpec) -> None:
    program.to_float()
    key, flags = params["key"].view(torch.float32), Flag.CLAMP * noise.clip
    program.add(Code.ADD_NOISE, key, noise.sigma, noise.mean, flags=flags)


TRANSLATORS: Translators = {
    ColorJitter: _jitter,
    GaussianBlur: _blur,
    GaussianNoise: _noise,
    Grayscale: _gray,
    Normalize: add_normalize,
    RandomErasing: _erase,
    RandomGrayscale: _gray,
}
