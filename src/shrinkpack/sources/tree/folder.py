"""A folder on a local or mounted disk."""

import errno
import os
import stat
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from operator import attrgetter
from typing import BinaryIO, TypeVar

from shrinkpack.errors import DataError, Failure, Problem, Skip, UsageError
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import CHANGED, MAX_FILE_BYTES, VANISHED, File, Reader, read_failure, too_large
from shrinkpack.sources.listing import HIDDEN, NOT_REGULAR, OUR_OUTPUT, SHRINK_INDEX, Listing, Tree, is_litter
from shrinkpack.store.local import stamp_of
from shrinkpack.store.locations import MANIFEST
from shrinkpack.store.storage import LOCK, PRIVATE, WORK

# Without O_NONBLOCK, opening a file that has been replaced by a pipe would wait for ever.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_BY_CONTENT = "content"

T = TypeVar("T")

_LOOK_EVERY = 16  # files


class Folder(Tree):
    root: str

    def __init__(self, path: str, *, out: str = "", checksum: bool = False) -> None:
        self.label = path.rstrip("/") or path
        self.root = os.path.realpath(path)
        self._out = os.path.realpath(out) if out else None
        self._checksum = checksum

    def reader(self) -> Reader:
        return FolderReader(self.root)

    def _list(self) -> Listing:
        listing = Listing()
        try:
            self._walk(listing, self.root, "", (self.root,))
        except OSError as error:
            raise DataError(f"{self.label}: cannot list this folder: {error.strerror}. Check its rights.") from None
        if os.path.isfile(index := os.path.join(self.root, SHRINK_INDEX)):
            status = os.stat(index)
            listing.others[SHRINK_INDEX] = File(SHRINK_INDEX, status.st_size, stamp_of(status))
        if self._checksum:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(8) as threads:
                listing.images = list(threads.map(self._stamp_by_content, listing.images))
        return listing

    def _walk(self, listing: Listing, folder: str, prefix: str, ancestors: tuple[str, ...]) -> None:
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=attrgetter("name"))
        if prefix and self._is_output(folder, {entry.name for entry in entries}):
            listing.ignored[OUR_OUTPUT] += 1
            return
        if prefix:
            listing.folders.append(prefix[:-1])
        # A DirEntry's cached status has no inode on Windows.
        status_of = os.stat if os.name == "nt" else os.DirEntry.stat
        for entry in entries:
            name = entry.name
            if is_litter(name):
                listing.ignored[HIDDEN] += not name.startswith(PRIVATE)
                continue
            try:
                status = status_of(entry)
                if stat.S_ISREG(status.st_mode):
                    file = File(prefix + name, status.st_size, stamp_of(status))
                    if is_image_name(name):
                        listing.images.append(file)
                    else:
                        listing.others[file.path] = file
                elif not stat.S_ISDIR(status.st_mode):
                    listing.ignored[NOT_REGULAR] += 1
                elif _is_above(real := os.path.realpath(entry.path), ancestors):
                    message = f"{prefix}{name} links back to a folder above it, and was not followed. Remove the link."
                    listing.warnings.append(Problem("link_loop", (prefix + name,), message))
                else:
                    self._walk(listing, entry.path, f"{prefix}{name}/", (*ancestors, real))
            except OSError as error:
                dangling = error.errno in (errno.ENOENT, errno.ELOOP) and entry.is_symlink()
                cause = "it is a dangling link" if dangling else _cause(error)
                # A link with no extension may have been a folder of images.
                if is_image_name(name) or "." not in name or os.path.isdir(entry.path):
                    listing.unreadable.append(Skip(prefix + name, cause))
                else:
                    listing.ignored[NOT_REGULAR] += 1

    def _is_output(self, folder: str, names: set[str]) -> bool:
        if SHRINK_INDEX in names or WORK in names or {LOCK, MANIFEST} <= names:
            return True
        if os.path.realpath(folder) != self._out:
            return False
        if any(is_image_name(name) for _, _, files in os.walk(folder) for name in files):
            raise UsageError(f"{folder}: OUT lies inside SRC and holds some of its images. Name another OUT.")
        return True

    def _stamp_by_content(self, file: File) -> File:
        digest = sha256()
        try:
            with FolderReader(self.root).open(file) as opened:
                while block := opened.read(1 << 20):
                    digest.update(block)
        except OSError:
            return file  # reading it for its pixels will say why
        return file._replace(stamp=digest.digest(), locator=_BY_CONTENT)


class FolderReader(Reader):
    def __init__(self, root: str) -> None:
        self._root = root

    def read(self, files: Sequence[File]) -> Iterator[bytes | Failure]:
        for file in prefetching(files, [f"{self._root}/{file.path}" for file in files]):
            try:
                yield self._read(file)
            except OSError as error:
                yield read_failure(_cause(error))

    def open(self, file: File) -> BinaryIO:
        return os.fdopen(os.open(f"{self._root}/{file.path}", _OPEN_FLAGS), "rb")

    def is_visible(self) -> bool:
        return os.path.isdir(self._root)

    def _read(self, file: File) -> bytes | Failure:
        if file.size > MAX_FILE_BYTES:
            return too_large(file)
        descriptor = os.open(f"{self._root}/{file.path}", _OPEN_FLAGS)
        try:
            data = os.read(descriptor, file.size + 1)
            while len(data) < file.size and (more := os.read(descriptor, file.size + 1 - len(data))):
                data += more
            # Checked after reading, so that what was read is what the stamp stands for.
            stamp = sha256(data).digest() if file.locator == _BY_CONTENT else stamp_of(os.fstat(descriptor))
        finally:
            os.close(descriptor)
        return data if stamp == file.stamp else CHANGED


def _is_above(folder: str, others: tuple[str, ...]) -> bool:
    return any(os.path.join(other, "").startswith(os.path.join(folder, "")) for other in others)


def _cause(error: OSError) -> str:
    if error.errno == errno.ENOENT:
        return VANISHED.cause
    return f"it cannot be read ({error.strerror})"


def prefetching(items: Sequence[T], paths: Sequence[str]) -> Iterator[T]:
    """Yields the items. Once reading them is seen to reach the disk, the kernel is asked for all the rest.

    Asking always would slow tiny files that are already cached.
    """
    if sys.platform != "linux":
        yield from items
        return
    import resource

    blocks: int | None = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
    for index, item in enumerate(items):
        is_due = blocks is not None and index % _LOOK_EVERY == 1
        if is_due and resource.getrusage(resource.RUSAGE_THREAD).ru_inblock != blocks:
            threading.Thread(target=_request, args=(paths[index + 1 :],), daemon=True).start()
            blocks = None
        yield item


def _request(paths: Sequence[str]) -> None:
    """In a thread, so that a file that hangs on opening is blamed only when its own turn comes."""
    for path in paths:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            if sys.platform == "linux":
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
