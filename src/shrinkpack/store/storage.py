"""A storage is what writing needs of a local folder or an fsspec URL."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, NamedTuple

from shrinkpack.errors import LockedError
from shrinkpack.store.locations import Readable

# All that is not data starts with this. Only unfinished work is a folder, which ImageFolder would take for a class.
PRIVATE = ".shrinkpack."
LOCK = f"{PRIVATE}lock"
WORK = f"{PRIVATE}work"


def overtaken(label: str) -> LockedError:
    return LockedError(f"{label}: another run published first. Run the command again.")


class Stat(NamedTuple):
    size: int
    modified: float
    stamp: bytes  # changes whenever the content does
    is_stamped: bool = True  # False where a server tells only the size, so that a change may go unnoticed


class Storage(Readable, ABC):
    """The name "" is its own folder. A failure to write raises StorageError."""

    is_locked = False  # whether `lock` is held and works. If not, unfinished files may be another run's

    @abstractmethod
    def read_range(self, name: str, start: int, end: int) -> bytes:
        """Read a part of a file, which is shorter if the file ends before `end`."""

    @abstractmethod
    def open(self, name: str, *, read_ahead: int = 4 << 20) -> BinaryIO:
        """Open a seekable file for reading. A request over a network fetches at least `read_ahead` bytes."""

    @abstractmethod
    def view(self, name: str) -> Any:
        """Return the whole file as a read-only buffer, mapped where that is possible."""

    @abstractmethod
    def stat(self, name: str) -> Stat | None:
        """Return a file's status, or None if there is no such file."""

    @abstractmethod
    def list(self, folder: str) -> dict[str, Stat]:
        """Return the files directly in a folder, by their whole names. A missing folder has none."""

    @abstractmethod
    def write(self, name: str, parts: Sequence[Any], *, durable: bool = True) -> None:
        """Write buffers to a file, which appears whole or not at all."""

    @abstractmethod
    def stream(self, name: str) -> AbstractContextManager[BinaryIO]:
        """Write a file bit by bit. After a crash any beginning of it may be there."""

    @abstractmethod
    def delete(self, names: Iterable[str]) -> None:
        """Remove files. One that is already gone is no error."""

    @abstractmethod
    def read_versioned(self, name: str) -> tuple[bytes, str]:
        """Return a file's content, and a token for `swap`."""

    @abstractmethod
    def swap(self, name: str, data: bytes, version: str | None) -> None:
        """Replace a file that is still at `version`, or create it if that is None. Otherwise raise LockedError."""

    @abstractmethod
    def lock(self, wait: bool = False) -> AbstractContextManager[None]:
        """Be the only writer, where the storage has locks."""

    def link(self, name: str, other: str) -> None:
        """Give a file a second name or, where that cannot be done, copy it."""
        self.write(other, [self.read(name)], durable=False)

    def make_folders(self, folders: Iterable[str]) -> None:  # object storage has no folders
        pass

    def remove_empty(self, folders: Iterable[str]) -> None:
        """Remove those of the folders, and of the folders above them, that hold nothing."""

    def free_bytes(self) -> int | None:
        return None
