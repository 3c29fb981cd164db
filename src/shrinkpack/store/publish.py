"""Generations are published, pinned and pruned here, and unfinished work is cleared away.

Data goes before references, and references are removed before data, so a crash at any point leaves a whole pack.
"""

import re
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from shrinkpack.errors import LockedError, PackError
from shrinkpack.store.blobs import OURS, incomplete
from shrinkpack.store.checksums import drop_stale_notes
from shrinkpack.store.locations import MANIFEST, LocalFolder
from shrinkpack.store.manifest import Manifest, manifest_bytes, parse_manifest, read_manifest, read_record, record_name
from shrinkpack.store.storage import WORK, Stat, Storage

DEFAULT_KEEP = 2
GRACE_SECONDS = 3600  # spawned workers and NFS readers reopen by path
ORPHAN_SECONDS = 24 * 3600  # with no lock, a younger file may belong to a run that is about to publish
_IN_USE = (".spool", ".tmp", ".beacon")  # the unfinished work that a live run cannot do without


def pin_name(generation: int) -> str:
    return f"generations/{generation:06d}.pin"


def records(storage: Storage) -> dict[int, Stat]:
    return _numbered(storage, "json")


def pins(storage: Storage) -> set[int]:
    return set(_numbered(storage, "pin"))


def readable_records(storage: Storage) -> dict[int, Manifest]:
    """Return the earlier manifests. A file that cannot be read as one is not ours to count or to remove."""
    found = {}
    for number in records(storage):
        with suppress(PackError, FileNotFoundError):
            found[number] = read_record(storage, number)
    return found


def _numbered(storage: Storage, extension: str) -> dict[int, Stat]:
    pattern = re.compile(rf"generations/(\d{{6,}})\.{extension}")
    return {
        int(match[1]): stat for name, stat in storage.list("generations").items() if (match := pattern.fullmatch(name))
    }


@dataclass(frozen=True)
class Head:
    """This is what manifest.json was when a run began."""

    manifest: Manifest | None = None
    data: bytes = b""
    version: str | None = None


def read_head(storage: Storage) -> Head:
    try:
        data, version = storage.read_versioned(MANIFEST)
    except FileNotFoundError:
        return Head()
    return Head(parse_manifest(data, f"{storage.label}/{MANIFEST}"), data, version)


def next_generation(storage: Storage, head: Head) -> int:
    return (head.manifest.generation if head.manifest else max(readable_records(storage), default=0)) + 1


def publish(storage: Storage, head: Head, manifest: Manifest) -> None:
    if storage.is_local:
        storage.write(f"{WORK}/publishing", [], durable=False)  # tells the next run to prune, should this one die
    if head.manifest:
        storage.write(record_name(head.manifest.generation), [head.data])
    try:
        if lost := incomplete(storage, manifest):  # to another run's pruning
            raise FileNotFoundError(min(lost).path)
        storage.swap(MANIFEST, manifest_bytes(manifest), head.version)
    except (LockedError, FileNotFoundError):
        # The winner may have pruned the generation whose record has just been written again.
        if head.manifest and incomplete(storage, head.manifest):
            storage.delete([record_name(head.manifest.generation)])
        raise


def prune(storage: Storage, keep: int | None, *, orphans: bool = True) -> None:
    """Remove the generations beyond `keep` that are not pinned, and every file of ours that nothing refers to.

    Without `keep`, recently superseded generations stay too. Without `orphans`, so do the files that no generation ever
    had, which a run that failed has left for the next.
    """
    if not orphans and len(records(storage)) < (keep or DEFAULT_KEEP):
        return
    files = storage.list("shards")  # before the references are read: what is published later is young, or not listed
    current = read_manifest(storage)
    behind = {number: old for number, old in readable_records(storage).items() if number < current.generation}
    kept = set(sorted(behind, reverse=True)[: (keep or DEFAULT_KEEP) - 1]) | pins(storage)
    now = time.time()
    if keep is None:
        kept |= {number for number, stat in records(storage).items() if now - stat.modified < GRACE_SECONDS}

    needed = {blob.path for blob in current.blobs()}
    released: set[str] = set()
    for number, old in behind.items():
        (needed if number in kept else released).update(blob.path for blob in old.blobs())
    storage.delete(record_name(number) for number in behind if number not in kept)
    storage.delete(
        name
        for name, stat in files.items()
        if OURS.fullmatch(name)
        and name not in needed
        and (name in released or (orphans and (storage.is_locked or now - stat.modified > ORPHAN_SECONDS)))
    )
    if orphans and isinstance(storage, LocalFolder):
        drop_stale_notes(storage.root / "shards")


def clear_work(storage: Storage, ours: Collection[str] = ()) -> None:
    """Remove all unfinished work or, where other runs may be at work, only what is `ours`, old or of no use."""
    now = time.time()
    ours = set(ours)
    storage.delete(
        name
        for name, stat in storage.list(WORK).items()
        if storage.is_locked or name in ours or not name.endswith(_IN_USE) or now - stat.modified > ORPHAN_SECONDS
    )
