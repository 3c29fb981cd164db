"""A user's own callable as a step of a pipeline."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from shrinkpack.augment.draws import seeds
from shrinkpack.augment.operations import Operation
from shrinkpack.augment.pixels import as_float
from shrinkpack.augment.scene import Block, Params, Scene, Size, Step
from shrinkpack.augment.transform import Transform
from shrinkpack.errors import ShrinkpackWarning, UsageError, some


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
        np.random.seed([seed, 1])  # with the bare seed, numpy would repeat torch's stream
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

    def prepare(self, count: int, scene: Scene, generator: Generator) -> Step:
        return Operation(self, self.draw(count, scene, generator), scene)  # its seeds are needed on the host


class OnBatch(Opaque):
    """Calls a function on each batch of the main field, as floats."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        self.function = function

    def __repr__(self) -> str:
        return name_of(self.function)

    def draw(self, count: int, scene: Scene, generator: Generator) -> Params:
        if partners := [name for name in scene.aligned if name != scene.main]:
            warnings.warn(
                f"The callable {self!r} gets '{scene.main}' alone. If it moves pixels, {some(partners)} will no "
                "longer line up: use shrinkpack's transforms for geometry.",
                ShrinkpackWarning,
                stacklevel=2,
            )
        batch_seeds = torch.tensor(seeds(-(-count // scene.batch_size), generator), device="cpu")
        return {"seed": batch_seeds[torch.arange(count, device="cpu") // scene.batch_size]}

    def apply(self, block: Block, params: Params, scene: Scene) -> Block:
        x = block[scene.main]
        batches = (x if x.is_complex() else as_float(x, scene.white(scene.main))).split(scene.batch_size)
        results = list(map(self._call, batches, params["seed"][:: scene.batch_size].tolist()))
        if len({result.shape[1:] for result in results}) > 1:
            raise UsageError(f"The callable {self!r} must return samples of the same shape for every batch.")
        return {**block, scene.main: torch.cat(results)}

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
