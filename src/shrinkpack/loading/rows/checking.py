"""The checksums of mapped shards are checked at once if that is quick, and otherwise in a thread beside training."""

import os
import random
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from shrinkpack.errors import PackError
from shrinkpack.store.checksums import drop_stale_notes, is_noted, is_sound
from shrinkpack.store.local import stamp_of
from shrinkpack.store.manifest import Blob

# The caller waits for this much at most. Even without its instructions for SHA-256, a CPU needs only some 40 ms.
_QUICK_BYTES = 16 << 20
_QUICK_FILES = 128


class MappedFile(NamedTuple):
    blob: Blob
    path: Path
    status: os.stat_result  # as it was mapped
    damaged: Callable[[Blob, str], PackError]  # makes the error, given its cause


class Checker:
    """`failure` is set once a file has failed, so a loop needs to look at nothing else."""

    def __init__(self, files: Sequence[MappedFile]) -> None:
        self.failure: PackError | None = None
        self._files = files
        self._passed: dict[Path, bytes] = {}  # with their stamps
        self._thread: threading.Thread | None = None
        self._process = 0  # that started the thread

    def start(self) -> None:
        """Check the files that are new to this machine, or have changed since they passed."""
        if not self.failure and not (self._thread and self._thread.is_alive()):
            self._thread = None
            if len(self._files) > _QUICK_FILES:
                self._start_thread(self._files)
            elif waiting := list(filter(self._needs_reading, self._files)):
                if sum(file.blob.bytes for file in waiting) > _QUICK_BYTES:
                    self._start_thread(waiting)
                else:
                    _check_all(weakref.ref(self), waiting)
        if self.failure:
            raise self.failure

    def finish(self) -> None:
        """Wait until every file has passed."""
        if self._thread and self._process != os.getpid():  # it stayed behind in a fork
            self.start()
        if self._thread:
            self._thread.join()
        if self.failure:
            raise self.failure

    def _start_thread(self, files: Sequence[MappedFile]) -> None:
        arguments = weakref.ref(self), files
        self._process = os.getpid()
        self._thread = threading.Thread(target=_check_all, args=arguments, name="checksums", daemon=True)
        self._thread.start()

    def _needs_reading(self, file: MappedFile) -> bool:
        try:
            status = file.path.stat()
        except OSError:  # it has been pruned, so nothing can change what is mapped
            return False
        stamp = stamp_of(status)
        if self._passed.get(file.path) == stamp:
            return False
        is_replaced = status.st_ino != file.status.st_ino and status.st_mtime_ns != file.status.st_mtime_ns
        if is_replaced and file.path not in self._passed:
            self.failure = PackError(
                f"{file.path}: it was replaced before its checksum was checked, as happens when a damaged shard is "
                "repaired. Open the pack again."
            )
        if is_replaced:
            return False
        if is_noted(file.blob, file.path, stamp):
            self._passed[file.path] = stamp
        return self._passed.get(file.path) != stamp


def _check_all(owner: "weakref.ref[Checker]", files: Sequence[MappedFile]) -> None:
    """Check the files until nobody has the checker. The order is random, so a machine's processes share the work."""
    has_read = False
    for file in random.Random().sample(files, len(files)):
        if (checker := owner()) is None or checker.failure:
            return
        if not checker._needs_reading(file):
            continue
        del checker
        has_read = True
        cause = None
        try:
            stamp = stamp_of(file.path.stat())
            if not is_sound(file.blob, file.path, should_continue=lambda: owner() is not None):
                cause = "its checksum does not match the manifest"
        except FileNotFoundError:
            continue
        except OSError as error:
            cause = f"it cannot be read ({error.strerror})"
        if (checker := owner()) and cause:
            checker.failure = file.damaged(file.blob, cause)
        elif checker:
            checker._passed[file.path] = stamp
    for folder in {file.path.parent for file in files} if has_read else ():
        drop_stale_notes(folder)
