"""`pack` and `precompute` end in the same ways: with nothing to do, with a lost race, or with a result."""

from collections.abc import Iterator
from contextlib import contextmanager

from shrinkpack.errors import LockedError, Skip, StorageError
from shrinkpack.options.recipe import source_names
from shrinkpack.packing.settings import PackSettings
from shrinkpack.results import PackResult
from shrinkpack.store.last_run import note_last_run
from shrinkpack.store.manifest import Manifest
from shrinkpack.store.publish import Head, clear_work, prune, read_head
from shrinkpack.store.storage import WORK, Storage, overtaken


def leave_as_it_is(storage: Storage, settings: PackSettings) -> PackResult:
    """End a run that has nothing to do. It still prunes, and notes where a source that has moved now lies."""
    options, manifest, last_run = settings.options, settings.previous, settings.last_run
    assert manifest and last_run
    if not options.dry_run:
        if (names := source_names(options)) != last_run.source:
            note_last_run(storage, manifest, last_run._replace(source=names))
        died_after_publishing = storage.is_local and bool(storage.list(WORK))
        prune(storage, options.keep, orphans=died_after_publishing)
        if died_after_publishing:
            clear_work(storage)
    return unchanged_result(storage, manifest, settings, last_run.skipped.samples)


@contextmanager
def racing(storage: Storage, head: Head, spools: set[str]) -> Iterator[None]:
    """Report a lost race as one. With no lock, the run that publishes first may remove files that this one reads.

    `spools` is the cache's own set, which grows as this run decodes.
    """
    try:
        yield
    except (LockedError, FileNotFoundError) as error:
        if isinstance(error, FileNotFoundError) and read_head(storage).version == head.version:
            raise StorageError(f"{storage.label}: a file vanished while in use ({error}). Run it again.") from None
        clear_work(storage, spools)
        raise overtaken(storage.label) from None


def unchanged_result(storage: Storage, manifest: Manifest, settings: PackSettings, skipped: list[Skip]) -> PackResult:
    """Return the result of a run that had nothing to do."""
    return PackResult(
        out=storage.label,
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
