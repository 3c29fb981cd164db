"""Handing a sample to torchvision's v2 transforms, which tell its parts apart by their types."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from shrinkpack.errors import UsageError
from shrinkpack.fields import Field


class _Labels(Tensor):
    """SanitizeBoundingBoxes drops only boxes and their labels, so these remember which are left."""

    kept: Tensor

    def __getitem__(self, index: Any) -> Any:
        labels: Any = super().__getitem__(index)
        if hasattr(self, "kept"):
            labels.kept = self.kept[index]
        return labels


def transformed_together(
    sample: Mapping[str, Any], fields: Mapping[str, Field], transforms: Callable[..., Any]
) -> dict[str, Any]:
    """It is called with the image, then a dict of the boxes if there are any, and then the mask and the pairs."""
    kinds = import_module("torchvision.tv_tensors")
    names = [name for name, field in fields.items() if field.is_decoded]
    parts = [_wrapped(sample[name], fields[name], kinds) for name in names]
    has_boxes = "boxes" in fields and fields["boxes"].is_of_boxes
    if has_boxes:
        parts.insert(1, _as_target(sample, kinds))
    results = list(transforms(*parts)) if len(parts) > 1 else [transforms(*parts)]
    target = results.pop(1) if has_boxes else None
    changed = dict(zip(names, results, strict=True))
    changed |= {} if target is None else _from_target(target, sample, _size(results[0]))
    return {name: x.as_subclass(Tensor) if isinstance(x, Tensor) else x for name, x in changed.items()}


def _wrapped(x: Any, field: Field, kinds: Any) -> Any:
    return (kinds.Mask if field.is_mask else kinds.Image)(x) if field.has_size and isinstance(x, Tensor) else x


def _size(image: Any) -> tuple[int, int]:
    return tuple(image.shape[-2:]) if isinstance(image, Tensor) else image.size[::-1]  # type: ignore[return-value]


def _as_target(sample: Mapping[str, Any], kinds: Any) -> dict[str, Any]:
    size, labels = _size(sample["image"]), sample["box_labels"].as_subclass(_Labels)
    labels.kept = torch.arange(len(labels))
    target = {"boxes": kinds.BoundingBoxes(sample["boxes"], format="XYXY", canvas_size=size), "labels": labels}
    if "keypoints" not in sample:
        return target
    if not hasattr(kinds, "KeyPoints"):
        raise UsageError("transforms= needs torchvision 0.23 or later for keypoints. Upgrade it, or use a Loader.")
    return target | {"keypoints": kinds.KeyPoints(sample["keypoints"][..., :2], canvas_size=size)}


def _from_target(target: Mapping[str, Any], sample: Mapping[str, Any], size: tuple[int, int]) -> dict[str, Any]:
    kept = getattr(target["labels"], "kept", torch.arange(len(sample["boxes"])))
    if not len(kept) == len(target["boxes"]) == len(target["labels"]):
        raise UsageError("transforms= changed the number of boxes. To drop some, index the boxes and the labels alike.")
    parts = {"boxes": target["boxes"], "box_labels": target["labels"], "box_ignored": sample["box_ignored"][kept]}
    if "keypoints" in sample:
        places = target["keypoints"].as_subclass(Tensor)
        places = places if len(places) == len(kept) else places[kept]
        is_inside = ((places >= 0) & (places <= places.new_tensor(size[::-1]))).all(2, keepdim=True)
        seen = sample["keypoints"][kept, :, 2:] * is_inside
        parts["keypoints"] = torch.cat([places * (seen > 0), seen], 2)
    return parts
