"""Foreign code as a step of a pipeline: on each batch or, which only baking can afford, on each sample."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Block, Params
from shrinkpack.augment.draws import seeds
from shrinkpack.augment.pixels import as_float, as_pillow, as_stored, has_pillow_mode
from shrinkpack.augment.probing import moves_pixels
from shrinkpack.augment.transform import Transform
from shrinkpack.errors import UsageError, some
from shrinkpack.fields import Size

# Mask ids are raised by this much, so that whatever fill torchvision adds can be told from them.
_MASK_OFFSET = 2**17


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, and put them back afterwards: foreign code then repeats, and leaves no trace."""
    generators = [torch.default_generator]
    if device.type == "cuda" and torch.cuda.default_generators:
        index = torch.cuda.current_device() if device.index is None else device.index
        generators.append(torch.cuda.default_generators[index])
    elif device.type == "mps":
        generators.append(torch.mps._get_default_mps_generator())
    states = [generator.get_state() for generator in generators]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        for generator in generators:
            generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed([seed % 2**32, 1])  # with the bare seed, numpy would repeat torch's stream
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class Opaque(Transform):
    """Runs foreign code, so it has no SPEC, and the shape of its result is unknown until it has run."""

    def output_size(self, size: Size) -> None:
        return None

    def upload(self, params: Params, device: torch.device) -> Params:
        return params  # its seeds are needed on the host


class OnBatch(Opaque):
    """Calls a function on each batch of the main field, as floats."""

    _stays_in_place = False  # it has been tried, and moves no pixel

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        self.function = function

    def __eq__(self, other: object) -> bool:
        return type(other) is OnBatch and other.function == self.function

    __hash__ = Transform.__hash__

    def __repr__(self) -> str:
        return name_of(self.function)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        if batch.partners and batch.main in batch.aligned:
            self._refuse_moving(batch)
        batch_seeds = torch.tensor(seeds(-(-count // batch.batch_size), generator), device="cpu")
        return {"seed": batch_seeds[torch.arange(count, device="cpu") // batch.batch_size]}

    def apply(self, block: Block, params: Params, batch: BatchSpec) -> Block:
        x = block[batch.main]
        batches = (x if x.is_complex() else as_float(x, batch.white(batch.main))).split(batch.batch_size)
        results = list(map(self._call, batches, params["seed"][:: batch.batch_size].tolist()))
        if len({result.shape[1:] for result in results}) > 1:
            raise UsageError(f"The callable {self!r} must return samples of the same shape for every batch.")
        if batch.boxes is not None and results[0].shape[-2:] != x.shape[-2:]:
            raise UsageError(
                f"The callable {self!r} changes the size, which boxes cannot follow. Use Resize or a crop."
            )
        return {**block, batch.main: torch.cat(results)}

    def _refuse_moving(self, batch: BatchSpec) -> None:
        if self._stays_in_place:
            return
        # Only a pair may differ in size, as it does in super-resolution.
        may_resize = batch.boxes is None and all(batch.fields[name].has_values for name in batch.aligned)
        shape = 1, *batch.fields[batch.main].shape
        if moves_pixels(self._call, shape, batch.device, may_resize=may_resize):
            raise UsageError(
                f"The callable {self!r} gets '{batch.main}' alone and moves its pixels, so {some(batch.partners)} "
                "would no longer line up. Use shrinkpack's transforms for geometry."
            )
        self._stays_in_place = True

    def _call(self, batch: Tensor, seed: int) -> Tensor:
        with seeded(seed, batch.device):
            result = self.function(batch)
        if not isinstance(result, Tensor) or result.shape[:1] != batch.shape[:1]:
            found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
            raise UsageError(
                f"The callable {self!r} got a batch of shape {tuple(batch.shape)} and returned {found}. "
                "It must return a tensor with one row for each sample."
            )
        # Integers would be taken for stored levels, and scaled again.
        return result if result.is_floating_point() or result.is_complex() else result.float()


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

    def after(self, batch: BatchSpec) -> BatchSpec:
        for link in self.chain:
            if batch.partners and not any(".transforms.v2" in base.__module__ for base in type(link).__mro__):
                raise UsageError(
                    f"{name_of(link)} takes one image, so {some(batch.partners)} could not be kept in line with it. "
                    "Use shrinkpack's transforms or those of torchvision.transforms.v2."
                )
        return batch

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        return {"seed": torch.tensor(seeds(count, generator), device="cpu")}

    def apply(self, block: Block, params: Params, batch: BatchSpec) -> Block:
        names = batch.aligned if batch.main in batch.aligned else [batch.main]
        samples = []
        for row, seed in enumerate(params["seed"].tolist()):
            with seeded(seed, batch.device):
                parts = self._run([_hand_over(block[name][row], batch, name) for name in names])
            samples.append([self._take_back(part, batch, name) for part, name in zip(parts, names, strict=True)])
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

    def _take_back(self, result: Any, batch: BatchSpec, name: str) -> Tensor:
        field = batch.fields[name]
        if isinstance(result, Tensor):
            x = result.as_subclass(Tensor)
        elif hasattr(result, "__array_interface__"):
            if getattr(result, "mode", None) in ("1", "P"):  # which hold bits and indices, not levels
                result = result.convert("L" if field.channels == 1 else "RGB")
            x = torch.from_numpy(np.array(result))
            x = x.permute(2, 0, 1) if field.is_image and x.ndim == 3 else x
        else:
            raise UsageError(f"{self!r} returned {type(result).__name__}. It must return one image, array or tensor.")
        if field.is_mask:
            return torch.where(x >= _MASK_OFFSET // 2, x - _MASK_OFFSET, batch.ignore_index)
        if field.is_image and x.ndim == 2:
            x = x[None]
        return as_float(x, 255 if x.dtype == torch.uint8 and field.is_image else batch.white(name))


def _hand_over(x: Tensor, batch: BatchSpec, name: str) -> Any:
    field = batch.fields[name]
    if field.is_mask:
        # Only reached with v2 transforms, whose owner has imported torchvision already.
        return import_module("torchvision.tv_tensors").Mask(x.long() + _MASK_OFFSET)
    if batch.scaled:
        return as_float(x, batch.white(name))
    x = as_stored(x, getattr(torch, field.dtype), batch.white(name))
    if field.is_image and has_pillow_mode(field.dtype, len(x)):
        return as_pillow(x.numpy())
    return import_module("torchvision.tv_tensors").Image(x) if len(batch.aligned) > 1 else x
