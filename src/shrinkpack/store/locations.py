"""A location is a path or a URL. A reader needs little of it, and can write nothing there."""

import errno
import os
import re
from pathlib import Path
from typing import Protocol

MANIFEST = "manifest.json"

Location = str | os.PathLike[str]


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location and not location.startswith("file://")


def redact(location: str) -> str:
    """Return a URL without its user, password and query."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", location) if is_url(location) else location


class Readable(Protocol):
    """Names are POSIX paths relative to it. A missing file raises FileNotFoundError. It can be pickled."""

    label: str  # for messages and manifests: never holds a credential
    is_local: bool

    def read(self, name: str) -> bytes: ...


class LocalFolder(Readable):
    is_local = True

    def __init__(self, location: Location) -> None:
        path = os.fspath(location).removeprefix("file://")
        self.label = path.rstrip("/") or path
        self.root = Path(path).expanduser().absolute()

    def read(self, name: str) -> bytes:
        try:
            return (self.root / name).read_bytes()
        except NotADirectoryError as error:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), error.filename) from None


def pack_folder(location: Location) -> Location:
    """Return the folder of a pack that is named by it or, as in a Makefile, by its manifest."""
    folder, _, name = str(location).rpartition("/")
    return (folder or ".") if name == MANIFEST else location
