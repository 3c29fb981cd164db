"""One whole generation of a pack, for readers. They take no lock on the pack and never write to it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from shrinkpack.errors import PackError, UsageError, suggest
from shrinkpack.store.blobs import checksum_of, damage
from shrinkpack.store.cache import Cache
from shrinkpack.store.history import gone, read_manifest, records
from shrinkpack.store.local import LocalPlace
from shrinkpack.store.manifest import MANIFEST, Blob, Manifest, Shard, Split
from shrinkpack.store.place import Location, Place, open_place
from shrinkpack.store.rows import Rows, parse_rows


class Generation:
    """Pickles as its place and its manifest, so another process reopens exactly the same files.

    A pruned file stays readable for whoever has mapped it, so map what you need on opening. While this object lives,
    the cache keeps the files that it fetched.
    """

    def __init__(self, place: Place, manifest: Manifest, cache: Cache) -> None:
        self.place = place
        self.manifest = manifest
        self._cache = cache

    @property
    def number(self) -> int:
        return self.manifest.generation

    def split(self, name: str) -> Split:
        splits = self.manifest.splits
        if name not in splits:
            raise UsageError(
                f"{self.place.label}: there is no split {name!r}; it has {', '.join(splits)}."
                + (suggest(str(name), splits) or " Make one with pack --split.")
            )
        return splits[name]

    def files(self, blobs: Iterable[Blob], *, verify: bool = False) -> list[Path]:
        """Local paths of files of this generation, checked by size and, with `verify`, by checksum.

        Raises GenerationGoneError if they have been pruned, and PackError if they are damaged.
        """
        blobs = list(blobs)
        if isinstance(self.place, LocalPlace):
            paths = [self.place.root / blob.path for blob in blobs]
        else:
            paths = self._cache.fetch(self.place, blobs, self.missing, recheck=verify)
        for blob, path in zip(blobs, paths, strict=True):
            try:
                if (size := path.stat().st_size) != blob.bytes:
                    raise self._damaged(blob, f"it has {size:,} bytes, and should have {blob.bytes:,}")
                if verify and self.place.is_local and checksum_of(path) != blob.sha256:
                    raise self._damaged(blob, "its checksum does not match the manifest")
            except FileNotFoundError:
                raise self.missing(blob) from None
        return paths

    def rows(self, shard: Shard) -> Rows:
        """The ids and groups of a shard's samples."""
        (path,) = self.files([shard.rows])
        try:
            return parse_rows(path.read_bytes(), shard.rows, self.place.label)
        except FileNotFoundError:
            raise self.missing(shard.rows) from None

    def missing(self, blob: Blob) -> PackError:
        """The error for a file that is not there: GenerationGoneError if pruning took it."""
        with suppress(PackError):
            newest = read_manifest(self.place).generation
            if newest != self.number and self.number not in records(self.place):
                return gone(self.place, self.number, newest)
        return self._damaged(blob, "the file is missing")

    def reopen(self, generation: int | None = None) -> "Generation":
        """The newest generation of the same pack, or a given one."""
        return _open(self.place, generation, Cache(self._cache.folder, self._cache.limit))

    def _damaged(self, blob: Blob, cause: str) -> PackError:
        return PackError(damage(self.place.label, blob, cause))


def open_generation(
    location: Location,
    generation: int | None = None,
    *,
    cache_dir: Location | None = None,
    cache_size: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Generation:
    """Open the newest generation of the pack at a path or URL, or a given one."""
    return _open(open_pack_place(location, storage_options), generation, Cache(cache_dir, cache_size))


def open_pack_place(location: Location, storage_options: Mapping[str, Any] | None = None) -> Place:
    """The place of a pack that is named by its folder or, as in a Makefile, by its manifest."""
    folder, _, name = str(location).rpartition("/")
    return open_place((folder or ".") if name == MANIFEST else location, storage_options)


def _open(place: Place, generation: int | None, cache: Cache) -> Generation:
    manifest = read_manifest(place, generation) if place.is_local else cache.manifest(place, generation)
    return Generation(place, manifest, cache)
