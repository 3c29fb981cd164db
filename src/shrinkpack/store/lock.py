"""Exclusive OS locks. They die with their process, so none ever needs breaking."""

import errno
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO


def try_lock(path: Path) -> BinaryIO | None:
    """Lock `path`, creating it if need be. Closing the returned file unlocks. None if somebody holds it."""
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
