"""Carrying out a plan: decode what is missing, then assemble the shards that changed."""

from collections import Counter
from contextlib import suppress

from shrinkpack.errors import DataError, StorageError
from shrinkpack.pipeline.executors import Inline, Lost, chunked
from shrinkpack.pipeline.failures import Failure, check_loss, enforce_budget
from shrinkpack.pipeline.packing.assemble_job import AssembleJob, order_for
from shrinkpack.pipeline.packing.decode_job import DecodeJob
from shrinkpack.pipeline.packing.plan import Planner
from shrinkpack.pipeline.packing.settings import SEED_FILE
from shrinkpack.pipeline.packing.shapes import Seen, unite
from shrinkpack.pipeline.packing.sharding import ShardPlan, position, row_bytes
from shrinkpack.pipeline.progress import Progress
from shrinkpack.pipeline.remarks import Remarks
from shrinkpack.sources.model import Sample
from shrinkpack.store.work import Beacon

_LARGE_ROW = 256 << 10
_IN_FLIGHT = 512 << 20  # of shards being assembled on this machine
_WORTH_WORKERS = 20_000  # rows, or large rows' worth of them


class Build:
    def __init__(self, planner: Planner, progress: Progress) -> None:
        self.decoded = 0
        self.written = 0
        self.failed: dict[bytes, bool] = {}  # by key: whether the cause may pass by itself
        self.beacon = Beacon(planner.place)
        self._planner = planner
        self._progress = progress
        self._remarks = Remarks()

    def run(self) -> list[ShardPlan]:
        """Afterwards, the planner's stock holds a shard for each plan."""
        planner, inventory = self._planner, self._planner.inventory
        options, previous = planner.settings.options, planner.settings.previous
        planner.stock.take_work(inventory.samples, self._remarks, tidy=True)
        if planner.treatments.train.early and planner.place.is_local:
            planner.place.write(SEED_FILE, [str(options.seed).encode()], durable=False)
        if not planner.executor.is_local:
            self.beacon.light()
        while True:
            if missing := planner.missing():
                self._decode(missing, self._prepare(missing))
            del missing
            enforce_budget(inventory.skipped, len(inventory.samples), options)
            check_loss(len(inventory.samples), previous.count if previous else 0, options)
            plans = planner.shards(planner.seen())
            if planner.holds(plans):
                break
        for problem in self._remarks.problems():
            self._progress.warn(problem)
        if orders := planner.to_write(plans):
            if not planner.stock.spools:  # else it was checked before decoding
                self._check_space(planner.bytes_of(orders))
            self._assemble(orders)
        return plans

    def _prepare(self, missing: list[Sample]) -> int:
        """Fail now for what would fail after the decoding. Returns the likely bytes of a decoded sample."""
        planner = self._planner
        seen = planner.seen()
        if not seen:
            return 0
        size = self._likely_bytes(seen)
        spool = size * len(missing)
        whole = size * len(planner.inventory.samples) * planner.treatments.train.stored_copies
        if (free := planner.place.free_bytes()) is not None and spool + whole > free:
            with suppress(DataError):
                whole = planner.bytes_of(planner.to_write(planner.shards(seen)))
            # Where rows are decoded shard by shard, the spool empties as the shards fill.
            drains = size >= _LARGE_ROW and (planner.inventory.keeps_order or not planner.inventory.streams)
            self._check_space(min(spool + whole, max(spool, whole) + _IN_FLIGHT) if drains else spool + whole)
        return size

    def _likely_bytes(self, seen: list[Seen]) -> int:
        planner = self._planner
        try:
            fields = unite(seen, planner.inventory, planner.treatments, planner.settings)
        except DataError:
            if planner.settings.options.on_error == "fail":
                raise
            # The odd one out may prove unreadable, and be skipped.
            fields = unite(seen[:1], planner.inventory, planner.treatments, planner.settings)
        return max(row_bytes(f) * planner.treatments.of(name).decoded_copies for name, f in fields.items())

    def _decode(self, missing: list[Sample], size: int) -> None:
        planner, inventory = self._planner, self._planner.inventory
        if (size >= _LARGE_ROW or not planner.place.is_local) and not planner.inventory.streams:
            missing.sort(key=lambda sample: (sample.split, position(sample)))  # each spool file then serves one shard
        job = DecodeJob(inventory, planner.settings.options, planner.treatments, self.beacon)
        workers = planner.executor.workers
        chunks = chunked(missing, len(missing), workers, lambda s: size + sum([file.size for file in s.files]))
        reasons = {}
        with self._progress.stage("Decoding", len(missing)) as advance:
            for sample, result in planner.executor.map(job, chunks):
                if isinstance(result, Failure | Lost):
                    reasons[sample.id] = result.cause
                    self.failed[sample.key] = isinstance(result, Lost) or result.may_pass
                else:
                    planner.stock.add(sample.key, result[0])
                    self._remarks.add(sample.id, result[1])
                    self.decoded += 1
                advance(1)
        inventory.skip(reasons)

    def _assemble(self, plans: list[ShardPlan]) -> None:
        planner, stock = self._planner, self._planner.stock
        sizes = [len(p.samples) * row_bytes(p.fields) * planner.treatments.of(p.split).decoded_copies for p in plans]
        is_small = sum(len(plan.samples) for plan in plans) < _WORTH_WORKERS and sum(sizes) < _IN_FLIGHT
        # Baking needs torch, which this process has already paid for.
        executor = (
            Inline() if planner.executor.is_local and (is_small or planner.treatments.train.late) else planner.executor
        )
        spools = {plan.key: self._spools_of(plan) for plan in plans}
        uses = Counter(name for names in spools.values() for name in names)
        orders = ([order_for(plan, stock, planner.labeller)] for plan in plans)
        job = AssembleJob(planner.treatments, self.beacon)
        with self._progress.stage("Writing shards", len(plans)) as advance:
            for order, built in executor.map(job, orders, width=max(_IN_FLIGHT // max(sizes), 1)):
                if isinstance(built, Lost):
                    raise StorageError(f"{planner.place.label}: a shard was not written: {built.cause}. Run it again.")
                stock.shards[order.key] = built
                self.written += 1
                drained = spools[order.key]
                uses.subtract(drained)
                if planner.place.is_local and executor.is_local:  # a cluster may run a finished task again
                    planner.place.delete(name for name in drained if not uses[name])
                advance(1)

    def _spools_of(self, plan: ShardPlan) -> set[str]:
        rows = self._planner.stock.rows
        return {home for sample in plan.samples if isinstance(home := rows[sample.key][0], str)}

    def _check_space(self, needed: int) -> None:
        place = self._planner.place
        free = place.free_bytes()
        if free is not None and needed > free:
            raise StorageError(
                f"{place.label}: this needs about {needed:,} bytes, and the disk has {free:,} free. Free some space, "
                "pass a smaller --size, or bake crops with --augment 'RandomCrop(256)' --copies K."
            )
