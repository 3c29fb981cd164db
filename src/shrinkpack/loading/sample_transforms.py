"""A PackDataset's transforms are applied here, and those that would leave a sample's targets wrong are refused.

A callable gets the sample as torchvision's data sets would give it. Any other pipeline runs as it does in a Loader.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.compose import Compose, for_one_image
from shrinkpack.augment.layouts import filled
from shrinkpack.augment.libraries.albumentations.pipelines import from_albumentations
from shrinkpack.augment.pixels import as_float, as_pillow, as_stored, has_pillow_mode
from shrinkpack.augment.samples import Samples
from shrinkpack.augment.slow.albumentations import is_from_albumentations
from shrinkpack.augment.slow.step import held_by, name_of, within
from shrinkpack.augment.slow.torchvision import Form, ImageStep, as_target, holds_v2, kept_boxes, kept_keypoints
from shrinkpack.augment.translate import needs_translation
from shrinkpack.augment.wrappers import needs_channels_last
from shrinkpack.boxes import Boxes
from shrinkpack.errors import UsageError, some
from shrinkpack.fields import Field, Size
from shrinkpack.loading.common.devices import CPU
from shrinkpack.loading.rows.mapped import MappedSplit

_PROBED_SIZE = 256, 256  # Where the rows differ in size, a function is tried on a picture of this size.
_OF_ANOTHER_FORM = TypeError, AttributeError, ValueError  # Code raises these for a tensor in place of a Pillow image.
_OF_BOXES = ("boxes", "box_labels", "box_ignored", "keypoints")

Sample = dict[str, Any]
Fields = Mapping[str, Field]


class SampleTransforms:
    """Apply a dataset's `transforms` and then its `transform`, to Pillow images with `pil`."""

    def __init__(self, transforms: Any, transform: Any, mapped: MappedSplit, *, pil: bool) -> None:
        self._transforms, self._transform = transforms, transform
        self._main, self._manifest = mapped.split.main, mapped.manifest
        given = [each for each in (transforms, transform) if each is not None]
        self._compose = None
        if any(map(needs_translation, given)):
            steps = [_for_one_sample(each, mapped.split.fields) for each in given]
            self._compose = as_dataset_pipeline(steps, pil=pil)
        # A callable is tried with each of these sets of fields as Pillow images, and keeps the first that it needs.
        fields = mapped.split.fields
        images = {name for name, f in fields.items() if f.is_image and has_pillow_mode(f.dtype, f.channels)}
        self._forms = [images] if pil else [set(), images]
        if any(map(_misreads_tensors, given)):
            self._forms.reverse()
        masks = {name for name, field in fields.items() if field.is_mask}
        if images and masks and transforms is not None and not holds_v2(transforms):
            self._forms.append(images | masks)
        self._shows_last_error = _converts_from_pillow(given)

    def __call__(self, sample: Sample, fields: Fields) -> Sample:
        if self._compose:
            return sample | self._run(self._compose, sample, fields)
        errors: list[Exception] = []
        for form in self._forms:
            try:
                result = self._call(sample, fields, form)
            except _OF_ANOTHER_FORM as error:
                errors.append(error)
                continue
            self._forms = [form] if form else self._forms
            return result
        raise errors[-1 if self._shows_last_error else 0]

    def _call(self, sample: Sample, fields: Fields, as_images: set[str]) -> Sample:
        sample = {name: _as_image(x, fields[name]) if name in as_images else x for name, x in sample.items()}
        if self._transforms is not None:
            sample |= _transformed_together(sample, fields, self._transforms)
        if self._transform is not None:
            sample[self._main] = self._transform(sample[self._main])
        return sample

    def _run(self, compose: Compose, sample: Sample, fields: Fields) -> Sample:
        """Images keep their dtype, unless the pipeline makes floats of them."""
        own = {name: field for name, field in fields.items() if field.is_decoded}
        spec = BatchSpec(own, 1, CPU, ignore_index=self._manifest.ignore_index, boxes=self._boxes(sample, fields))
        result = compose.run(Samples.of({name: [sample[name]] for name in own}, spec), torch.default_generator)

        def finished(view: Samples, name: str) -> Tensor:
            (x,) = view.block[name]
            if own[name].is_mask:
                return x.long()
            if (view.spec.scaled or compose.normalizes) and not x.is_complex():
                return as_float(x, own[name].white)
            return as_stored(x, sample[name].dtype, own[name].white)

        views = result.views
        changed = {name: finished(views[0], name) for name in own if name != spec.main}
        changed[spec.main] = filled(result.layout, (finished(view, spec.main) for view in views), itemgetter(0))
        if (boxes := result.spec.boxes) is not None:
            changed |= {name: torch.tensor(boxes.by_field[name]) for name in _OF_BOXES if name in sample}
        return changed

    def _boxes(self, sample: Sample, fields: Fields) -> Boxes | None:
        if not (self._manifest.boxes and _has_boxes(fields)):
            return None
        corners, labels, ignored = (sample[name].numpy() for name in _OF_BOXES[:3])
        keypoints = sample["keypoints"].numpy() if "keypoints" in sample else np.zeros((len(labels), 0, 3))
        owners, flip_idx = np.zeros(len(labels), np.int64), self._manifest.boxes.whole_flip_idx
        return Boxes(owners, corners, labels, ignored, keypoints, np.eye(3)[None], flip_idx)


def _for_one_sample(transform: Any, fields: Fields) -> object:
    """Leave a pipeline of Albumentations to the library, whose own code is quicker on a single sample.

    Keypoints must be looked at after each step, and a Lambda that puts the channels first makes it misplace boxes.
    """
    if not is_from_albumentations(transform):
        return transform
    has_lambda = any(name_of(each) == "Lambda" for each in within(transform))
    needs_steps = _has_boxes(fields) and ("keypoints" in fields or has_lambda)
    return from_albumentations(transform, by_library=not needs_steps)


def as_dataset_pipeline(transform: object, *, pil: bool) -> Compose:
    """Return a dataset's transform as a Compose, whose functions get what the dataset would give them."""
    return for_one_image(transform, pil=pil or _converts_from_pillow(transform))


def check_for_pillow(fields: Fields) -> None:
    for name, field in fields.items():
        if field.has_values and not (field.is_image and has_pillow_mode(field.dtype, field.channels)):
            raise UsageError(f"Pillow has no image of {field.dtype} {field.shape}, as '{name}' is. Leave out pil=True.")


def check_transform(argument: str, transform: Any, mapped: MappedSplit, *, pil: bool) -> None:
    """Refuse a transform that cannot be right. `argument` is transform, target_transform or transforms."""
    fields = mapped.split.fields
    partners = [name for name, field in fields.items() if field.has_size and name != "image"]
    if _has_boxes(fields):
        partners.append("boxes")
    if argument == "target_transform":
        if partners and "label" not in fields:
            raise UsageError(
                f"target_transform= gets the label, and split '{mapped.name}' has none, so {some(partners)} would "
                "stay unchanged. Pass a function of the whole sample as transforms=."
            )
    elif needs_translation(transform):
        as_dataset_pipeline(transform, pil=pil)
    elif argument == "transforms":
        _refuse_flipping_keypoints(transform, mapped)
    elif partners and fields["image"].has_size:
        image = fields["image"] if fields["image"].numel else fields["image"].resized(_PROBED_SIZE)
        form = Form.PILLOW if pil else Form.UNCONVERTED if _converts_from_pillow(transform) else Form.STORED
        only_pairs = all(fields[name].has_values for name in partners)
        if ImageStep([transform], form).moves_pixels(BatchSpec({"image": image}, 1, CPU), may_resize=only_pairs):
            raise UsageError(
                f"transform= gets the image alone and moves its pixels, so {some(partners)} would no longer line up. "
                "Pass torchvision's v2 transforms as transforms=, which moves them all together."
            )


def _refuse_flipping_keypoints(transform: Any, mapped: MappedSplit) -> None:
    spec = mapped.manifest.boxes
    flips = [name for name in map(name_of, held_by(transform)) if name.endswith("Flip")]
    if flips and spec and len(spec.keypoints) > 1 and spec.flip_idx != tuple(range(len(spec.keypoints))):
        raise UsageError(
            f"torchvision's {flips[0]} does not swap left and right keypoints. Leave it out, or give it to a "
            "Loader as augment=, which does."
        )


def _converts_from_pillow(transform: object) -> bool:
    """Say whether a pipeline holds a conversion that takes no tensor, and so was written for Pillow images."""
    if isinstance(transform, list | tuple):
        return any(map(_converts_from_pillow, transform))
    names = map(name_of, held_by(transform))
    return any(name in ("ToTensor", "PILToTensor") for name in names) or _misreads_tensors(transform)


def _misreads_tensors(transform: object) -> bool:
    return not needs_translation(transform) and needs_channels_last(transform)


def _as_image(x: Tensor, field: Field) -> Any:
    if field.is_mask:
        x = x[None].to(torch.uint8 if 0 <= x.min() <= x.max() <= 255 else torch.int32)
    return as_pillow(x.numpy())


def _has_boxes(fields: Fields) -> bool:
    return "boxes" in fields and fields["boxes"].is_of_boxes


def _transformed_together(sample: Sample, fields: Fields, transforms: Callable[..., Any]) -> Sample:
    """Call `transforms` with the image, then a dict of the boxes if there are any, and then the mask and the pairs."""
    names = [name for name, field in fields.items() if field.is_decoded]
    parts = [_wrapped(sample[name], fields[name]) for name in names]
    if _has_boxes(fields):
        size = _size(sample["image"])
        parts.insert(1, as_target(sample["boxes"], sample["box_labels"], sample.get("keypoints"), size))
    results = list(transforms(*parts)) if len(parts) > 1 else [transforms(*parts)]
    changed = _from_target(results.pop(1), sample, _size(results[0])) if _has_boxes(fields) else {}
    changed |= zip(names, results, strict=True)
    return {name: x.as_subclass(Tensor) if isinstance(x, Tensor) else x for name, x in changed.items()}


def _wrapped(x: Any, field: Field) -> Any:
    """torchvision's v2 transforms tell the parts of a sample apart by their types."""
    kinds = import_module("torchvision.tv_tensors")
    return (kinds.Mask if field.is_mask else kinds.Image)(x) if field.has_size and isinstance(x, Tensor) else x


def _size(image: Any) -> Size:
    return (image.shape[-2], image.shape[-1]) if isinstance(image, Tensor) else (image.height, image.width)


def _from_target(target: dict[str, Any], sample: Sample, size: Size) -> Sample:
    kept = kept_boxes(target, len(sample["boxes"]))
    parts = {"boxes": target["boxes"], "box_labels": target["labels"], "box_ignored": sample["box_ignored"][kept]}
    if "keypoints" in sample:
        places = kept_keypoints(target, kept)
        is_inside = ((places >= 0) & (places <= places.new_tensor(size[::-1]))).all(2, keepdim=True)
        seen = sample["keypoints"][kept, :, 2:] * is_inside
        parts["keypoints"] = torch.cat([places * (seen > 0), seen], 2)
    return parts
