"""Accelerate and Fabric, which pass over or refuse whatever is not a DataLoader.

Each asks `isinstance` about a Loader that it is given, and that question is the only sign of having been given to one.
"""

import warnings
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shrinkpack.errors import ShrinkpackWarning, UsageError
from shrinkpack.loading.sampling.order import Indices, Order

_LINE = "Accelerator(dataloader_config=accelerate.DataLoaderConfiguration(split_batches=True))"

Batch = TypeVar("Batch")


def accelerator_that_asks(frame: FrameType) -> Any:
    """`frame` is the code that asked what a Loader is. None unless that is Accelerate's, preparing it."""
    module = frame.f_globals.get("__name__", "")
    if module.endswith("fabric.fabric"):
        raise UsageError(
            "A Loader divides the samples among the ranks and moves them to the device by itself, so leave it out of "
            "setup_dataloaders. Make it as: shrinkpack.Loader(..., device=fabric.device)"
        )
    is_preparing = module.endswith("accelerate.accelerator") and frame.f_code.co_name in ("prepare", "_prepare_one")
    return frame.f_locals["self"] if is_preparing else None


class Prepared(NamedTuple):
    """What a Loader knows of the Accelerator that has prepared it."""

    accelerator: Any
    was_measured: bool  # the script had asked for its length before

    def check_schedulers(self) -> None:
        """A DataLoader's length is that of all processes together until it is prepared, and a Loader's never is."""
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

    batch_size: int = 1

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

    def __init__(self, prepared: Prepared, order: Order, batch_size: int, drop_last: bool) -> None:
        prepared.check_schedulers()
        self._state = prepared.accelerator.gradient_state
        self.order = order
        self.remainder = 0
        self.end_of_dataloader = False
        if order.pad_ranks and (repeats := len(order) * order.world_size - order.total):
            self.order = gathered = GatheredOrder(**vars(order), batch_size=batch_size)
            is_dropped = drop_last and gathered.last < batch_size
            self.remainder = 0 if is_dropped else gathered.last * order.world_size - repeats

    def track(self, batches: Generator[Batch, None, None], count: int) -> Generator[Batch, None, None]:
        self._state._add_dataloader(self)
        try:
            with closing(batches):
                for number, batch in enumerate(batches, 1):
                    self.end_of_dataloader = number == count
                    yield batch
        finally:
            self._state._remove_dataloader(self)
