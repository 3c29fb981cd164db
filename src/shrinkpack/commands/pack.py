"""The pack command: source, inventory, plan, decode, assemble, publish, prune."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from shrinkpack.errors import LockedError, PackError, Problem, Skip, StorageError
from shrinkpack.options import Options
from shrinkpack.options.recipe import source_names
from shrinkpack.options.resolve import flags
from shrinkpack.packing.settings import PackSettings, keep_seed, resolve_settings, up_to_date
from shrinkpack.results import PackResult, Progress
from shrinkpack.safeguards.new_warnings import tell_news
from shrinkpack.safeguards.overlap import keep_apart
from shrinkpack.sources import build_inventory, open_source
from shrinkpack.sources.source import Source
from shrinkpack.sources.tree.detection import find_detection
from shrinkpack.store import open_storage
from shrinkpack.store.manifest import Manifest, alteration
from shrinkpack.store.publish import Head, clear_work, next_generation, prune, read_head
from shrinkpack.store.storage import WORK, Storage, overtaken
from shrinkpack.store.upkeep import Upkeep, note_upkeep
from shrinkpack.workers import open_executor

if TYPE_CHECKING:
    from shrinkpack.packing.plan import PackPlan


def pack(options: Options, progress: Progress) -> PackResult:
    keep_apart(options)
    storage = open_storage(options.out, options.storage_options)
    with ExitStack() as stack:
        if not options.dry_run:
            stack.enter_context(storage.lock(options.wait))

        # What is asked for, and whether the pack already is that.
        head = read_head(storage)
        if head.manifest and head.manifest.is_altered and not options.fresh:
            raise PackError(alteration(storage.label))
        previous = head.manifest
        settings, source = _open(options, previous, storage, progress)
        options = settings.options
        state = settings.state(source)
        if previous and (skipped := up_to_date(storage, settings, state)):
            if not options.dry_run:
                _note_moved_source(storage, previous, settings)
                has_died = storage.is_local and bool(storage.list(WORK))  # the last run, after publishing
                prune(storage, options.keep, orphans=has_died)
                if has_died:
                    clear_work(storage)
            return _result_of(storage, previous, settings, skipped.samples)

        # What is there.
        inventory = build_inventory(options, source)
        executor = stack.enter_context(open_executor(options))
        if not previous and not any(reader.in_process for reader in inventory.readers.values()):
            executor.warm(len(inventory.samples))

        # These import numpy and Pillow, which a run with nothing to do is spared. The workers do the same meanwhile.
        from shrinkpack.packing.assemble import assemble_shards
        from shrinkpack.packing.manifest import list_skipped, make_manifest, publish_manifest, touched_keys
        from shrinkpack.packing.update import Update

        # What is to be done to it, and which rows already exist.
        update = Update(storage, settings, inventory, executor, progress)
        if update.settings is not settings:
            settings, options, state = update.settings, update.settings.options, update.settings.state(source)
        del source  # its listing is a good part of the memory
        cache = update.cache
        update.resume()
        if not options.dry_run:
            stack.enter_context(_racing(storage, head, cache.spools))
            if previous:
                prune(storage, options.keep, orphans=False)  # first, since the disk may be full
            if update.recipe.splits.train.early:
                keep_seed(storage, options)
        plan = update.prepare()
        if options.dry_run:
            tell_news(storage, progress, inventory.skipped, remember=False)
            return _dry_run_result(storage, head, plan, progress)

        assemble_shards(plan, cache, storage, executor, progress)
        manifest = make_manifest(plan, cache, executor, progress)
        executor.close()
        written = len(plan.to_write)
        if previous and (touched := touched_keys(plan, cache, manifest)):
            cache.aliases.add(touched)
            manifest = previous
            written = 0
        cache.aliases.save()
        upkeep = Upkeep(state, settings.recipe, list_skipped(plan, update.failures), source_names(options))
        manifest = publish_manifest(storage, head, manifest, upkeep)
        update.placement.remember()
        tell_news(storage, progress, inventory.skipped)
        prune(storage, options.keep)
        clear_work(storage, cache.spools)

    changed = manifest is not previous or written > 0
    return replace(
        _result_of(storage, manifest, settings, sorted(inventory.skipped)),
        decoded=update.decoded,
        reused=max(manifest.count - update.decoded, 0),
        changed=changed,
        shards_written=written,
        reasons=plan.reasons() if changed else [],
        ignored=dict(inventory.ignored),
        warnings=progress.warnings,
    )


def _open(
    options: Options, previous: Manifest | None, storage: Storage, progress: Progress
) -> tuple[PackSettings, Source]:
    """A tree in the layout of a detection set is packed as one, unless the pack has so far had no boxes."""
    settings = resolve_settings(options, previous, storage)
    source = open_source(settings.options)
    is_free = not (settings.model and not settings.model.boxes) and not {"boxes", "augment", "stratify"} & options.given
    if not (is_free and source.side.tree and (found := find_detection(source.side.tree, settings.options))):
        return settings, source
    if not previous:
        message = f"This is the {found.name} layout, so it is read with {shlex.join(flags(found.options))}."
        progress.warn(Problem("found_boxes", (), f"{message} For the images alone, pass --target none."))
    settings = resolve_settings(found.applied_to(options), previous, storage)
    return settings, open_source(settings.options)


def _note_moved_source(storage: Storage, manifest: Manifest, settings: PackSettings) -> None:
    """The same files under another name are no change, but `info` should say where they are now."""
    names = source_names(settings.options)
    if settings.upkeep and settings.upkeep.source != names:
        note_upkeep(storage, manifest, settings.upkeep._replace(source=names))


@contextmanager
def _racing(storage: Storage, head: Head, spools: set[str]) -> Iterator[None]:
    """With no lock, the run that publishes first may remove files that this one is still reading.

    `spools` is the cache's own set, which grows as this run decodes.
    """
    try:
        yield
    except (LockedError, FileNotFoundError) as error:
        if isinstance(error, FileNotFoundError) and read_head(storage).version == head.version:
            raise StorageError(f"{storage.label}: a file vanished while in use ({error}). Run it again.") from None
        clear_work(storage, spools)
        raise overtaken(storage.label) from None


def _result_of(storage: Storage, manifest: Manifest, settings: PackSettings, skipped: list[Skip]) -> PackResult:
    """As if the run had had nothing to do."""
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


def _dry_run_result(storage: Storage, head: Head, plan: "PackPlan", progress: Progress) -> PackResult:
    inventory = plan.inventory
    reasons = plan.reasons()
    changed = bool(reasons or plan.to_write)
    return PackResult(
        out=storage.label,
        samples=len(inventory.samples),
        decoded=len(plan.to_decode),
        reused=len(inventory.samples) - len(plan.to_decode),
        skipped=sorted(inventory.skipped),
        changed=changed,
        bytes=plan.bytes_of(plan.shards),
        generation=head.manifest.generation if head.manifest and not changed else next_generation(storage, head),
        splits={name: len(samples) for name, samples in plan.splits.items()},
        classes=plan.recipe.labels.classes,
        recipe=plan.recipe.settings.recipe,
        shards_written=len(plan.to_write),
        reasons=reasons,
        ignored=dict(inventory.ignored),
        warnings=progress.warnings,
        dry_run=True,
    )
