"""The verify command. Shards are opened with torch, as their users open them.

With --source, the pack is compared with its source: by the files' stamps, and by some of their pixels.
"""

import hashlib
import io
import os
import random
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shrinkpack.boxes import Boxes
from shrinkpack.encoded import EncodedRow
from shrinkpack.errors import PackError, Problem, UsageError, is_out_of_memory, some
from shrinkpack.fields import Field, RaggedRows
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.options import Options
from shrinkpack.options.recipe import IN_MEMORY
from shrinkpack.packing.cache import CachedShard, RowCache
from shrinkpack.packing.decode import DecodeJob
from shrinkpack.packing.earlier_splits import earlier_splits
from shrinkpack.packing.limits import check_counts
from shrinkpack.packing.plan import in_words, leave_out_skipped, make_plan, prepare_boxes
from shrinkpack.packing.recipe import make_recipe
from shrinkpack.packing.settings import PackSettings, settings_of_pack
from shrinkpack.results import Progress, VerifyResult
from shrinkpack.sources import build_inventory
from shrinkpack.store import open_storage
from shrinkpack.store.blobs import read_facts, read_sound
from shrinkpack.store.local import LocalStorage
from shrinkpack.store.locations import MANIFEST, pack_folder, redact
from shrinkpack.store.manifest import Blob, Manifest, Shard, alteration, damage, read_manifest
from shrinkpack.store.publish import MarkerFile, records
from shrinkpack.store.shard import shard_arrays
from shrinkpack.store.storage import Storage
from shrinkpack.store.upkeep import Upkeep, read_upkeep
from shrinkpack.workers import open_executor
from shrinkpack.workers.executor import Heartbeat


class _Damage(Exception):
    def __init__(self, kind: str, cause: str) -> None:
        self.kind, self.cause = kind, cause


def verify(pack: str, options: Options, progress: Progress) -> VerifyResult:
    storage = open_storage(pack_folder(pack), options.storage_options)
    while True:
        try:
            manifest = read_manifest(storage, options.generation)
        except PackError as error:
            problems = [Problem("manifest", (MANIFEST,), str(error))]
            return VerifyResult(ok=False, pack=storage.label, generation=0, samples=0, files=0, problems=problems)
        checks = progress.track("Verifying", len(list(manifest.blobs())), _problems(storage, manifest))
        problems = [problem for problem in checks if problem]
        # A writer may have pruned this generation meanwhile, which is no damage.
        if not problems or manifest.generation in (read_manifest(storage).generation, *records(storage)):
            break
    if manifest.is_altered and not problems:
        problems = [Problem("manifest", (MANIFEST,), alteration(storage.label))]
    upkeep = read_upkeep(storage, manifest)
    result = VerifyResult(
        pack=storage.label,
        generation=manifest.generation,
        samples=manifest.count,
        files=len(set(manifest.blobs())),
        problems=problems,
        skipped=upkeep.skipped.samples,
    )
    if options.source:
        settings = _settings_for_source(pack, manifest, upkeep, options)
        inventory = build_inventory(settings.options, earlier=earlier_splits(storage, settings))
        found, result.compared = _compare_with_source(storage, settings, inventory)
        progress.warn(*(warning for warning in inventory.warnings if warning.paths))
        result.skipped, result.ignored = sorted(inventory.skipped), dict(+inventory.ignored)
        result.warnings = progress.warnings
        result.stale = any(problem.kind == "stale" for problem in found)
        result.problems += found
    if options.device and not problems:
        from shrinkpack.loading.device_check import check_device

        opening: Any = {"generation": manifest.generation, "storage_options": options.storage_options}
        result.device = options.device
        result.device_checks = list(check_device(pack, next(iter(manifest.splits)), options.device, **opening))
        result.problems += _device_problems(options.device, result.device_checks)
    result.ok = not result.problems
    return result


def _device_problems(device: str, checks: Sequence[dict[str, Any]]) -> Iterator[Problem]:
    for check in (check for check in checks if check.get("fault")):
        cause = f"On {device}, with placement '{check['placement']}' and batches {check['batches']}: {check['fault']}"
        remedy = "Try a newer torch" if check.get("backend", "torch") == "torch" else "Set SHRINKPACK_KERNELS=0"
        yield Problem("device", (), f"{cause}. Do not train that way. {remedy}, and please report this.")
    if all("skipped" in check for check in checks):
        yield Problem("device", (), f"Nothing could be tried on {device}: {checks[-1]['skipped']}")


def _problems(storage: Storage, manifest: Manifest) -> Iterator[Problem | None]:
    """One entry for each file, and then any that concerns a whole split."""

    def check(blob: Blob, fields: dict[str, Field] | None, count: int | None, labels: Counter[int]) -> Problem | None:
        try:
            content = _sound(storage, blob)
            if fields and count:
                rows = _check_tensors(_load(storage, blob, content), fields, count)
                labels.update(_check_labels(rows, fields, len(manifest.classes)))
                if "boxes" in fields and fields["boxes"].is_of_boxes:
                    _check_boxes(rows, storage, shard)
            elif count and (ids := len(read_facts(storage, blob).ids)) != count:
                raise _Damage("count", f"it lists {ids:,} samples, and the manifest says {count:,}")
        except _Damage as found:
            return Problem(found.kind, (blob.path,), damage(storage.label, blob, found.cause))
        return None

    for name, split in manifest.splits.items():
        labels: Counter[int] = Counter()
        for shard in split.shards:
            for copy, blob in enumerate(shard.variants):
                yield check(blob, split.fields, shard.count, Counter() if copy else labels)
            if shard.clean:
                yield check(shard.clean, split.clean_fields, shard.count, Counter())
            yield check(shard.rows, None, shard.count, Counter())
        if (
            labels.total() == (sum(split.class_counts) if manifest.boxes else split.count) > 0
            and tuple(labels[i] for i in range(len(manifest.classes))) != split.class_counts
        ):
            message = f"{storage.label}/{MANIFEST}: the classes do not fit the labels of '{name}'. Pack with --fresh."
            yield Problem("manifest", (MANIFEST,), message)
    if manifest.skipped:
        yield check(manifest.skipped, None, None, Counter())


def _sound(storage: Storage, blob: Blob) -> Any:
    try:
        content = storage.view(blob.path)
    except (FileNotFoundError, IsADirectoryError):
        raise _Damage("missing", "the file is missing") from None
    if len(content) != blob.bytes:
        raise _Damage("size", f"it has {len(content):,} bytes, and should have {blob.bytes:,}")
    if hashlib.sha256(content).hexdigest() != blob.sha256:
        raise _Damage("checksum", "its checksum does not match the manifest")
    return content


def _load(storage: Storage, blob: Blob, content: Any) -> Any:
    import torch

    try:
        if isinstance(storage, LocalStorage):
            return torch.load(storage.root / blob.path, mmap=True, weights_only=True)
        return torch.load(io.BytesIO(content), weights_only=True)
    except Exception as error:  # torch raises many kinds for a damaged file
        if is_out_of_memory(error):
            raise MemoryError from error
        raise _Damage("unreadable", f"torch cannot load it ({type(error).__name__})") from None


def _check_tensors(tensors: Any, fields: dict[str, Field], count: int) -> dict[str, Any]:
    """Returns the rows of each field."""
    try:
        left = {name: tensor.numpy() for name, tensor in tensors.items()}
        lengths = {name: array.shape[:1] for name, array in left.items()}
        rows: dict[str, Any] = {name: field.take(name, left, count) for name, field in fields.items()}
        if left:
            raise KeyError
    except (AttributeError, KeyError, TypeError):
        raise _Damage("shape", f"it should hold the tensors of {', '.join(fields)}, and nothing else") from None
    except ValueError as error:
        is_count = any(
            lengths.get(name) != (count,)
            for name, field in fields.items()
            if not field.encoding and not field.is_of_boxes
        )
        raise _Damage("count" if is_count else "shape", str(error)) from None
    for name, field in fields.items():
        if field.encoding and (strangers := rows[name].strangers()):
            raise _Damage("unreadable", f"the rows {some(strangers)} of '{name}' are not {field.encoding} files")
    return rows


def _check_labels(rows: dict[str, Any], fields: dict[str, Field], classes: int) -> list[int]:
    """Returns the class indices, of the samples or of their boxes."""
    labels: list[int] = next((rows[name].tolist() for name, field in fields.items() if field.is_class_index), [])
    labels = rows["box_labels"].values.tolist() if isinstance(rows.get("box_labels"), RaggedRows) else labels
    if labels and not 0 <= min(labels) <= max(labels) < classes:
        raise _Damage(
            "label_range", f"its labels run from {min(labels)} to {max(labels)}, but there are {classes} classes"
        )
    return labels


def _check_boxes(rows: dict[str, Any], storage: Storage, shard: Shard) -> None:
    if any(not np.array_equal(x.offsets, rows["boxes"].offsets) for x in rows.values() if isinstance(x, RaggedRows)):
        raise _Damage("boxes", "its boxes, their labels and their keypoints differ in number")
    if read_sound(storage, shard.rows) is None:
        return  # that is reported as damage of its own
    facts, boxes = read_facts(storage, shard.rows), Boxes.stored(rows, None)
    sizes = np.array([form[0][1][-2:] for form in facts.forms])[facts.form_of_row]
    limits = np.tile(sizes[boxes.owners, ::-1], 2)
    is_sound = (boxes.sides > 0).all(1) & ((boxes.corners >= 0) & (boxes.corners <= limits)).all(1)
    is_sound &= ((boxes.keypoints[..., :2] >= 0) & (boxes.keypoints[..., :2] <= limits[:, None, :2])).all((1, 2))
    if wrong := sorted({*boxes.owners[~is_sound], *np.flatnonzero(~np.isfinite(boxes.to_source).all((1, 2)))}):
        raise _Damage("boxes", f"{some(facts.ids[row] for row in wrong)} has a box or a keypoint outside its image")


class _AgainJob(DecodeJob):
    """Decodes as `pack` does, and returns the arrays rather than spooling them."""

    def run(self, items: Sequence[Sample], heartbeat: Heartbeat) -> list[Any]:
        return [copies for _, copies, _ in self.decode(items, heartbeat)]


def _settings_for_source(pack: str, manifest: Manifest, upkeep: Upkeep, given: Options) -> PackSettings:
    is_callable = manifest.recipe.get("augment") == IN_MEMORY
    if not all(isinstance(s, str) for s in given.source) or (is_callable and not manifest.splits["train"].clean_fields):
        raise UsageError("What only Python had cannot be compared with a pack. Verify without a source.")
    return settings_of_pack(manifest, upkeep, replace(given, src=given.source, out=os.fspath(pack_folder(pack))))


def _compare_with_source(storage: Storage, settings: PackSettings, inventory: Inventory) -> tuple[list[Problem], int]:
    """The problems, and how many samples were decoded again."""
    options = settings.options
    check_counts(inventory, options, is_decoded=False)
    recipe, cache = make_recipe(settings, inventory), RowCache(storage)
    cache.take_pack(inventory.samples, recipe)
    leave_out_skipped(inventory, settings)
    with open_executor(options) as executor:
        prepare_boxes(inventory, recipe, cache, executor, Progress())
    plan = make_plan(inventory, recipe, cache)

    problems = []
    command = shlex.join(["shrinkpack", "pack", *map(redact, options.source), storage.label])
    if plan.changes or plan.has_other_classes:
        words = "; ".join(in_words(plan.changes)) or "there are new classes"
        paths = tuple(sorted({id for ids in plan.changes.values() for id in ids}))
        problems.append(Problem("stale", paths, f"{storage.label} is stale ({words}). Update it with: {command}"))

    packed = [sample for sample in inventory.samples if sample.key in cache.rows]
    chosen = [packed[i] for i in sorted(random.Random().sample(range(len(packed)), min(options.count, len(packed))))]
    job = _AgainJob(inventory, replace(options, max_pixels=2**62), recipe.splits, MarkerFile(storage))
    with open_executor(options) as executor:
        wrong = sorted(_differing(storage, cache, executor.map_items(job, chosen, lambda sample: sample.files[0].size)))
    if wrong:
        message = (
            f"{len(wrong):,} of {len(chosen):,} samples differ from their sources, though the files look unchanged: "
            f"{some(wrong)}. Decode everything again with: {command} --checksum"
        )
        problems.append(Problem("pixels", tuple(wrong), message))
    return problems, len(chosen)


def _differing(storage: Storage, cache: RowCache, decoded: Iterable[tuple[Sample, Any]]) -> list[str]:
    by_shard: dict[str, list[tuple[CachedShard, int, Sample, Any]]] = {}
    for sample, copies in decoded:
        home, row, _ = cache.rows[sample.key]
        assert isinstance(home, CachedShard)
        by_shard.setdefault(home.shard.key, []).append((home, row, sample, copies))
    wrong = []
    for entries in by_shard.values():
        home = entries[0][0]
        if (content := read_sound(storage, home.base[0])) is None:
            continue  # already reported as damaged
        stored = list(shard_arrays(content, home.clean_fields or home.fields, home.shard.count).values())
        for _, row, sample, copies in entries:
            if not isinstance(copies, list) or not all(
                _same(a, row, b) for a, b in zip(stored, copies[0], strict=False)
            ):
                wrong.append(sample.id)
    return wrong


def _same(rows: Any, row: int, fresh: Any) -> bool:
    if isinstance(fresh, EncodedRow):
        return rows.file(row) == fresh.file
    stored = rows[row]
    if stored.shape[-2:] != fresh.shape[-2:] or fresh.size > stored.size:
        return False
    return np.array_equal(stored, np.broadcast_to(fresh, stored.shape), equal_nan=stored.dtype.kind in "fc")
