"""This executor runs jobs on an existing dask.distributed cluster."""

import os
import pkgutil
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from shrinkpack.errors import Failure, StorageError, UsageError, import_extra
from shrinkpack.store.locations import redact
from shrinkpack.store.storage import WORK, Storage
from shrinkpack.version import __version__
from shrinkpack.workers.executor import Executor, Job
from shrinkpack.workers.pool import Pool

T = TypeVar("T")

_CONNECT_SECONDS = 5
_IDLE_SECONDS = 10
_VERSION = "shrinkpack.workers.cluster:__version__"
_KILLED_WORKERS = Failure("it killed several of the cluster's workers, perhaps for want of memory", may_pass=True)
_children = threading.local()


class Cluster(Executor):
    is_local = False

    def __init__(self, scheduler: Any, timeout: float) -> None:
        self._dask = import_extra("distributed", "dask", "--scheduler")
        self._timeout = timeout
        self._owns_client = isinstance(scheduler, str)
        self._label = redact(scheduler) if self._owns_client else "the Dask cluster"
        self._running: dict[Any, Sequence[Any]] = {}
        if not self._owns_client and not isinstance(scheduler, self._dask.Client):
            raise UsageError("scheduler= takes an address, or a distributed.Client.")
        with self._connection_errors():
            self._client = (
                self._dask.Client(scheduler, timeout=min(_CONNECT_SECONDS, timeout), set_as_default=False)
                if self._owns_client
                else scheduler
            )
            self.workers = max(self._threads(), 1)

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone, and that has been reported
            if self._running:
                self._client.cancel(list(self._running))
            if self._owns_client:
                self._client.close(timeout=_CONNECT_SECONDS)

    def _map(self, job: Job, chunks: Iterator[Sequence[T]], width: int) -> Iterator[tuple[T, Any]]:
        again: deque[Sequence[T]] = deque()
        running = self._running
        is_checked = False
        while True:
            while len(running) < 2 * self.workers and (chunk := again.popleft() if again else next(chunks, None)):
                with self._connection_errors():
                    if not is_checked:
                        self._check_versions()
                        self._check_paths(job)
                        is_checked = True
                    key = f"shrinkpack-{type(job).__name__}"
                    running[self._client.submit(_Call(job, chunk, self._timeout, key), pure=False)] = chunk
            if not running:
                return
            for future in self._finished():
                chunk = running.pop(future)
                try:
                    with self._connection_errors((CancelledError,)):
                        reply = future.result()
                except self._dask.KilledWorker:
                    # Dask has already tried other workers. Halving finds the item that kills them.
                    if len(chunk) == 1:
                        yield chunk[0], _KILLED_WORKERS
                    else:
                        again += [chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]]
                    continue
                yield from zip(chunk, reply, strict=True)

    def _finished(self) -> list[Any]:
        with self._connection_errors():
            while True:
                with suppress(TimeoutError), self._client.as_current():
                    return list(self._dask.wait(list(self._running), 2, "FIRST_COMPLETED").done)
                self._await_workers()

    def _threads(self) -> int:
        return sum(self._client.nthreads().values())

    def _await_workers(self) -> None:
        deadline = time.monotonic() + self._timeout
        while not (threads := self._threads()):
            if time.monotonic() > deadline:
                raise StorageError(
                    f"{self._label}: the cluster has had no worker for {self._timeout:g} s. "
                    "Start some with 'dask worker', or wait longer with --timeout."
                )
            time.sleep(0.2)
        self.workers = threads

    def _check_versions(self) -> None:
        who = "the scheduler"  # which unpickles every task
        try:
            self._client.run_on_scheduler(pkgutil.resolve_name, _VERSION)
            who = "a worker"
            self._await_workers()
            versions = self._client.run(pkgutil.resolve_name, _VERSION)
        except ImportError as error:
            raise UsageError(f"{self._label}: {who} cannot run shrinkpack ({error}). Install it there.") from None
        for worker, version in versions.items():
            if version != __version__:
                raise UsageError(f"{worker} has shrinkpack {version}, and this is {__version__}. Install the same.")

    def _check_paths(self, job: Job) -> None:
        with _marker_in(job.output) if job.output else nullcontext("") as marker:
            answers = self._client.run(_unreachable, job, marker)
        for worker, missing in answers.items():
            if missing:
                raise StorageError(
                    f"The worker {worker} cannot see {missing}. Put it on storage that every worker mounts at the "
                    "same path, or give a URL."
                )

    @contextmanager
    def _connection_errors(
        self, kinds: tuple[type[Exception], ...] = (OSError, RuntimeError, ValueError, CancelledError)
    ) -> Iterator[None]:
        try:
            yield
        except (StorageError, UsageError):
            raise
        except kinds as error:
            raise StorageError(
                f"{self._label}: cannot reach the Dask scheduler ({error or type(error).__name__}). "
                "Check the address, and that 'dask scheduler' is running."
            ) from None


@contextmanager
def _marker_in(storage: Storage) -> Iterator[str]:
    """Write a file by which a worker on another machine can tell that it sees the very same storage."""
    name = f"{WORK}/{os.urandom(8).hex()}.beacon"
    storage.write(name, [b"shrinkpack"])
    try:
        yield name
    finally:
        storage.delete([name])


def _unreachable(job: Job, marker: str) -> str | None:
    if job.output and not job.output.stat(marker):
        return job.output.label
    return job.unreachable()


class _Call:
    """This runs one chunk on a worker. It is an object, because Dask would search a list of arguments item by item."""

    def __init__(self, job: Job, items: Sequence[Any], timeout: float, name: str) -> None:
        self.__name__ = name  # for the dashboard
        self._job = job
        self._items = items
        self._timeout = timeout

    def __call__(self) -> list[Any]:
        """Run the chunk in a child process, so that a file that crashes or hangs it costs the cluster no worker."""
        with _child(self._timeout) as pool:
            results = {id(item): result for item, result in pool.map(self._job, [self._items])}
        return [results[id(item)] for item in self._items]


@contextmanager
def _child(timeout: float) -> Iterator[Pool]:
    """Lend this thread's child process, which is kept while chunks keep coming."""
    if kept := vars(_children).pop("kept", None):
        pool, closing = kept
        closing.cancel()
        closing.join()
    else:
        pool = Pool(1, timeout)
    pool.timeout = timeout
    try:
        yield pool
    finally:
        closing = threading.Timer(_IDLE_SECONDS, pool.close)
        closing.daemon = True
        closing.start()
        _children.kept = pool, closing
