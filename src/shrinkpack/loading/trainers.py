"""Accelerate and Fabric, which pass over or refuse whatever is not a DataLoader.

Each asks `isinstance` about a Loader that it is given, and that question is the only sign of having been given to one.
"""

import warnings
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from shrinkpack.errors import ShrinkpackWarning, UsageError
from shrinkpack.loading.order import Indices, Order

_LINE = "Accelerator(dataloader_config=accelerate.DataLoaderConfiguration(split_batches=True))"


class Prepared(NamedTuple):
    accelerator: Any
    was_measured: bool  # the script had asked for its length before


PREPARED: WeakKeyDictionary[Any, Prepared] = WeakKeyDictionary()


def notice(loader: Any, frame: FrameType) -> None:
    """`frame` is the trainer's code that asked what the loader is."""
    if frame.f_globals["__name__"].endswith("fabric.fabric"):
        raise UsageError(
            "A Loader divides the samples among the ranks and moves them to the device by itself, so leave it out of "
            "setup_dataloaders. Make it as: shrinkpack.Loader(..., device=fabric.device)"
        )
    if frame.f_code.co_name in ("prepare", "_prepare_one") and loader not in PREPARED:
        PREPARED[loader] = Prepared(accelerator := frame.f_locals["self"], loader._was_measured)
        if loader._asked_device == "auto":
            loader._asked_device = accelerator.device


def check_schedulers(loader: Any) -> None:
    """A DataLoader's length is that of all processes together until it is prepared, and a Loader's never is."""
    accelerator, was_measured = PREPARED[loader]
    hurried = [each for each in accelerator._schedulers if each.step_with_optimizer and not each.split_batches]
    if hurried and accelerator.num_processes > 1:
        message = (
            f"len(loader) counts the batches of one process, but Accelerate steps a prepared scheduler "
            f"{accelerator.num_processes} times for each, so a schedule of len(loader) * epochs steps would end early. "
            f"Keep that length, and make the scheduler step once with: {_LINE}"
        )
        if was_measured:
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


class Pass:
    """What Accelerate reads of the DataLoader that is under way, for `gather_for_metrics` and `accumulate`."""

    def __init__(self, loader: Any, order: Order, drop_last: bool) -> None:
        check_schedulers(loader)
        self._state = PREPARED[loader].accelerator.gradient_state
        self.order, self.remainder, self.end_of_dataloader = order, 0, False
        if order.pad_ranks and (repeats := len(order) * order.world_size - order.total):
            self.order = GatheredOrder(**vars(order), batch_size=loader.batch_size)
            is_dropped = drop_last and self.order.last < loader.batch_size
            self.remainder = 0 if is_dropped else self.order.last * order.world_size - repeats

    def track(self, batches: Generator[Any, None, None], count: int) -> Generator[Any, None, None]:
        self._state._add_dataloader(self)
        try:
            with closing(batches):
                for number, batch in enumerate(batches, 1):
                    self.end_of_dataloader = number == count
                    yield batch
        finally:
            self._state._remove_dataloader(self)
