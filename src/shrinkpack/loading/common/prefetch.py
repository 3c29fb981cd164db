"""Every stage that works ahead of the training step does so with the one loop here."""

import atexit
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Thread, current_thread
from typing import Generic, Protocol, TypeVar
from weakref import WeakSet

from shrinkpack.loading.common.devices import ignore_graph_captures

Result = TypeVar("Result", covariant=True)

_PASSES: WeakSet[Generator[object, None, None]] = WeakSet()
_LEFT_BEHIND: list[object] = []  # passes from before a fork, whose closing could wait for locks for ever


class Job(Protocol[Result]):
    """A job is work that is under way, as a `Future` is."""

    def done(self) -> bool: ...

    def result(self) -> Result: ...

    def cancel(self) -> object:
        """Stop if that is possible, since nobody will ask for the result."""


def prefetch(jobs: Iterable[Job[Result]], ahead: int, most: int | None = None) -> Generator[Result, None, None]:
    """Yield the jobs' results in order.

    Taking a job from `jobs` starts it, and `ahead` are under way when a result is handed over. While the oldest is not
    done, up to `most` are started.
    """
    most = ahead if most is None else most
    queue: deque[Job[Result]] = deque()
    try:
        for job in jobs:
            queue.append(job)
            while len(queue) > most or (len(queue) > ahead and queue[0].done()):
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
    finally:
        for job in queue:
            job.cancel()


class InThread(Generic[Result]):
    """This job has a thread that ends with it, so that not even an abandoned pass leaves a thread behind."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._future: Future[Result] = Future()
        self._thread = Thread(target=self._run, args=[work], name="shrinkpack-ahead")
        self._thread.start()

    def _run(self, work: Callable[[], Result]) -> None:
        try:
            ignore_graph_captures()
            self._future.set_result(work())
        except BaseException as error:  # raised again where the result is asked for
            self._future.set_exception(error)

    def done(self) -> bool:
        return self._future.done()

    def result(self) -> Result:
        self._thread.join()
        return self._future.result()

    def cancel(self) -> None:
        if self._thread is not current_thread():  # the garbage collector can close a pass from any thread
            self._thread.join()


@contextmanager
def thread_pool(threads: int, name: str) -> Iterator[ThreadPoolExecutor]:
    """Open a pool that closes without waiting, since the garbage collector can close a pass from one of its threads."""
    executor = ThreadPoolExecutor(threads, f"shrinkpack-{name}", initializer=ignore_graph_captures)
    try:
        yield executor
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def across_forks(batches: Callable[[int], Generator[Result, None, None]], first: int) -> Generator[Result, None, None]:
    """Yield from `batches(first)`, and start anew after a fork, which loses the threads that were working ahead."""
    while True:
        process, current = os.getpid(), batches(first)
        try:
            for batch in current:
                yield batch
                first += 1
                if os.getpid() != process:
                    break
            else:
                return
        finally:
            if os.getpid() == process:
                current.close()
            else:
                _LEFT_BEHIND.append(current)


def closed_at_exit(batches: Generator[Result, None, None]) -> Generator[Result, None, None]:
    """Have a pass that a script leaves open end its jobs while Python still has the modules that this needs."""
    _PASSES.add(batches)
    return batches


@atexit.register
def _close_passes() -> None:
    for batches in list(_PASSES):
        with suppress(ValueError):  # a daemon thread is running it
            batches.close()
