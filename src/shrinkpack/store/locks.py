"""These locks belong to the system, so they end with the process that holds them."""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def try_lock(path: Path) -> BinaryIO | None:
    """Lock `path` and return its file, which unlocks when it is closed, or return None if somebody holds it.

    The file is created if need be. On a file system without locks, everybody gets it.
    """
    while True:
        file = path.open("ab")
        try:
            if sys.platform == "win32":
                import msvcrt

                file.seek(0)
                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file meanwhile, and a lock on a removed file excludes nobody.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        except FileNotFoundError:
            pass
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP):
                return file
            file.close()
            if error.errno in (errno.EAGAIN, errno.EACCES):
                return None
            raise
        file.close()


def wait_for_lock(path: Path, while_waiting: Callable[[], None] = lambda: None) -> BinaryIO:
    while not (file := try_lock(path)):
        while_waiting()
        time.sleep(0.05)
    return file


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock for a while, and end it even if a process that was forked meanwhile has the file open too."""
    with wait_for_lock(path) as file:
        try:
            yield
        finally:
            if sys.platform != "win32":
                import fcntl

                with suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_UN)
