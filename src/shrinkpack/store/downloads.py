"""The local copies of remote packs are shared by all the processes of a user on a machine.

Files are named by checksum and appear only once it has been checked. A reader lists what it uses in a lease file
that it keeps locked, so eviction can tell a live lease from one whose process has died. A file that is only fetched
ahead gives way to one that somebody needs now.
"""

import hashlib
import os
import re
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

from shrinkpack.errors import PackError, ShrinkpackError, ShrinkpackWarning, StorageError, UsageError
from shrinkpack.resources import cache_folder
from shrinkpack.store.checksums import check, drop_stale_notes, is_sound, note_read
from shrinkpack.store.local import replace_file
from shrinkpack.store.locations import Location
from shrinkpack.store.locks import locked, try_lock, wait_for_lock
from shrinkpack.store.manifest import Blob, Manifest, damage, manifest_bytes, parse_manifest, read_sound_manifest
from shrinkpack.store.storage import Storage

_DEFAULT_LIMIT = "100GB"
_DOWNLOADS = 8
_CONNECTIONS, _PIECE = 8, 4 << 20  # for each download
_ENTRY = re.compile(r"[0-9a-f]{64}")
_AHEAD = "ahead-"

Claim = Literal["needed", "ahead", "forced"]  # the last may go beyond the limit
Result = TypeVar("Result")


class DownloadCache:
    def __init__(self, storage: Storage, folder: Location | None, limit: int | str | None) -> None:
        self._storage = storage
        self._folder = folder
        self._limit = limit
        self._leases: list[Callable[[], object]] = []  # each ends one
        self.is_abandoned = False  # set from another thread, to end a download

    def __reduce__(self) -> tuple[Any, ...]:
        return DownloadCache, (self._storage, self._folder, self._limit)

    def renewed(self) -> "DownloadCache":
        """Return a cache like this one that holds no lease yet."""
        return DownloadCache(self._storage, self._folder, self._limit)

    def manifest(self, generation: int | None) -> Manifest:
        """Return a remote pack's manifest or, if the server cannot be reached, the newest whose files are here."""
        storage = self._storage
        stem = self._subfolder("manifests") / hashlib.sha256(storage.label.encode()).hexdigest()[:32]
        try:
            manifest = read_sound_manifest(storage, generation)
        except StorageError as error:
            paths = stem.parent.glob(f"{stem.name}.{generation or '*'}.json")
            cached = (parse_manifest(path.read_bytes(), str(path)) for path in paths)
            if not (seen := [manifest for manifest in cached if not manifest.is_altered]):
                raise
            warnings.warn(f"Using the cached copy of {storage.label}. {error}", ShrinkpackWarning, stacklevel=2)
            return max(seen, key=lambda old: (self._whole_splits(old), old.created, old.generation))
        temporary = stem.with_suffix(f".{os.urandom(8).hex()}.part")
        temporary.write_bytes(manifest_bytes(manifest))
        replace_file(temporary, stem.with_suffix(f".{manifest.generation}.json"))
        return manifest

    def fetch(
        self, blobs: Sequence[Blob], missing: Callable[[Blob], PackError], *, recheck: bool = False
    ) -> list[Path]:
        """Return local copies of remote files, which are not evicted until this object is closed or gone."""
        self.reserve(blobs)
        return self.download(blobs, missing, recheck=recheck)

    def reserve(self, blobs: Sequence[Blob], claim: Claim = "needed") -> None:
        """Make room for these files, or raise StorageError if the files in use leave none."""

        def attempt() -> None:
            with locked(self._subfolder("locks") / "eviction"):
                self._make_room(blobs, claim)
                self._lease(blobs, is_ahead=claim == "ahead")

        with self._cache_errors():
            _again_if_deleted(attempt)

    def download(
        self, blobs: Sequence[Blob], missing: Callable[[Blob], PackError], *, recheck: bool = False
    ) -> list[Path]:
        def one(blob: Blob) -> Path:
            try:
                return _again_if_deleted(lambda: self._download(blob, recheck))
            except _NotAtSource:
                raise missing(blob) from None

        with self._cache_errors(), ThreadPoolExecutor(_DOWNLOADS) as threads:
            return list(threads.map(one, blobs))

    def holds(self, blobs: Sequence[Blob]) -> bool:
        """Say whether these files are all here already."""
        return {blob.sha256 for blob in blobs} <= set(os.listdir(self._subfolder("files")))

    def close(self) -> None:
        while self._leases:
            self._leases.pop()()

    @property
    def limit(self) -> int:
        return _parse_bytes(self._limit or os.environ.get("SHRINKPACK_CACHE_SIZE") or _DEFAULT_LIMIT)

    @contextmanager
    def _cache_errors(self) -> Iterator[None]:
        try:
            yield
        except ShrinkpackError:
            raise
        except OSError as error:
            raise StorageError(f"{self._root}: {error.strerror or error}. Free space, or pass cache_dir=.") from error

    @property
    def _root(self) -> Path:
        return Path(self._folder).expanduser() if self._folder else cache_folder()

    def _subfolder(self, name: str) -> Path:
        try:
            (self._root / name).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StorageError(f"{self._root}: {error.strerror}. Pass cache_dir= or set SHRINKPACK_CACHE.") from error
        return self._root / name

    def _whole_splits(self, manifest: Manifest) -> int:
        here = set(os.listdir(self._subfolder("files")))
        splits = manifest.splits.values()
        return sum(all(blob.sha256 in here for shard in split.shards for blob in shard.variants) for split in splits)

    def _download(self, blob: Blob, recheck: bool) -> Path:
        path = self._subfolder("files") / blob.sha256
        with locked(self._download_lock(blob.sha256)):  # the other ranks wait here, then find the file
            if path.exists() and (check(blob, path) if recheck else is_sound(blob, path)):
                os.utime(path)
                note_read(blob, path)  # with its new stamp
                return path
            part = path.with_suffix(".part")
            try:
                digest = hashlib.sha256()
                with part.open("wb") as file, closing(self._pieces(blob)) as pieces:
                    for piece in pieces:
                        digest.update(piece)
                        file.write(piece)
                    file.flush()
                    os.fsync(file.fileno())
                if digest.hexdigest() != blob.sha256:
                    raise PackError(damage(self._storage.label, blob, "its checksum does not match the manifest"))
                replace_file(part, path)
                note_read(blob, path)
                return path
            finally:
                part.unlink(missing_ok=True)

    def _pieces(self, blob: Blob) -> Generator[bytes, None, None]:
        """Yield the pieces of a file in order. Several are on their way at once, since one connection is slow."""
        with ThreadPoolExecutor(_CONNECTIONS) as threads:
            ahead: deque[Future[bytes]] = deque()
            for start in range(0, blob.bytes, _PIECE):
                if self.is_abandoned:
                    raise CancelledError
                ahead.append(threads.submit(self._piece, blob, start))
                if len(ahead) == _CONNECTIONS:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _piece(self, blob: Blob, start: int) -> bytes:
        try:
            return self._storage.read_range(blob.path, start, min(start + _PIECE, blob.bytes))
        except FileNotFoundError:
            raise _NotAtSource from None

    def _download_lock(self, digest: str) -> Path:
        return self._subfolder("locks") / digest[:2]

    def _lease(self, blobs: Sequence[Blob], *, is_ahead: bool) -> None:
        path = self._subfolder("leases") / f"{_AHEAD if is_ahead else ''}{os.urandom(8).hex()}.lock"
        self._leases.append(weakref.finalize(self, wait_for_lock(path).close))
        path.with_suffix(".list").write_text("".join(f"{blob.sha256} {blob.bytes}\n" for blob in blobs))

    def _leased(self) -> tuple[dict[str, int], dict[str, int]]:
        """Return the sizes, by checksum, of the files in use and of those fetched ahead. Dead leases are removed."""
        in_use: dict[str, int] = {}
        ahead: dict[str, int] = {}
        for path in self._subfolder("leases").glob("*.lock"):
            listing = path.with_suffix(".list")
            if dead := try_lock(path):
                dead.close()
                listing.unlink(missing_ok=True)
                path.unlink()
            elif listing.exists():
                sizes = ahead if path.name.startswith(_AHEAD) else in_use
                sizes.update((line[:64], int(line[65:])) for line in listing.read_text().splitlines())
        return in_use, ahead

    def too_small(self, needed: int, who: str) -> StorageError:
        return StorageError(
            f"{self._root}: {who} {needed:,} bytes, and the cache's limit is {self.limit:,}. "
            "Raise it with cache_size= or SHRINKPACK_CACHE_SIZE. A Loader with shuffle='shards' or no shuffle "
            "needs only a few shards at a time."
        )

    def _make_room(self, blobs: Sequence[Blob], claim: Claim) -> None:
        limit = self.limit
        in_use, ahead = self._leased()
        in_use |= {blob.sha256: blob.bytes for blob in blobs} | (ahead if claim == "ahead" else {})
        total = sum(in_use.values())
        if total > limit and claim != "forced":
            raise self.too_small(total, "the packs in use need")
        files = [p for p in self._subfolder("files").iterdir() if _ENTRY.fullmatch(p.stem) and p.stem not in in_use]
        # What is fetched ahead stays the longest, and then what was used last.
        for name in ahead.keys() - in_use.keys():
            if total + ahead[name] <= limit:
                total += ahead[name]
                files = [path for path in files if path.stem != name]
        for path in sorted(files, key=lambda path: -path.stat().st_mtime):
            total += 0 if path.suffix else path.stat().st_size
            if path.suffix or total > limit:  # a killed download, or the least recently used
                with suppress(OSError):
                    path.unlink()
        if total > limit:
            drop_stale_notes(self._subfolder("files"))


class _NotAtSource(Exception):
    """The server lacks a file, as opposed to the cache having lost it."""


def _again_if_deleted(work: Callable[[], Result]) -> Result:
    """Try the work up to three times, since anybody may empty a cache at any time."""
    for _ in range(2):
        with suppress(FileNotFoundError):
            return work()
    return work()


def _parse_bytes(size: int | str) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    if not match:
        raise UsageError(f"The cache size {size!r} is not a size. Give bytes, or a text such as '20GB'.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
