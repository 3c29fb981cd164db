"""Planning a pack: which rows are there, which must be decoded, and which shards must be written. It writes nothing."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby

from shrinkpack.errors import PackError, UsageError
from shrinkpack.imaging.spec import Header
from shrinkpack.pipeline.checking import HeadersJob, find_damaged
from shrinkpack.pipeline.executors import Executor
from shrinkpack.pipeline.failures import check_loss, enforce_budget
from shrinkpack.pipeline.keys import mask_record, pixels_record, set_keys
from shrinkpack.pipeline.packing.changes import compare
from shrinkpack.pipeline.packing.labels import Labeller
from shrinkpack.pipeline.packing.settings import Settings
from shrinkpack.pipeline.packing.shapes import Seen, expected_form, forms_seen, unite
from shrinkpack.pipeline.packing.sharding import ShardPlan, plan_split, row_bytes
from shrinkpack.pipeline.packing.spool import Form
from shrinkpack.pipeline.packing.stock import Stock
from shrinkpack.pipeline.packing.treatment import choose_treatments
from shrinkpack.pipeline.splitting import split_order
from shrinkpack.pipeline.survey import pixel_spec
from shrinkpack.sources.model import Inventory, Sample
from shrinkpack.store.blobs import incomplete
from shrinkpack.store.manifest import Blob
from shrinkpack.store.place import Place
from shrinkpack.store.rows import read_skipped

_PROBES = 16


class Planner:
    def __init__(self, place: Place, settings: Settings, inventory: Inventory, executor: Executor) -> None:
        self.place, self.settings, self.inventory, self.executor = place, settings, inventory, executor
        options, previous = settings.options, settings.previous
        if not inventory.samples:
            enforce_budget(inventory.skipped, 0, options)
        check_loss(len(inventory.samples), previous.count if previous else 0, options)
        self.labeller = Labeller(inventory, settings)

        spec = pixel_spec(options, inventory)
        self.treatments = choose_treatments(options, spec, inventory.mask_spec.ignore_index)
        splits = self.by_split()
        if options.augment is not None and "train" not in splits:
            raise UsageError("--augment bakes the train split, and this source has none. Pass --augment none.")
        if previous and previous.recipe.get("split") == settings.recipe["split"]:
            for name in previous.splits.keys() - splits.keys():
                inventory.warn("lost_split", (), f"The split {name} is gone. Check that its folder is mounted.")
        for name, samples in splits.items():
            treatment = self.treatments.of(name)
            masks = mask_record(inventory.mask_spec) if "mask" in inventory.kinds else None
            early = treatment.early and treatment.early.key
            set_keys(samples, (pixels_record(treatment.spec), inventory.kinds, masks, early), by_id=early is not None)

        self.stock = Stock(place)
        self._changes = compare(inventory.samples, self.stock.take_pack(previous), self.labeller) if previous else {}
        self.damaged: set[Blob] = set()
        self._checked: set[Blob] = set()
        if previous:
            self._discard(incomplete(place, previous))
            if options.repair:
                self._check(previous.blobs())

    def changes(self) -> dict[str, list[str]]:
        """How the samples differ from the pack's, by kind. A skipped sample is not new: it never gets in."""
        skipped = {skip.path for skip in self.inventory.skipped}
        changes = self._changes | {"new": [id for id in self._changes.get("new", ()) if id not in skipped]}
        return {kind: ids for kind, ids in changes.items() if ids}

    def leave_out_skipped(self) -> None:
        """For planning without decoding: what the pack skipped, and has not changed since, would fail again."""
        previous = self.settings.previous
        with suppress(PackError):
            before = read_skipped(self.place, previous.skipped if previous else None)
            inventory = self.inventory
            keys = set(before.keys)
            again = {sample.id for sample in inventory.samples if sample.key.hex() in keys} if keys else set()
            inventory.skip({path: reason for path, reason in before.samples if path in again})

    def by_split(self) -> dict[str, list[Sample]]:
        splits: dict[str, list[Sample]] = {}
        for name, samples in groupby(self.inventory.samples, lambda sample: sample.split):
            splits.setdefault(name, []).extend(samples)
        return dict(sorted(splits.items(), key=lambda entry: split_order(entry[0])))

    def missing(self) -> list[Sample]:
        return [sample for sample in self.inventory.samples if sample.key not in self.stock.rows]

    def seen(self) -> list[Seen]:
        """The forms of the rows in stock, and what those of the missing ones are likely to be."""
        rows = self.stock.rows
        seen = forms_seen(self.inventory.samples, lambda sample: rows[sample.key][2] if sample.key in rows else None)
        missing = self.missing()
        probed = self._probe(missing)
        kinds = self.inventory.kinds.values()
        for sample, headers in probed if "array" not in kinds or not seen else ():
            seen.append(Seen(sample.split, self._expect(headers, sample.split), sample.id))
        for split in {sample.split for sample in missing} - {entry.split for entry in seen}:
            if probed:
                seen.append(Seen(split, self._expect(probed[0][1], split), probed[0][0].id))
        return [entry for entry in seen if entry.form]

    def shards(self, seen: list[Seen]) -> list[ShardPlan]:
        fields = unite(seen, self.inventory, self.treatments, self.settings) if seen else {}
        keeps_order = self.inventory.keeps_order
        return [
            plan
            for name, samples in self.by_split().items()
            if name in fields
            for plan in plan_split(
                name, samples, fields[name], self.treatments.of(name), self.labeller, keeps_order=keeps_order
            )
        ]

    def to_write(self, plans: Iterable[ShardPlan]) -> list[ShardPlan]:
        return [plan for plan in plans if plan.key not in self.stock.shards]

    def bytes_of(self, plans: Iterable[ShardPlan]) -> int:
        """About how much the files of these shards take."""
        return sum(len(p.samples) * row_bytes(p.fields) * self.treatments.of(p.split).stored_copies for p in plans)

    def holds(self, plans: list[ShardPlan]) -> bool:
        """Check each old file that the plans lean on. If one is damaged, it is forgotten, and planning starts again."""
        stock = self.stock
        needed = stock.donors(sample for plan in self.to_write(plans) for sample in plan.samples)
        adopted = [stock.shards[key] for key in {plan.key for plan in plans} & stock.unpublished & stock.shards.keys()]
        return self._check(needed | {blob for built in adopted for blob in built.shard.blobs})

    def _check(self, blobs: Iterable[Blob]) -> bool:
        unchecked = set(blobs) - self._checked - self.damaged
        self._checked |= unchecked
        damaged = find_damaged(self.place, unchecked, self.executor)
        self._discard(damaged)
        return not damaged

    def _discard(self, damaged: set[Blob]) -> None:
        if damaged:
            self.damaged |= damaged
            self.stock.discard(damaged)

    def _expect(self, headers: list[Header], split: str) -> Form:
        try:
            return expected_form(headers, self.inventory.kinds.values(), self.treatments.of(split))
        except UsageError:  # smaller than the crop: decoding will list it
            return ()

    def _probe(self, samples: list[Sample]) -> list[tuple[Sample, list[Header]]]:
        """The headers of a few samples. Those that fail or do not match are left for decoding to report."""
        few = samples[:: 1 if self.inventory.streams else len(samples) // _PROBES + 1][:_PROBES]
        job = HeadersJob(self.inventory, self.settings.options)
        chunks = filter(None, [few[start :: self.executor.workers] for start in range(self.executor.workers)])
        found = {sample.id: headers for sample, headers in self.executor.map(job, chunks) if isinstance(headers, list)}
        return [(sample, found[sample.id]) for sample in few if sample.id in found]
