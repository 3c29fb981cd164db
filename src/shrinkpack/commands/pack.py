"""The `pack` command runs the stages in packing/: settings, inventory, plan, decode, assemble, publish and prune."""

import shlex
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from shrinkpack.errors import PackError, Problem, UsageError
from shrinkpack.options import Options, flags
from shrinkpack.options.recipe import source_names
from shrinkpack.packing.finishing import leave_as_it_is, racing, unchanged_result
from shrinkpack.packing.settings import PackSettings, is_up_to_date, keep_seed, resolve_settings
from shrinkpack.results import PackResult, Progress
from shrinkpack.safeguards.new_warnings import show_new_warnings
from shrinkpack.safeguards.overlap import refuse_overlap
from shrinkpack.sources import build_inventory, open_source
from shrinkpack.sources.source import Source
from shrinkpack.sources.tree.detection import find_detection
from shrinkpack.store import open_storage
from shrinkpack.store.last_run import LastRun
from shrinkpack.store.manifest import Manifest, alteration
from shrinkpack.store.publish import Head, clear_work, next_generation, prune, read_head
from shrinkpack.store.storage import Storage
from shrinkpack.workers import open_executor

if TYPE_CHECKING:
    from shrinkpack.packing.plan import PackPlan


def pack(options: Options, progress: Progress) -> PackResult:
    """Make the pack at OUT, or bring it up to date."""
    refuse_overlap(options)
    storage = open_storage(options.out, options.storage_options)
    with ExitStack() as stack:
        if not options.dry_run:
            stack.enter_context(storage.lock(options.wait))

        # Find what is asked for, and whether the pack already is that.
        head = read_head(storage)
        previous = head.manifest
        if previous and previous.precomputed:
            raise UsageError(f"{storage.label} holds precomputed features. Use precompute, which takes --repair too.")
        if previous and previous.is_altered and not options.fresh:
            raise PackError(alteration(storage.label))
        settings, source = _open(options, previous, storage, progress)
        options, state = settings.options, settings.state(source)
        if is_up_to_date(storage, settings, state):
            return leave_as_it_is(storage, settings)

        # List the samples.
        executor = stack.enter_context(open_executor(options))
        executor.warm(0 if previous else source.likely_tasks())
        inventory = build_inventory(options, source)
        if not previous and not any(fetcher.in_process for fetcher in inventory.fetchers.values()):
            executor.warm(len(inventory.samples))

        # These import numpy and Pillow, which a run with nothing to do is spared. The workers do the same meanwhile.
        from shrinkpack.packing.assemble import assemble_shards
        from shrinkpack.packing.manifest import list_skipped, make_manifest, publish_manifest, touched_keys
        from shrinkpack.packing.update import Update

        # Plan, and decode the samples that have no row yet.
        update = Update(storage, settings, inventory, executor, progress)
        if update.settings is not settings:
            settings = update.settings
            options, state = settings.options, settings.state(source)
        del source  # Its listing is a good part of the memory.
        cache = update.cache
        update.resume()
        if options.dry_run:
            plan = update.prepare()
            show_new_warnings(storage, progress, inventory.skipped, remember=False)
            return _dry_run_result(storage, head, plan, progress)
        stack.enter_context(racing(storage, head, cache.spools))
        if previous:
            prune(storage, options.keep, orphans=False)  # This comes first, since the disk may be full.
        if update.spec.rows.train.bake_at_decode:
            keep_seed(storage, options)
        plan = update.prepare()

        # Write the shards, publish them, and tidy up.
        assemble_shards(plan, cache, storage, executor, progress)
        manifest, written = make_manifest(plan, cache, executor, progress), len(plan.to_write)
        executor.close()
        if previous and cache.touched:
            if touched := touched_keys(plan, cache, manifest):
                manifest, written = previous, 0
            cache.touched.save(touched)
        last_run = LastRun(state, settings.recipe, list_skipped(plan, update.failures), source_names(options))
        manifest = publish_manifest(storage, head, manifest, last_run)
        update.splits.remember()
        show_new_warnings(storage, progress, inventory.skipped)
        prune(storage, options.keep)
        clear_work(storage, cache.spools)

    changed = manifest is not previous or written > 0
    return replace(
        unchanged_result(storage, manifest, settings, sorted(inventory.skipped)),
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
    """Resolve the settings and open the source.

    A tree in the layout of a detection set is read with its boxes, unless the pack has so far had none.
    """
    settings = resolve_settings(options, previous, storage)
    source = open_source(settings.options)
    has_had_none = settings.reference is not None and not settings.reference.boxes
    if has_had_none or options.given & {"boxes", "augment", "stratify"}:
        return settings, source
    tree = source.side.tree
    if not (tree and tree.listing.others and (found := find_detection(tree, settings.options))):
        return settings, source
    if not previous:
        message = f"This is the {found.name} layout, so it is read with {shlex.join(flags(found.options))}."
        progress.warn(Problem("found_boxes", (), f"{message} For the images alone, pass --target none."))
    settings = resolve_settings(found.applied_to(options), previous, storage)
    return settings, open_source(settings.options)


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
        classes=plan.spec.labels.classes,
        recipe=plan.spec.settings.recipe,
        shards_written=len(plan.to_write),
        reasons=reasons,
        ignored=dict(inventory.ignored),
        warnings=progress.warnings,
        dry_run=True,
    )
