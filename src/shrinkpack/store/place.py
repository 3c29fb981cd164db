"""Where a pack or a tree lives: a local folder or an fsspec URL, behind one small interface."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, NamedTuple

Location = str | os.PathLike[str]

# All that is not data starts with this. Only unfinished work is a folder, which ImageFolder would take for a class.
PRIVATE = ".shrinkpack."
LOCK = f"{PRIVATE}lock"
WORK = f"{PRIVATE}work"


class Stat(NamedTuple):
    size: int
    modified: float
    stamp: bytes  # changes whenever the content does


class Place(ABC):
    """Names are POSIX paths relative to the place, and "" is the place itself. Places can be pickled.

    A missing file raises FileNotFoundError. A failure to write raises StorageError.
    """

    label: str  # for messages and manifests: never holds a credential
    is_local: bool

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def open(self, name: str) -> BinaryIO:
        """A seekable file, for reading."""

    @abstractmethod
    def view(self, name: str) -> Any:
        """The whole file as a read-only buffer, mapped where that is possible."""

    @abstractmethod
    def stat(self, name: str) -> Stat | None:
        """None unless it is a file."""

    @abstractmethod
    def list(self, folder: str) -> dict[str, Stat]:
        """The files directly in a folder, by their names in the place. Empty if there is no such folder."""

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
        """A file's content, and a token for `swap`."""

    @abstractmethod
    def swap(self, name: str, data: bytes, version: str | None) -> None:
        """Replace a file that is still at `version`, or create it if that is None. Else raise LockedError."""

    @abstractmethod
    def lock(self, wait: bool = False) -> AbstractContextManager[None]:
        """Be the only writer, where the storage has locks."""

    def make_folders(self, folders: Iterable[str]) -> None:  # noqa: B027  # object storage has no folders
        pass

    def remove_empty(self, folders: Iterable[str]) -> None:  # noqa: B027
        """Remove those of the folders, and of the folders above them, that hold nothing."""

    def free_bytes(self) -> int | None:
        return None


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location and not location.startswith("file://")


def redact(location: str) -> str:
    """A URL without its user, password and query."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", location) if is_url(location) else location


def open_place(location: Location, storage_options: Mapping[str, Any] | None = None) -> Place:
    if is_url(location):
        from shrinkpack.store.remote import RemotePlace

        return RemotePlace(str(location), dict(storage_options or {}))
    from shrinkpack.store.local import LocalPlace

    return LocalPlace(os.fspath(location).removeprefix("file://"))


def open_parent(location: Location, storage_options: Mapping[str, Any] | None = None) -> tuple[Place, str]:
    """The place that holds a file, and the file's name there."""
    text = os.fspath(location)
    folder, name = text.rsplit("/", 1) if is_url(text) else os.path.split(text)
    return open_place(folder or ".", storage_options), name
