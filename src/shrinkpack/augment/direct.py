"""Calling a transform on any batch, with no pack."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Generator, Tensor

from shrinkpack.augment.pixels import as_float, as_stored
from shrinkpack.augment.plan import Plan
from shrinkpack.augment.scene import Scene
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field, Kind

if TYPE_CHECKING:
    from shrinkpack.augment.transform import Transform


def call(
    transform: "Transform", images: Tensor, others: tuple[Any, ...], generator: Generator | None, ignore_index: int
) -> Any:
    """The arguments transformed, in their order and dtypes: a tensor for one, and a tuple for several."""
    if not isinstance(images, Tensor) or images.ndim not in (3, 4):
        found = f"shape {tuple(images.shape)}" if isinstance(images, Tensor) else type(images).__name__
        raise transform.refusal(f"it takes a tensor of N x C x H x W, or C x H x W for one image, not {found}.")
    single = images.ndim == 3
    given = {"image": images} | {f"argument {index}": other for index, other in enumerate(others, 2)}
    tensors = {name: x for name, x in given.items() if isinstance(x, Tensor)}
    block = {name: (x[None] if single else x).as_subclass(Tensor) for name, x in tensors.items()}
    count = len(block["image"])
    fields = {}
    for name, x in block.items():
        if x.shape[:1] != (count,):
            raise UsageError(f"There are {count} images, but {name} has shape {tuple(x.shape)}. Give a row for each.")
        if x.requires_grad and torch.is_grad_enabled():
            raise transform.refusal(f"{name} requires a gradient, and none passes through. Detach it first.")
        kind = "image" if name == "image" else _kind(x, type(tensors[name]).__name__)
        fields[name] = Field(kind, str(x.dtype).removeprefix("torch."), tuple(x.shape[1:]))
    if count:
        scene = Scene(fields, count, images.device, ignore_index=ignore_index)
        scaled = transform.after(scene).scaled
        plan = Plan(transform.prepare(count, scene, generator or torch.default_generator), scene)
        copies = {name: x.clone(memory_format=torch.contiguous_format) for name, x in block.items()}
        for name, x in plan.apply(copies, 0).items():
            dtype = block[name].dtype
            if fields[name].kind in ("image", "array"):
                floats = scaled and not dtype.is_floating_point
                x = as_float(x, scene.white(name)) if floats else as_stored(x, dtype, scene.white(name))
            given[name] = x[0] if single else x
    return tuple(given.values()) if others else given["image"]


def _kind(x: Tensor, class_name: str) -> Kind:
    if x.ndim < 3:
        return "label"
    if x.is_floating_point():
        return "image" if x.ndim == 4 else "array"
    pixels = x.ndim == 4 and x.dtype in (torch.uint8, torch.uint16) and class_name != "Mask"
    return "image" if pixels else "mask"
