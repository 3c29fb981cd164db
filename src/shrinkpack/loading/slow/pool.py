"""Slow steps need processes, since Python code holds the GIL and all threads share the global generators.

On Linux the workers are forked, as a DataLoader's are, so they start at once and any function can run in them.
Elsewhere loky starts fresh interpreters and sends them the functions, so a script needs no `__main__` guard.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import import_module
from itertools import cycle
from typing import Any

import psutil
import torch

from shrinkpack.augment.slow.seeding import forget_turn
from shrinkpack.loading.common.memory import keep_freed_memory
from shrinkpack.loading.common.prefetch import Job
from shrinkpack.loading.slow.mailbox import Mailbox, Receipt

_CAN_FORK = sys.platform == "linux" and hasattr(os, "memfd_create")

_work: Callable[[Any], Any]  # Only a worker has this.


def usable_workers(wanted: int) -> int:
    """Return 0 in a daemon, such as a DataLoader's worker, which may not start processes."""
    return 0 if multiprocessing.current_process().daemon else wanted


@contextmanager
def worker_pool(work: Callable[[Any], Any], workers: int, most_jobs: int) -> Iterator[Callable[[Any], Job[Any]]]:
    """Yield a function that starts a job, of which `most_jobs` may be under way. Without workers it does the job."""
    if not workers:
        yield lambda job: _finished(work(job))
        return
    with ExitStack() as stack:
        boxes = [stack.enter_context(closing(Mailbox())) for _ in range(most_jobs if _CAN_FORK else 0)]
        executor, turns = _started(work, workers), cycle(boxes)
        stack.callback(executor.shutdown, wait=False)
        yield lambda job: _Posted(executor, next(turns), job) if boxes else executor.submit(_do, job)


class _Posted:
    """This job and its result travel through a mailbox."""

    def __init__(self, executor: Executor, box: Mailbox, job: object) -> None:
        self._box = box
        self._future = executor.submit(_do_posted, box, box.put(job))

    def done(self) -> bool:
        return self._future.done()

    def cancel(self) -> None:
        self._future.cancel()

    def result(self) -> Any:
        return self._box.take(self._future.result())


def _started(work: Callable[[Any], Any], workers: int) -> Executor:
    if not _CAN_FORK:
        pickled = import_module("cloudpickle").dumps(work)
        return import_module("loky").ProcessPoolExecutor(workers, initializer=_begin_afresh, initargs=(pickled,))
    executor = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _begin, (work,))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Python's, about forking with threads
        executor.submit(int)  # The first job forks them all.
    return executor


def _begin_afresh(pickled: bytes) -> None:
    _begin(import_module("cloudpickle").loads(pickled))


def _begin(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    gc.freeze()  # The parent's garbage, such as a pass or a CUDA tensor, is not this process's to finalise.
    forget_turn()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends the pass.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A trainer's handler would save a checkpoint from here.
    torch.set_num_threads(1)
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(0)
    keep_freed_memory()
    threading.Thread(target=_end_with_parent, args=[psutil.Process(os.getppid())], daemon=True).start()


def _end_with_parent(parent: psutil.Process) -> None:
    """A parent that is killed cannot tell its workers to stop."""
    with suppress(psutil.NoSuchProcess):
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)


def _do(job: Any) -> Any:
    return _work(job)


def _do_posted(box: Mailbox, receipt: Receipt) -> Receipt:
    return box.put(_work(box.take(receipt)))


def _finished(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future
