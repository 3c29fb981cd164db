"""Publishing a generation, and pruning those behind it.

Data goes before references, and references are removed before data, so a crash at any point leaves a whole pack.
"""

import time
from dataclasses import dataclass

from shrinkpack.errors import LockedError
from shrinkpack.store.blobs import OURS, incomplete
from shrinkpack.store.history import pins, read_manifest, readable_records, record_name, records
from shrinkpack.store.manifest import MANIFEST, Manifest, parse_manifest
from shrinkpack.store.place import WORK, Place

DEFAULT_KEEP = 2
GRACE_SECONDS = 3600  # spawned workers and NFS readers reopen by path
ORPHAN_SECONDS = 24 * 3600  # with no lock, a younger file may belong to a run that is about to publish


@dataclass(frozen=True)
class Head:
    """What manifest.json was when a run began."""

    manifest: Manifest | None = None
    data: bytes = b""
    version: str | None = None


def read_head(place: Place) -> Head:
    try:
        data, version = place.read_versioned(MANIFEST)
    except FileNotFoundError:
        return Head()
    return Head(parse_manifest(data, f"{place.label}/{MANIFEST}"), data, version)


def next_generation(place: Place, head: Head) -> int:
    return (head.manifest.generation if head.manifest else max(readable_records(place), default=0)) + 1


def publish(place: Place, head: Head, manifest: Manifest) -> None:
    if place.is_local:
        place.write(f"{WORK}/publishing", [], durable=False)  # tells the next run to prune, should this one die
    if head.manifest:
        place.write(record_name(head.manifest.generation), [head.data])
    try:
        place.swap(MANIFEST, manifest.to_bytes(), head.version)
    except LockedError:
        # The winner may have pruned the generation whose record has just been written again.
        if head.manifest and incomplete(place, head.manifest):
            place.delete([record_name(head.manifest.generation)])
        raise


def prune(place: Place, keep: int | None) -> None:
    """Remove the generations beyond `keep` that are not pinned, and every file of ours that nothing refers to.

    Without `keep`, recently superseded generations stay too.
    """
    files = place.list("shards")  # before the references are read: what is published later is young, or not listed
    current = read_manifest(place)
    behind = {number: old for number, old in readable_records(place).items() if number < current.generation}
    kept = set(sorted(behind, reverse=True)[: (keep or DEFAULT_KEEP) - 1]) | pins(place)
    now = time.time()
    if keep is None:
        kept |= {number for number, stat in records(place).items() if now - stat.modified < GRACE_SECONDS}

    needed = {blob.path for blob in current.blobs()}
    released: set[str] = set()
    for number, old in behind.items():
        (needed if number in kept else released).update(blob.path for blob in old.blobs())
    place.delete(record_name(number) for number in behind if number not in kept)
    place.delete(
        name
        for name, stat in files.items()
        if OURS.fullmatch(name)
        and name not in needed
        and (place.is_local or name in released or now - stat.modified > ORPHAN_SECONDS)
    )
