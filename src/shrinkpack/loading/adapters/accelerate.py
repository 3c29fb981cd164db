"""What Accelerate expects of a prepared loader, and how a bare Loader learns that a trainer has been given it.

A trainer asks `isinstance` about what it is given, and for a bare Loader that question is the only sign.
"""

import warnings
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from math import prod
from types import FrameType
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from shrinkpack.errors import ShrinkpackWarning, UsageError
from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.sampling.order import Order
from shrinkpack.loading.sampling.sampler import Sampler

_LINE = "Accelerator(dataloader_config=accelerate.DataLoaderConfiguration(split_batches=True))"
_UNEVEN = (
    "With pad_ranks=False the processes get unequal numbers of samples, which Accelerate cannot gather. "
    "Leave pad_ranks out: gather_for_metrics drops the repeats by itself."
)

Batch = TypeVar("Batch")


def accelerator_that_asks(frame: FrameType) -> Any:
    """`frame` is the code that asked what a Loader is. None unless that is Accelerate's, preparing it."""
    module = frame.f_globals.get("__name__", "")
    if module.endswith("fabric.fabric"):
        raise UsageError(
            "A Loader divides the samples among the ranks and moves them to the device by itself, so leave it out of "
            "setup_dataloaders, or pass loader.as_dataloader(). "
            "Make it as: shrinkpack.Loader(..., device=fabric.device)"
        )
    if frame.f_code.co_name == "_get_dataloader_init_args_and_kwargs":
        raise UsageError("Lightning rebuilds a loader for overfit_batches. Give it loader.as_dataloader() instead.")
    is_preparing = module.endswith("accelerate.accelerator") and frame.f_code.co_name in ("prepare", "_prepare_one")
    return frame.f_locals["self"] if is_preparing else None


def adopt(accelerator: Any, dataloader: object) -> None:
    """Have `save_state` save a bare Loader, and `gather_for_metrics` refuse what it would get wrong."""
    accelerator._dataloaders.append(dataloader)
    if not isinstance(accelerator.gather_for_metrics, partial):
        accelerator.gather_for_metrics = partial(_gather_if_even, accelerator.gather_for_metrics)


def _gather_if_even(gather: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    from accelerate.state import GradientState

    if getattr(GradientState().active_dataloader, "is_uneven", False):
        raise UsageError(_UNEVEN)
    return gather(*arguments, **keywords)


class Prepared(NamedTuple):
    """What a Loader knows of the Accelerator that has prepared it."""

    accelerator: Any = None  # None where only Accelerate's shared state is at hand
    was_measured: bool = False  # the script had asked for the loader's length before

    @property
    def device(self) -> torch.device:
        from accelerate.state import PartialState

        return PartialState().device

    @property
    def ranks_alike(self) -> int:
        """The processes that hold one model between them, by tensor or context parallelism."""
        from accelerate.state import AcceleratorState

        shared = AcceleratorState._shared_state
        mesh = shared.get("ds_device_mesh") or shared.get("device_mesh")
        names = (mesh and mesh.mesh_dim_names) or ()
        return prod(mesh.size(names.index(name)) for name in ("tp", "cp") if name in names)

    def check_schedulers(self) -> None:
        """A DataLoader's length is that of all processes together until it is prepared, and a Loader's never is."""
        if self.accelerator is None:
            return
        processes = self.accelerator.num_processes
        hurried = [each for each in self.accelerator._schedulers if each.step_with_optimizer and not each.split_batches]
        if hurried and processes > 1:
            message = (
                f"len(loader) counts the batches of one process, but Accelerate steps a prepared scheduler "
                f"{processes} times for each, so a schedule of len(loader) * epochs steps would end early. "
                f"Keep that length, and make the scheduler step once with: {_LINE}"
            )
            if self.was_measured:
                raise UsageError(message)
            warnings.warn(message, ShrinkpackWarning, stacklevel=3)


@dataclass(frozen=True)
class GatheredOrder(Order):
    """The last batches are dealt out rank by rank, so that the repeats come last when they are gathered."""

    @property
    def last(self) -> int:
        """The samples in each rank's last batch."""
        return (len(self) - 1) % self.batch_size + 1

    def rows(self, seed: int) -> Indices:
        ranks = self.world_size
        every = np.resize(self._draw(np.random.default_rng(seed)), len(self) * ranks)
        head, tail = np.split(every, [len(every) - self.last * ranks])
        own = np.split(head, ranks)[self.rank] if self.shuffle == "shards" else head[self.rank :: ranks]
        return np.concatenate([own, np.split(tail, ranks)[self.rank]])


class AcceleratePass:
    """What Accelerate reads of the DataLoader that is under way, for `gather_for_metrics` and `accumulate`."""

    def __init__(self, prepared: Prepared, sampler: Sampler) -> None:
        prepared.check_schedulers()
        from accelerate.state import GradientState

        self._state = GradientState()
        self.sampler = sampler
        self.is_uneven = False
        self.remainder = 0
        self.end_of_dataloader = False
        if isinstance(sampler, Order):
            self._put_repeats_last(sampler)
        if self.is_uneven and prepared.accelerator is None:
            raise UsageError(_UNEVEN)

    def _put_repeats_last(self, order: Order) -> None:
        self.is_uneven = not order.pad_ranks and order.total % order.world_size != 0
        if order.pad_ranks and (repeats := len(order) * order.world_size - order.total):
            self.sampler = gathered = GatheredOrder(**vars(order))
            is_dropped = order.drop_last and gathered.last < order.batch_size
            self.remainder = 0 if is_dropped else gathered.last * order.world_size - repeats

    def track(self, batches: Generator[tuple[Batch, bool], None, None]) -> Generator[tuple[Batch, bool], None, None]:
        """Each comes with whether it is the last."""
        self._state._add_dataloader(self)
        try:
            with closing(batches):
                for batch, self.end_of_dataloader in batches:
                    yield batch, self.end_of_dataloader
        finally:
            self._state._remove_dataloader(self)
