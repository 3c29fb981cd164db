"""These transforms choose, for each sample, which steps it gets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Generator

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, Block, Step
from shrinkpack.augment.compose import Compose
from shrinkpack.augment.ops.reframe import Choosing, DifferentSizesError
from shrinkpack.augment.pixels import as_float, one_hot, pick
from shrinkpack.augment.samples import Samples
from shrinkpack.augment.transform import Apply, Operation, Operations, Transform
from shrinkpack.boxes import Boxes
from shrinkpack.errors import UsageError
from shrinkpack.fields import Size


@dataclass(frozen=True)
class Branches(Operation):
    """Run every branch on the whole block and keep one result for each sample, so that no shape depends on the draw."""

    transform: "Branching"
    branches: tuple[Operations, ...]

    def walk(self) -> Iterator[Operation]:
        yield self
        for branch in self.branches:
            yield from branch.walk()

    @cached_property
    def boxes(self) -> Boxes | None:
        each = [boxes for branch in self.branches if (boxes := branch.carried(self.batch).boxes) is not None]
        if not each:
            return None
        choice = self.params["choice"].numpy()
        return Boxes.end_to_end(each).of_samples(choice * len(choice) + np.arange(len(choice)))

    def __call__(self, block: Block, start: int) -> Block:
        batch, merge = self.batch, self.transform.merge
        choice = self.on_device["choice"][start : start + len(block[batch.main])]
        results = [branch({name: x.clone() for name, x in block.items()}, start) for branch in self.branches[:-1]]
        results.append(self.branches[-1](block, start))
        return block | {name: merge([r[name] for r in results], choice, name, batch) for name in batch.fields}


class Branching(Choosing):
    """Give each sample one of several pipelines."""

    _branches: list[Compose]
    _weights: Sequence[float]

    @property
    def is_slow(self) -> bool:
        return any(branch.is_slow for branch in self._branches)

    def alternatives(self) -> list[tuple[float, list[Transform]]]:
        return [(weight, branch.transforms) for weight, branch in zip(self._weights, self._branches, strict=True)]

    def walk(self) -> Iterator[Transform]:
        yield self
        for branch in self._branches:
            yield from branch.walk()

    def output_size(self, size: Size) -> Size | None:
        if self.is_slow:
            return None
        sizes = {branch.output_size(size) for branch in self._branches} - {None}
        if len(sizes) > 1:
            raise self._unequal(sizes)
        return sizes.pop() if sizes else None

    def inner_sizes(self, size: Size) -> Iterator[Size]:
        return (each for branch in self._branches for each in branch.inner_sizes(size))

    def after(self, batch: BatchSpec) -> BatchSpec:
        batches = [branch.after(batch) for branch in self._branches]
        if len(shapes := {each.fields[batch.main].shape for each in batches}) > 1:
            raise self._unequal(shapes)
        return replace(batches[0], scaled=any(s.scaled for s in batches), normalized=any(s.normalized for s in batches))

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        choices = self.choices(count, generator)
        branches = tuple(branch.prepare(count, batch, generator) for branch in self._branches)
        return Branches(self, {"choice": torch.from_numpy(choices)}, batch, branches)

    def run(self, samples: Samples, generator: Generator, apply: Apply | None = None) -> Samples:
        """A slow branch runs only on the samples that have chosen it."""
        if not self.is_slow:
            return super().run(samples, generator, apply)
        choices = self.choices(len(samples), generator)
        parts = [
            branch.run(samples.only(chosen), generator, apply)
            for number, branch in enumerate(self._branches)
            if len(chosen := np.flatnonzero(choices == number))
        ]
        return Samples.joined(parts).only(np.argsort(np.argsort(choices, kind="stable")))

    def merge(self, options: list[torch.Tensor], choice: torch.Tensor, name: str, batch: BatchSpec) -> torch.Tensor:
        floats = [x for x in options if x.is_floating_point()]
        if floats and batch.fields[name].is_label:
            options = [x if x.is_floating_point() else one_hot(x, floats[0].shape[-1]) for x in options]
        elif floats:
            options = [as_float(x, batch.white(name)) for x in options]
        if len(shapes := {tuple(x.shape[1:]) for x in options}) > 1:
            raise self._unequal(shapes)
        return pick(options, choice)

    def _unequal(self, shapes: set[Size | None] | set[tuple[int, ...]]) -> UsageError:
        shown = " and ".join(sorted("x".join(map(str, shape or ())) for shape in shapes))
        return DifferentSizesError.of(
            self,
            f"it would give samples of {shown}, which cannot share a batch. Move what changes the shape outside it.",
        )


class RandomApply(Branching):
    """Give each sample all of some transforms, or none.

    Args:
        transforms: Anything that `Compose` takes.
        p: The chance that a sample gets them.
    """

    def __init__(self, transforms: object, p: float = 0.5) -> None:
        chosen = Compose(transforms)
        self.transforms = chosen.transforms
        self.p = Check(self).probability(p)
        self._branches = [chosen, Compose([])]
        self._weights = (self.p, 1 - self.p)


class RandomChoice(Branching):
    """Give each sample one of some transforms.

    Args:
        transforms: A list of alternatives, each of which is anything that `Compose` takes.
        p: A weight for each. The default is equal chances.
    """

    def __init__(self, transforms: Sequence[object], p: Sequence[float] | None = None) -> None:
        check = Check(self)
        if not isinstance(transforms, list | tuple) or not transforms:
            check.refuse("transforms", "a list of transforms", transforms)
        self._branches = [Compose(transform) for transform in transforms]
        self.transforms = [b.transforms[0] if len(b.transforms) == 1 else b for b in self._branches]
        self.p = None if p is None else check.numbers("p", p, (len(transforms),), 0)
        self._weights = self.p or (1,) * len(transforms)
        if not sum(self._weights):
            check.refuse("p", "above 0 for at least one transform", p)
