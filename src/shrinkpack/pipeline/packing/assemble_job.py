"""The job that gathers rows into shards, bakes them and writes them."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from shrinkpack.digests import KEY_BYTES
from shrinkpack.fields import ITEM_BYTES, Field
from shrinkpack.pipeline.executors import Job, Watch
from shrinkpack.pipeline.packing import spool
from shrinkpack.pipeline.packing.labels import Labeller
from shrinkpack.pipeline.packing.sharding import ShardPlan
from shrinkpack.pipeline.packing.statistics import moments_of
from shrinkpack.pipeline.packing.stock import Built, Stock, journal
from shrinkpack.pipeline.packing.treatment import Treatments
from shrinkpack.store.blobs import write_blob
from shrinkpack.store.manifest import Blob, Shard
from shrinkpack.store.rows import Rows
from shrinkpack.store.shard import shard_arrays, shard_parts
from shrinkpack.store.work import Beacon

Tensors = dict[str, np.ndarray]


class Part(NamedTuple):
    """The rows that one spool file or old shard gives to a new shard."""

    home: str | Built
    rows: list[int]  # in the new shard
    positions: list[int]  # in the home


class Order(NamedTuple):
    """All that a worker needs to make one shard."""

    split: str
    key: str
    fields: dict[str, Field]
    parts: list[Part]
    labels: np.ndarray | None
    facts: Rows  # without the moments
    seed_name: str


def order_for(plan: ShardPlan, stock: Stock, labeller: Labeller) -> Order:
    parts: dict[object, Part] = {}
    forms: dict[spool.Form, int] = {}
    form_of_row = []
    for row, sample in enumerate(plan.samples):
        home, position, form = stock.rows[sample.key]
        identity = home if isinstance(home, str) else id(home)
        part = parts.get(identity) or parts.setdefault(identity, Part(home, [], []))
        part.rows.append(row)
        part.positions.append(position)
        form_of_row.append(forms.setdefault(form, len(forms)))
    groups = [sample.group for sample in plan.samples]
    facts = Rows(
        ids=[sample.id for sample in plan.samples],
        groups=groups if any(group is not None for group in groups) else None,
        keys=b"".join([sample.key for sample in plan.samples]).hex(),
        labels=labeller.marks(plan.samples),
        forms=list(forms),
        form_of_row=form_of_row,
        moments={},
    )
    labels = labeller.encode(plan.samples) if labeller.field else None
    return Order(plan.split, plan.key, plan.fields, list(parts.values()), labels, facts, plan.samples[0].order_key)


class AssembleJob(Job):
    """The old shards that orders name have had their checksums checked."""

    def __init__(self, treatments: Treatments, beacon: Beacon) -> None:
        self._treatments = treatments
        self._beacon = beacon
        self._place = beacon.place

    @property
    def in_process(self) -> bool:
        return self._treatments.train.in_process

    def unreachable(self) -> str | None:
        return self._beacon.unreachable()

    def run(self, items: Sequence[Order], watch: Watch) -> list[Built]:
        return [self._make(order, _Beat(watch, index)) for index, order in enumerate(items)]

    def _make(self, order: Order, beat: "_Beat") -> Built:
        baking = self._treatments.of(order.split).late
        pixels = {name: field for name, field in order.fields.items() if name != "label"}
        copies = self._gather(order, pixels, beat)
        donors = [part.home for part in order.parts if isinstance(part.home, Built)]
        sound = [blob for donor in donors for blob in (*donor.base, donor.shard.rows)]

        def write(tensors: Tensors) -> Blob:
            beat()
            labels = {} if order.labels is None else {"label": order.labels}
            return write_blob(self._place, "shard", shard_parts(tensors | labels), sound)

        moments = {name: moments_of(copies[0][name], field) for name, field in pixels.items() if field.kind != "mask"}
        rows = write_blob(self._place, "rows", [Rows(**{**vars(order.facts), "moments": moments}).to_bytes()], sound)
        count = len(order.facts.ids)
        base = tuple(map(write, copies))
        built = Built(Shard(count, base, rows, None, order.key), order.fields, None, moments)
        if baking:
            kinds = {name: field.kind for name, field in pixels.items()}
            fields, variants = dict(order.fields), []
            for copy in range(baking.copies):
                baked = baking.bake(copies[0], kinds, copy, order.seed_name)
                fields |= {name: Field(kinds[name], a.dtype.name, a.shape[1:]) for name, a in baked.items()}
                variants.append(write({name: baked[name] for name in pixels}))
            built = Built(Shard(count, tuple(variants), rows, base[0], order.key), fields, order.fields, moments)
        if self._place.is_local:
            journal(self._place, built)
        return built

    def _gather(self, order: Order, fields: Mapping[str, Field], beat: "_Beat") -> list[Tensors]:
        count = len(order.facts.ids)
        copies = [
            {name: np.empty((count, *field.shape), field.dtype) for name, field in fields.items()}
            for _ in range(self._treatments.of(order.split).decoded_copies)
        ]
        keys, final = bytes.fromhex(order.facts.keys), tuple((field.dtype, field.shape) for field in fields.values())
        as_bytes = [(new.reshape(-1).view(np.uint8).data, new[0].nbytes) for each in copies for new in each.values()]
        for home, rows, positions in order.parts:
            beat()
            if isinstance(home, Built):
                for tensors, blob in zip(copies, home.base, strict=True):
                    old = shard_arrays(self._place.view(blob.path), home.clean_fields or home.fields, home.shard.count)
                    for name, new in tensors.items():
                        _copy_rows(new, rows, old[name], positions, fields[name])
            else:
                wanted = [
                    (keys[r * KEY_BYTES : (r + 1) * KEY_BYTES], at) for r, at in zip(rows, positions, strict=True)
                ]
                for row, (form, content) in zip(rows, spool.read_records(self._place, home, wanted), strict=True):
                    offset = 0
                    if form == final:  # nearly always, and several times quicker for tiny rows
                        for target, size in as_bytes:
                            target[row * size : (row + 1) * size] = content[offset : offset + size]
                            offset += size
                        continue
                    for tensors in copies:
                        for new, (dtype, shape) in zip(tensors.values(), form, strict=True):
                            new[row] = np.ndarray(shape, dtype, content, offset)  # repeats gray, and widens a mask
                            offset += prod(shape) * ITEM_BYTES[dtype]
        return copies


class _Beat(NamedTuple):
    watch: Watch
    item: int

    def __call__(self) -> None:
        self.watch.at(self.item)


def _copy_rows(new: np.ndarray, rows: Sequence[int], old: np.ndarray, positions: Sequence[int], field: Field) -> None:
    if field.kind == "image":
        old = old[:, : field.shape[0]]  # gray rows that had been repeated, once no colour image is left
    step = max((8 << 20) // field.nbytes, 1)  # bounds the temporary that indexing makes
    for start in range(0, len(rows), step):
        new[rows[start : start + step]] = old[positions[start : start + step]]
