"""How a pack stands: whether it is current, and what to report of it."""

from shrinkpack.digests import digest
from shrinkpack.errors import Skip
from shrinkpack.pipeline.packing.settings import Settings
from shrinkpack.pipeline.results import PackResult
from shrinkpack.store.blobs import incomplete
from shrinkpack.store.manifest import Manifest
from shrinkpack.store.place import PRIVATE, Place

# A later state of the source that gave the very same pack. Kept apart, so that manifest.json keeps its time for Make.
_SETTLED = f"{PRIVATE}settled"


def is_current(place: Place, manifest: Manifest, state: str) -> bool:
    """Whether the pack answers to this state, and all its files are there at their full size."""
    try:
        if not state or (state != manifest.state and place.read(_SETTLED) != _mark(manifest, state)):
            return False
    except FileNotFoundError:
        return False
    return not incomplete(place, manifest)


def note_current(place: Place, manifest: Manifest, state: str) -> None:
    if state and not is_current(place, manifest, state):
        place.write(_SETTLED, [_mark(manifest, state)], durable=False)


def describe(place: Place, manifest: Manifest, settings: Settings, skipped: list[Skip]) -> PackResult:
    """The result of a run that had nothing to do."""
    return PackResult(
        out=place.label,
        samples=manifest.count,
        decoded=0,
        reused=manifest.count,
        skipped=skipped,
        changed=False,
        bytes=manifest.nbytes,
        generation=manifest.generation,
        splits={name: split.count for name, split in manifest.splits.items()},
        classes=list(manifest.classes),
        recipe=settings.recipe,
        dry_run=settings.options.dry_run,
    )


def _mark(manifest: Manifest, state: str) -> bytes:
    return digest(manifest.to_bytes(), state).encode()
