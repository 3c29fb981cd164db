"""This translator is for the transforms in which each sample takes its own few steps."""

import numpy as np

from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec, Params
from shrinkpack.augment.ops.levels import SOFTENING_RADIUS
from shrinkpack.augment.ops.policies import AugMix, AutoAugment, RandAugment, TrivialAugmentWide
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
from shrinkpack.kernels.codes import FILTERS, Code, Flag
from shrinkpack.kernels.program import NO_ARGUMENTS, Floats
from shrinkpack.loading.backends.lowering.program import Choice, FieldProgram, Translators


def add_steps(program: FieldProgram, stepwise: Stepwise, params: Params, batch: BatchSpec) -> None:
    is_main = program.name == batch.main
    is_smooth = stepwise.interpolation != "nearest" and not batch.fields[program.name].is_mask
    if is_main or is_smooth:
        program.to_float()
    depth = stepwise.depth if isinstance(stepwise, AugMix) else 0
    if depth:
        program.add(Code.KEEP, params["weights"][:, 0])
    for number, actions in enumerate(np.ascontiguousarray(params["action"].numpy().T, np.uint8), 1):
        amounts = params["amounts"].numpy()[:, number - 1].copy()  # Each action takes its first columns.
        for action in Action:
            if not (when := actions == action.value).any():
                continue
            if action in WARPS:
                _warp_step(program, stepwise, action, amounts, when, batch)
            elif is_main and action != Action.NOTHING and (batch.channels > 1 or action not in _NEED_COLOUR):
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


_NEED_COLOUR = (Action.SATURATE, Action.TURN_HUE)
# Each other action has one instruction, which takes this many amounts.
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


TRANSLATORS: Translators = {
    **dict.fromkeys((AugMix, AutoAugment, RandAugment, TrivialAugmentWide), add_steps),
    **dict.fromkeys((RandomAdjustSharpness, RandomAutocontrast, RandomEqualize, RandomInvert), add_steps),
    **dict.fromkeys((RandomPhotometricDistort, RandomPosterize, RandomSolarize, TimmRandAugment), add_steps),
}
