"""A Loader as a real DataLoader, which trainers may inspect, wrap and rebuild.

What they rebuild it from is its dataset, whose items are whole batches, and its batch sampler, which counts them.
"""

import warnings
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any, Protocol

import torch
from torch.utils.data import BatchSampler, DataLoader, Dataset, DistributedSampler, SequentialSampler

from shrinkpack.errors import ShrinkpackWarning, UsageError
from shrinkpack.loading.adapters.accelerate import Prepared
from shrinkpack.loading.state.position import Clock, Position


class _Loader(Protocol):
    shuffle: Any

    def __iter__(self) -> Iterator[Any]: ...
    def __len__(self) -> int: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...
    def prepare_for(self, prepared: Prepared) -> None: ...
    @property
    def sampler(self) -> Clock: ...
    @property
    def dataset(self) -> Any: ...


class _Batches(Dataset[Any]):
    """Item n is batch n of an epoch. The length is that of the split, which is what scripts divide by."""

    def __init__(self, loader: _Loader) -> None:
        self.loader = loader
        self._pass: Iterator[Any] | None = None

    def __len__(self) -> int:
        return len(self.loader.dataset)

    def __getitem__(self, number: int) -> Any:
        if self._pass is None:
            clock = self.loader.sampler
            clock.resume(Position(clock.upcoming.epoch, number))
            self._pass = iter(self.loader)
        return next(self._pass)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pass": None}

    def end_pass(self) -> None:
        self._pass = None


class _Numbers(DistributedSampler[int]):
    """Those of an epoch's batches. As a DistributedSampler, it tells a trainer that the ranks have their shares."""

    def __init__(self, batches: _Batches) -> None:
        self._batches = batches
        self.shuffle = bool(batches.loader.shuffle)

    def __len__(self) -> int:
        return len(self._batches.loader)

    def __iter__(self) -> Iterator[int]:
        self._batches.end_pass()
        yield from range(len(self))
        self._batches.end_pass()

    def set_epoch(self, epoch: int) -> None:
        self._batches.loader.sampler.set_epoch(epoch)


class AsDataLoader(DataLoader[Any]):
    dataset: _Batches
    use_stateful_dataloader = True  # by which Accelerate knows to save its state

    def __init__(self, dataset: _Batches, sampler: object = None, batch_sampler: Any = None, **others: Any) -> None:
        """Lightning passes a sampler to turn shuffling off, and a batch sampler of its own to watch a prediction."""
        if type(sampler) is SequentialSampler:
            dataset.loader.shuffle = False
        numbers = _Numbers(dataset)
        if batch_sampler is None:
            batch_sampler = BatchSampler(numbers, 1, drop_last=False)
            # Once it has skipped batches, Hugging Face's Trainer tells the epoch to this alone.
            batch_sampler.set_epoch = numbers.set_epoch
        # With a generator of its own, a rebuilt one leaves the global one alone too.
        super().__init__(dataset, batch_sampler=batch_sampler, collate_fn=itemgetter(0), generator=torch.Generator())
        vars(self)["sampler"] = numbers

    @classmethod
    def of(cls, loader: _Loader) -> "AsDataLoader":
        return cls(_Batches(loader))

    def __iter__(self) -> Any:
        return iter(self.dataset.loader) if type(self.batch_sampler) is BatchSampler else super().__iter__()

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate asks this as it prepares a DataLoader, and leaves alone one that says yes."""
        self.dataset.loader.prepare_for(Prepared())
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        """It says so again afterwards."""

    def set_epoch(self, epoch: int) -> None:
        self.dataset.loader.sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A trainer loads it unasked, so other settings are no reason to stop. Other `indices` are."""
        try:
            self.dataset.loader.load_state_dict(state)
        except UsageError as error:
            own = self.dataset.loader.state_dict()
            if state.get("indices") and any(state.get(key) != own[key] for key in ("data", "indices")):
                raise UsageError(f"The model may have trained on rows that are held out now. {error}") from None
            self.set_epoch(state["epoch"])
            warnings.warn(f"Starting epoch {state['epoch']} anew. {error}", ShrinkpackWarning, stacklevel=2)
