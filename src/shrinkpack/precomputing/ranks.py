"""Under torchrun, the ranks take the steps of `precompute` together.

They talk through torch's key-value store. A collective would time out while one rank writes the shards, and would
need a process group, which a script that only precomputes does not have.
"""

import os
import pickle
from contextlib import suppress
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any, TypeVar

import torch.distributed as dist

from shrinkpack.errors import ShrinkpackError, UsageError

T = TypeVar("T")

_ARRIVAL = timedelta(minutes=10)  # the ranks may take different times to load their models
_STEP = timedelta(days=30)  # when a rank dies, the launcher ends the others
_calls = count()


class Team:
    """Within a `with` block, a failure on one rank is raised on the others when they next `share`.

    Without a launcher or a process group, or if it is `alone`, the team has one rank.
    """

    def __init__(self, *, alone: bool) -> None:
        self.rank, self.size = 0, 1
        self._step = 0
        if alone or not dist.is_available():
            return
        if dist.is_initialized():
            store = dist.distributed_c10d._get_default_store()
            self.rank, self.size = dist.get_rank(), dist.get_world_size()
        elif dist.is_torchelastic_launched():
            store, self.rank, self.size = _launchers_store()
        if self.size > 1:
            restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
            prefix = f"shrinkpack/{restarts}/{next(_calls)}"
            self._store: Any = dist.PrefixStore(prefix, store)  # type: ignore[attr-defined]
            self._arrive()

    def __enter__(self) -> "Team":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and self.size > 1:
            if not isinstance(error, ShrinkpackError):
                error = ShrinkpackError(f"Rank {self.rank} stopped with {error!r}. Run it again to resume.")
            with suppress(RuntimeError):  # the store went with rank 0
                self._store.set(f"{self._step}/{self.rank}", pickle.dumps(error))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, value: T) -> list[T]:
        """Wait for all the ranks, and return the value of each."""
        if self.size == 1:
            return [value]
        step, self._step = self._step, self._step + 1
        self._store.set(f"{step}/{self.rank}", pickle.dumps(value))
        values = []
        for rank in range(self.size):
            self._store.wait([f"{step}/{rank}"], _STEP)
            values.append(pickle.loads(self._store.get(f"{step}/{rank}")))
        self._store.set(f"{step}/read/{self.rank}", "")
        if error := next((each for each in values if isinstance(each, ShrinkpackError)), None):
            raise error
        if self.leads:  # its process may hold the store, so it is the last to leave
            self._store.wait([f"{step}/read/{rank}" for rank in range(self.size)], _STEP)
        return values

    def _arrive(self) -> None:
        self._store.set(f"here/{self.rank}", "")
        try:
            self._store.wait([f"here/{rank}" for rank in range(self.size)], _ARRIVAL)
        except RuntimeError:
            raise UsageError(
                f"Not all of the {self.size} ranks have called precompute. Call it on each, or pass world_size=1."
            ) from None


@cache
def _launchers_store() -> tuple[Any, int, int]:
    return next(dist.rendezvous("env://"))  # type: ignore[attr-defined]
