"""`verify --source` compares a pack with its source: by the files' stamps, and by some of their pixels."""

import random
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from shrinkpack.encoded import EncodedRow
from shrinkpack.errors import Failure, Problem, some
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.packing.cache import CachedShard, RowCache
from shrinkpack.packing.decode import DecodeJob
from shrinkpack.packing.plan import make_plan
from shrinkpack.packing.settings import PackSettings
from shrinkpack.packing.update import Update
from shrinkpack.results import Progress
from shrinkpack.store.blobs import read_sound
from shrinkpack.store.locations import redact
from shrinkpack.store.storage import Storage
from shrinkpack.workers import open_executor
from shrinkpack.workers.executor import Heartbeat


class _AgainJob(DecodeJob):
    """This job decodes as `pack` does, but returns the arrays and spools nothing."""

    def run(self, items: Sequence[Sample], heartbeat: Heartbeat) -> list[Any]:
        return [copies for _, copies, *_ in self.decode(items, heartbeat)]


def compare_with_source(storage: Storage, settings: PackSettings, inventory: Inventory) -> tuple[list[Problem], int]:
    """Return the problems, and how many samples were decoded again."""
    with open_executor(settings.options) as executor:
        update = Update(storage, settings, inventory, executor, Progress())
        update.settle(will_decode=False)
        options, spec, cache = update.settings.options, update.spec, update.cache
        packed = [sample for sample in inventory.samples if sample.key in cache.rows]
        positions = random.Random().sample(range(len(packed)), min(options.count, len(packed)))
        chosen = [packed[at] for at in sorted(positions)]
        job = _AgainJob(inventory, replace(options, max_pixels=2**62), spec.rows, storage)
        wrong = sorted(_differing(storage, cache, executor.map_items(job, chosen, lambda sample: sample.files[0].size)))
    plan = make_plan(inventory, spec, cache)

    problems = []
    command = shlex.join(["shrinkpack", "pack", *map(redact, options.source), storage.label])
    if words := "; ".join(plan.differences()):
        paths = tuple(sorted({id for ids in plan.changes.values() for id in ids}))
        problems.append(Problem("stale", paths, f"{storage.label} is stale ({words}). Update it with: {command}"))
    if wrong:
        message = (
            f"{len(wrong):,} of {len(chosen):,} samples differ from their sources, though the files look unchanged: "
            f"{some(wrong)}. Decode everything again with: {command} --checksum"
        )
        problems.append(Problem("pixels", tuple(wrong), message))
    return problems, len(chosen)


def _differing(storage: Storage, cache: RowCache, decoded: Iterable[tuple[Sample, Any]]) -> Iterator[str]:
    """Yield the ids whose rows in the pack are not what they were just decoded to."""
    holders: dict[str, CachedShard] = {}
    by_holder = defaultdict(list)
    for sample, copies in decoded:
        holder, row, _ = cache.rows[sample.key]
        assert isinstance(holder, CachedShard)
        holders[holder.shard.key] = holder
        by_holder[holder.shard.key].append((sample.id, row, copies))
    for key, holder in holders.items():
        if (content := read_sound(storage, holder.base[0])) is None:
            continue  # That is reported as damage already.
        stored = holder.base_rows(content).values()
        for id, row, copies in by_holder[key]:
            if isinstance(copies, Failure) or not all(map(_same, stored, repeat(row), copies[0])):
                yield id


def _same(rows: Any, row: int, fresh: Any) -> bool:
    if isinstance(fresh, EncodedRow):
        return rows.file(row) == fresh.file
    stored = rows[row]
    if stored.shape[-2:] != fresh.shape[-2:] or fresh.size > stored.size:
        return False
    return np.array_equal(stored, np.broadcast_to(fresh, stored.shape), equal_nan=stored.dtype.kind in "fc")
