"""Refusing the transforms of a PackDataset that would leave a sample's targets wrong."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shrinkpack.augment import as_compose
from shrinkpack.augment.pixels import as_pillow, as_stored, has_pillow_mode
from shrinkpack.augment.slow.probing import moves_pixels
from shrinkpack.augment.slow.seeding import seeded
from shrinkpack.augment.slow.step import name_of
from shrinkpack.errors import UsageError, some
from shrinkpack.fields import Field
from shrinkpack.loading.common.devices import CPU
from shrinkpack.loading.rows.mapped import MappedSplit

_PROBED_SIZE = 256, 256  # where the rows differ in size


def check_for_pillow(fields: Mapping[str, Field]) -> None:
    for name, field in fields.items():
        if field.has_values and not (field.is_image and has_pillow_mode(field.dtype, field.channels)):
            raise UsageError(f"Pillow has no image of {field.dtype} {field.shape}, as '{name}' is. Leave out pil=True.")


def check_transform(argument: str, transform: Callable[..., Any], mapped: MappedSplit, *, pil: bool) -> None:
    """`argument` is transform, target_transform or transforms."""
    fields = mapped.split.fields
    partners = [name for name, field in fields.items() if field.has_size and name != "image"]
    if "boxes" in fields and fields["boxes"].is_of_boxes:
        partners.append("boxes")
    if argument == "target_transform" and partners and "label" not in fields:
        raise UsageError(
            f"target_transform= gets the label, and split '{mapped.name}' has none, so {some(partners)} would stay "
            "unchanged. Pass a function of the whole sample as transforms=."
        )
    if argument == "transform" and partners and fields[mapped.split.main].has_size:
        only_pairs = all(fields[name].has_values for name in partners)
        if _moves(transform, fields["image"], pil=pil, may_resize=only_pairs):
            raise UsageError(
                f"transform= gets the image alone and moves its pixels, so {some(partners)} would no longer line up. "
                "Pass torchvision's v2 transforms as transforms=, which moves them all together."
            )
    if argument == "transforms" and (spec := mapped.manifest.boxes) and len(spec.keypoints) > 1:
        flips = [name for name in map(name_of, _within(transform)) if name.endswith("Flip")]
        if flips and spec.flip_idx != tuple(range(len(spec.keypoints))):
            raise UsageError(
                f"torchvision's {flips[0]} does not swap left and right keypoints. Leave it out, or give it to a "
                "Loader as augment=, which does."
            )


def _within(transform: object) -> Iterator[object]:
    """Yield a transform and all those inside it, but for those that never run."""
    if getattr(transform, "p", 1) != 0:
        yield transform
        for inner in getattr(transform, "transforms", ()):
            yield from _within(inner)


def _moves(transform: Callable[..., Any], field: Field, *, pil: bool, may_resize: bool) -> bool:
    """Known transforms say so themselves, however seldom they run. The others are tried."""
    known = []
    for each in _within(transform):
        with suppress(UsageError):
            known += [] if hasattr(each, "transforms") else list(as_compose(each).walk())
    if any(step.moves and not (step.resizes or step.crops) for step in known):  # those two may change nothing
        return True

    def run(picture: Tensor, seed: int) -> Tensor:
        dtype = getattr(torch, field.dtype)
        stored = as_stored(picture, dtype, field.white if field.white > 1 or dtype.is_floating_point else 100)
        with seeded(seed, CPU):
            result = transform(as_pillow(stored.numpy()) if pil else stored)
        if isinstance(result, Tensor):
            return result.as_subclass(Tensor)
        values = torch.from_numpy(np.array(result, np.float32))
        is_channels_last = values.ndim == 3 and values.shape[2] <= 4 < values.shape[0]
        return values.permute(2, 0, 1) if is_channels_last else values

    shape = field.shape if field.numel else field.resized(_PROBED_SIZE).shape
    return moves_pixels(run, shape, CPU, may_resize=may_resize)
