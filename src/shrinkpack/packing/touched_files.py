"""A file that was only touched gives the very same row under a new key.

Publishing that key would make Make train again. So the pack stays as it is, and a private file records which old key
each new one stands for. If that record is lost, those files are merely decoded again.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress

from shrinkpack.inventory import Sample
from shrinkpack.store.storage import PRIVATE, Storage

_FILE = f"{PRIVATE}keys.settled"


class TouchedFiles:
    """This holds the old key of each touched file, by its new key."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._stored: dict[bytes, bytes] = {}
        self._in_use: dict[bytes, bytes] = {}
        with suppress(FileNotFoundError, ValueError, TypeError):
            self._stored = {bytes.fromhex(new): bytes.fromhex(old) for new, old in json.loads(storage.read(_FILE))}

    def restore_keys(self, samples: Iterable[Sample]) -> None:
        """Give each sample that was only touched the key under which the pack holds it."""
        if not self._stored:
            return
        for sample in samples:
            if old := self._stored.get(sample.key):
                self._in_use[sample.key] = old
                sample.key = old

    def save(self, more: Mapping[bytes, bytes]) -> None:
        """Store the keys that this run has restored, and `more`, and forget the others."""
        self._in_use |= more
        if self._in_use == self._stored:
            return
        if self._in_use:
            pairs = [(new.hex(), old.hex()) for new, old in self._in_use.items()]
            self._storage.write(_FILE, [json.dumps(pairs).encode()])
        else:
            self._storage.delete([_FILE])
