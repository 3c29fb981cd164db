"""A worker process reads pickled (job, chunk) pairs from its parent, and writes back the results."""

import gc
import mmap
import os
import pickle
import queue
import signal
import struct
import sys
import threading
import traceback
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from shrinkpack.errors import ShrinkpackError
from shrinkpack.store.locks import wait_for_lock
from shrinkpack.workers.executor import Heartbeat

HEARTBEAT = struct.Struct("<2q")  # the item in hand (-1 for none), and a count that shows life

_LARGE_PIXELS = 64_000_000
_LARGE_AT_ONCE = 2


class _SharedHeartbeat(Heartbeat):
    """This writes the number of the current item to shared memory, so that a crash can be traced to a file."""

    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        self._slot = int(path.name) % _LARGE_AT_ONCE
        with path.open("r+b") as file:
            self._shared = mmap.mmap(file.fileno(), HEARTBEAT.size)
        self._index = -1
        self._beats = 0

    def at(self, index: int) -> None:
        self._index = index
        self._beats += 1
        HEARTBEAT.pack_into(self._shared, 0, index, self._beats)

    def gate(self, pixels: int) -> AbstractContextManager[object]:
        if pixels < _LARGE_PIXELS:
            return super().gate(pixels)
        return wait_for_lock(self._folder / f"gate-{self._slot}", lambda: self.at(self._index))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    _die_with_parent()
    gc.set_threshold(50_000)  # a chunk is thousands of small objects with no cycles
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not land among the replies
    # On Windows, loading a library such as numpy's hangs while any thread waits on standard input (numpy#24290).
    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    heartbeat = _SharedHeartbeat(Path(sys.argv[1]))
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()
    import shrinkpack.workers.jobs  # noqa: F401  # now, while the parent may still be planning

    job = None
    while True:
        reply: Any
        try:
            new_job, chunk = pickle.loads(requests.get())
            job = new_job or job
            assert job
            reply = job.run(chunk, heartbeat)
        except (ShrinkpackError, OSError, MemoryError) as error:
            reply = error
        except Exception:
            reply = RuntimeError(f"A worker failed:\n{traceback.format_exc()}")
        heartbeat.at(-1)
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _listen(pipe: BinaryIO, requests: "queue.SimpleQueue[bytes]") -> None:
    """Queue the requests, and end the process when the pipe closes, even in the middle of a chunk."""
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(pipe))
    os._exit(0)


def _die_with_parent() -> None:
    """Have Linux end this worker with its parent, even if it is stuck in C code. Elsewhere the closed pipe must do."""
    if sys.platform == "linux":
        import ctypes

        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
