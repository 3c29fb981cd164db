"""A tree of files at a URL."""

import io
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from hashlib import sha256
from typing import BinaryIO

from shrinkpack.errors import DataError, Failure
from shrinkpack.inventory import CHANGED, MAX_FILE_BYTES, VANISHED, File, Reader, as_bytes, too_large
from shrinkpack.sources.listing import OUR_OUTPUT, Listing, Tree
from shrinkpack.store.remote import RemoteStorage
from shrinkpack.store.storage import PRIVATE, Stat

_REQUESTS = 16  # in flight for each worker, so that latency does not starve decoding
_BYTES_AHEAD = 128 << 20


class Bucket(Tree):
    def __init__(self, storage: RemoteStorage, *, out: str = "") -> None:
        self.label = storage.label
        self._storage = storage
        self._out = out.rstrip("/")

    def reader(self) -> Reader:
        return BucketReader(self._storage)

    def _list(self) -> Listing:
        found = self._storage.find()
        if not found:
            raise DataError(f"{self.label}: there is nothing at this URL. Check it.")
        outputs = {name[: name.index(f"/{PRIVATE}") + 1] for name in found if f"/{PRIVATE}" in name}
        outputs |= {name[: name.index("shards/shard-")] for name in found if "/shards/shard-" in name}
        if self._out.startswith(f"{self.label}/"):
            outputs.add(f"{self._out[len(self.label) + 1 :]}/")
        listing = Listing()
        listing.ignored[OUR_OUTPUT] += len(outputs)
        names = sorted(name.lstrip("/") for name in found if not name.startswith(tuple(outputs)) and "//" not in name)
        listing.add_all(
            (File(name, found[name].size, _stamp(name, found[name])) for name in names if not name.endswith("/")),
            (name[:-1] for name in names if name.endswith("/")),
        )
        return listing


class BucketReader(Reader):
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
        return self._storage.open(file.path, size=file.size, read_ahead=8 * io.DEFAULT_BUFFER_SIZE)

    def is_visible(self) -> bool:
        self._storage.stat(PRIVATE)  # raises if the server or the credentials are wrong
        return True

    def _fetch(self, file: File) -> bytes | Failure:
        """A server that stays down raises StorageError: that is no fault of the file."""
        if file.size > MAX_FILE_BYTES:
            return too_large(file)
        try:
            data = self._storage.read(file.path)
        except FileNotFoundError:
            return VANISHED
        now = self._storage.stat(file.path)
        return data if now and _stamp(file.path, now) == file.stamp else CHANGED


def _stamp(name: str, stat: Stat) -> bytes:
    # Where a store has no ETags, size and time alone could be those of another file.
    return sha256(as_bytes(name) + stat.stamp).digest()[:16]
