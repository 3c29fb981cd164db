"""This executor runs jobs in worker processes on this machine.

They are fresh interpreters rather than multiprocessing's: nothing is forked from a process that may hold threads or
the pack's lock, and the caller's script is never imported again, so it needs no __main__ guard.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from shrinkpack.errors import Failure, StorageError
from shrinkpack.workers.executor import Executor, Job
from shrinkpack.workers.process import HEARTBEAT

T = TypeVar("T")

_TICK = 0.2
_START_SECONDS = 60  # starting and importing may take longer than --timeout allows a file
_DIED = object()
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), "1"),
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # its own keeps a hundred megabytes
    # By default glibc hands each image's buffers back to the kernel, and pays for fresh pages on the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class _Task(NamedTuple):
    items: Sequence[Any]
    deaths: int = 0  # of workers that were on it


class _Worker:
    def __init__(self, heartbeat: Path, replies: "queue.SimpleQueue[tuple[_Worker, Any]]") -> None:
        self.task: _Task | None = None
        self.job: Job | None = None
        self.silence = 0.0
        self._heartbeat = heartbeat
        self._seen = b""
        heartbeat.write_bytes(HEARTBEAT.pack(-1, 0))
        with heartbeat.with_suffix(".log").open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", "from shrinkpack.workers.process import main; main()", heartbeat],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, **_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
        # Both directions block in a thread, so that a stuck worker can never hold up the coordinator.
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._relay, args=(replies,), daemon=True)
        self._thread.start()

    def send(self, job: Job, task: _Task) -> None:
        self._requests.put(pickle.dumps((None if job is self.job else job, task.items), pickle.HIGHEST_PROTOCOL))
        self.job = job
        self.task = task
        self.silence = 0.0

    def listen(self, seconds: float) -> int:
        """Count the time since the last sign of life, and return the index of the item in hand."""
        beat = self._heartbeat.read_bytes()
        self.silence = self.silence + seconds if beat == self._seen else 0.0
        self._seen = beat
        return HEARTBEAT.unpack(beat)[0]

    def stop(self) -> str:
        """Kill the process, and return how it ended."""
        self.process.kill()
        self._requests.put(None)
        with suppress(subprocess.TimeoutExpired):  # one that waits on a dead disk cannot even be killed
            self.process.wait(5)
            self._thread.join(5)
        code = self.process.returncode or 0
        last_line = self._heartbeat.with_suffix(".log").read_text(errors="replace").strip().rpartition("\n")[2]
        return f"signal {-code}" if code < 0 else f"exit code {code}: {last_line}".rstrip(": ")

    def _relay(self, replies: "queue.SimpleQueue[tuple[_Worker, Any]]") -> None:
        assert self.process.stdin and self.process.stdout
        try:
            with self.process.stdin as requests, self.process.stdout as results:
                while request := self._requests.get():
                    pickle.dump(request, requests, pickle.HIGHEST_PROTOCOL)
                    requests.flush()
                    replies.put((self, pickle.load(results)))
        except Exception:  # a broken pipe, or half a reply
            replies.put((self, _DIED))


class Pool(Executor):
    def __init__(self, workers: int, timeout: float) -> None:
        self.workers = workers
        self.timeout = timeout
        self._alive: list[_Worker] = []
        self._started = 0
        self._replies: queue.SimpleQueue[tuple[_Worker, Any]] = queue.SimpleQueue()
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def warm(self, items: int) -> None:
        while len(self._alive) < min(self.workers, items):
            self._start()

    def close(self) -> None:
        for worker in self._alive:
            worker.process.kill()
        while self._alive:
            self._alive.pop().stop()
        if self._folder:
            self._folder.cleanup()
            self._folder = None

    def _map(self, job: Job, chunks: Iterator[Sequence[T]], width: int) -> Iterator[tuple[T, Any]]:
        for worker in self._busy():  # left by a caller that stopped early
            self._alive.remove(worker)
            worker.stop()
        again: deque[_Task] = deque()
        finished: list[tuple[T, Any]] = []
        checked = time.monotonic()
        while True:
            while len(self._busy()) < width:
                task = again.popleft() if again else _Task(next(chunks, ()))
                if not task.items:
                    break
                self._idle().send(job, task)
            yield from finished  # only now, so that no worker waits for the caller
            finished = []
            if not self._busy():
                return
            with suppress(queue.Empty):
                worker, reply = self._replies.get(timeout=_TICK)
                if worker in self._alive and worker.task:
                    if isinstance(reply, BaseException):
                        raise reply
                    if reply is _DIED:
                        finished += self._drop_lost(worker, again, hung=False)
                    else:
                        finished += zip(worker.task.items, reply, strict=True)
                        worker.task = None
            if (passed := time.monotonic() - checked) >= _TICK:
                checked += passed
                for worker in self._busy():
                    # A long gap means that this process was suspended too, which is no fault of the worker.
                    has_started = worker.listen(min(passed, 1)) >= 0
                    limit = self.timeout if has_started else max(self.timeout, _START_SECONDS)
                    if worker.silence > limit:
                        finished += self._drop_lost(worker, again, hung=True)

    def _busy(self) -> list[_Worker]:
        return [worker for worker in self._alive if worker.task]

    def _idle(self) -> _Worker:
        return next((worker for worker in self._alive if not worker.task), None) or self._start()

    def _start(self) -> _Worker:
        self._started += 1
        try:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="shrinkpack-", ignore_cleanup_errors=True)
            self._alive.append(_Worker(Path(self._folder.name, str(self._started)), self._replies))
        except OSError as error:
            raise StorageError(f"Cannot start a worker: {error}. Check that TMPDIR can be written to.") from error
        return self._alive[-1]

    def _drop_lost(self, worker: _Worker, again: deque[_Task], *, hung: bool) -> list[tuple[Any, Failure]]:
        """Requeue a lost worker's chunk. The item in hand gets one more try, alone: the kill may not be its fault."""
        assert worker.task
        items, deaths = worker.task
        self._alive.remove(worker)
        ending = worker.stop()
        index = worker.listen(0)
        if not 0 <= index < len(items):
            if deaths >= 2:
                cause = "stop answering" if hung else f"die ({ending})"
                raise StorageError(
                    f"The worker processes {cause} between files. Check the memory and the installation."
                )
            again.append(_Task(items, deaths + 1))
            return []
        if others := [*items[:index], *items[index + 1 :]]:
            again.append(_Task(others))
        if hung:
            cause = f"its worker made no progress for {self.timeout:g} s (--timeout)"
        elif deaths and not others:
            cause = f"its worker died twice ({ending}), perhaps for want of memory"
        else:
            again.append(_Task([items[index]], 1))
            return []
        return [(items[index], Failure(cause, may_pass=True))]
