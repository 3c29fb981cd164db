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


class OnBatch(Opaque):
    """Call a function on each batch of the main field, as floats."""

    _stays_in_place = False  # It has been tried, and moves no pixel.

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
                "It must return a tensor with one row for each sample."
            )
        # Integers would be taken for stored levels, and scaled again.
        return result if result.is_floating_point() or result.is_complex() else result.float()
