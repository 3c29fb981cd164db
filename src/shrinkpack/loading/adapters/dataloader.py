"""`Loader.as_dataloader` gives a real DataLoader, which trainers may inspect, wrap and rebuild.

They rebuild it from its dataset, whose items are whole batches, and from its batch sampler, which counts those.
"""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import islice, tee
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, Dataset, DistributedSampler, SequentialSampler

from shrinkpack.errors import ShrinkpackWarning, UsageError
from shrinkpack.loading.adapters import accelerate
from shrinkpack.loading.adapters.datasets import unwrap
from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.sampling.sampler import Run
from shrinkpack.loading.state.position import Clock, Position

Pass = Generator[tuple[Any, bool], None, None]  # each batch, and whether it is the last


class _Loader(Protocol):
    shuffle: Any
    _clock: Clock

    def __len__(self) -> int: ...
    def set_epoch(self, epoch: int) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...
    def _pass(self, through: Callable[[Iterable[Run]], Iterable[Run]]) -> Pass: ...
    def _use_accelerate(self, device: torch.device, ranks_per_model: int) -> None: ...
    @property
    def dataset(self) -> Any: ...


class _Batches(Dataset[Any]):
    """Item n is batch n of an epoch. The length is that of the Loader's dataset, which is what scripts divide by."""

    def __init__(self, loader: _Loader) -> None:
        self.loader = loader
        self.passes = 0
        self.is_prepared = False  # by Accelerate
        self.repeats_rows = False  # every pass has the rows of the first
        self._first_runs: Iterator[Run] | None = None
        self._under_way: Iterator[tuple[Any, list[int]]] | None = None

    def __len__(self) -> int:
        return len(self.loader.dataset)

    def __getitem__(self, number: int) -> Any:
        return self.__getitems__([number])

    def __getitems__(self, numbers: list[int]) -> Any:
        """Return the numbered batch, and put its rows in the list, which Lightning reports as `batch_indices`."""
        if self._under_way is None:
            clock = self.loader._clock
            clock.resume(Position(clock.upcoming.epoch, numbers[0]))
            runs: list[Run] = []
            self._under_way = zip(self.iterate(runs), islice(self._rows_of(runs), numbers[0], None), strict=False)
        batch, numbers[:] = next(self._under_way)
        return batch

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_under_way": None, "_first_runs": None}

    def iterate(self, seen: list[Run] | None = None) -> Iterator[Any]:
        """Yield the batches of one pass. Each run is added to `seen` before its batches come."""
        self.passes += 1
        tracker = accelerate.AcceleratePass()

        def through(runs: Iterable[Run]) -> Iterator[Run]:
            if self.repeats_rows:
                self._first_runs, runs = tee(self._first_runs or runs)
            for run in tracker.watch(runs):
                if seen is not None:
                    seen.append(run)
                yield run

        batches = self.loader._pass(through)
        with closing(tracker.track(batches) if self.is_prepared else batches) as batches:
            for batch, _ in batches:
                yield batch

    def end_pass(self) -> None:
        self._under_way = None

    def _rows_of(self, runs: list[Run]) -> Iterator[list[int]]:
        """Yield the rows of each batch, counted in the Loader's dataset as a DataLoader's sampler would count them."""
        subset = unwrap(self.loader.dataset).rows
        order = None if subset is None else np.argsort(subset, kind="stable")
        for run in runs:
            rows: Indices = run.onward[: run.length]
            if subset is not None and order is not None:
                rows = order[np.searchsorted(subset, rows, sorter=order)]
            for start in range(0, run.length, run.batch_size):
                yield rows[start : start + run.batch_size].tolist()


class _BatchNumbers(DistributedSampler[int]):
    """This counts an epoch's batches. As a DistributedSampler, it tells a trainer that the ranks have their shares."""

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
        """Fabric gives the number of passes so far as the epoch, which must not undo a state that was loaded."""
        loader = self._batches.loader
        if not (loader._clock.was_restored and epoch == self._batches.passes):
            loader.set_epoch(epoch)


class AsDataLoader(DataLoader[Any]):
    """This DataLoader gives a Loader's batches, which are already divided among the ranks and on the device."""

    dataset: _Batches
    use_stateful_dataloader = True  # by which Accelerate knows to save its state

    def __init__(self, dataset: _Batches, sampler: object = None, batch_sampler: Any = None, **others: Any) -> None:
        """Lightning passes a sampler to overfit a few batches, and a batch sampler of its own to watch a prediction."""
        if type(sampler) is SequentialSampler:
            dataset.loader.shuffle, dataset.repeats_rows = False, True
        numbers = _BatchNumbers(dataset)
        if batch_sampler is None:
            batch_sampler = BatchSampler(numbers, 1, drop_last=False)
            # Once it has skipped batches, Hugging Face's Trainer tells the epoch to this alone.
            batch_sampler.set_epoch = dataset.loader.set_epoch
        # With a generator of its own, a rebuilt one leaves the global one alone too.
        super().__init__(dataset, batch_sampler=batch_sampler, collate_fn=_unchanged, generator=torch.Generator())
        vars(self)["sampler"] = numbers

    @classmethod
    def of(cls, loader: _Loader) -> "AsDataLoader":
        return cls(_Batches(loader))

    def __iter__(self) -> Any:
        return self.dataset.iterate() if type(self.batch_sampler) is BatchSampler else super().__iter__()

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate asks this as it prepares a DataLoader, and leaves alone one that says yes."""
        self.dataset.loader._use_accelerate(accelerate.device_of_process(), accelerate.ranks_per_model())
        self.dataset.is_prepared = True
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        """Accelerate sets this afterwards, which changes nothing."""

    def set_epoch(self, epoch: int) -> None:
        self.dataset.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load a state. Trainers do so unasked, so other settings only restart its epoch. Other rows are refused."""
        try:
            self.dataset.loader.load_state_dict(state)
        except UsageError as error:
            own = self.dataset.loader.state_dict()
            if state.get("indices") and any(state.get(key) != own[key] for key in ("data", "indices")):
                raise UsageError(f"The model may have trained on rows that are held out now. {error}") from None
            self.dataset.loader._clock.restore(Position(state["epoch"]))
            warnings.warn(f"Starting epoch {state['epoch']} anew. {error}", ShrinkpackWarning, stacklevel=2)


def _unchanged(batch: Any) -> Any:
    return batch
