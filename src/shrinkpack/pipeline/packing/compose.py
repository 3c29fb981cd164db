"""The manifest of a finished build."""

import heapq
from datetime import UTC, datetime

from shrinkpack.errors import DataError, Problem, UsageError
from shrinkpack.fields import Field
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.options.recipe import pixel_spec_from_json
from shrinkpack.pipeline.executors import chunked
from shrinkpack.pipeline.packing.plan import Planner
from shrinkpack.pipeline.packing.sharding import ShardPlan, position
from shrinkpack.pipeline.packing.statistics import Moments, MomentsJob, combine
from shrinkpack.pipeline.packing.stock import Built
from shrinkpack.pipeline.progress import Progress
from shrinkpack.store.blobs import read_sound, write_blob
from shrinkpack.store.manifest import Blob, Manifest, Split, Stats
from shrinkpack.store.rows import Skipped

_MEASURED = 256


def compose_manifest(
    planner: Planner, plans: list[ShardPlan], failed: dict[bytes, bool], progress: Progress
) -> Manifest:
    """Its generation and state are left for the caller. `failed` is as in Build."""
    built: dict[str, list[Built]] = {}
    for plan in plans:
        built.setdefault(plan.split, []).append(planner.stock.shards[plan.key])
    splits = {}
    for name, samples in planner.by_split().items():
        first = built[name][0]
        if any(shard.fields != first.fields for shard in built[name]):
            raise UsageError("The augmentation gives samples of several sizes. End it with a fixed size.")
        shards = tuple(shard.shard for shard in built[name])
        splits[name] = Split(first.fields, shards, first.clean_fields, planner.labeller.counts(samples))
    sizes = {name: "x".join(map(str, split.fields["image"].shape[-2:])) for name, split in splits.items()}
    if len(set(sizes.values())) > 1:
        spelled = ", ".join(f"{name} is {size}" for name, size in sizes.items())
        advice = "For one size, give it as --size, and the larger as --clean-size."
        progress.warn(Problem("split_sizes", (), f"The augmentation changes the size: {spelled}. {advice}"))

    main = next(iter(built.values()))  # train, where there is one
    pixels = _steps(planner, main[0].fields["image"])
    return Manifest(
        generation=0,
        classes=tuple(planner.labeller.classes),
        splits=splits,
        stats=_statistics(planner, main, pixels, progress),
        ignore_index=planner.inventory.mask_spec.ignore_index,
        recipe=planner.settings.recipe,
        pixels=tuple(step._asdict() for step in pixels),
        skipped=_skipped(planner, failed),
        created=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    )


def _steps(planner: Planner, image: Field) -> list[PixelSpec]:
    """What turns an original into a clean sample, for `preprocess` and --like."""
    if image.kind != "image":
        return []
    steps, spec = list(planner.inventory.history), planner.treatments.others.spec
    last = steps[-1] if steps else None
    resizes = spec.size not in (None, last and last.size)
    if (
        not last
        or resizes
        or spec.range
        or spec.dtype not in ("keep", last.dtype)
        or spec.channels not in ("auto", last.channels)
    ):
        steps.append(spec)
    channels = str(image.shape[0]) if image.shape[0] in (1, 3) and steps[-1].channels != "keep" else "keep"
    dtype = image.dtype if image.dtype in ("uint8", "uint16") else steps[-1].dtype
    return [*steps[:-1], steps[-1]._replace(channels=channels, dtype=dtype)]  # type: ignore[arg-type]


def _statistics(planner: Planner, shards: list[Built], pixels: list[PixelSpec], progress: Progress) -> dict[str, Stats]:
    """A model depends on them, so they carry over for as long as they mean the same."""
    model = planner.settings.model
    old_fields = next(iter(model.splits.values())).fields if model else {}
    old_ranges = [step.range for step in map(pixel_spec_from_json, model.pixels) if step.range] if model else []
    stats = {}
    moments: list[dict[str, Moments]] = []
    for name in shards[0].moments:
        field = shards[0].fields[name]
        if model and name in model.stats and name in old_fields:
            channels = field.shape[0] if field.kind == "image" else 1
            same_ranges = old_ranges == [step.range for step in pixels if step.range]
            if same_ranges and old_fields[name].dtype == field.dtype and len(model.stats[name].mean) == channels:
                stats[name] = model.stats[name]
                continue
            message = f"The statistics of '{name}' were computed anew, because its channels, dtype or range changed."
            progress.warn(Problem("new_statistics", (), message))
        moments = moments or (
            _clean_moments(planner) if planner.treatments.train.early else [s.moments for s in shards]
        )
        stats[name] = combine([entry[name] for entry in moments], field)
    return stats


def _clean_moments(planner: Planner) -> list[dict[str, Moments]]:
    """Where no clean row is stored, some of the images are decoded once more, unbaked."""
    chosen = heapq.nsmallest(_MEASURED, planner.by_split()["train"], key=position)
    chosen_ids = {sample.id for sample in chosen}
    samples = [sample for sample in planner.inventory.samples if sample.id in chosen_ids]  # in reading order
    job = MomentsJob(planner.inventory, planner.settings.options, planner.treatments.train.spec)
    chunks = chunked(samples, len(samples), planner.executor.workers, lambda sample: sample.files[0].size)
    found = {sample.id: result for sample, result in planner.executor.map(job, chunks) if isinstance(result, dict)}
    if not found:
        raise DataError("The source changed while the command was running. Run it again.")
    return [found[id] for id in sorted(found)]


def _skipped(planner: Planner, failed: dict[bytes, bool]) -> Blob | None:
    if not planner.inventory.skipped:
        return None
    old = planner.settings.previous and planner.settings.previous.skipped
    sound = [old] if old and read_sound(planner.place, old) is not None else []
    keys = sorted(key.hex() for key, may_pass in failed.items() if not may_pass)
    skipped = Skipped(sorted(planner.inventory.skipped), any(failed.values()), keys)
    return write_blob(planner.place, "skipped", [skipped.to_bytes()], sound)
