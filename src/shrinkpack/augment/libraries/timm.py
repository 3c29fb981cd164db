"""The transforms of timm's `create_transform` become ours."""

from collections.abc import Callable
from math import exp, isclose, isinf
from typing import Any

from shrinkpack.augment.ops.timm_policy import OPERATION_SETS
from shrinkpack.augment.transform import TRANSFORMS, Transform
from shrinkpack.errors import UsageError


def is_its_own(item: object) -> bool:
    return type(item).__module__.startswith("timm.")


def _interpolation(modes: object) -> object:
    return "random" if isinstance(modes, list | tuple) else modes


def _resized_crop(crop: Any) -> Transform:
    return TRANSFORMS["RandomResizedCrop"](crop.size, crop.scale, crop.ratio, _interpolation(crop.interpolation))


def _rand_augment(policy: Any) -> Transform:
    first = policy.ops[0]
    weights = [1 / len(policy.ops)] * len(policy.ops) if policy.choice_weights is None else policy.choice_weights
    shares = {op.name: weight for op, weight in zip(policy.ops, weights, strict=True)}
    sets = [
        part
        for part, known in OPERATION_SETS.items()
        if known.keys() == shares.keys() and all(isclose(shares[n] * sum(known.values()), known[n]) for n in known)
    ]
    is_uniform = all(
        (op.prob, op.magnitude, op.hparams) == (first.prob, first.magnitude, first.hparams) for op in policy.ops
    )
    if not sets or not is_uniform or "translate_pct" in first.hparams:
        raise UsageError("timm's RandAugment is batched only with the operations that its config string can name.")
    spread = 101 if isinf(first.magnitude_std) else first.magnitude_std
    numbers = {
        "m": first.magnitude,
        "n": policy.num_layers,
        "p": first.prob,
        "mstd": spread,
        "mmax": first.magnitude_max,
    }
    config = "-".join(
        ["rand", *(f"{name}{number:g}" for name, number in numbers.items() if number is not None), sets[0]]
    )
    resample = first.kwargs["resample"]
    mode = int(resample) if isinstance(resample, int) else _interpolation(resample)
    return TRANSFORMS["TimmRandAugment"](config, mode, first.kwargs["fillcolor"])


def _erasing(erasing: Any) -> Transform:
    """Several boxes share the area of one."""
    value = {"pixel": "random", "rand": "random-color"}.get(erasing.mode, 0)
    ratio = [exp(end) for end in erasing.log_aspect_ratio]

    def boxes(count: int, p: float) -> list[Transform]:
        scale = erasing.min_area / count, erasing.max_area / count
        return [TRANSFORMS["RandomErasing"](p, scale, ratio, value)] * count

    if erasing.max_count == 1:
        return boxes(1, erasing.probability)[0]
    options = [boxes(count, 1) for count in range(erasing.min_count, erasing.max_count + 1)]
    return TRANSFORMS["RandomApply"]([TRANSFORMS["RandomChoice"](options)], erasing.probability)


EQUIVALENTS: dict[str, Callable[[Any], Transform | None]] = {
    "MaybeToTensor": lambda conversion: TRANSFORMS["ToTensor"](),
    "MaybePILToTensor": lambda conversion: None,
    "RandomResizedCropAndInterpolation": _resized_crop,
    "RandAugment": _rand_augment,
    "RandomErasing": _erasing,
}
