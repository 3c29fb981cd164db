"""The assemble stage gathers rows from the spool and from old shards into new shards, and bakes and writes those."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from shrinkpack.encoded import EncodedRows, spooled_files
from shrinkpack.errors import Failure, StorageError
from shrinkpack.fields import ITEM_BYTES, Field
from shrinkpack.labels.kept_columns import column_values
from shrinkpack.packing import spool
from shrinkpack.packing.cache import CachedShard, RowCache, journal
from shrinkpack.packing.labels import LabelEncoder
from shrinkpack.packing.plan import PackPlan
from shrinkpack.packing.sharding import ShardPlan
from shrinkpack.packing.spec import RowSpecs
from shrinkpack.packing.statistics import moments_of
from shrinkpack.results import Progress
from shrinkpack.store.blobs import RowList, write_blob
from shrinkpack.store.manifest import Blob, Shard
from shrinkpack.store.shard import shard_parts
from shrinkpack.store.storage import Storage
from shrinkpack.workers.executor import Executor, Heartbeat, Inline, Job

IN_FLIGHT = 512 << 20  # bytes of the shards being assembled on this machine
_WORTH_WORKERS = 20_000  # rows

Tensors = dict[str, Any]  # the rows of each field: an array, or EncodedRows
Beat = Callable[[], None]  # A worker calls this to show that it is alive.


class RowOrigin(NamedTuple):
    """An origin lists the rows that one spool file or old shard gives to a new shard."""

    holder: str | CachedShard
    rows: list[int]  # in the new shard
    positions: list[int]  # in the holder


class ShardTask(NamedTuple):
    """A task holds all that a worker needs to make one shard."""

    split: str
    key: str
    fields: dict[str, Field]
    origins: list[RowOrigin]
    labels: dict[str, np.ndarray]  # the tensors that are not decoded
    row_list: RowList  # without the moments
    seed_name: str


def assemble_shards(plan: PackPlan, cache: RowCache, storage: Storage, executor: Executor, progress: Progress) -> None:
    """Write the plan's missing shards, and add them to the cache."""
    shards = plan.to_write
    specs = plan.spec.rows
    if not shards:
        return
    if not cache.spools:  # Otherwise that was checked before decoding.
        check_space(storage, plan.bytes_of(shards))
    sizes = [shard.nbytes * specs.of(shard.split).decoded_copies for shard in shards]
    is_small = sum(len(shard.samples) for shard in shards) < _WORTH_WORKERS and sum(sizes) < IN_FLIGHT
    if executor.is_local and (is_small or specs.train.bake_at_assembly):  # This process has imported torch already.
        executor = Inline()
    spools = {
        shard.key: {holder for sample in shard.samples if isinstance(holder := cache.rows[sample.key][0], str)}
        for shard in shards
    }
    uses = Counter(name for names in spools.values() for name in names)
    tasks = ([_task_for(shard, cache, plan.spec.labels)] for shard in shards)
    results = executor.map(AssembleJob(specs, storage), tasks, width=max(IN_FLIGHT // max(sizes), 1))
    for task, result in progress.track("Writing shards", len(shards), results):
        if isinstance(result, Failure):
            raise StorageError(f"{storage.label}: a shard was not written: {result.cause}. Run it again.")
        cache.shards[task.key] = result
        uses.subtract(spools[task.key])
        if storage.is_local and executor.is_local:  # A cluster may run a finished task again.
            storage.delete(name for name in spools[task.key] if not uses[name])


def _task_for(plan: ShardPlan, cache: RowCache, encoder: LabelEncoder) -> ShardTask:
    origins: dict[object, RowOrigin] = {}
    forms: dict[spool.RowShapes, int] = {}
    form_of_row = []
    for row, sample in enumerate(plan.samples):
        holder, position, shapes = cache.rows[sample.key]
        identity = holder if isinstance(holder, str) else id(holder)
        origin = origins.get(identity) or origins.setdefault(identity, RowOrigin(holder, [], []))
        origin.rows.append(row)
        origin.positions.append(position)
        form_of_row.append(forms.setdefault(shapes, len(forms)))
    groups = [sample.group for sample in plan.samples]
    row_list = RowList(
        ids=[sample.id for sample in plan.samples],
        groups=groups if any(group is not None for group in groups) else None,
        keys=b"".join([sample.key for sample in plan.samples]).hex(),
        labels=encoder.fingerprints(plan.samples),
        forms=list(forms),
        form_of_row=form_of_row,
        moments={},
        columns=column_values(plan.samples, encoder.columns) if encoder.columns else None,
        originals=encoder.originals(plan.samples),
    )
    labels = encoder.tensors(plan.samples)
    return ShardTask(
        plan.split, plan.key, plan.fields, list(origins.values()), labels, row_list, plan.samples[0].order_key
    )


class AssembleJob(Job):
    """This job makes shards. The old shards that its tasks name must have passed their checksums."""

    def __init__(self, row_specs: RowSpecs, storage: Storage) -> None:
        self._row_specs = row_specs
        self.output: Storage = storage

    @property
    def in_process(self) -> bool:
        return self._row_specs.train.in_process

    def run(self, items: Sequence[ShardTask], heartbeat: Heartbeat) -> list[CachedShard]:
        return [self._make(task, partial(heartbeat.at, index)) for index, task in enumerate(items)]

    def _make(self, task: ShardTask, beat: Beat) -> CachedShard:
        row_spec = self._row_specs.of(task.split)
        pixels = {name: field for name, field in task.fields.items() if field.is_decoded}
        if row_spec.encoding:
            copies = [self._gather_encoded(task, pixels, beat)]
        else:
            copies = self._gather(task, pixels, row_spec.decoded_copies, beat)
        donors = [origin.holder for origin in task.origins if isinstance(origin.holder, CachedShard)]
        sound = [blob for donor in donors for blob in (*donor.base, donor.shard.rows)]

        def write(tensors: Tensors) -> Blob:
            beat()
            stored: Tensors = {}
            for name, rows in tensors.items():
                stored |= rows.tensors(name) if isinstance(rows, EncodedRows) else {name: rows}
            return write_blob(self.output, "shard", shard_parts(stored | task.labels), sound)

        moments = {name: moments_of(copies[0][name], field) for name, field in pixels.items() if field.has_values}
        rows = write_blob(self.output, "rows", [replace(task.row_list, moments=moments).to_bytes()], sound)
        count = len(task.row_list.ids)
        base = tuple(map(write, copies))
        cached = CachedShard(Shard(count, base, rows, None, task.key), task.fields, None, moments)
        if baking := row_spec.bake_at_assembly:
            kinds = {name: field.kind for name, field in pixels.items()}
            fields = dict(task.fields)
            variants = []
            for copy in range(baking.copies):
                if row_spec.encoding:
                    baked = baking.bake_encoded(copies[0], kinds, copy, task.row_list.ids, beat)
                else:
                    baked = baking.bake(copies[0], kinds, copy, task.seed_name)
                fields |= {name: Field.of(kinds[name], a) for name, a in baked.items()}
                variants.append(write({name: baked[name] for name in pixels}))
            cached = CachedShard(Shard(count, tuple(variants), rows, base[0], task.key), fields, task.fields, moments)
        if self.output.is_local:
            journal(self.output, cached)
        return cached

    def _gather_encoded(self, task: ShardTask, fields: Mapping[str, Any], beat: Beat) -> Tensors:
        files: list[Any] = [None] * len(task.row_list.ids)  # of each row, by field
        keys = task.row_list.row_keys()
        for holder, rows, positions in task.origins:
            beat()
            if isinstance(holder, CachedShard):
                old = holder.base_rows(self.output.view(holder.base[0].path))
                found = ([old[name].file(at) for name in fields] for at in positions)
            else:
                records = spool.read_records(self.output, holder, [keys[row] for row in rows], positions)
                found = (list(spooled_files(content)) for _, content in records)
            for row, of_row in zip(rows, found, strict=True):
                files[row] = [bytes(file) for file in of_row]  # A view would keep its whole file open.
        return {
            name: EncodedRows.of(field, [row[at] for row in files]) for at, (name, field) in enumerate(fields.items())
        }

    def _gather(self, task: ShardTask, fields: Mapping[str, Field], copy_count: int, beat: Beat) -> list[Tensors]:
        keys = task.row_list.row_keys()
        copies = [{name: field.empty(len(keys)) for name, field in fields.items()} for _ in range(copy_count)]
        final = tuple((field.dtype, field.shape) for field in fields.values())
        as_bytes = [(new.reshape(-1).view(np.uint8).data, new[0].nbytes) for each in copies for new in each.values()]
        for holder, rows, positions in task.origins:
            beat()
            if isinstance(holder, CachedShard):
                for tensors, blob in zip(copies, holder.base, strict=True):
                    old = holder.base_rows(self.output.view(blob.path))
                    for name, new in tensors.items():
                        _copy_rows(new, rows, old[name], positions, fields[name])
                continue
            records = spool.read_records(self.output, holder, [keys[row] for row in rows], positions)
            for row, (shapes, content) in zip(rows, records, strict=True):
                if shapes != final:
                    _convert_row(copies, row, shapes, content)
                    continue
                offset = 0  # Nearly every row fits as it is, and copying its bytes is much quicker for tiny ones.
                for target, size in as_bytes:
                    target[row * size : (row + 1) * size] = content[offset : offset + size]
                    offset += size
        return copies


def _convert_row(copies: list[Tensors], row: int, shapes: spool.RowShapes, content: memoryview) -> None:
    """Store a spooled row that is narrower than the shard's. Assigning it repeats gray, and widens a mask."""
    offset = 0
    for tensors in copies:
        for new, (dtype, shape) in zip(tensors.values(), shapes, strict=True):
            new[row] = np.ndarray(shape, dtype, content, offset)
            offset += prod(shape) * ITEM_BYTES[dtype]


def check_space(storage: Storage, needed: int) -> None:
    """Raise StorageError if the disk is known to have fewer bytes free."""
    free = storage.free_bytes()
    if free is not None and needed > free:
        raise StorageError(
            f"{storage.label}: this needs about {needed:,} bytes, and the disk has {free:,} free. Free some space, "
            "pass a smaller --size, or bake crops with --augment 'RandomCrop(256)' --copies K."
        )


def _copy_rows(new: np.ndarray, rows: Sequence[int], old: np.ndarray, positions: Sequence[int], field: Field) -> None:
    if field.is_image:
        old = old[:, : field.channels]  # Gray stops being repeated once no colour image is left.
    step = max((8 << 20) // field.nbytes, 1)  # This bounds the temporary that indexing makes.
    for start in range(0, len(rows), step):
        new[rows[start : start + step]] = old[positions[start : start + step]]
