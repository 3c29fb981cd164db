"""torchvision's transforms, of both versions, become ours of the same names and with the same arguments."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from inspect import signature
from typing import Any

from torch import nn

from shrinkpack.augment.transform import TRANSFORMS, Transform
from shrinkpack.errors import UsageError

_WEIGHTS_PRESETS = ("ImageClassification", "SemanticSegmentation")  # These are what weights.transforms() gives.
_REFERENCE_PRESETS = ("DetectionPresetTrain", "DetectionPresetEval")  # Users copy these from its reference scripts.


def steps_of(item: Any) -> list[Any] | None:
    """Return the steps of a Compose or of a preset, or None for anything else."""
    name = type(item).__name__
    if name in _REFERENCE_PRESETS and hasattr(item, "transforms"):
        return [item.transforms]
    if not _is_its_own(type(item)):
        return None
    if name == "Compose":
        return list(item.transforms)
    return list(_steps_of_preset(item)) if name in _WEIGHTS_PRESETS else None


def has_equivalent(item: Any) -> bool:
    """Say whether `translate` knows its very class. A subclass may do anything."""
    name = type(item).__name__
    if name == "FixedSizeCrop":  # which comes from the reference scripts
        return hasattr(item, "crop_height") and getattr(item, "padding_mode", None) == "constant"
    return (_is_its_own(type(item)) or type(item) is nn.Identity) and (name in TRANSFORMS or name in CONVERSIONS)


def is_part_of(item: Any) -> bool:
    """Say whether a callable is built on one of its transforms, and so would give a whole batch one random draw."""
    parts = item.modules() if isinstance(item, nn.Module) else [item]
    return any(_is_its_own(base) for part in parts for base in type(part).__mro__)


def refuse_misuse(item: Any) -> None:
    if isinstance(item, partial) and _is_its_own(item.func):
        raise UsageError("weights.transforms makes a transform, so call it: weights.transforms().")


def translate(item: Any, translate_inner: Callable[[Any], list[Transform]]) -> Transform | None:
    """Return our transform, or None for a mere conversion. Raise UsageError for an argument that we lack."""
    name = type(item).__name__
    maker = TRANSFORMS.get(name) or CONVERSIONS[name]
    arguments = {key: getattr(item, key) for key in signature(maker).parameters if hasattr(item, key)}
    if name == "RandomChoice":
        arguments["transforms"] = [translate_inner(branch) for branch in item.transforms]
    if name == "RandomApply":
        arguments["transforms"] = translate_inner(list(item.transforms))
    if name == "RandomCrop" and ".v2" in type(item).__module__ and item.padding:
        left, right, top, bottom = item.padding
        arguments["padding"] = left, top, right, bottom
    if name == "RandomIoUCrop":
        arguments["sampler_options"] = item.options
    if name == "FixedSizeCrop":
        arguments["size"] = item.crop_height, item.crop_width
    if name == "RandomErasing" and item.value is None:
        arguments["value"] = "random"
    for key in arguments.keys() & {"fill", "value", "dtype"}:
        arguments[key] = _levels(_for_images(arguments[key]))
    return maker(**arguments)


def _is_its_own(kind: object) -> bool:
    return (getattr(kind, "__module__", None) or "").startswith("torchvision.transforms")


def _steps_of_preset(preset: Any) -> Iterator[Transform]:
    if preset.resize_size:
        yield TRANSFORMS["Resize"](preset.resize_size, preset.interpolation, antialias=preset.antialias)
    if hasattr(preset, "crop_size"):
        yield TRANSFORMS["CenterCrop"](preset.crop_size)
    yield from (TRANSFORMS["ToTensor"](), TRANSFORMS["Normalize"](preset.mean, preset.std))


def _for_images(value: Any) -> Any:
    """Return what applies to images of an argument that v2 takes as a dict by type of input."""
    if not isinstance(value, dict):
        return value
    by_name = {getattr(kind, "__name__", kind): each for kind, each in value.items()}
    default = value.default_factory() if isinstance(value, defaultdict) and value.default_factory else None
    return next((by_name[kind] for kind in ("Image", "Tensor", "others") if kind in by_name), default)


def _levels(value: Any) -> Any:
    """Make whole floats integers. v2 keeps levels as floats, and we would read 1.0 as white."""
    if isinstance(value, list | tuple):
        return [_levels(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _nothing() -> None:
    return None


def _to_pillow(mode: object = None) -> None:
    if mode is not None:
        raise UsageError(f"ToPILImage: mode={mode!r} has no batched equivalent. Choose the channels when packing.")


def _to_dtype(dtype: object, scale: object = False) -> Transform | None:
    name = str(dtype).removeprefix("torch.")
    if name == "uint8":
        return None
    if name not in ("float", "half", "double", "float16", "bfloat16", "float32", "float64"):
        raise UsageError(f"ToDtype: {dtype!s:.80} has no batched equivalent. Use the Loader's dtype.")
    if scale is not True:
        raise UsageError("ToDtype: integer pixels always become floats from 0 to 1. Pass scale=True, or leave it out.")
    return TRANSFORMS["ToTensor"]()


def _convert_image_dtype(dtype: object = "float32") -> Transform | None:
    return _to_dtype(dtype, scale=True)


# The data is a tensor already, so at most these mark a change of scale.
CONVERSIONS: dict[str, Callable[..., Transform | None]] = {
    "ConvertImageDtype": _convert_image_dtype,
    "Identity": _nothing,
    "MaybePILToTensor": _nothing,
    "MaybeToTensor": _convert_image_dtype,
    "PILToTensor": _nothing,
    "ToDtype": _to_dtype,
    "ToImage": _nothing,
    "ToPILImage": _to_pillow,
    "ToPureTensor": _nothing,
}
