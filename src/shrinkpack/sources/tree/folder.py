"""This module lists and reads a folder on a local or mounted disk."""

import errno
import os
import stat
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import file_digest, sha256
from typing import BinaryIO, TypeVar

from shrinkpack.errors import DataError, Failure, Skip
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import (
    CHANGED,
    MAX_FILE_BYTES,
    VANISHED,
    Fetcher,
    File,
    as_bytes,
    base_name,
    read_failure,
    too_large,
)
from shrinkpack.sources.listing import (
    DANGLING,
    HIDDEN,
    NOT_REGULAR,
    OUR_OUTPUT,
    SHRINK_INDEX,
    Listing,
    Tree,
    holds_images,
    is_litter,
    is_our_output,
)
from shrinkpack.store.local import is_same_file, stamp_of
from shrinkpack.store.storage import PRIVATE

# Without O_NONBLOCK, opening a file that has been replaced by a pipe would wait for ever.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_BY_CONTENT = "content"
_USUAL_ENDINGS = (".jpg", ".png", ".JPEG", ".jpeg")

T = TypeVar("T")

_LOOK_EVERY = 16  # After this many files, the count of disk reads is looked at again.


class Folder(Tree):
    root: str

    def __init__(self, path: str, *, out: str = "", checksum: bool = False, by_inode: bool = True) -> None:
        self.label = path.rstrip("/") or path
        self.root = os.path.realpath(path)
        self._out = os.path.realpath(out) if out else None
        self._checksum, self._by_inode = checksum, by_inode

    def fetcher(self) -> Fetcher:
        return FolderFetcher(self.root, self._by_inode)

    def _list(self) -> Listing:
        listing = Listing()
        try:
            # For each open folder, this has the subfolders that are still to come, and its real path.
            stack = [(self._list_files(listing, "", sorted(os.listdir(self.root))), self.root)]
        except OSError as error:
            raise DataError(f"{self.label}: cannot list this folder: {error.strerror}. Check its rights.") from None
        while stack:
            subfolders, real = stack[-1]
            if (path := next(subfolders, None)) is None:
                stack.pop()
                continue
            folder = os.path.join(self.root, path)
            is_link = os.path.islink(folder) or os.name == "nt"  # There it may be a junction.
            real = os.path.realpath(folder) if is_link else os.path.join(real, base_name(path))
            if is_link and _is_above(real, [above for _, above in stack]):
                listing.note_loop(path)
                continue
            try:
                names = sorted(os.listdir(folder))
            except OSError as error:
                listing.seen += 1
                listing.unreadable.append(Skip(path, _cause(error)))
                continue
            if self._is_output(folder, real, names):
                listing.seen += 1
                listing.ignored[OUR_OUTPUT] += 1
            else:
                listing.folders.append(path)
                stack.append((self._list_files(listing, f"{path}/", names), real))
        if os.path.isfile(index := os.path.join(self.root, SHRINK_INDEX)):
            status = os.stat(index)
            listing.seen += 1
            listing.others[SHRINK_INDEX] = File(SHRINK_INDEX, status.st_size, stamp_of(status))
        return listing

    def _list_files(self, listing: Listing, prefix: str, names: list[str]) -> Iterator[str]:
        """Add the files of one folder to the listing, and yield the path of each subfolder when its turn comes.

        This loop runs once for each file of a source, so the usual image takes the shortest way through it.
        """
        start = os.path.join(self.root, prefix)
        listing.seen += len(names)
        for name in names:
            is_usual = name.endswith(_USUAL_ENDINGS) and name[0] not in ".~"
            if not is_usual and is_litter(name):
                if name.startswith(PRIVATE):
                    listing.seen -= 1
                else:
                    listing.ignored[HIDDEN] += 1
                continue
            try:
                status = os.stat(start + name)
            except OSError as error:
                is_dangling = error.errno in (errno.ENOENT, errno.ELOOP) and os.path.islink(start + name)
                listing.refuse(prefix + name, DANGLING if is_dangling else _cause(error))
                continue
            if stat.S_ISREG(status.st_mode):
                file = tuple.__new__(File, (prefix + name, status.st_size, stamp_of(status), None))
                if is_usual or is_image_name(name):
                    listing.images.append(file)
                else:
                    listing.others[file.path] = file
            elif stat.S_ISDIR(status.st_mode):
                listing.seen -= 1
                yield prefix + name
            else:
                listing.ignored[NOT_REGULAR] += 1

    def _finish(self, listing: Listing) -> Listing:
        if self._checksum:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(8) as threads:
                listing.images = list(threads.map(self._stamp_by_content, listing.images))
        elif len({file.stamp for file in listing.images}) < len(listing.images):
            self._tell_apart(listing.images)
        return listing

    def _tell_apart(self, files: list[File]) -> None:
        """Add the path to the stamps of different files that share a name and a stamp, which would give them one key.

        That happens across devices, and where inodes are made up.
        """
        alike = defaultdict(list)
        for at, file in enumerate(files):
            alike[base_name(file.path), file.stamp].append(at)
        for group in (group for group in alike.values() if len(group) > 1):
            if len({_identity(f"{self.root}/{files[at].path}") for at in group}) > 1:
                for at in group:
                    files[at] = files[at]._replace(stamp=files[at].stamp + as_bytes(files[at].path))

    def _is_output(self, folder: str, real: str, names: list[str]) -> bool:
        if is_our_output(names):
            return True
        if real == self._out and any(is_image_name(name) for _, _, files in os.walk(folder) for name in files):
            raise holds_images(folder)
        return real == self._out

    def _stamp_by_content(self, file: File) -> File:
        try:
            with open(os.open(f"{self.root}/{file.path}", _OPEN_FLAGS), "rb") as opened:
                digest = file_digest(opened, sha256)
        except OSError:
            return file  # Reading it for its pixels will say why.
        return file._replace(stamp=digest.digest(), locator=_BY_CONTENT)


class FolderFetcher(Fetcher):
    def __init__(self, root: str, by_inode: bool) -> None:
        self._root, self._by_inode = root, by_inode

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
            # The stamp is checked after reading, so that what was read is what the stamp stands for.
            stamp = sha256(data).digest() if file.locator == _BY_CONTENT else stamp_of(os.fstat(descriptor))
        finally:
            os.close(descriptor)
        is_same = stamp == file.stamp or is_same_file(stamp, file.stamp, by_inode=self._by_inode)
        return data if is_same else CHANGED


def _identity(path: str) -> object:
    """Return a value that is equal for the links to one file, and for nothing else."""
    with suppress(OSError):
        if (status := os.stat(path)).st_nlink > 1:
            return status.st_dev, status.st_ino
    return os.path.realpath(path)


def _is_above(folder: str, others: Sequence[str]) -> bool:
    return any(os.path.join(other, "").startswith(os.path.join(folder, "")) for other in others)


def _cause(error: OSError) -> str:
    if error.errno == errno.ENOENT:
        return VANISHED.cause
    return f"it cannot be read ({error.strerror})"


def prefetching(items: Sequence[T], paths: Sequence[str]) -> Iterator[T]:
    """Yield the items. Once reading them is seen to reach the disk, ask the kernel for all the rest.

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
    """Ask the kernel to read ahead. This runs in a thread, so a file that hangs is blamed only when its turn comes."""
    for path in paths:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            if sys.platform == "linux":
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
