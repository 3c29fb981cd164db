"""Turning whatever a user passes into batched transforms. torchvision's are known by name, so it is never imported."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from inspect import signature
from itertools import starmap
from typing import Any

from torch import nn

from shrinkpack.augment.callables import OnBatch, name_of
from shrinkpack.augment.libraries.pillow import as_written
from shrinkpack.augment.libraries.timm import FROM_TIMM
from shrinkpack.augment.spec import ANY_PIPELINE, CONVERSIONS, parse
from shrinkpack.augment.transform import TRANSFORMS, Transform
from shrinkpack.errors import UsageError

_PRESETS = ("ImageClassification", "SemanticSegmentation")  # what weights.transforms() gives


def translate(augment: object) -> list[Transform]:
    """A flat list of batched transforms. What has no batched equivalent is refused by name."""
    return translate_all(list(flatten(augment)))


def translate_all(leaves: Sequence[tuple[Any, bool]]) -> list[Transform]:
    names = ["" if isinstance(item, Transform) else name_of(item) for item, _ in leaves]
    return [each for each in as_written(names, list(starmap(translate_one, leaves))) if isinstance(each, Transform)]


def flatten(augment: object, for_one_image: bool = False) -> Iterator[tuple[Any, bool]]:
    """Each item of nested sequences, and whether it stood in torchvision's Compose, which passes single images."""
    if isinstance(augment, str):
        augment = parse(augment)
    if isinstance(augment, list | tuple | nn.ModuleList) or type(augment) is nn.Sequential:
        for item in augment:
            yield from flatten(item, for_one_image)
    elif isinstance(augment, Transform):
        yield from ((step, for_one_image) for step in augment.steps())
    elif _defined_by_torchvision(type(augment)) and type(augment).__name__ == "Compose":
        yield from flatten(augment.transforms, True)  # type: ignore[attr-defined]
    elif _defined_by_torchvision(type(augment)) and type(augment).__name__ in _PRESETS:
        yield from ((step, True) for step in _preset(augment))
    elif augment is not None:
        yield augment, for_one_image


def translate_one(item: Any, for_one_image: bool) -> Transform | None:
    """None for what has nothing to do here."""
    name = name_of(item)
    if isinstance(item, Transform):
        return item
    if isinstance(item, type):
        raise UsageError(f"{name} is a class. Pass an instance of it: {name}(...).")
    if isinstance(item, partial) and _defined_by_torchvision(item.func):  # type: ignore[arg-type]
        raise UsageError("weights.transforms makes a transform, so call it: weights.transforms().")
    if _defined_by_torchvision(type(item)) or type(item) is nn.Identity:
        return _from_torchvision(item)
    is_timms = type(item).__module__.startswith("timm.")
    if is_timms and name in CONVERSIONS:
        return CONVERSIONS[name]()
    # On its own, timm's erasing is a callable that takes a whole batch.
    if is_timms and name in FROM_TIMM and (for_one_image or name != "RandomErasing"):
        return _or_else_any_pipeline(partial(FROM_TIMM[name], item))
    if not callable(item):
        raise UsageError(f"augment takes a SPEC, transforms or callables, and {item!r:.80} is none of those.")
    parts = item.modules() if isinstance(item, nn.Module) else [item]
    if any(_defined_by_torchvision(base) for part in parts for base in type(part).__mro__):
        raise UsageError(
            f"{name} is built on a torchvision transform, which would give a whole batch one random draw. "
            f"Use shrinkpack's transforms, or {ANY_PIPELINE}."
        )
    if for_one_image:
        raise UsageError(
            f"{name} stands among torchvision's transforms, so it was written for one image. If it works on a batch, "
            f"pass it beside them in a list: augment=[transforms, function]. Otherwise {ANY_PIPELINE}."
        )
    return OnBatch(item)


def _defined_by_torchvision(kind: type) -> bool:
    return (getattr(kind, "__module__", None) or "").startswith("torchvision.transforms")


def _from_torchvision(item: Any) -> Transform | None:
    name = type(item).__name__
    maker = TRANSFORMS.get(name) or CONVERSIONS.get(name)
    if name == "Lambda":
        raise UsageError(
            f"Lambda was written for one image. If its function works on a batch, pass that in a list. "
            f"Otherwise {ANY_PIPELINE}."
        )
    if maker is None:
        raise UsageError(
            f"torchvision's {name} has no batched equivalent, and would give a whole batch one random draw. Leave it "
            f"out, bake it with shrinkpack.pack(augment=...), or {ANY_PIPELINE}."
        )
    arguments = {key: getattr(item, key) for key in signature(maker).parameters if hasattr(item, key)}
    if "transforms" in arguments:
        branches = ([translate_one(*leaf) for leaf in flatten(inner, True)] for inner in arguments["transforms"])
        arguments["transforms"] = list(branches)
    if name == "RandomCrop" and ".v2" in type(item).__module__ and item.padding:
        left, right, top, bottom = item.padding
        arguments["padding"] = left, top, right, bottom
    if name == "RandomIoUCrop":
        arguments["sampler_options"] = item.options
    if name == "RandomErasing" and item.value is None:
        arguments["value"] = "random"
    for key in arguments.keys() & {"fill", "value", "dtype"}:
        arguments[key] = _levels(_for_images(arguments[key]))
    return _or_else_any_pipeline(partial(maker, **arguments))


def _or_else_any_pipeline(make: Callable[[], Transform | None]) -> Transform | None:
    try:
        return make()
    except UsageError as error:
        raise UsageError(f"{error} To keep it as it is, {ANY_PIPELINE}.") from None


def _preset(preset: Any) -> Iterator[Transform]:
    if preset.resize_size:
        yield TRANSFORMS["Resize"](preset.resize_size, preset.interpolation, antialias=preset.antialias)
    if hasattr(preset, "crop_size"):
        yield TRANSFORMS["CenterCrop"](preset.crop_size)
    yield from (TRANSFORMS["ToTensor"](), TRANSFORMS["Normalize"](preset.mean, preset.std))


def _for_images(value: Any) -> Any:
    """v2 takes some arguments as a dict by type of input."""
    if not isinstance(value, dict):
        return value
    by_name = {getattr(kind, "__name__", kind): each for kind, each in value.items()}
    return next((by_name[kind] for kind in ("Image", "Tensor", "others") if kind in by_name), None)


def _levels(value: Any) -> Any:
    """v2 keeps whole numbers as floats, and we would read 1.0 as white rather than as a level."""
    if isinstance(value, list | tuple):
        return [_levels(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
