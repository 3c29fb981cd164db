"""Readers open one whole generation of a pack. They take no lock on the pack and never write to it."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shrinkpack.errors import GenerationGoneError, PackError
from shrinkpack.store import open_storage
from shrinkpack.store.checksums import check
from shrinkpack.store.joined import join_splits, named_splits
from shrinkpack.store.locations import LocalFolder, Location, Readable, is_url, pack_folder
from shrinkpack.store.manifest import Blob, Manifest, Split, damage, read_manifest, read_sound_manifest

if TYPE_CHECKING:
    from shrinkpack.store.downloads import DownloadCache


class Generation:
    """A generation pickles as its storage and its manifest, so another process reopens exactly the same files.

    A pruned file stays readable for whoever has mapped it, so map what you need on opening. While this object lives,
    the cache of a remote pack keeps the files that it fetched.
    """

    def __init__(self, storage: Readable, manifest: Manifest, cache: "DownloadCache | None") -> None:
        self.storage = storage
        self.manifest = manifest
        self.cache = cache

    @property
    def number(self) -> int:
        return self.manifest.generation

    def split(self, name: str, *, is_clean: bool = False) -> Split:
        """Return a split. With `is_clean`, a baked one has the rows from before baking, if it keeps them."""
        parts = named_splits(self.manifest, name, self.storage.label)
        if is_clean:
            parts = {part: split.unbaked() for part, split in parts.items()}
        return parts[name] if name in parts else join_splits(list(parts.items()))

    def files(self, blobs: Iterable[Blob], *, verify: bool = False) -> list[Path]:
        """Return the local paths of these files, checked by size and, with `verify`, by checksum.

        This raises GenerationGoneError if they have been pruned, and PackError if they are damaged.
        """
        return [path for path, _ in self.found_files(blobs, verify=verify)]

    def found_files(self, blobs: Iterable[Blob], *, verify: bool = False) -> list[tuple[Path, os.stat_result]]:
        """Return what `files` does, each with its status."""
        blobs = list(blobs)
        if isinstance(self.storage, LocalFolder):
            paths = [self.storage.root / blob.path for blob in blobs]
        else:
            assert self.cache
            paths = self.cache.fetch(blobs, self.missing, recheck=verify)
        found = []
        for blob, path in zip(blobs, paths, strict=True):
            try:
                if (status := path.stat()).st_size != blob.bytes:
                    raise self._damaged(blob, f"it has {status.st_size:,} bytes, and should have {blob.bytes:,}")
                if verify and self.storage.is_local and not check(blob, path):
                    raise self._damaged(blob, "its checksum does not match the manifest")
            except FileNotFoundError:
                raise self.missing(blob) from None
            found.append((path, status))
        return found

    def missing(self, blob: Blob) -> PackError:
        """Return the error for a file that is not there, which is GenerationGoneError if pruning took it."""
        try:
            read_manifest(self.storage, self.number)
        except PackError as error:
            if isinstance(error, GenerationGoneError):
                return error
        return self._damaged(blob, "the file is missing")

    def reopen(self) -> "Generation":
        """Open the newest generation of the same pack."""
        return _open(self.storage, None, self.cache and self.cache.renewed())

    def damaged_here(self, blob: Blob, cause: str) -> PackError:
        """Return the error for a file that is damaged on this machine, which for a URL is a copy in the cache."""
        if self.storage.is_local:
            return self._damaged(blob, cause)
        return PackError(
            f"The cached copy of {self.storage.label}/{blob.path} is damaged: {cause}. "
            "Open the pack again, which fetches it anew."
        )

    def _damaged(self, blob: Blob, cause: str) -> PackError:
        return PackError(damage(self.storage.label, blob, cause))


def open_generation(
    location: Location,
    generation: int | None = None,
    *,
    cache_dir: Location | None = None,
    cache_size: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Generation:
    """Open the newest generation of the pack at a path or URL, or a given one."""
    if not is_url(location := pack_folder(location)):
        return _open(LocalFolder(location), generation, None)
    from shrinkpack.store.downloads import DownloadCache

    storage = open_storage(location, storage_options)
    return _open(storage, generation, DownloadCache(storage, cache_dir, cache_size))


def _open(storage: Readable, generation: int | None, cache: "DownloadCache | None") -> Generation:
    manifest = cache.manifest(generation) if cache else read_sound_manifest(storage, generation)
    return Generation(storage, manifest, cache)
