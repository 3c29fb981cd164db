"""`profile` measures how much of a training loop is spent waiting for data."""

from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Generic, TypeVar

import torch
from torch.utils._pytree import tree_leaves

Batch = TypeVar("Batch")


class Profile(Generic[Batch]):
    """This yields a loader's batches unchanged. Its figures add up over every pass, and can be read at any time."""

    def __init__(self, loader: Iterable[Batch], synchronize: bool) -> None:
        self.loader = loader
        self.batches = 0
        self.waiting = 0.0  # seconds inside the loader
        self.working = 0.0  # seconds in the body of the loop
        self._synchronize = synchronize
        self._gpus: set[torch.device] = set()  # those that batches have come on, which need not be the current one

    @property
    def share(self) -> float:
        """This is the part of the time that went to waiting, from 0 to 1."""
        return self.waiting / (self.waiting + self.working) if self.waiting else 0.0

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Batch]:
        asked = self._now()
        for batch in self.loader:
            if self._synchronize and not self.batches:
                self._gpus = {x.device for x in tree_leaves(batch) if getattr(x, "is_cuda", False)}
            given = self._now()
            self.waiting += given - asked
            self.batches += 1
            try:
                yield batch
            finally:  # the step that breaks out of the loop was work too
                asked = self._now()
                self.working += asked - given
        self.waiting += self._now() - asked

    def __repr__(self) -> str:
        return (
            f"Waited for data {self.share:.0%} of the time: {self.waiting:.2f} s of "
            f"{self.waiting + self.working:.2f} s, over {self.batches:,} batches."
        )

    def _now(self) -> float:
        # A GPU runs behind Python. Without waiting for it, a step's time would go to whoever syncs next.
        if self._synchronize:
            if torch.cuda.is_initialized():
                for gpu in self._gpus or [None]:  # type: ignore[list-item]
                    torch.cuda.current_stream(gpu).synchronize()
            elif torch.backends.mps.is_available():
                torch.mps.synchronize()
        return perf_counter()


def profile(batches: Iterable[Batch], *, synchronize: bool = True) -> Profile[Batch]:
    """Wrap a loader, to measure how long a loop over the result waits for its batches.

    Print the result, or read its `waiting` and `working` in seconds, its `share` and its count of `batches`.

    Args:
        batches: A Loader, a DataLoader or any other iterable.
        synchronize: Wait for the GPU before and after each batch, so that time is charged where it is spent. That
            slows the loop a little.

    Example:
        >>> timed = profile(loader)
        >>> for images, labels in timed:
        ...     step(images, labels)
        >>> print(timed)
    """
    return Profile(batches, synchronize)
