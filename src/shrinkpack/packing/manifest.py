"""The manifest of a finished pack, and its publishing."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from shrinkpack.errors import DataError, Failure, Problem, UsageError
from shrinkpack.fields import Field
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import Sample
from shrinkpack.options.recipe import pixel_spec_from_json
from shrinkpack.packing.cache import CachedShard, RowCache
from shrinkpack.packing.plan import PackPlan
from shrinkpack.packing.sharding import position
from shrinkpack.packing.spec import SEVERAL_SIZES
from shrinkpack.packing.statistics import Moments, MomentsJob, combine_moments
from shrinkpack.packing.touched_files import as_read, differ_only_in_keys
from shrinkpack.results import Progress
from shrinkpack.store.blobs import Skipped, read_sound, write_blob
from shrinkpack.store.manifest import Manifest, Split, Stats, manifest_bytes
from shrinkpack.store.publish import Head, next_generation, publish
from shrinkpack.store.storage import Storage
from shrinkpack.store.upkeep import Upkeep, note_upkeep
from shrinkpack.workers.executor import Executor

_MEASURED = 256


def make_manifest(plan: PackPlan, cache: RowCache, executor: Executor, progress: Progress) -> Manifest:
    """Its generation, state and skipped samples are left for `publish_manifest`."""
    cached: dict[str, list[CachedShard]] = {}
    for shard in plan.shards:
        cached.setdefault(shard.split, []).append(cache.shards[shard.key])
    splits = {}
    for name, samples in plan.splits.items():
        first = cached[name][0]
        if any(each.fields != first.fields for each in cached[name]):
            raise UsageError(SEVERAL_SIZES)
        shards = tuple(each.shard for each in cached[name])
        splits[name] = Split(first.fields, shards, first.clean_fields, plan.recipe.labels.counts(samples))
    sizes = {name: "x".join(map(str, split.fields["image"].shape[-2:])) for name, split in splits.items()}
    if len(set(sizes.values())) > 1 and not plan.recipe.settings.options.encode:
        spelled = ", ".join(f"{name} is {size}" for name, size in sizes.items())
        advice = "For one size, give it as --size, and the larger as --clean-size."
        progress.warn(Problem("split_sizes", (), f"The augmentation changes the size: {spelled}. {advice}"))

    main = next(iter(cached.values()))  # train, where there is one
    pixels = _steps(plan, main[0].fields["image"])
    return Manifest(
        generation=0,
        classes=tuple(plan.recipe.labels.classes),
        splits=splits,
        stats=_statistics(plan, main, pixels, executor, progress),
        ignore_index=plan.inventory.mask_spec.ignore_index,
        recipe=plan.recipe.settings.recipe,
        pixels=tuple(step._asdict() for step in pixels),
        columns=plan.inventory.columns,
        boxes=plan.inventory.boxes,
        created=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    )


def _steps(plan: PackPlan, image: Field) -> list[PixelSpec]:
    """What turns an original into a clean sample, for `preprocess` and --like."""
    if not image.is_image:
        return []
    steps = list(plan.inventory.history)
    spec = plan.recipe.splits.others.spec
    last = steps[-1] if steps else None
    refits = last and last.keeps_shape and last.fit != spec.fit
    resizes = spec.size is not None and (refits or spec.size != (last and last.size))
    if (
        not last
        or resizes
        or spec.range
        or spec.dtype not in ("keep", last.dtype)
        or spec.channels not in ("auto", last.channels)
    ):
        steps.append(spec)
    channels = str(image.channels) if image.channels in (1, 3) and steps[-1].channels != "keep" else "keep"
    dtype = image.dtype if image.dtype in ("uint8", "uint16") else steps[-1].dtype
    return [*steps[:-1], steps[-1]._replace(channels=channels, dtype=dtype)]  # type: ignore[arg-type]


def _statistics(
    plan: PackPlan, shards: list[CachedShard], pixels: list[PixelSpec], executor: Executor, progress: Progress
) -> dict[str, Stats]:
    """A model depends on them, so they carry over for as long as they mean the same."""
    model = plan.recipe.settings.model
    old_fields = next(iter(model.splits.values())).fields if model else {}
    old_ranges = [step.range for step in map(pixel_spec_from_json, model.pixels) if step.range] if model else []
    stats = {}
    moments: list[dict[str, Moments]] = []
    for name in shards[0].moments:
        field = shards[0].fields[name]
        if model and name in model.stats and name in old_fields:
            same_ranges = old_ranges == [step.range for step in pixels if step.range]
            if same_ranges and old_fields[name].dtype == field.dtype and len(model.stats[name].mean) == field.channels:
                stats[name] = model.stats[name]
                continue
            message = f"The statistics of '{name}' were computed anew, because its channels, dtype or range changed."
            progress.warn(Problem("new_statistics", (), message))
        moments = moments or (
            _clean_moments(plan, executor) if plan.recipe.splits.train.early else [s.moments for s in shards]
        )
        stats[name] = combine_moments([entry[name] for entry in moments], field)
    return stats


def _clean_moments(plan: PackPlan, executor: Executor) -> list[dict[str, Moments]]:
    """Where no clean row is stored, some of the images are decoded once more, unbaked."""
    chosen = heapq.nsmallest(_MEASURED, plan.splits["train"], key=position)
    chosen_ids = {sample.id for sample in chosen}
    samples = [sample for sample in plan.inventory.samples if sample.id in chosen_ids]  # in reading order
    job = MomentsJob(plan.inventory, plan.recipe.settings.options, plan.recipe.splits.train.spec)
    results = executor.map_items(job, samples, lambda sample: sample.files[0].size)
    found = {sample.id: moments for sample, moments in results if not isinstance(moments, Failure)}
    if not found:
        raise DataError("The source changed while the command was running. Run it again.")
    return [found[id] for id in sorted(found)]


def list_skipped(plan: PackPlan, failures: Sequence[tuple[Sample, Failure]]) -> Skipped:
    """The samples that were left out, of which `failures` are those that this run tried to decode."""
    may_pass = {sample.key: failure.may_pass for sample, failure in failures}
    keys = sorted(key.hex() for key in may_pass if not may_pass[key])
    return Skipped(sorted(plan.inventory.skipped), any(may_pass.values()), keys)


def touched_keys(plan: PackPlan, cache: RowCache, manifest: Manifest) -> dict[bytes, bytes]:
    """If the files that changed all gave the rows that the pack has, the old key of each by its new. Else nothing."""
    old = plan.recipe.settings.previous
    if not old or old.is_altered or plan.damaged:
        return {}
    if plan.changes.keys() - {"changed"} or not differ_only_in_keys(old, manifest):
        return {}
    touched = {s.key: cache.old_keys[s.id][1] for s in plan.inventory.samples if s.id in cache.old_keys}
    return touched if all(cache.rows[new][2] == cache.rows[key][2] for new, key in touched.items()) else {}


def publish_manifest(storage: Storage, head: Head, manifest: Manifest, upkeep: Upkeep) -> Manifest:
    """Returns the manifest that is now current: the old one, if training would see no difference."""
    old = head.manifest
    sound = [old.skipped] if old and old.skipped and read_sound(storage, old.skipped) is not None else []
    if old and not old.is_altered and (sound or not old.skipped) and as_read(manifest) == as_read(old):
        unread = ("generation", "created", "tool_version", "state", "recipe", "skipped", "source")
        if manifest_bytes(replace(manifest, **{name: getattr(old, name) for name in unread})) == manifest_bytes(old):
            note_upkeep(storage, old, upkeep)
            return old
    skipped = write_blob(storage, "skipped", [upkeep.skipped.to_bytes()], sound) if upkeep.skipped.samples else None
    generation = next_generation(storage, head)
    manifest = replace(manifest, generation=generation, state=upkeep.state, recipe=upkeep.recipe, skipped=skipped)
    publish(storage, head, manifest)
    note_upkeep(storage, manifest, upkeep)  # for the source's path, which must not travel with the pack
    return manifest
