"""verify --source: whether a pack still answers to its source, by the files' stamps and by some of their pixels."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shrinkpack.errors import Problem, UsageError, some
from shrinkpack.options import Options
from shrinkpack.options.recipe import IN_MEMORY
from shrinkpack.pipeline.executors import Watch, chunked, open_executor
from shrinkpack.pipeline.packing.changes import in_words
from shrinkpack.pipeline.packing.decode_job import DecodeJob
from shrinkpack.pipeline.packing.plan import Planner
from shrinkpack.pipeline.packing.settings import settle
from shrinkpack.pipeline.packing.stock import Built
from shrinkpack.pipeline.survey import survey
from shrinkpack.sources.model import Sample
from shrinkpack.store.blobs import read_sound
from shrinkpack.store.manifest import MANIFEST, Manifest
from shrinkpack.store.place import Place, redact
from shrinkpack.store.shard import shard_arrays
from shrinkpack.store.work import Beacon


class _AgainJob(DecodeJob):
    """Decodes as `pack` does, and returns the arrays rather than spooling them."""

    def run(self, items: Sequence[Sample], watch: Watch) -> list[Any]:
        return [copies for _, copies, _ in self.decode(items, watch)]


def compare_with_source(place: Place, pack: str, manifest: Manifest, given: Options) -> tuple[list[Problem], int]:
    """The problems, and how many samples were decoded again."""
    options = replace(
        given, command="pack", src=given.source, out=pack.removesuffix(MANIFEST) or ".", config=None, force=True
    )
    is_callable = manifest.recipe.get("augment") == IN_MEMORY
    if not all(isinstance(s, str) for s in given.source) or (is_callable and not manifest.splits["train"].clean_fields):
        raise UsageError("What only Python had cannot be compared with a pack. Verify without a source.")
    if is_callable:  # it has no bearing on the clean rows, so any augmentation can stand in
        options = replace(options, augment="RandomHorizontalFlip()", given=options.given | {"augment"})
    settings = settle(options, manifest, place)
    inventory = survey(settings.options)
    command = f"shrinkpack pack {redact(str(given.source[0]))} {place.label}"
    with open_executor(settings.options) as executor:
        planner = Planner(place, settings, inventory, executor)
        planner.leave_out_skipped()
        problems = []
        changes = planner.changes()
        if changes or tuple(planner.labeller.classes) != manifest.classes:
            words = "; ".join(in_words(changes)) or "there are new classes"
            paths = tuple(sorted({id for ids in changes.values() for id in ids}))
            problems.append(Problem("stale", paths, f"{place.label} is stale ({words}). Update it with: {command}"))

        packed = [sample for sample in inventory.samples if sample.key in planner.stock.rows]
        chosen = [packed[i] for i in sorted(random.Random().sample(range(len(packed)), min(given.count, len(packed))))]
        job = _AgainJob(inventory, replace(settings.options, max_pixels=2**62), planner.treatments, Beacon(place))
        chunks = chunked(chosen, len(chosen), executor.workers, lambda sample: sample.files[0].size)
        wrong = sorted(_differing(place, planner, executor.map(job, chunks)))
    if wrong:
        message = (
            f"{len(wrong):,} of {len(chosen):,} samples differ from their sources, though the files look unchanged: "
            f"{some(wrong)}. Decode everything again with: {command} --checksum"
        )
        problems.append(Problem("pixels", tuple(wrong), message))
    return problems, len(chosen)


def _differing(place: Place, planner: Planner, decoded: Iterable[tuple[Sample, Any]]) -> list[str]:
    by_shard: dict[str, list[tuple[Built, int, Sample, Any]]] = {}
    for sample, copies in decoded:
        home, row, _ = planner.stock.rows[sample.key]
        assert isinstance(home, Built)
        by_shard.setdefault(home.shard.key, []).append((home, row, sample, copies))
    wrong = []
    for entries in by_shard.values():
        home = entries[0][0]
        if (content := read_sound(place, home.base[0])) is None:
            continue  # already reported as damaged
        stored = list(shard_arrays(content, home.clean_fields or home.fields, home.shard.count).values())
        for _, row, sample, copies in entries:
            if not isinstance(copies, list) or not all(
                _same(a[row], b) for a, b in zip(stored, copies[0], strict=False)
            ):
                wrong.append(sample.id)
    return wrong


def _same(stored: np.ndarray, fresh: np.ndarray) -> bool:
    if stored.shape[-2:] != fresh.shape[-2:] or fresh.size > stored.size:
        return False
    return np.array_equal(stored, np.broadcast_to(fresh, stored.shape), equal_nan=stored.dtype.kind in "fc")
