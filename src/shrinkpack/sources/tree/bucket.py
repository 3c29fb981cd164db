"""This module lists and reads a tree of files at a URL."""

import io
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from hashlib import sha256
from typing import BinaryIO

from shrinkpack.errors import DataError, Failure
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import CHANGED, MAX_FILE_BYTES, VANISHED, Fetcher, File, as_bytes, read_failure, too_large
from shrinkpack.sources.listing import OUR_OUTPUT, SHRINK_INDEX, Listing, Tree, holds_images, no_stamps
from shrinkpack.store.blobs import OURS
from shrinkpack.store.remote import ObjectRefusedError, RemoteStorage
from shrinkpack.store.storage import PRIVATE, WORK, Stat

_REQUESTS = 16  # Each worker has this many under way, so that latency does not starve decoding.
_BYTES_AHEAD = 128 << 20
_OURS = re.compile(rf"(.+?/)(?:{re.escape(SHRINK_INDEX)}|{re.escape(WORK)}/.*|{OURS.pattern})", re.DOTALL)


class Bucket(Tree):
    def __init__(self, storage: RemoteStorage, *, out: str = "") -> None:
        self.label = storage.label
        self._storage = storage
        self._out = out.rstrip("/")

    def fetcher(self) -> Fetcher:
        return BucketFetcher(self._storage)

    def _list(self) -> Listing:
        found = self._storage.find()
        if not found:
            raise DataError(f"{self.label}: there is nothing at this URL. Check it.")
        outputs = self._outputs(found)
        listing = Listing(seen=len(outputs), ignored=Counter({OUR_OUTPUT: len(outputs)}))
        files: dict[str, File] = {}
        folders = []
        # A key may have empty parts, as in cat//1.png. The one without them comes first.
        for key in sorted(
            (key for key in found if not key.startswith(outputs)), key=lambda key: (_path(key), len(key))
        ):
            if key.endswith("/"):
                folders.append(_path(key))
                continue
            listing.seen += 1
            if (path := _path(key)) in files:
                listing.refuse(key, f"without its empty parts, its key is that of {path}. Rename one of them")
            else:
                files[path] = File(path, found[key].size, _stamp(path, found[key]), None if key == path else key)
        listing.add_all(files.values(), folders)
        if not all(found[file.locator or file.path].is_stamped for file in listing.images):
            risk = "a file that changes and keeps its size would go unnoticed"
            listing.warnings.append(no_stamps([self.label], risk, "unseen_changes"))
        return listing

    def _outputs(self, keys: Collection[str]) -> tuple[str, ...]:
        """Return the folders that `pack` and `shrink` have written, with their slashes."""
        outputs = {match[1] for key in keys if (match := _OURS.fullmatch(key))}
        out = f"{self._out.removeprefix(f'{self.label}/')}/"
        if self._out.startswith(f"{self.label}/") and not out.startswith(tuple(outputs)):
            if any(key.startswith(out) and is_image_name(key) for key in keys):
                raise holds_images(self._out)
            outputs.add(out)
        return tuple(outputs)


class BucketFetcher(Fetcher):
    def __init__(self, storage: RemoteStorage) -> None:
        self._storage = storage

    def read(self, files: Sequence[File]) -> Iterator[bytes | Failure]:
        with ThreadPoolExecutor(_REQUESTS) as threads:
            ahead: deque[tuple[int, Future[bytes | Failure]]] = deque()
            for file in files:
                ahead.append((file.size, threads.submit(self._fetch, file)))
                while len(ahead) > 2 * _REQUESTS or sum(size for size, _ in ahead) > _BYTES_AHEAD:
                    yield ahead.popleft()[1].result()
            while ahead:
                yield ahead.popleft()[1].result()

    def open(self, file: File) -> BinaryIO:
        return self._storage.open(file.locator or file.path, size=file.size, read_ahead=8 * io.DEFAULT_BUFFER_SIZE)

    def is_visible(self) -> bool:
        self._storage.stat(PRIVATE)  # This raises if the server or the credentials are wrong.
        return True

    def _fetch(self, file: File) -> bytes | Failure:
        """Fetch one file. A server that stays down raises StorageError, since that is no fault of the file."""
        if file.size > MAX_FILE_BYTES:
            return too_large(file)
        try:
            data, now = self._storage.read_with_stat(file.locator or file.path)
        except FileNotFoundError:
            return VANISHED
        except ObjectRefusedError as error:
            return read_failure(error.cause)
        return data if now and _stamp(file.path, now) == file.stamp else CHANGED


def _path(key: str) -> str:
    return "/".join(filter(None, key.split("/")))


def _stamp(name: str, stat: Stat) -> bytes:
    # Where a store has no ETags, size and time alone could be those of another file.
    return sha256(as_bytes(name) + stat.stamp).digest()[:16]
