"""A worker takes one batch from its stored rows to the end of the last slow step.

The batched steps on the way run in the CPU kernel. What a batch gets depends on its seed alone, not on the worker.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from shrinkpack.augment import Compose
from shrinkpack.augment.batch_spec import BatchSpec, Block
from shrinkpack.augment.compose import runs_apart, steps_to_one_size
from shrinkpack.augment.crops import ResizedCrop
from shrinkpack.augment.draws import seeds
from shrinkpack.augment.grouping import ends_with_any_size
from shrinkpack.augment.layouts import Layout
from shrinkpack.augment.pixels import holds
from shrinkpack.augment.samples import Samples
from shrinkpack.augment.transform import Augmentation, Opaque, Transform
from shrinkpack.encoded import DamagedRowError, EncodedRows
from shrinkpack.fields import Field, Size
from shrinkpack.loading.backends.backend import Target
from shrinkpack.loading.backends.cpu import CpuBackend
from shrinkpack.loading.backends.outputs import can_read
from shrinkpack.loading.casting import Cast
from shrinkpack.loading.common.devices import CPU
from shrinkpack.loading.common.draws import Draw, DrawnView, Span
from shrinkpack.loading.common.torch_threads import one_thread
from shrinkpack.loading.decode.cropping import ThreadMemory, ViewCrops
from shrinkpack.loading.rows.source import Read, Tensors

Arrays = Mapping[str, NDArray[Any]]


class ViewToMake(NamedTuple):
    spec: BatchSpec
    crops: list[ResizedCrop]  # These bring encoded rows to one size, if the pipeline starts with such crops.
    seed: int


class StoredBatch(NamedTuple):
    """`sizes` has the height and the width of each sample, if they are encoded."""

    rows: Mapping[str, NDArray[Any] | EncodedRows]
    sizes: list[list[int]]
    bucket: Size | None
    views: Sequence[ViewToMake]


class Piece(NamedTuple):
    """These are samples of one shape, which have taken the first `done` steps of their view."""

    arrays: Arrays
    spec: BatchSpec
    done: int
    seed: int  # The remaining steps draw from this.


class Finished(NamedTuple):
    """Each view is one piece, or a piece for each sample if they keep sizes of their own.

    There is a layout for each view that was asked for, of which a step may have made several.
    """

    views: list[list[Piece]]
    layouts: tuple[Layout, ...]


class Damage(NamedTuple):
    at: int  # This is the sample's place in its batch.
    error: DamagedRowError


@dataclass(frozen=True)
class Work:
    """This is all that a worker needs besides its jobs. `steps` has those of each view, for each bucket."""

    steps: Mapping[Size | None, Sequence[Sequence[Transform]]]
    uses_kernel: bool
    may_keep_sizes: bool

    def __call__(self, batch: StoredBatch) -> Finished | Damage:
        with one_thread(), torch.no_grad():
            if isinstance(decoded := _decoded(batch), Damage):
                return decoded
            views = zip(decoded, self.steps[batch.bucket], batch.views, strict=True)
            each, layouts = zip(*(self._view(samples, steps, view.seed) for samples, steps, view in views), strict=True)
            return Finished([pieces for several in each for pieces in several], layouts)

    def _view(self, samples: Samples, steps: Sequence[Transform], seed: int) -> tuple[list[list[Piece]], Layout]:
        generator, done = Generator().manual_seed(seed), 0
        while count := max(_steps_for_worker(steps[done:], view) for view in samples.views):
            apply = self._by_kernel if self.uses_kernel else None
            samples = Compose(steps[done : done + count]).run(samples, generator, apply)
            done += count
        if samples.layout is not ...:
            (shared,) = seeds(1, generator)
            return [[Piece(_to_send(view), view.spec, done, shared)] for view in samples.views], samples.layout
        parts = samples.one_by_one() if self.may_keep_sizes and not samples.are_alike else [samples]
        return [[Piece(_to_send(part), part.spec, done, seeds(1, generator)[0]) for part in parts]], ...

    def _by_kernel(self, augmentation: Augmentation, block: Block) -> Block:
        """Apply some steps. Pixels that are still levels are rounded, as the pasted pipeline's would have been."""
        spec = augmentation.batch
        fields = {name: Field.of(spec.fields[name].kind, x) for name, x in block.items()}
        if not augmentation.operations or not all(map(can_read, fields.values())):
            return augmentation.apply(block, 0)
        casts = {}
        operations = augmentation.operations.walk()
        if not any(isinstance(op.transform, Opaque) or op.transform.after(op.batch).scaled for op in operations):
            levels = {name: field for name, field in spec.fields.items() if field.white > 1}
            casts = {name: Cast(name, field, None, None, False, CPU) for name, field in levels.items()}
        count = len(block[spec.main])
        rows = np.arange(count)
        span = Span(Draw(rows, rows[:0], count, CPU, views=(DrawnView(augmentation),)), 0, count)
        read = Read(span, (Tensors(fields, {name: _contiguous(x) for name, x in block.items()}),))
        (made,) = CpuBackend(Target(list(block), casts, CPU), is_thread_safe=False).make([read], count)
        return made.views[0]


def _steps_for_worker(steps: Sequence[Transform], samples: Samples) -> int:
    """Return how many of the next steps cannot be left to the back end, which takes samples of one size."""
    if apart := [count for count, step in enumerate(steps, 1) if runs_apart(step)]:
        return apart[-1]
    if not samples.are_alike:
        return steps_to_one_size(steps, samples.sizes) or len(steps)
    spec = samples.spec
    return len(steps) if spec.main in spec.aligned and ends_with_any_size(steps, spec.size) else 0


def _contiguous(x: Tensor) -> Tensor:
    """numpy separates the channels of a decoded picture several times as quickly as torch."""
    return x if x.is_contiguous() else torch.from_numpy(np.ascontiguousarray(x.numpy()))


def _decoded(batch: StoredBatch) -> list[Samples] | Damage:
    """Return the samples of each view. The first has the batch's own arrays, and each further one has copies."""
    files = {name: rows for name, rows in batch.rows.items() if isinstance(rows, EncodedRows)}
    each: list[dict[str, Any]] = []
    for number, view in enumerate(batch.views):
        rows: dict[str, Any] = {name: x.copy() if number else x for name, x in batch.rows.items() if name not in files}
        each.append(
            rows | {name: view.spec.fields[name].empty(len(batch.sizes)) if view.crops else [] for name in files}
        )
    croppings = [
        ViewCrops(view.crops, slice(None), {name: rows[name] for name in files})
        for view, rows in zip(batch.views, each, strict=True)
    ]
    memory, takes_rgbx = ThreadMemory(), all(cropping.takes_rgbx for cropping in croppings)
    for at, size in enumerate(batch.sizes):
        try:
            sample = {name: memory.decode(rows, name, at, size, takes_rgbx) for name, rows in files.items()}
        except DamagedRowError as error:
            return Damage(at, error)
        for view, rows, cropping in zip(batch.views, each, croppings, strict=True):
            if view.crops:
                cropping.apply(sample, at, memory)
                continue
            for name, pixels in sample.items():
                is_own = rows is each[0] and pixels.flags.writeable
                rows[name].append(torch.from_numpy(pixels if is_own else pixels.copy("K")))
    return [_as_samples(rows, view.spec) for view, rows in zip(batch.views, each, strict=True)]


def _as_samples(rows: Mapping[str, Any], spec: BatchSpec) -> Samples:
    tensors = {name: torch.from_numpy(x) if isinstance(x, np.ndarray) else x for name, x in rows.items()}
    return Samples.of({name: tensors[name] for name in spec.fields}, spec)


def _to_send(samples: Samples) -> Arrays:
    """Return the tensors in the narrowest dtypes that hold them, which are also those that the kernels read."""
    arrays = {}
    for name, x in samples.block.items():
        field = samples.spec.fields[name]
        if field.is_mask and field.dtype != "int64":
            low, high = map(int, x.long().aminmax())
            x = x.to(torch.uint8 if holds(torch.uint8, low) and holds(torch.uint8, high) else torch.int32)
        elif x.is_floating_point() and field.dtype != "float64":
            x = x.float()
        arrays[name] = _contiguous(x).numpy()
    return arrays
