"""For its next update, a pack knows its source, that source's state, the recipe and the skipped samples.

The manifest has them as they were when it was published. Make trains again whenever that file changes, so a later
run that gives the very same samples notes its own in a private file.
"""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from shrinkpack.digests import digest
from shrinkpack.errors import PackError
from shrinkpack.store.blobs import Skipped, read_skipped
from shrinkpack.store.manifest import Manifest, manifest_bytes
from shrinkpack.store.storage import PRIVATE, Storage

_FILE = f"{PRIVATE}settled"


class LastRun(NamedTuple):
    state: str
    recipe: dict[str, Any]
    skipped: Skipped
    source: list[str]


def read_last_run(storage: Storage, manifest: Manifest) -> LastRun:
    with suppress(FileNotFoundError, PermissionError, ValueError, KeyError, TypeError):
        noted = json.loads(storage.read(_FILE))
        if noted["manifest"] == digest(manifest_bytes(manifest)):
            return LastRun(noted["state"], noted["recipe"], Skipped.from_json(noted["skipped"]), noted["source"])
    try:
        return LastRun(manifest.state, manifest.recipe, read_skipped(storage, manifest.skipped), manifest.source)
    except PackError:  # `verify` reports the damage, and the next `pack` mends it
        return LastRun("", manifest.recipe, Skipped([], True, []), manifest.source)


def note_last_run(storage: Storage, manifest: Manifest, last_run: LastRun) -> None:
    if last_run != read_last_run(storage, manifest):
        noted = {
            "manifest": digest(manifest_bytes(manifest)),
            **last_run._asdict(),
            "skipped": last_run.skipped.to_json(),
        }
        storage.write(_FILE, [json.dumps(noted).encode()])
