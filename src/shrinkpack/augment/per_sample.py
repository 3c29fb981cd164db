"""Running any torchvision or Pillow transform on one image at a time. Only baking can afford it."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from shrinkpack.augment.custom import Opaque, name_of, seeded
from shrinkpack.augment.draws import seeds
from shrinkpack.augment.pixels import as_float, as_stored
from shrinkpack.augment.scene import Block, Params, Scene
from shrinkpack.errors import UsageError, some

# Mask ids are raised by this much, so that whatever fill torchvision adds can be told from them.
_MASK_OFFSET = 2**17


def is_pillow_filter(item: object) -> bool:
    return any(
        base.__module__ == "PIL.ImageFilter" for base in (item if isinstance(item, type) else type(item)).__mro__
    )


class PerSample(Opaque):
    """Passes each sample through a chain of callables, as a Pillow image wherever Pillow has a mode for it."""

    def __init__(self, chain: Sequence[Any]) -> None:
        self.chain = list(chain)

    def __repr__(self) -> str:
        return ", ".join(map(name_of, self.chain))

    def after(self, scene: Scene) -> Scene:
        partners = [name for name in scene.aligned if name != scene.main]
        for link in self.chain:
            if partners and not any(".transforms.v2" in base.__module__ for base in type(link).__mro__):
                raise UsageError(
                    f"{name_of(link)} takes one image, so {some(partners)} could not be kept in line with it. "
                    "Use shrinkpack's transforms or those of torchvision.transforms.v2."
                )
        return scene

    def draw(self, count: int, scene: Scene, generator: Generator) -> Params:
        return {"seed": torch.tensor(seeds(count, generator), device="cpu")}

    def apply(self, block: Block, params: Params, scene: Scene) -> Block:
        names = scene.aligned if scene.main in scene.aligned else [scene.main]
        samples = []
        for row, seed in enumerate(params["seed"].tolist()):
            with seeded(seed, scene.device):
                parts = self._run([_hand_over(block[name][row], scene, name) for name in names])
            samples.append([self._take_back(part, scene, name) for part, name in zip(parts, names, strict=True)])
        if len(shapes := {tuple(sample[0].shape) for sample in samples}) > 1:
            raise UsageError(f"{self!r} gave samples of shapes {some(sorted(shapes))}. End it with a fixed size.")
        return block | {name: torch.stack([sample[i] for sample in samples]) for i, name in enumerate(names)}

    def _run(self, parts: list[Any]) -> list[Any]:
        for link in self.chain:
            if len(parts) > 1:
                parts = list(link(*parts))
            else:
                parts = [parts[0].filter(link) if is_pillow_filter(link) else link(parts[0])]
        return parts

    def _take_back(self, result: Any, scene: Scene, name: str) -> Tensor:
        field = scene.fields[name]
        if isinstance(result, Tensor):
            x = result.as_subclass(Tensor)
        elif hasattr(result, "__array_interface__"):
            if getattr(result, "mode", None) in ("1", "P"):  # which hold bits and indices, not levels
                result = result.convert("L" if field.shape[0] == 1 else "RGB")
            x = torch.from_numpy(np.array(result))
            x = x.permute(2, 0, 1) if field.kind == "image" and x.ndim == 3 else x
        else:
            raise UsageError(f"{self!r} returned {type(result).__name__}. It must return one image, array or tensor.")
        if field.kind == "mask":
            return torch.where(x >= _MASK_OFFSET // 2, x - _MASK_OFFSET, scene.ignore_index)
        if field.kind == "image" and x.ndim == 2:
            x = x[None]
        return as_float(x, 255 if x.dtype == torch.uint8 and field.kind == "image" else scene.white(name))


def _hand_over(x: Tensor, scene: Scene, name: str) -> Any:
    field = scene.fields[name]
    if field.kind == "mask":
        # Only reached with v2 transforms, whose owner has imported torchvision already.
        return import_module("torchvision.tv_tensors").Mask(x.long() + _MASK_OFFSET)
    if scene.scaled:
        return as_float(x, scene.white(name))
    x = as_stored(x, getattr(torch, field.dtype), scene.white(name))
    has_mode = len(x) <= 4 if field.dtype == "uint8" else len(x) == 1 and field.dtype in ("uint16", "float32")
    if field.kind == "image" and has_mode:
        return import_module("PIL.Image").fromarray(x.permute(1, 2, 0).squeeze(2).contiguous().numpy())
    return import_module("torchvision.tv_tensors").Image(x) if len(scene.aligned) > 1 else x
