"""These slow steps run what stands in a torchvision pipeline: code for a Pillow image or a tensor."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from importlib import import_module
from inspect import Parameter, signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.layouts import are_several, filled, taken_apart
from shrinkpack.augment.pixels import as_pillow, has_pillow_mode
from shrinkpack.augment.slow.step import Sample, SlowStep, hand_over, held_by, leaves, name_of
from shrinkpack.augment.slow.tracing import followed, tracers
from shrinkpack.augment.transform import Transform
from shrinkpack.boxes import Boxes
from shrinkpack.errors import ShrinkpackError, UsageError
from shrinkpack.fields import Size

_V2 = "torchvision.transforms.v2"
_OF_VALUES = tuple(f"{_V2}._{name}" for name in ("color", "augment", "misc"))  # These modules move no pixel.
_TARGET_NAMES = ("target", "targets")


class Form(Enum):
    """This is what an image is at one place of a pipeline, to judge by the conversions before it."""

    UNKNOWN = auto()  # The pipeline has no conversion. Only a v2 transform is tried on a tensor first.
    UNCONVERTED = auto()  # A conversion is still to come. A Pillow image is tried first, and then a tensor.
    STORED = auto()  # A dataset's pipeline has no conversion. A tensor is tried first, and then a Pillow image.
    PILLOW = auto()
    TENSOR = auto()  # It has the stored dtype, until a step makes floats of it.
    LEVELS = auto()  # It is a tensor that has been brought back to the stored dtype.


class ImageStep(SlowStep):
    """Pass the image alone through some functions in turn, so that each gets just what the one before returned."""

    def __init__(self, code: Sequence[Any], form: Form, reason: str = "") -> None:
        super().__init__(code, reason)
        self.form = form

    def call_each(self, samples: Sequence[Sample], batch: BatchSpec, seed: int) -> list[Sample]:
        if self.form not in (Form.UNKNOWN, Form.UNCONVERTED, Form.STORED):
            return super().call_each(samples, batch, seed)
        first, second = self._in_both_forms
        if batch.scaled:
            return (first if first.form is Form.TENSOR else second).call_each(samples, batch, seed)
        try:
            return first.call_each(samples, batch, seed)
        except ShrinkpackError:
            raise
        except Exception:  # Code for the other form may raise anything. If this fails too, both errors are shown.
            return second.call_each(samples, batch, seed)

    def call(self, sample: Sample, batch: BatchSpec) -> Sample:
        main = batch.main
        given = [self.image(Sample({main: x}), batch, main) for x in sample.images(main)]
        image = filled(sample.layout, map(_as_v2_image, given) if _is_v2(self.code[0]) else iter(given), Tensor.clone)
        for function in self.code:
            if is_pillow_filter(function):
                image = image.filter(function)
            else:
                image = function(_as_v2_image(image) if _is_v2(function) else image)
        images, layout = taken_apart(image) if are_several(image) else ([image], ...)
        first, *further = (self.result(each, given[0], batch, main) for each in images or [image])
        return Sample({main: first}, None, layout, further)

    def takes_several(self, batch: BatchSpec) -> bool:
        return not self.followers(batch) and not takes_a_target(self.code[0])

    def moves_pixels(self, batch: BatchSpec, *, may_resize: bool) -> bool:
        return not all(map(is_pillow_filter, self.code)) and super().moves_pixels(batch, may_resize=may_resize)

    def image(self, sample: Sample, batch: BatchSpec, name: str) -> Any:
        """Return the image or a pair in this step's form."""
        field = batch.fields[name]
        x = hand_over(sample.tensors[name], batch, name, as_floats=self.form is Form.TENSOR and batch.scaled)
        if self.form is Form.PILLOW and field.is_image and x.ndim == 3 and has_pillow_mode(field.dtype, len(x)):
            return as_pillow(x.numpy())
        return x

    def result(self, result: Any, given: Any, batch: BatchSpec, name: str) -> Tensor:
        """Take back an image. An array has its channels last, unless its shape or the given tensor's says otherwise."""
        shape = result.shape if isinstance(result, np.ndarray) and result.ndim == 3 else (0, 0, 0)
        is_first = shape[0] == len(given) if isinstance(given, Tensor) else 0 < shape[0] <= 4 < shape[2]
        return self.take_back(result, batch.fields[name], channels_last=not is_first)

    @cached_property
    def _in_both_forms(self) -> list["ImageStep"]:
        """Return the step for a Pillow image and for a tensor, the more likely first."""
        first = self.code[0]
        names_tensors = _is_v2(first) and all(issubclass(kind, Tensor) for kind in getattr(first, "types", [object]))
        is_for_tensors = names_tensors or self.form is Form.STORED or (self.form is Form.UNKNOWN and _is_v2(first))
        forms = (Form.TENSOR, Form.PILLOW) if is_for_tensors else (Form.PILLOW, Form.TENSOR)
        return [type(self)(self.code, form) for form in forms]


class SampleStep(ImageStep):
    """Call one transform with the image, then a dict of the boxes if there are any, and then the mask and the pairs."""

    def followers(self, batch: BatchSpec) -> list[str]:
        (transform,) = self.code
        if batch.main not in batch.aligned or not batch.partners:
            return []
        if name_of(transform) == "Lambda":
            return self._followers_of_lambda(transform, batch)
        if all(_changes_only_values(each) for each in leaves(transform)):  # a pair is a target, and keeps its values
            return [name for name in batch.partners if name == "boxes" or batch.fields[name].is_mask]
        return batch.partners

    def _followers_of_lambda(self, transform: Any, batch: BatchSpec) -> list[str]:
        """A Lambda that names no types is meant for the image, but one that moves it must move a mask too."""
        kinds = import_module("torchvision.tv_tensors")
        if not self.moves_pixels(batch, may_resize=False):
            return []
        takes_masks = issubclass(kinds.Mask, transform.types)
        names = [name for name in batch.aligned[1:] if takes_masks or not batch.fields[name].is_mask]
        return [*names, "boxes"] if kinds.BoundingBoxes in transform.types else names

    def call(self, sample: Sample, batch: BatchSpec) -> Sample:
        (transform,) = self.code
        is_v2 = _is_v2(transform)
        if is_v2 and len(sample.tensors) == 1 and sample.boxes is None:
            return super().call(sample, batch)
        parts = {name: self._part(sample, batch, name) for name in sample.tensors}
        arguments = [_as_v2_image(part) for part in parts.values()] if is_v2 else list(parts.values())
        size = _size(sample.tensors[batch.main])
        if sample.boxes is not None:
            arguments.insert(1, self._target(sample.boxes, size))
        if len(arguments) == 1:
            arguments.append(None)  # a function of the image and a target gets None where there is no target
        results = _padding_masks_with(batch.ignore_index, transform)(*arguments)
        if not isinstance(results, list | tuple) or len(results) != len(arguments):
            raise UsageError(f"{self!r} was given {len(arguments)} arguments, and must return as many.")
        if arguments[1] is None and results[1] is not None:
            raise UsageError(f"{self!r} returns a target, and these samples have no mask or boxes for it to replace.")
        results = list(results)
        target = {} if sample.boxes is None else results.pop(1)
        tensors = {
            name: self.result(result, part, batch, name)
            for (name, part), result in zip(parts.items(), results, strict=False)
        }
        if sample.boxes is None:
            return Sample(tensors)
        return Sample(tensors, self._boxes(sample.boxes, target, (size, _size(tensors[batch.main]))))

    def _part(self, sample: Sample, batch: BatchSpec, name: str) -> Any:
        """Beside a Pillow image, a function gets a mask as one too, as torchvision's data sets give it."""
        if not batch.fields[name].is_mask:
            return self.image(sample, batch, name)
        mask = hand_over(sample.tensors[name], batch, name, as_floats=False)
        if self.form is Form.PILLOW and not self._holds_v2:
            return as_pillow(mask[None].numpy())
        return import_module("torchvision.tv_tensors").Mask(mask)

    @cached_property
    def _holds_v2(self) -> bool:
        return holds_v2(self.code[0])

    def _target(self, boxes: Boxes, size: Size) -> dict[str, Any]:
        corners, keypoints = (torch.tensor(x, dtype=torch.float32) for x in (boxes.corners, boxes.keypoints))
        has_keypoints = bool(keypoints.shape[1])
        target = as_target(corners, torch.tensor(boxes.labels), keypoints if has_keypoints else None, size)
        kinds, transform = import_module("torchvision.tv_tensors"), self.code[0]
        is_safe = has_keypoints or all(_comes_from(each, f"{_V2}._geometry") for each in leaves(transform))
        if is_safe and _is_v2(transform) and hasattr(kinds, "KeyPoints"):
            target["tracers"] = kinds.KeyPoints(tracers(size), dtype=torch.float32, canvas_size=size)
        return target

    def _boxes(self, boxes: Boxes, target: dict[str, Any], sizes: tuple[Size, Size]) -> Boxes:
        kept, corners = kept_boxes(target, len(boxes.labels)), target["boxes"]
        if hasattr(corners, "format"):
            corners = import_module(f"{_V2}.functional").convert_bounding_box_format(corners, new_format="XYXY")
        points = _array(kept_keypoints(target, kept)) if "keypoints" in target else np.zeros((len(kept), 0, 2))
        traced = _array(target["tracers"]) if "tracers" in target else None
        labels = boxes.labels.copy()
        labels[kept.numpy()] = target["labels"].as_subclass(Tensor).numpy()
        return followed(self, replace(boxes, labels=labels), kept.numpy(), _array(corners), points, traced, sizes)


def slow_step(code: Any, form: Form, reason: str = "") -> ImageStep:
    """Return the step that runs a transform or a function on each sample."""
    is_whole = (_is_v2(code) and name_of(code) not in ("FiveCrop", "TenCrop")) or takes_a_target(code)
    return (SampleStep if is_whole else ImageStep)([code], form, reason)


def chained(steps: Sequence[Transform]) -> list[Transform]:
    """Join neighbouring functions of one image, which may hand each other an array, a tuple or anything else."""
    joined: list[Transform] = []
    for step in steps:
        last = joined[-1] if joined else None
        if isinstance(last, ImageStep) and isinstance(step, ImageStep) and all(map(_is_function, (last, step))):
            joined[-1] = ImageStep([*last.code, *step.code], last.form, last.reason or step.reason)
        else:
            joined.append(step)
    return joined


def _is_function(step: ImageStep) -> bool:
    return type(step) is ImageStep or getattr(step.code[0], "types", None) == (object,)


def takes_a_target(function: Any) -> bool:
    """Say whether a function is written as `f(image, target)`, as those of torchvision's reference scripts are."""
    with suppress(TypeError, ValueError):  # not every callable has a signature
        parameters = signature(function.forward if isinstance(function, nn.Module) else function).parameters
        second = list(parameters.values())[1:2]
        if second and second[0].kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
            return second[0].default is Parameter.empty or second[0].name in _TARGET_NAMES
    return False


def is_pillow_filter(item: object) -> bool:
    kind = item if isinstance(item, type) else type(item)
    return any(base.__module__ == "PIL.ImageFilter" for base in kind.__mro__)


class _Labels(Tensor):
    """SanitizeBoundingBoxes drops only boxes and their labels, so these remember which are left."""

    kept: Tensor

    def __getitem__(self, index: Any) -> Any:
        labels: Any = super().__getitem__(index)
        if hasattr(self, "kept"):
            labels.kept = self.kept[index]
        return labels


def as_target(corners: Tensor, labels: Tensor, keypoints: Tensor | None, size: Size) -> dict[str, Any]:
    """Return the boxes of one sample as the dict that torchvision's v2 transforms take."""
    kinds, remembering = import_module("torchvision.tv_tensors"), labels.as_subclass(_Labels)
    remembering.kept = torch.arange(len(labels))
    target = {"boxes": kinds.BoundingBoxes(corners, format="XYXY", canvas_size=size), "labels": remembering}
    if keypoints is None:
        return target
    if not hasattr(kinds, "KeyPoints"):
        raise UsageError("Keypoints can follow a transform of torchvision's only from version 0.23 on. Upgrade it.")
    return target | {"keypoints": kinds.KeyPoints(keypoints[..., :2], canvas_size=size)}


def kept_boxes(target: dict[str, Any], count: int) -> Tensor:
    """Return the numbers of the boxes that a transform has left in a target, which had `count`."""
    kept = getattr(target["labels"], "kept", torch.arange(count))
    if not len(kept) == len(target["boxes"]) == len(target["labels"]):
        raise UsageError("A transform changed the number of boxes. To drop some, index the boxes and the labels alike.")
    return kept


def kept_keypoints(target: dict[str, Any], kept: Tensor) -> Tensor:
    """Return the x and the y of the keypoints of those boxes."""
    places = target["keypoints"].as_subclass(Tensor)
    return places if len(places) == len(kept) else places[kept]


def _comes_from(transform: object, modules: str | tuple[str, ...]) -> bool:
    return any(base.__module__.startswith(modules) for base in type(transform).__mro__)


def holds_v2(transform: object) -> bool:
    """Say whether a v2 transform may get the sample. It would take a mask that is a Pillow image for a picture."""
    return any(map(_is_v2, held_by(transform)))


def _is_v2(transform: object) -> bool:
    return _comes_from(transform, _V2)


def _changes_only_values(transform: object) -> bool:
    return _comes_from(transform, _OF_VALUES) and name_of(transform) != "Lambda"


def _padding_masks_with(ignore_index: int, transform: Any) -> Any:
    """Return a copy of a v2 transform that pads masks as ours do, and not with its fill."""
    has_fill, has_inner = isinstance(getattr(transform, "_fill", None), dict), hasattr(transform, "transforms")
    if not (_is_v2(transform) and (has_fill or has_inner)):
        return transform
    changed = copy(transform)
    if has_fill:
        vars(changed)["_fill"] = transform._fill | {import_module("torchvision.tv_tensors").Mask: ignore_index}
    if has_inner:
        vars(changed)["transforms"] = [_padding_masks_with(ignore_index, each) for each in transform.transforms]
    return changed


def _as_v2_image(image: Any) -> Any:
    is_plain = type(image) is Tensor and image.ndim >= 2
    return import_module("torchvision.tv_tensors").Image(image) if is_plain else image


def _size(x: Tensor) -> Size:
    return x.shape[-2], x.shape[-1]


def _array(x: Tensor) -> Any:
    return x.as_subclass(Tensor).double().numpy()
