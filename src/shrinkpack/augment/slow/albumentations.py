"""This slow step runs any transform of Albumentations, on arrays of H x W x C."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cached_property
from importlib import import_module
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.pixels import planes
from shrinkpack.augment.slow.seeding import generators_in
from shrinkpack.augment.slow.step import Sample, SlowStep, hand_over, leaves, name_of
from shrinkpack.augment.slow.tracing import followed, tracers
from shrinkpack.boxes import Boxes, Floats
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field, Size

_BOX_FILTERS = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio", "check_each_transform")
_UNNAMED = "pair"  # This is the kind of a pair that `additional_targets` does not name.
_MOST_CHANNELS = 4  # An axis that is longer than this, and than the stored channels, is a side of the image.


def is_from_albumentations(item: object) -> bool:
    """Say whether an object is one of that library's transforms or pipelines, or of a subclass."""
    bases = () if isinstance(item, type) else type(item).__mro__  # Its classes have a metaclass from there too.
    return any(base.__module__.startswith("albumentations.core.") for base in bases)


def target_kinds(targets: Mapping[str, str], batch: BatchSpec) -> Mapping[str, str]:
    """Return `additional_targets` by the names of the fields.

    A script has names of its own, such as "image0". If it has as many images as there are pairs, it means those.
    """
    pairs = [name for name in batch.aligned[1:] if not batch.fields[name].is_mask and name not in targets]
    unknown = [kind for name, kind in targets.items() if name not in batch.fields and name not in ("image", "mask")]
    return {**targets, **dict.fromkeys(pairs, "image")} if unknown.count("image") == len(pairs) else targets


class AlbumentationsStep(SlowStep):
    """Run one transform, container or whole Compose, with its own `p`.

    `outer` is the Compose that it stood in, whose filters for boxes and whose `additional_targets` hold for it.
    """

    remedy = "Make it a DualTransform that also moves them."

    def __init__(self, step: Any, outer: Any = None, reason: str = "") -> None:
        super().__init__([step], reason)
        boxes = getattr(outer, "processors", {}).get("bboxes")
        self.box_filters = (
            {key: value for key, value in vars(boxes.params).items() if key in _BOX_FILTERS} if boxes else {}
        )
        self.targets: dict[str, str] = dict(getattr(outer, "additional_targets", {}))

    def __repr__(self) -> str:
        return ", ".join(map(name_of, self._leaves)) or name_of(self.code[0])

    def followers(self, batch: BatchSpec) -> list[str]:
        """A step that is made for images alone gets no boxes, and only a pair that the Compose names or it scales."""
        if any(_is_dual(leaf, batch) for leaf in self._leaves):
            return batch.partners
        kinds = {"image"}
        if any(_has_function(leaf, "mask") for leaf in self._leaves):
            kinds.add("mask")
        if any(map(_scales, self._leaves)):
            kinds.add(_UNNAMED)
        return [name for name in batch.aligned[1:] if self._kind(name, batch) in kinds]

    def moves_pixels(self, batch: BatchSpec, *, may_resize: bool) -> bool:
        """The library's own steps for images alone are trusted, though some, such as GlassBlur, jostle pixels."""
        return not all(map(_is_librarys_own, self._leaves)) and super().moves_pixels(batch, may_resize=may_resize)

    def after(self, batch: BatchSpec) -> BatchSpec:
        self.need_planes(batch)
        return super().after(batch)

    def call(self, sample: Sample, batch: BatchSpec) -> Sample:
        keys = {name: "image" if name == batch.main else _key(name, batch) for name in sample.tensors}
        data = {key: self._array(sample, batch, name) for name, key in keys.items()}
        size = data["image"].shape[:2]
        if sample.boxes is not None:
            data |= self._annotations(sample.boxes, size)
        kinds = {key: self._kind(name, batch) for name, key in keys.items() if key not in ("image", "mask")}
        try:
            result = self._called(self._compose(kinds, "bboxes" in data, "keypoints" in data), data, keys.values())
        except NotImplementedError as error:
            raise UsageError(
                f"{self!r}: the boxes or the keypoints cannot follow it ({error}). Leave it out."
            ) from None
        tensors = {name: self._tensor(result[key], batch.fields[name]) for name, key in keys.items()}
        if sample.boxes is None:
            return Sample(tensors)
        height, width = tensors[batch.main].shape[-2:]
        return Sample(tensors, self._boxes(sample.boxes, result, (size, (height, width))))

    def _called(self, compose: Any, data: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
        """Call it. A user's own code may have been written for masks and gray images that have an axis of channels."""
        if all(map(_is_librarys_own, self._leaves)):
            return compose(**data)
        deeper = {key: data[key][..., None].copy() for key in keys if data[key].ndim == 2}
        try:
            return compose(**data)
        except (ValueError, IndexError):
            if not deeper:
                raise
        return compose(**data | deeper)

    def _tensor(self, result: Any, field: Field) -> Tensor:
        """Take back a field, whose channels a user's own code may have put first."""
        shape, most = np.shape(result), max(field.planes, _MOST_CHANNELS)
        if field.is_mask and len(shape) == 3:
            if 1 not in (shape[0], shape[2]):
                raise UsageError(
                    f"{self!r} returned a mask of the shape {tuple(shape)}, and a mask has one id for each pixel. "
                    "Leave that step out, and call torch.nn.functional.one_hot on the batch."
                )
            result = result[..., 0] if shape[2] == 1 else result[0]
        return self.take_back(result, field, channels_last=not (len(shape) == 3 and shape[0] <= most < shape[2]))

    def _kind(self, name: str, batch: BatchSpec) -> str:
        return target_kinds(self.targets, batch).get(name) or ("mask" if batch.fields[name].is_mask else _UNNAMED)

    def _array(self, sample: Sample, batch: BatchSpec, name: str) -> NDArray[Any]:
        """Return a field with its channels last. With one channel it has two axes, as OpenCV reads it."""
        x = planes(hand_over(sample.tensors[name], batch, name, as_floats=batch.scaled)[None])[0].numpy()
        return np.ascontiguousarray(x[0]) if len(x) == 1 else np.stack(list(x), -1)

    def _annotations(self, boxes: Boxes, size: Size) -> dict[str, Floats]:
        """Each box and each point carries its number, since the step may drop it or show it twice."""
        count = len(boxes.labels)
        data = {"bboxes": np.column_stack([boxes.corners, boxes.labels, np.arange(count)]).astype(np.float32)}
        if boxes.keypoints.shape[1] or all(map(_takes_keypoints, self._leaves)):
            points = np.concatenate([boxes.keypoints[..., :2].reshape(-1, 2), tracers(size)])
            data["keypoints"] = np.column_stack([points, np.arange(len(points))]).astype(np.float32)
        return data

    def _boxes(self, boxes: Boxes, result: dict[str, Any], sizes: tuple[Size, Size]) -> Boxes:
        rows = np.asarray(result["bboxes"], np.float64).reshape(-1, 6)
        kept, (count, each) = rows[:, 5].astype(np.int64), boxes.keypoints.shape[:2]
        points = np.full((count * each + len(tracers(sizes[0])), 2), np.nan)  # one that is gone lies in no image
        moved = np.asarray(result.get("keypoints", ()), np.float64).reshape(-1, 3)
        numbers = moved[:, 2].astype(np.int64)
        if len(np.unique(numbers)) == len(numbers):
            points[numbers] = moved[:, :2]
        elif each:
            raise UsageError(
                f"{self!r}: keypoints cannot follow it, since its border shows objects a second time. "
                "Give it a constant border."
            )
        own, traced = points[: count * each].reshape(count, each, 2), points[count * each :]
        is_traced = np.isfinite(traced).all()
        return followed(self, boxes, kept, rows[:, :4], own[kept], traced if is_traced else None, sizes)

    def _compose(self, kinds: dict[str, str], has_boxes: bool, has_keypoints: bool) -> Any:
        """Return a Compose of the step for these targets. The formats of the user's own are of no use here."""
        key = *kinds.items(), has_boxes, has_keypoints
        if key not in self._composes:
            library = import_module("albumentations")
            step = deepcopy(self.code[0], {id(generator): generator for generator in self._generators})
            step.set_deterministic(False)  # Otherwise a step of a ReplayCompose looks for its record.
            boxes = library.BboxParams("pascal_voc", clip=True, filter_invalid_bboxes=True, **self.box_filters)
            is_whole = type(step) in (library.Compose, library.ReplayCompose)
            compose = library.Compose(
                step.transforms if is_whole else [step],
                bbox_params=boxes if has_boxes else None,
                keypoint_params=library.KeypointParams("xy", remove_invisible=False) if has_keypoints else None,
                additional_targets={key: "image" if kind == _UNNAMED else kind for key, kind in kinds.items()},
                p=step.p if is_whole else 1,
                is_check_shapes=False,
            )
            for leaf in filter(_changes_only_values, leaves(compose)):
                for pair in (key for key, kind in kinds.items() if kind == _UNNAMED):
                    leaf._key2func.pop(pair, None)
            compose.set_random_state(*self._generators[:2])
            self._composes[key] = compose
        return self._composes[key]

    @cached_property
    def _composes(self) -> dict[tuple[object, ...], Any]:
        return {}

    @cached_property
    def _generators(self) -> list[Any]:
        """The copies of the step draw from the first two, and the user's own steps may keep further ones."""
        users = [leaf for leaf in self._leaves if not _is_librarys_own(leaf)]
        return [np.random.default_rng(0), Random(0), *generators_in(users)]

    @cached_property
    def _leaves(self) -> list[Any]:
        return leaves(self.code[0])


def _key(name: str, batch: BatchSpec) -> str:
    """Return the keyword of a field. Those of pairs are numbered, since the library reserves some names."""
    return "mask" if name == "mask" and batch.fields[name].is_mask else f"field{batch.aligned.index(name)}"


def _is_dual(leaf: Any, batch: BatchSpec) -> bool:
    """Say whether a transform moves what belongs to the image. A Lambda does only if it has a function for each."""
    if hasattr(leaf, "custom_apply_fns"):
        needed = ["mask"] * any(field.is_mask for field in batch.fields.values())
        needed += ["bboxes"] * (batch.boxes is not None)
        return bool(needed) and all(_has_function(leaf, kind) for kind in needed)
    return _is_a(leaf, "DualTransform")


def _has_function(leaf: Any, kind: str) -> bool:
    """Say whether a transform has a function of the user's own for this kind of target."""
    if hasattr(leaf, "custom_apply_fns"):
        return name_of(leaf.custom_apply_fns[kind]) != "noop"
    return not _is_librarys_own(leaf) and kind in getattr(leaf, "targets", ())


def _is_a(leaf: Any, *names: str) -> bool:
    return any(base.__name__ in names for base in type(leaf).__mro__)


def _scales(leaf: Any) -> bool:
    return _is_a(leaf, "Normalize", "ToFloat", "FromFloat")


def _changes_only_values(leaf: Any) -> bool:
    """Say whether a transform changes colours or hides pixels, which must not happen to a pair that is a target."""
    return _is_a(leaf, "ImageOnlyTransform", "BaseDropout", "PixelDropout") and not _scales(leaf)


def _takes_keypoints(leaf: Any) -> bool:
    """Only the library's own classes can be trusted to list their targets."""
    if not _is_a(leaf, "DualTransform"):
        return True
    return _is_librarys_own(leaf) and "KEYPOINTS" in repr(getattr(leaf, "_targets", ())).upper()


def _is_librarys_own(leaf: Any) -> bool:
    return type(leaf).__module__.startswith("albumentations.") and name_of(leaf) != "Lambda"
