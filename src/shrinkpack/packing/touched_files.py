"""Files that were touched, and gave the very same rows.

Their keys are new, but publishing those would make Make train again. So the pack stays as it is, and a private file
records which old key each new one stands for. If that file is lost, those files are merely decoded again.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from shrinkpack.inventory import Sample
from shrinkpack.store.manifest import Manifest
from shrinkpack.store.storage import PRIVATE, Storage

_FILE = f"{PRIVATE}keys.settled"
_READ_OPTIONS = ("append", "layout", "augment", "copies", "seed", "clean_size", "encode", "quality")


class Aliases:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._stored: dict[bytes, bytes] = {}
        self._in_use: dict[bytes, bytes] = {}
        with suppress(FileNotFoundError, ValueError, TypeError):
            self._stored = {bytes.fromhex(new): bytes.fromhex(old) for new, old in json.loads(storage.read(_FILE))}

    def apply(self, samples: Iterable[Sample]) -> None:
        for sample in samples if self._stored else ():
            if old := self._stored.get(sample.key):
                self._in_use[sample.key] = old
                sample.key = old

    def add(self, old_keys: Mapping[bytes, bytes]) -> None:
        """By the new key that stands for each."""
        self._in_use |= old_keys

    def save(self) -> None:
        if not self._in_use:
            self._storage.delete([_FILE] if self._stored else [])
        elif self._in_use != self._stored:
            pairs = [(new.hex(), old.hex()) for new, old in self._in_use.items()]
            self._storage.write(_FILE, [json.dumps(pairs).encode()])


def differ_only_in_keys(old: Manifest, new: Manifest) -> bool:
    """Given that they have the same ids, groups and columns."""

    def content(manifest: Manifest) -> object:
        splits = {
            name: (replace(split, shards=()), [[b.sha256 for b in s.blobs if b != s.rows] for s in split.shards])
            for name, split in manifest.splits.items()
        }
        return splits, manifest.classes, manifest.stats, manifest.columns, manifest.boxes, as_read(manifest)

    return content(old) == content(new)


def as_read(manifest: Manifest) -> str:
    """All that those who read a pack take from how it was made."""
    recipe = {name: manifest.recipe.get(name) for name in _READ_OPTIONS}
    return json.dumps([recipe, manifest.pixels, manifest.ignore_index], sort_keys=True)
