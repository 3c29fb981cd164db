"""This module opens Albumentations' containers, and translates each step in them or leaves it to the library."""

import sys
from copy import deepcopy
from typing import Any

from shrinkpack.augment.libraries.albumentations.boxes import (
    FilterBoxes,
    FormatBoxes,
    FormatKeypoints,
    KeepOutsideKeypoints,
)
from shrinkpack.augment.libraries.albumentations.fields import OnFields
from shrinkpack.augment.libraries.albumentations.steps import EQUIVALENTS, NoEquivalentError, Steps
from shrinkpack.augment.ops.colour import RandomGrayscale
from shrinkpack.augment.ops.flip import Flip
from shrinkpack.augment.ops.steps import Stepwise
from shrinkpack.augment.slow.albumentations import AlbumentationsStep
from shrinkpack.augment.transform import TRANSFORMS, Photometric, Transform
from shrinkpack.boxes import ALBUMENTATIONS_FORMATS

VERSION = "2.0.8"  # Other versions keep some of the same attributes, and mean other things by them.

# These attributes change no pixel, or are read here. The Loader's own seed takes the place of the generators.
_OF_ALL = {"p", "seed", "random_generator", "py_random", "processors", "_additional_targets", "_available_keys"}
_OF_ALL |= {"deterministic", "save_key"}  # With these a ReplayCompose records its draws, which no batch holds.
_OF_STEPS = _OF_ALL | {"params", "invalid_args", "_key2func", "_strict"}
_OF_CONTAINERS = _OF_ALL | {
    *("transforms", "transforms_ps", "mask_interpolation", "check_each_transform", "replay_mode", "main_compose"),
    *("save_applied_params", "is_check_args", "is_check_shapes", "_strict", "_images_was_list", "_masks_was_list"),
}
_BOX_LIMITS = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio")
# A pack's boxes are valid and clipped, and carry their own labels.
_OF_PARAMS = {*_BOX_LIMITS, "format", "label_fields", "check_each_transform", "clip", "filter_invalid_bboxes"}
_OF_PARAMS |= {"remove_invisible", "angle_in_degrees"}


def from_albumentations(item: Any, *, by_library: bool = False) -> Steps:
    """Return the transforms that do what a pipeline or a step of Albumentations does, or `by_library` call it."""
    return _Translation(item).whole(by_library)


class _Translation:
    """Translate all that stands in one `outer` object, whose settings for boxes and other targets hold throughout."""

    def __init__(self, outer: Any) -> None:
        self._outer = outer
        self._params = {name: processor.params for name, processor in getattr(outer, "processors", {}).items()}
        self._targets: dict[str, str] = getattr(outer, "_additional_targets", {})
        self._limits = {name: getattr(self._params.get("bboxes"), name, None) for name in _BOX_LIMITS}

    def whole(self, by_library: bool) -> Steps:
        outer, reason = self._outer, "" if by_library else self._obstacle()
        steps: Steps = self._steps(outer) if reason is None else [AlbumentationsStep(outer, outer, reason)]
        if keypoints := self._params.get("keypoints"):
            if not keypoints.remove_invisible:
                steps.insert(0, KeepOutsideKeypoints())
            if keypoints.format != "xy":
                steps.append(FormatKeypoints(keypoints.format))
        if (box_format := getattr(self._params.get("bboxes"), "format", "")) in ALBUMENTATIONS_FORMATS:
            steps.append(FormatBoxes(box_format))
        return steps

    def _obstacle(self) -> str | None:
        """Return the reason why no step at all can be translated, if there is one."""
        if (version := getattr(sys.modules.get("albumentations"), "__version__", None)) != VERSION:
            return f"only Albumentations {VERSION} is translated, and this is {version}"
        if others := {name: kind for name, kind in self._targets.items() if kind != "image"}:
            return f"the kernels lack additional_targets={others}"
        for params in self._params.values():
            if unknown := vars(params).keys() - _OF_PARAMS:
                return f"its attribute {min(unknown)} is unknown"
            if not params.check_each_transform:
                return "the kernels lack check_each_transform=False"
        return None

    def _steps(self, item: Any, *, is_forced: bool = False) -> Steps:
        """Translate a step or a container. One that `is_forced` was chosen by a OneOf, and ignores its own `p`."""
        try:
            steps = self._certain(item)
        except NoEquivalentError as error:
            return [AlbumentationsStep(_with_certainty(item) if is_forced else item, self._outer, str(error))]
        return steps if is_forced else _with_chance(steps, item.p)

    def _certain(self, item: Any) -> Steps:
        """Translate it as if its `p` were 1. A subclass may do anything, so it has no equivalent."""
        name = type(item).__name__ if type(item).__module__.startswith("albumentations.") else None
        if name in EQUIVALENTS:
            return self._leaf(item, name)
        if name not in ("Compose", "OneOf", "ReplayCompose", "Sequential") or item.replay_mode:
            raise NoEquivalentError
        if unknown := vars(item).keys() - _OF_CONTAINERS:
            raise NoEquivalentError(f"its attribute {min(unknown)} is unknown")
        if name != "OneOf":
            return self._sequence(item.transforms)
        options = [self._steps(each, is_forced=True) for each in item.transforms]
        return [TRANSFORMS["RandomChoice"](options, item.transforms_ps)] if options else []

    def _sequence(self, items: Any) -> Steps:
        """Filter the boxes after every step, as Albumentations does, but only where that can drop any."""
        steps: Steps = []
        for number, item in enumerate(items):
            own = self._steps(item)
            moves = any(inner.moves and not inner.keeps_pixels for step in own for inner in step.walk())
            steps += own
            if any(self._limits.values()) and (moves or not number):
                steps.append(FilterBoxes(**self._limits))  # type: ignore[arg-type]
        return steps

    def _leaf(self, item: Any, name: str) -> Steps:
        if name == "CoarseDropout" and self._params:
            raise NoEquivalentError("it drops and shrinks the boxes that it hides")
        try:
            steps = EQUIVALENTS[name](**{key: value for key, value in vars(item).items() if key not in _OF_STEPS})
        except TypeError:
            raise NoEquivalentError(f"its attributes are not those of Albumentations {VERSION}") from None
        return [self._on_every_image(step) for step in steps]

    def _on_every_image(self, step: Transform) -> Transform:
        """Give a change of colour to the additional images too. Whatever moves or normalises takes them anyway."""
        if isinstance(step, OnFields):
            return OnFields(step.transform, (*step.names, *self._targets))
        if self._targets and isinstance(step, Photometric | Stepwise):
            return OnFields(step, tuple(self._targets))
        return step


def _with_chance(steps: Steps, p: float) -> Steps:
    if p <= 0 or not steps:
        return []
    if p >= 1:
        return steps
    if len(steps) == 1 and isinstance(only := steps[0], Flip | RandomGrayscale):  # These have a chance of their own.
        return [type(only)(only.p * p)]
    return [TRANSFORMS["RandomApply"](steps, p)]


def _with_certainty(item: Any) -> Any:
    """Return a copy whose `p` is 1."""
    certain = deepcopy(item)
    certain.p = 1
    return certain
