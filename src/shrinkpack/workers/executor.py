"""A job is work on many items, and an executor runs it in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self, TypeVar

from shrinkpack.store.storage import Storage

T = TypeVar("T")

_OPEN = nullcontext()
_CHUNK_ITEMS = 2048
_CHUNK_BYTES = 32 << 20


class Heartbeat:
    """A job tells its executor through this which item it is on."""

    def at(self, index: int) -> None:
        """Say that work on this item of the chunk begins. It shows life, and tells which item to blame."""

    def gate(self, pixels: int) -> AbstractContextManager[object]:
        """Return a context to enter round the decoding of an image, so that few large ones are decoded at a time."""
        return _OPEN


class Job(ABC):
    """A job is pickled once for each worker. Running an item twice must be harmless."""

    output: Storage | None = None  # where it writes, which a cluster's workers must see too

    @property
    def in_process(self) -> bool:
        """Say whether the job holds something that cannot be sent to a worker."""
        return False

    def unreachable(self) -> str | None:
        """Return the name of anything that the job must read and cannot see. A cluster's workers are asked first."""
        return None

    @abstractmethod
    def run(self, items: Sequence[Any], heartbeat: Heartbeat) -> list[Any]:
        """Return one small result for each item. An exception ends the whole run."""


class Executor(ABC):
    workers = 1
    is_local = True

    def map(self, job: Job, chunks: Iterable[Sequence[T]], *, width: int | None = None) -> Iterator[tuple[T, Any]]:
        """Yield each item with its result or a Failure, as they finish.

        Chunks are drawn only as workers come free, and at most `width` of them run at once on this machine.
        """
        if job.in_process:
            return Inline()._map(job, iter(chunks), 1)
        return self._map(job, iter(chunks), max(min(width or self.workers, self.workers), 1))

    def map_items(self, job: Job, items: Sequence[T], weigh: Callable[[T], int]) -> Iterator[tuple[T, Any]]:
        """Divide the items into chunks and `map` them. `weigh` gives about how many bytes an item takes."""
        return self.map(job, chunked(items, len(items), self.workers, weigh))

    @abstractmethod
    def _map(self, job: Job, chunks: Iterator[Sequence[T]], width: int) -> Iterator[tuple[T, Any]]: ...

    def warm(self, items: int) -> None:  # noqa: B027
        """Get ready in the background, as this many items are sure to come."""

    def close(self) -> None:  # noqa: B027  # not every executor holds anything
        """Stop all work."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Inline(Executor):
    def _map(self, job: Job, chunks: Iterator[Sequence[T]], width: int) -> Iterator[tuple[T, Any]]:
        for chunk in chunks:
            yield from zip(chunk, job.run(chunk, Heartbeat()), strict=True)


def chunked(
    items: Iterable[T],
    count: int,
    workers: int,
    weigh: Callable[[T], int],
    joined: Callable[[T, T], bool] | None = None,
) -> Iterator[list[T]]:
    """Yield chunks that hide the cost of sending them, and smaller ones at the end so that all finish together.

    Neighbours that are `joined` stay together, unless a chunk would then be too large, or over a worker's share.
    """
    chunk: list[T] = []
    weight = 0
    wanted = min(_CHUNK_ITEMS, count / (8 * workers))
    for item in items:
        if chunk and (weight >= _CHUNK_BYTES or len(chunk) >= wanted):
            has_room = weight < 2 * _CHUNK_BYTES and len(chunk) < min(2 * _CHUNK_ITEMS, count / workers)
            if not (joined and has_room and joined(chunk[-1], item)):
                yield chunk
                count -= len(chunk)
                chunk, weight = [], 0
                wanted = min(_CHUNK_ITEMS, count / (8 * workers))
        chunk.append(item)
        weight += weigh(item)
    if chunk:
        yield chunk
