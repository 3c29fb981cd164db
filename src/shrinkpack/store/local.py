"""This storage is a folder on a local or mounted file system."""

import errno
import mmap
import os
import shutil
import stat
import struct
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO

from shrinkpack.errors import LockedError, ShrinkpackError, StorageError
from shrinkpack.store.locations import MANIFEST, LocalFolder
from shrinkpack.store.locks import try_lock, wait_for_lock
from shrinkpack.store.storage import LOCK, PRIVATE, WORK, Stat, Storage, overtaken

_pack_stamp = struct.Struct("<4q").pack
_BITS = 2**63 - 1
_REPLACE_PAUSES = (0.01, 0.03, 0.1, 0.3, 1, 3, 5)  # seconds
_REMEDIES = {
    errno.ENOSPC: "Free some space and run the command again: it resumes.",
    errno.EDQUOT: "Free some of your quota and run the command again: it resumes.",
    errno.EEXIST: "A file is in the way: name a folder.",
    errno.ENOTDIR: "A file is in the way: name a folder.",
    errno.EROFS: "Choose a folder that can be written to.",
    errno.EACCES: "Choose a folder that you may write to.",
    errno.EPERM: "Choose a folder that you may write to.",
}


def stamp_of(status: os.stat_result) -> bytes:
    """Return bytes that change whenever a file does.

    Copying tools restore mtime, but not ctime. The inode tells apart files of one size written in one tick.
    """
    # On Windows, `stat` gives the time of creation for ctime, but since Python 3.12 `fstat` does not.
    changed = getattr(status, "st_birthtime_ns", status.st_ctime_ns) if sys.platform == "win32" else status.st_ctime_ns
    return _pack_stamp(status.st_size, status.st_mtime_ns & _BITS, changed & _BITS, status.st_ino & _BITS)


def replace_file(source: Path, target: Path) -> None:
    """Replace a file. Windows refuses while a reader has the target open, so there it is tried for a while."""
    for pause in _REPLACE_PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    os.replace(source, target)


def is_same_file(now: bytes, listed: bytes, *, by_inode: bool) -> bool:
    """Compare two stamps. Another machine's mount may number the inodes otherwise."""
    return listed.startswith(now if by_inode else now[:-8])


class LocalStorage(LocalFolder, Storage):
    def open(self, name: str, *, read_ahead: int = 0) -> BinaryIO:
        return (self.root / name).open("rb")

    def read_range(self, name: str, start: int, end: int) -> bytes:
        with self.open(name) as file:
            file.seek(start)
            return file.read(end - start)

    def view(self, name: str) -> Any:
        with self.open(name) as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.fstat(file.fileno()).st_size else b""

    def stat(self, name: str) -> Stat | None:
        try:
            status = os.stat(self.root / name)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Stat(status.st_size, status.st_mtime, stamp_of(status)) if stat.S_ISREG(status.st_mode) else None

    def list(self, folder: str) -> dict[str, Stat]:
        try:
            names = [f"{folder}/{name}".lstrip("/") for name in os.listdir(self.root / folder)]
        except (FileNotFoundError, NotADirectoryError):
            return {}
        return {name: found for name in names if (found := self.stat(name))}

    def write(self, name: str, parts: Sequence[Any], *, durable: bool = True) -> None:
        self._write(name, parts, durable)

    def _write(self, name: str, parts: Sequence[Any], durable: bool, check: Callable[[], None] = lambda: None) -> None:
        target = self.root / name
        temporary = f"{WORK}/{os.urandom(8).hex()}.tmp"
        try:
            with self._writing(name), self._create(temporary) as file:
                file.writelines(parts)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            with self._writing(name):
                if not target.parent.is_dir():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    if durable:
                        _sync_folder(target.parent.parent)
                check()
                replace_file(self.root / temporary, target)
                if durable:
                    _sync_folder(target.parent)
        except BaseException:
            with suppress(OSError):
                os.unlink(self.root / temporary)
            raise

    @contextmanager
    def stream(self, name: str) -> Iterator[BinaryIO]:
        with self._writing(name), self._create(name) as file:
            yield file

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            with self._writing(name):
                try:
                    (self.root / name).unlink(missing_ok=True)
                except PermissionError:
                    if os.name != "nt":  # there, a file that a reader has mapped stays until a later run
                        raise

    def read_versioned(self, name: str) -> tuple[bytes, str]:
        return (data := self.read(name)), sha256(data).hexdigest()

    def swap(self, name: str, data: bytes, version: str | None) -> None:
        def check() -> None:  # a lock may be missing, or hold only among the processes of one machine
            if (self.read_versioned(name)[1] if self.stat(name) else None) != version:
                raise overtaken(self.label)

        self._write(name, [data], True, check)

    @contextmanager
    def lock(self, wait: bool = False) -> Iterator[None]:
        path = self.root / LOCK
        is_new = not self.root.exists()
        had_lock = path.exists()
        with self._writing(""):
            self.root.mkdir(parents=True, exist_ok=True)
            held = try_lock(path)
            if not held and wait:
                held = wait_for_lock(path, lambda: self.root.mkdir(parents=True, exist_ok=True))
        if not held:
            raise LockedError(f"{self.label}: another run is writing here. Try again later, or pass --wait.")
        with held:
            try:
                with try_lock(path) or nullcontext() as second:
                    self.is_locked = second is None
                yield
            finally:
                self.is_locked = False
                with suppress(OSError):
                    (self.root / WORK).rmdir()
                with suppress(OSError):
                    ours = [name for name in os.listdir(self.root) if name.startswith(PRIVATE) or name == MANIFEST]
                    if ours == [LOCK] and not had_lock:  # the run was refused before it did anything
                        path.unlink()
                        if is_new:
                            self.root.rmdir()

    def link(self, name: str, other: str) -> None:
        try:
            (self.root / other).parent.mkdir(parents=True, exist_ok=True)
            (self.root / other).unlink(missing_ok=True)
            os.link(self.root / name, self.root / other)
        except OSError:
            super().link(name, other)

    def make_folders(self, folders: Iterable[str]) -> None:
        for folder in folders:
            with self._writing(folder):
                (self.root / folder).mkdir(parents=True, exist_ok=True)

    def remove_empty(self, folders: Iterable[str]) -> None:
        for folder in folders:
            with suppress(OSError):
                while folder:
                    (self.root / folder).rmdir()
                    folder = folder.rpartition("/")[0]

    def free_bytes(self) -> int:
        return shutil.disk_usage(next(p for p in (self.root, *self.root.parents) if p.exists())).free

    def _create(self, name: str) -> BinaryIO:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return (self.root / name).open("xb", buffering=1 << 18)

    @contextmanager
    def _writing(self, name: str) -> Iterator[None]:
        try:
            yield
        except ShrinkpackError:
            raise
        except OSError as error:
            remedy = _REMEDIES.get(error.errno or 0, "Put that right and run the command again.")
            where = f"{self.label}/{name}".rstrip("/")
            raise StorageError(f"{where}: cannot write: {error.strerror or error}. {remedy}") from error


def _sync_folder(folder: Path) -> None:
    if os.name == "nt":  # folders cannot be opened there
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems have no such thing
            raise
    finally:
        os.close(descriptor)
