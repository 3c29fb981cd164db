"""A `pack` that has work to do: plan, build, publish, prune."""

from dataclasses import replace

from shrinkpack.errors import LockedError, StorageError, some
from shrinkpack.pipeline.executors import Executor
from shrinkpack.pipeline.failures import enforce_budget
from shrinkpack.pipeline.packing.build import Build
from shrinkpack.pipeline.packing.changes import changed_options, in_words
from shrinkpack.pipeline.packing.compose import compose_manifest
from shrinkpack.pipeline.packing.plan import Planner
from shrinkpack.pipeline.packing.settings import Settings
from shrinkpack.pipeline.packing.standing import describe, note_current
from shrinkpack.pipeline.progress import Progress
from shrinkpack.pipeline.remarks import Remarks
from shrinkpack.pipeline.results import PackResult
from shrinkpack.sources.model import Inventory
from shrinkpack.store.manifest import Manifest
from shrinkpack.store.place import Place
from shrinkpack.store.publish import Head, next_generation, prune, publish, read_head
from shrinkpack.store.work import clear_work


def update(
    place: Place,
    head: Head,
    settings: Settings,
    inventory: Inventory,
    state: str,
    executor: Executor,
    progress: Progress,
) -> PackResult:
    try:
        planner = Planner(place, settings, inventory, executor)
    finally:
        for problem in inventory.warnings:
            progress.warn(problem)
    if settings.options.dry_run:
        return replace(_rehearse(planner, head), ignored=dict(inventory.ignored), warnings=progress.warnings)
    build = Build(planner, progress)
    try:
        manifest = compose_manifest(planner, build.run(), build.failed, progress)
        executor.close()
        manifest = _publish(place, head, replace(manifest, state=state))
    except (LockedError, FileNotFoundError) as error:
        # With no lock, the run that publishes first may remove files that this one is still reading.
        if isinstance(error, FileNotFoundError) and read_head(place).version == head.version:
            raise StorageError(f"{place.label}: a file vanished while in use ({error}). Run it again.") from None
        clear_work(place, [*planner.stock.spools, build.beacon.name])
        raise LockedError(f"{place.label}: another run published first. Run the command again.") from None
    prune(place, settings.options.keep)
    clear_work(place, [*planner.stock.spools, build.beacon.name])
    changed = manifest is not head.manifest or build.written > 0
    return replace(
        describe(place, manifest, settings, sorted(inventory.skipped)),
        decoded=build.decoded,
        reused=manifest.count - build.decoded,
        changed=changed,
        shards_written=build.written,
        reasons=_reasons(planner) if changed else [],
        ignored=dict(inventory.ignored),
        warnings=progress.warnings,
    )


def _publish(place: Place, head: Head, manifest: Manifest) -> Manifest:
    """Returns the manifest that is now current: the old one, if nothing but the source's state is new."""
    if old := head.manifest:
        stamps = {name: getattr(old, name) for name in ("generation", "created", "tool_version", "state")}
        if replace(manifest, **stamps).to_bytes() == old.to_bytes():
            note_current(place, old, manifest.state)
            return old
    manifest = replace(manifest, generation=next_generation(place, head))
    publish(place, head, manifest)
    return manifest


def _rehearse(planner: Planner, head: Head) -> PackResult:
    inventory, settings = planner.inventory, planner.settings
    planner.stock.take_work(inventory.samples, Remarks(), tidy=False)
    planner.leave_out_skipped()
    enforce_budget(inventory.skipped, len(inventory.samples), settings.options)
    while not planner.holds(plans := planner.shards(planner.seen())):
        pass
    missing, to_write = len(planner.missing()), len(planner.to_write(plans))
    reasons = _reasons(planner)
    changed = bool(reasons or to_write)
    return PackResult(
        out=planner.place.label,
        samples=len(inventory.samples),
        decoded=missing,
        reused=len(inventory.samples) - missing,
        skipped=sorted(inventory.skipped),
        changed=changed,
        bytes=planner.bytes_of(plans),
        generation=head.manifest.generation if head.manifest and not changed else next_generation(planner.place, head),
        splits={name: len(samples) for name, samples in planner.by_split().items()},
        classes=planner.labeller.classes,
        recipe=settings.recipe,
        shards_written=to_write,
        reasons=reasons,
        dry_run=True,
    )


def _reasons(planner: Planner) -> list[str]:
    damaged = sorted(blob.path for blob in planner.damaged)
    repairs = [f"{len(damaged):,} damaged: {some(damaged, 2)}"] if damaged else []
    settings, previous = planner.settings, planner.settings.previous
    classes = ["other classes"] if previous and tuple(planner.labeller.classes) != previous.classes else []
    renewed = ["the statistics do not carry over"] if previous and settings.model is not previous else []
    return [*changed_options(settings), *in_words(planner.changes()), *classes, *renewed, *repairs]
