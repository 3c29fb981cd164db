"""The assemble stage: rows are gathered from the spool and from old shards into new shards, baked and written."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from shrinkpack.digests import KEY_BYTES
from shrinkpack.errors import Failure, StorageError
from shrinkpack.fields import ITEM_BYTES, Field
from shrinkpack.packing import spool
from shrinkpack.packing.cache import CachedShard, RowCache, journal
from shrinkpack.packing.limits import check_space
from shrinkpack.packing.plan import PackPlan
from shrinkpack.packing.recipe import LabelEncoder, SplitRecipes
from shrinkpack.packing.sharding import ShardPlan
from shrinkpack.packing.statistics import moments_of
from shrinkpack.results import Progress
from shrinkpack.store.blobs import RowFacts, write_blob
from shrinkpack.store.manifest import Blob, Shard
from shrinkpack.store.publish import MarkerFile
from shrinkpack.store.shard import shard_arrays, shard_parts
from shrinkpack.workers.executor import Executor, Heartbeat, Inline, Job

IN_FLIGHT = 512 << 20  # bytes of the shards being assembled on this machine
_WORTH_WORKERS = 20_000  # rows

Tensors = dict[str, np.ndarray]


class RowOrigin(NamedTuple):
    """The rows that one spool file or old shard gives to a new shard."""

    home: str | CachedShard
    rows: list[int]  # in the new shard
    positions: list[int]  # in the home


class ShardTask(NamedTuple):
    """All that a worker needs to make one shard."""

    split: str
    key: str
    fields: dict[str, Field]
    origins: list[RowOrigin]
    labels: np.ndarray | None
    facts: RowFacts  # without the moments
    seed_name: str


def assemble_shards(
    plan: PackPlan, cache: RowCache, marker: MarkerFile, executor: Executor, progress: Progress
) -> None:
    """Write the plan's missing shards, and add them to the cache."""
    shards, recipes, storage = plan.to_write, plan.recipe.splits, marker.storage
    if not shards:
        return
    if not cache.spools:  # else it was checked before decoding
        check_space(storage, plan.bytes_of(shards))
    sizes = [shard.nbytes * recipes.of(shard.split).decoded_copies for shard in shards]
    is_small = sum(len(shard.samples) for shard in shards) < _WORTH_WORKERS and sum(sizes) < IN_FLIGHT
    if executor.is_local and (is_small or recipes.train.late):  # baking needs torch, which this process has imported
        executor = Inline()
    spools = {
        shard.key: {home for sample in shard.samples if isinstance(home := cache.rows[sample.key][0], str)}
        for shard in shards
    }
    uses = Counter(name for names in spools.values() for name in names)
    tasks = ([_task_for(shard, cache, plan.recipe.labels)] for shard in shards)
    with progress.stage("Writing shards", len(shards)) as advance:
        for task, result in executor.map(AssembleJob(recipes, marker), tasks, width=max(IN_FLIGHT // max(sizes), 1)):
            if isinstance(result, Failure):
                raise StorageError(f"{storage.label}: a shard was not written: {result.cause}. Run it again.")
            cache.shards[task.key] = result
            uses.subtract(spools[task.key])
            if storage.is_local and executor.is_local:  # a cluster may run a finished task again
                storage.delete(name for name in spools[task.key] if not uses[name])
            advance(1)


def _task_for(plan: ShardPlan, cache: RowCache, encoder: LabelEncoder) -> ShardTask:
    origins: dict[object, RowOrigin] = {}
    forms: dict[spool.RowShapes, int] = {}
    form_of_row = []
    for row, sample in enumerate(plan.samples):
        home, position, shapes = cache.rows[sample.key]
        identity = home if isinstance(home, str) else id(home)
        origin = origins.get(identity) or origins.setdefault(identity, RowOrigin(home, [], []))
        origin.rows.append(row)
        origin.positions.append(position)
        form_of_row.append(forms.setdefault(shapes, len(forms)))
    groups = [sample.group for sample in plan.samples]
    facts = RowFacts(
        ids=[sample.id for sample in plan.samples],
        groups=groups if any(group is not None for group in groups) else None,
        keys=b"".join([sample.key for sample in plan.samples]).hex(),
        labels=encoder.marks(plan.samples),
        forms=list(forms),
        form_of_row=form_of_row,
        moments={},
    )
    labels = encoder.encode(plan.samples) if encoder.field else None
    return ShardTask(
        plan.split, plan.key, plan.fields, list(origins.values()), labels, facts, plan.samples[0].order_key
    )


class AssembleJob(Job):
    """The old shards that tasks name have had their checksums checked."""

    def __init__(self, split_recipes: SplitRecipes, marker: MarkerFile) -> None:
        self._split_recipes = split_recipes
        self._marker = marker
        self._storage = marker.storage

    @property
    def in_process(self) -> bool:
        return self._split_recipes.train.in_process

    def unreachable(self) -> str | None:
        return self._marker.unreachable()

    def run(self, items: Sequence[ShardTask], heartbeat: Heartbeat) -> list[CachedShard]:
        return [self._make(task, _Beat(heartbeat, index)) for index, task in enumerate(items)]

    def _make(self, task: ShardTask, beat: "_Beat") -> CachedShard:
        baking = self._split_recipes.of(task.split).late
        pixels = {name: field for name, field in task.fields.items() if not field.is_label}
        copies = self._gather(task, pixels, beat)
        donors = [origin.home for origin in task.origins if isinstance(origin.home, CachedShard)]
        sound = [blob for donor in donors for blob in (*donor.base, donor.shard.rows)]

        def write(tensors: Tensors) -> Blob:
            beat()
            labels = {} if task.labels is None else {"label": task.labels}
            return write_blob(self._storage, "shard", shard_parts(tensors | labels), sound)

        moments = {name: moments_of(copies[0][name], field) for name, field in pixels.items() if field.has_values}
        rows = write_blob(
            self._storage, "rows", [RowFacts(**{**vars(task.facts), "moments": moments}).to_bytes()], sound
        )
        count = len(task.facts.ids)
        base = tuple(map(write, copies))
        cached = CachedShard(Shard(count, base, rows, None, task.key), task.fields, None, moments)
        if baking:
            kinds = {name: field.kind for name, field in pixels.items()}
            fields, variants = dict(task.fields), []
            for copy in range(baking.copies):
                baked = baking.bake(copies[0], kinds, copy, task.seed_name)
                fields |= {name: Field.of(kinds[name], a) for name, a in baked.items()}
                variants.append(write({name: baked[name] for name in pixels}))
            cached = CachedShard(Shard(count, tuple(variants), rows, base[0], task.key), fields, task.fields, moments)
        if self._storage.is_local:
            journal(self._storage, cached)
        return cached

    def _gather(self, task: ShardTask, fields: Mapping[str, Field], beat: "_Beat") -> list[Tensors]:
        count = len(task.facts.ids)
        copies = [
            {name: field.empty(count) for name, field in fields.items()}
            for _ in range(self._split_recipes.of(task.split).decoded_copies)
        ]
        keys, final = bytes.fromhex(task.facts.keys), tuple((field.dtype, field.shape) for field in fields.values())
        as_bytes = [(new.reshape(-1).view(np.uint8).data, new[0].nbytes) for each in copies for new in each.values()]
        for home, rows, positions in task.origins:
            beat()
            if isinstance(home, CachedShard):
                for tensors, blob in zip(copies, home.base, strict=True):
                    old = shard_arrays(
                        self._storage.view(blob.path), home.clean_fields or home.fields, home.shard.count
                    )
                    for name, new in tensors.items():
                        _copy_rows(new, rows, old[name], positions, fields[name])
            else:
                wanted = [
                    (keys[r * KEY_BYTES : (r + 1) * KEY_BYTES], at) for r, at in zip(rows, positions, strict=True)
                ]
                for row, (shapes, content) in zip(rows, spool.read_records(self._storage, home, wanted), strict=True):
                    offset = 0
                    if shapes == final:  # nearly always, and several times quicker for tiny rows
                        for target, size in as_bytes:
                            target[row * size : (row + 1) * size] = content[offset : offset + size]
                            offset += size
                        continue
                    for tensors in copies:
                        for new, (dtype, shape) in zip(tensors.values(), shapes, strict=True):
                            new[row] = np.ndarray(shape, dtype, content, offset)  # repeats gray, and widens a mask
                            offset += prod(shape) * ITEM_BYTES[dtype]
        return copies


class _Beat(NamedTuple):
    heartbeat: Heartbeat
    item: int

    def __call__(self) -> None:
        self.heartbeat.at(self.item)


def _copy_rows(new: np.ndarray, rows: Sequence[int], old: np.ndarray, positions: Sequence[int], field: Field) -> None:
    if field.is_image:
        old = old[:, : field.channels]  # gray rows that had been repeated, once no colour image is left
    step = max((8 << 20) // field.nbytes, 1)  # bounds the temporary that indexing makes
    for start in range(0, len(rows), step):
        new[rows[start : start + step]] = old[positions[start : start + step]]
