"""A function of the user's that takes a whole batch is one step of a pipeline."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Block, Params
from shrinkpack.augment.draws import seeds
from shrinkpack.augment.pixels import as_float
from shrinkpack.augment.slow.probing import moves_pixels
from shrinkpack.augment.slow.seeding import seeded
from shrinkpack.augment.slow.step import name_of
from shrinkpack.augment.transform import Opaque, Transform
from shrinkpack.errors import UsageError, some
from shrinkpack.fields import Size


class OnBatch(Opaque):
    """Call a function on each batch of the main field, as floats."""

    _stays_in_place = False  # It has been tried, and moves no pixel.

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OnBatch) and other.function == self.function

    __hash__ = Transform.__hash__

    def __repr__(self) -> str:
        return name_of(self.function)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        if batch.partners and batch.main in batch.aligned:
            self._refuse_moving(batch)
        batch_seeds = torch.tensor(seeds(-(-count // batch.batch_size), generator), device="cpu")
        return {"seed": batch_seeds[torch.arange(count, device="cpu") // batch.batch_size]}

    def upload(self, params: Params, device: torch.device) -> Params:
        return params  # Its seeds are needed on the host.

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
                "It must return a tensor with one row for each sample. For several views of each, use views=."
            )
        # Integers would be taken for stored levels, and scaled again.
        return result if result.is_floating_point() or result.is_complex() else result.float()


class MixesBatch(OnBatch):
    """Call a function with the images of each batch, as floats, and with their labels. It returns both."""

    mixes = True

    def output_size(self, size: Size) -> Size:  # type: ignore[override]
        return size

    def after(self, batch: BatchSpec) -> BatchSpec:
        if batch.partners:
            raise UsageError(
                f"{self!r} mixes only images and labels, so {some(batch.partners)} would no longer line up. "
                "Use shrinkpack's MixUp or CutMix."
            )
        if not any(field.is_label for field in batch.fields.values()):
            raise UsageError(f"{self!r} needs a batch with its labels. Give it to a Loader of a pack that has labels.")
        return batch

    def apply(self, block: Block, params: Params, batch: BatchSpec) -> Block:
        name = next(name for name, field in batch.fields.items() if field.is_label)
        images = as_float(block[batch.main], batch.white(batch.main)).split(batch.batch_size)
        labels = batch.fields[name].collate(block[name]).split(batch.batch_size)
        results = []
        for x, y, seed in zip(images, labels, params["seed"][:: batch.batch_size].tolist(), strict=True):
            with seeded(seed, x.device):
                result = self.function(x, y)
            if not (isinstance(result, list | tuple) and [type(part) for part in result] == [Tensor, Tensor]):
                raise UsageError(f"{self!r} got images and labels, and must return just those two tensors.")
            results.append(result)
        mixed_images, mixed_labels = map(torch.cat, zip(*results, strict=True))
        return {**block, batch.main: mixed_images, name: mixed_labels}
