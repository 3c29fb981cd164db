"""A tree of files, wherever it is, and the rules for what in it is an image."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

from shrinkpack.digests import record, written
from shrinkpack.errors import DataError, Failure, Problem, Skip
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import File, Reader, as_bytes, base_name
from shrinkpack.labels.formats import check_size
from shrinkpack.store.storage import PRIVATE

SHRINK_INDEX = f"{PRIVATE}json"

HIDDEN = "hidden or system"
NOT_IMAGE = "not an image"
NOT_REGULAR = "not a regular file"
OUR_OUTPUT = "shrinkpack output"

# Left by operating systems, notebooks, file servers and editors.
_LITTER = frozenset({
    "__macosx", "__pycache__", "$recycle.bin", "recycler", "system volume information", "lost+found", "@eadir",
    "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb", "@tmp", "~snapshot", "network trash folder",
    "temporary items", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r",
})  # fmt: skip


def is_litter(name: str) -> bool:
    return name[0] == "." or name.lower() in _LITTER or name.startswith("~$")


@dataclass
class Listing:
    images: list[File] = field(default_factory=list)
    others: dict[str, File] = field(default_factory=dict)  # regular files that are not named as images
    folders: list[str] = field(default_factory=list)
    unreadable: list[Skip] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)
    warnings: list[Problem] = field(default_factory=list)

    def add_all(self, files: Iterable[File], folders: Iterable[str] = ()) -> None:
        """Fill the listing from a flat list of paths, as archives and object stores give them."""
        seen = set(folders)
        for file in files:
            *parents, _ = parts = file.path.split("/")
            seen.update("/".join(parents[:depth]) for depth in range(1, len(parts)))
            if file.path != SHRINK_INDEX and any(map(is_litter, parts)):
                self.ignored[HIDDEN] += 1
            elif is_image_name(file.path):
                self.images.append(file)
            else:
                self.others[file.path] = file
        self.folders = sorted(folder for folder in seen if not any(map(is_litter, folder.split("/"))))

    def paths(self) -> list[str]:
        """Of the images, be they readable or not."""
        return [file.path for file in self.images] + [skip.path for skip in self.unreadable]

    def keep(self, wanted: Callable[[str], bool]) -> "Listing":
        return Listing(
            [file for file in self.images if wanted(file.path)],
            {path: file for path, file in self.others.items() if wanted(path)},
            [folder for folder in self.folders if wanted(folder)],
            [skip for skip in self.unreadable if wanted(skip.path)],
            Counter(self.ignored),
            list(self.warnings),
        )


class Tree(ABC):
    label: str
    root: str | None = None  # the real path, for a local folder
    is_archive = False

    @abstractmethod
    def _list(self) -> Listing: ...

    @abstractmethod
    def reader(self) -> Reader: ...

    @cached_property
    def listing(self) -> Listing:
        return self._list()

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
        """A file that is not an image, such as a table. None if there is none."""
        if not (file := self.listing.others.get(path)):
            return None
        check_size(file.size, f"{self.label}/{path}")
        (content,) = self.reader().read([file])
        if isinstance(content, Failure):
            raise DataError(f"{self.label}/{path}: {content.cause}. Put that right and run the command again.")
        return content


def is_metadata(path: str) -> bool:
    return base_name(path).lower() in ("metadata.csv", "metadata.jsonl") and path.count("/") <= 1
