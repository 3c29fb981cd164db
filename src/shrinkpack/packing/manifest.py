"""The last stage builds the manifest of a finished pack, and publishes it."""

import heapq
import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from shrinkpack.errors import DataError, Failure, Problem, UsageError
from shrinkpack.fields import Field
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import Sample
from shrinkpack.options.recipe import pixel_spec_from_json
from shrinkpack.packing.baking import SEVERAL_SIZES
from shrinkpack.packing.cache import CachedShard, RowCache
from shrinkpack.packing.plan import PackPlan
from shrinkpack.packing.sharding import position
from shrinkpack.packing.statistics import Moments, MomentsJob, combine_moments
from shrinkpack.results import Progress
from shrinkpack.store.blobs import Skipped, read_sound, write_blob
from shrinkpack.store.last_run import LastRun, note_last_run
from shrinkpack.store.manifest import Manifest, Split, Stats, manifest_bytes
from shrinkpack.store.publish import Head, next_generation, publish
from shrinkpack.store.storage import Storage
from shrinkpack.workers.executor import Executor

_MEASURED = 256  # images, where the statistics need decoding of their own
_READ_OPTIONS = (
    "append",
    "layout",
    "augment",
    "copies",
    "seed",
    "clean_size",
    "encode",
    "quality",
)  # Readers use these.
_UNREAD = (
    "generation",
    "created",
    "tool_version",
    "state",
    "recipe",
    "skipped",
    "source",
)  # Training sees none of these.


def make_manifest(plan: PackPlan, cache: RowCache, executor: Executor, progress: Progress) -> Manifest:
    """Build the manifest. Its generation, time, state and skipped samples are left for `publish_manifest`."""
    cached: dict[str, list[CachedShard]] = {}
    for shard in plan.shards:
        cached.setdefault(shard.split, []).append(cache.shards[shard.key])
    splits = {}
    for name, samples in plan.splits.items():
        first = cached[name][0]
        if any(each.fields != first.fields for each in cached[name]):
            raise UsageError(SEVERAL_SIZES)
        shards = tuple(each.shard for each in cached[name])
        splits[name] = Split(first.fields, shards, first.clean_fields, plan.spec.labels.counts(samples))
    sizes = {name: "x".join(map(str, split.fields["image"].shape[-2:])) for name, split in splits.items()}
    if len(set(sizes.values())) > 1 and not plan.spec.options.encode:
        spelled = ", ".join(f"{name} is {size}" for name, size in sizes.items())
        advice = "For one size, give it as --size, and the larger as --clean-size."
        progress.warn(Problem("split_sizes", (), f"The augmentation changes the size: {spelled}. {advice}"))

    main = next(iter(cached.values()))  # This is train, where there is one.
    pixels = _steps(plan, main[0].fields["image"])
    return Manifest(
        generation=0,
        classes=tuple(plan.spec.labels.classes),
        splits=splits,
        stats=_statistics(plan, main, pixels, executor, progress),
        ignore_index=plan.inventory.mask_spec.ignore_index,
        recipe=plan.spec.settings.recipe,
        pixels=tuple(step._asdict() for step in pixels),
        columns=plan.inventory.columns,
        boxes=plan.inventory.boxes,
    )


def _steps(plan: PackPlan, image: Field) -> list[PixelSpec]:
    """Return the steps that turn an original into a clean sample, for `preprocess` and --like."""
    if not image.is_image:
        return []
    steps = list(plan.inventory.history)
    pixels = plan.spec.rows.others.pixels
    if not steps or _changes_pixels(pixels, steps[-1]):
        steps.append(pixels)
    channels = str(image.channels) if image.channels in (1, 3) and steps[-1].channels != "keep" else "keep"
    dtype = image.dtype if image.dtype in ("uint8", "uint16") else steps[-1].dtype
    return [*steps[:-1], steps[-1]._replace(channels=channels, dtype=dtype)]  # type: ignore[arg-type]


def _changes_pixels(step: PixelSpec, last: PixelSpec) -> bool:
    """Say whether a step does anything to what the last one gave."""
    refits = last.keeps_shape and last.fit != step.fit
    resizes = step.size is not None and (refits or step.size != last.size)
    converts = step.dtype not in ("keep", last.dtype) or step.channels not in ("auto", last.channels)
    return resizes or converts or step.range is not None


def _statistics(
    plan: PackPlan, shards: list[CachedShard], pixels: list[PixelSpec], executor: Executor, progress: Progress
) -> dict[str, Stats]:
    """Return each field's statistics. A trained model depends on them, so they carry over while they mean the same."""
    reference = plan.spec.settings.reference
    old_fields = next(iter(reference.splits.values())).fields if reference else {}
    old_ranges = [step.range for step in map(pixel_spec_from_json, reference.pixels) if step.range] if reference else []
    stats = {}
    moments: list[dict[str, Moments]] = []
    for name in shards[0].moments:
        field = shards[0].fields[name]
        if reference and name in reference.stats and name in old_fields:
            same_ranges = old_ranges == [step.range for step in pixels if step.range]
            if (
                same_ranges
                and old_fields[name].dtype == field.dtype
                and len(reference.stats[name].mean) == field.channels
            ):
                stats[name] = reference.stats[name]
                continue
            message = f"The statistics of '{name}' were computed anew, because its channels, dtype or range changed."
            progress.warn(Problem("new_statistics", (), message))
        if not moments:
            is_baked = plan.spec.rows.train.bake_at_decode
            moments = _clean_moments(plan, executor) if is_baked else [shard.moments for shard in shards]
        stats[name] = combine_moments([entry[name] for entry in moments], field)
    return stats


def _clean_moments(plan: PackPlan, executor: Executor) -> list[dict[str, Moments]]:
    """Measure some images by decoding them once more, unbaked. This is for packs that store no clean row."""
    chosen = heapq.nsmallest(_MEASURED, plan.splits["train"], key=position)
    chosen_ids = {sample.id for sample in chosen}
    samples = [sample for sample in plan.inventory.samples if sample.id in chosen_ids]  # in reading order
    job = MomentsJob(plan.inventory, plan.spec.options, plan.spec.rows.train.pixels)
    results = executor.map_items(job, samples, lambda sample: sample.files[0].size)
    found = {sample.id: moments for sample, moments in results if not isinstance(moments, Failure)}
    if not found:
        raise DataError("The source changed while the command was running. Run it again.")
    return [found[id] for id in sorted(found)]


def list_skipped(plan: PackPlan, failures: Sequence[tuple[Sample, Failure]]) -> Skipped:
    """List the samples that were left out. `failures` are those among them that this run tried to decode."""
    may_pass = {sample.key: failure.may_pass for sample, failure in failures}
    keys = sorted(key.hex() for key in may_pass if not may_pass[key])
    return Skipped(sorted(plan.inventory.skipped), any(may_pass.values()), keys)


def touched_keys(plan: PackPlan, cache: RowCache, manifest: Manifest) -> dict[bytes, bytes]:
    """Return the old key of each changed file by its new one, provided that all gave the rows that the pack has."""
    old = plan.spec.settings.previous
    if not old or old.is_altered or plan.damaged:
        return {}
    if plan.changes.keys() - {"changed"} or not _differ_only_in_keys(old, manifest):
        return {}
    touched = {s.key: cache.old_keys[s.id] for s in plan.inventory.samples if s.id in cache.old_keys}
    return touched if all(cache.rows[new][2] == cache.rows[key][2] for new, key in touched.items()) else {}


def _differ_only_in_keys(old: Manifest, new: Manifest) -> bool:
    """Say whether two manifests with the same ids, groups and columns hold the same tensors."""

    def content(manifest: Manifest) -> object:
        splits = {
            name: (replace(split, shards=()), [[b.sha256 for b in s.blobs if b != s.rows] for s in split.shards])
            for name, split in manifest.splits.items()
        }
        return splits, manifest.classes, manifest.stats, manifest.columns, manifest.boxes, _as_read(manifest)

    return content(old) == content(new)


def _as_read(manifest: Manifest) -> str:
    """Return all that a reader takes from how a pack was made."""
    recipe = {name: manifest.recipe.get(name) for name in _READ_OPTIONS}
    return json.dumps([recipe, manifest.pixels, manifest.ignore_index], sort_keys=True)


def _trains_alike(old: Manifest, new: Manifest) -> bool:
    with_old_notes = replace(new, **{name: getattr(old, name) for name in _UNREAD})
    return _as_read(new) == _as_read(old) and manifest_bytes(with_old_notes) == manifest_bytes(old)


def publish_manifest(storage: Storage, head: Head, manifest: Manifest, last_run: LastRun) -> Manifest:
    """Publish a manifest and return it. If training would see no difference, keep and return the old one."""
    old = head.manifest
    sound = [old.skipped] if old and old.skipped and read_sound(storage, old.skipped) is not None else []
    if old and not old.is_altered and (sound or not old.skipped) and _trains_alike(old, manifest):
        note_last_run(storage, old, last_run)
        return old
    skipped = write_blob(storage, "skipped", [last_run.skipped.to_bytes()], sound) if last_run.skipped.samples else None
    manifest = replace(
        manifest,
        generation=next_generation(storage, head),
        created=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        state=last_run.state,
        recipe=last_run.recipe,
        skipped=skipped,
    )
    publish(storage, head, manifest)
    note_last_run(storage, manifest, last_run)  # This keeps the source's path, which must not travel with the pack.
    return manifest
