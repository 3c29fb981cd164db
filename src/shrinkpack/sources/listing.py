"""This module defines a tree of files, wherever it is, and the rules for what in it is an image."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from itertools import compress

from shrinkpack.digests import record, written
from shrinkpack.errors import DataError, Failure, Problem, Skip, StorageError, UsageError, some
from shrinkpack.imaging.decoders import PREFIX_BYTES, is_image_content, is_image_name, may_be_image
from shrinkpack.inventory import Fetcher, File, as_bytes, base_name, with_parents
from shrinkpack.labels.formats import check_size
from shrinkpack.store.locations import MANIFEST
from shrinkpack.store.storage import LOCK, PRIVATE, WORK

SHRINK_INDEX = f"{PRIVATE}json"
EXPORT_INDEX = f"{PRIVATE}export"

PARQUET = re.compile(r"(?i)\.(parquet|pq)$")
TAR = re.compile(r"(?i)\.(tar|tgz|tar\.(gz|bz2|xz))$")
FILE_ENDING = re.compile(r"(?i)\.(parquet|pq|zip|tar|tgz|tar\.\w+)$")

HIDDEN = "hidden or system"
NOT_IMAGE = "not an image"
NOT_REGULAR = "not a regular file"
OUR_OUTPUT = "shrinkpack output"
DANGLING = "it is a dangling link"

_SNIFFED_AT_ONCE = 16  # This many files in object storage are looked into at once.

# Operating systems, notebooks, file servers and editors leave these behind.
_LITTER = frozenset({
    "__macosx", "__pycache__", "$recycle.bin", "recycler", "system volume information", "lost+found", "@eadir",
    "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb", "@tmp", "~snapshot", "network trash folder",
    "temporary items", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r",
})  # fmt: skip


def is_litter(name: str) -> bool:
    return name[0] == "." or name.lower() in _LITTER or name.startswith("~$")


def is_hidden(path: str) -> bool:
    return any(map(is_litter, filter(None, path.split("/")))) if "/" in path or not path else is_litter(path)


@dataclass
class Listing:
    images: list[File] = field(default_factory=list)
    others: dict[str, File] = field(default_factory=dict)  # These regular files are not named as images.
    folders: list[str] = field(default_factory=list)
    unreadable: list[Skip] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)
    warnings: list[Problem] = field(default_factory=list)
    seen: int = 0  # This counts all but the folders, as they were met.
    wrapper: str = ""  # These folders lie round everything in an archive, and the paths lack them.

    def add_all(self, files: Iterable[File], folders: Iterable[str] = ()) -> None:
        """Fill the listing from a flat list of paths, as archives and object stores give them."""
        parents = set(folders)
        for file in files:
            parents.add(file.path.rpartition("/")[0])
            if file.path != SHRINK_INDEX and is_hidden(file.path):
                self.ignored[HIDDEN] += 1
            elif is_image_name(file.path):
                self.images.append(file)
            else:
                # An archive may have one inside its wrapping and one outside.
                self.ignored[NOT_IMAGE] += file.path in self.others
                self.others[file.path] = file
        self.folders = sorted(folder for folder in with_parents(parents) if not is_hidden(folder))

    def refuse(self, path: str, cause: str) -> None:
        """List what cannot be read if it may have been an image or, with no extension, a folder of them."""
        if not is_hidden(path.replace("../", "").lstrip("/")) and (
            is_image_name(path) or may_be_image(base_name(path))
        ):
            self.unreadable.append(Skip(path, cause))
        else:
            self.ignored[NOT_REGULAR] += 1

    def note_loop(self, path: str) -> None:
        message = f"{path} links back to a folder above it, and was not followed. Remove the link."
        self.warnings.append(Problem("link_loop", (path,), message))

    def __len__(self) -> int:
        return len(self.images) + len(self.others) + len(self.unreadable)

    def paths(self) -> list[str]:
        """Return the paths of the images, be they readable or not."""
        return [file.path for file in self.images] + [skip.path for skip in self.unreadable]

    def keep(self, wanted: Callable[[str], bool]) -> "Listing":
        return Listing(
            [file for file in self.images if wanted(file.path)],
            {path: file for path, file in self.others.items() if wanted(path)},
            [folder for folder in self.folders if wanted(folder)],
            [skip for skip in self.unreadable if wanted(skip.path)],
            Counter(self.ignored),
            list(self.warnings),
            self.seen,
        )


class Tree(ABC):
    label: str
    root: str | None = None  # A local folder has its real path here.
    is_archive = False
    is_stamped = True  # Its state changes whenever its content does.

    @abstractmethod
    def _list(self) -> Listing: ...

    @abstractmethod
    def fetcher(self) -> Fetcher: ...

    @cached_property
    def listing(self) -> Listing:
        listing = self._list()
        listing.images += [listing.others.pop(file.path) for file in self._unnamed_images(listing)]
        return self._finish(listing)

    def _finish(self, listing: Listing) -> Listing:
        return listing

    def _unnamed_images(self, listing: Listing) -> list[File]:
        fetcher = self.fetcher()

        def is_image(file: File) -> bool:
            try:
                with fetcher.open(file) as opened:
                    return is_image_content(base_name(file.path), opened.read(PREFIX_BYTES))
            except StorageError:
                raise
            except OSError:
                return False

        files = [file for path, file in listing.others.items() if may_be_image(base_name(path))]
        if len(files) < _SNIFFED_AT_ONCE or self.root or self.is_archive:
            return list(filter(is_image, files))
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_SNIFFED_AT_ONCE) as threads:
            return list(compress(files, threads.map(is_image, files)))

    def state(self) -> str:
        listing = self.listing
        digest = sha256(as_bytes("\0".join([file.path for file in listing.images])))
        digest.update(b"".join([file.stamp for file in listing.images]))
        # Other files count only where they are read, so that a log in SRC does not make a pack stale.
        tables = [file for path, file in listing.others.items() if path == SHRINK_INDEX or is_metadata(path)]
        unreadable = [record("Skip", path=skip.path, reason=skip.reason) for skip in listing.unreadable]
        stamps = [(file.path, file.size, file.stamp) for file in tables]
        digest.update(written((listing.folders, unreadable, stamps)).encode())
        return digest.hexdigest()

    def read(self, path: str) -> bytes | None:
        """Return the content of a file that is not an image, such as a table, or None if there is none."""
        if not (file := self.listing.others.get(path)):
            return None
        check_size(file.size, f"{self.label}/{path}")
        (content,) = self.fetcher().read([file])
        if isinstance(content, Failure):
            raise DataError(f"{self.label}/{path}: {content.cause}. Put that right and run the command again.")
        return content


def is_our_output(names: Container[str]) -> bool:
    """Say whether a folder with these entries was written by `shrink` or `pack`."""
    return SHRINK_INDEX in names or WORK in names or (LOCK in names and MANIFEST in names)


def holds_images(out: str) -> UsageError:
    return UsageError(f"{out}: OUT lies inside SRC and holds some of its images. Name another OUT.")


def is_metadata(path: str) -> bool:
    return base_name(path).lower() in ("metadata.csv", "metadata.jsonl", "_classes.csv") and path.count("/") <= 1


def no_stamps(labels: Sequence[str], consequence: str, kind: str = "no_stamps") -> Problem:
    message = f"The server gives neither an ETag nor a time for {some(labels, 3)}, so {consequence}."
    return Problem(kind, tuple(labels), f"{message} Have it send one, or pack from a local copy.")
