"""These stages lead from an inventory to its final plan: settling the splits, decoding, and stopping on any doubt."""

from collections.abc import Iterator
from contextlib import suppress

from shrinkpack.errors import DataError, Failure, Problem
from shrinkpack.fields import Kind
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.oddities.images import DecodeWarnings
from shrinkpack.packing.boxes import place_boxes, read_originals
from shrinkpack.packing.cache import RowCache
from shrinkpack.packing.decode import add_usual_masks, decode_samples
from shrinkpack.packing.duplicates import Digests
from shrinkpack.packing.plan import PackPlan, make_plan, probe_headers
from shrinkpack.packing.settings import PackSettings
from shrinkpack.packing.spec import make_spec, pixel_spec
from shrinkpack.packing.splits import SplitKeeper
from shrinkpack.packing.update_checks import review_shapes, review_update
from shrinkpack.results import Progress
from shrinkpack.safeguards.doubts import check_bad_files, open_doubts, stop_on_doubts
from shrinkpack.safeguards.trial import BINARY_MASKS, TRIED, has_binary_masks, try_samples
from shrinkpack.sources.splits import review_shares
from shrinkpack.store.storage import Storage
from shrinkpack.workers.executor import Executor

_WORTH_A_TRIAL = 100 * TRIED  # samples to decode


class Update:
    """This is one run's work on a pack, new or old.

    `pack` calls `resume` and then `prepare`. `verify --source` calls only `settle`.
    """

    def __init__(
        self, storage: Storage, settings: PackSettings, inventory: Inventory, executor: Executor, progress: Progress
    ) -> None:
        self._storage, self._inventory, self._executor, self._progress = storage, inventory, executor, progress
        try:
            check_bad_files(inventory, settings.options, is_decoded=False)
            self.settings = self._fit_to_source(settings)
            self.spec = make_spec(self.settings, inventory)
        finally:
            progress.warn(*inventory.warnings)
        self.cache = RowCache(storage)
        self.cache.take_pack(inventory.samples, self.settings)
        self.decoded = 0
        self.failures: list[tuple[Sample, Failure]] = []
        self._digests = Digests(storage, self.spec.rows)
        self._warnings = DecodeWarnings(inventory)

    def _fit_to_source(self, settings: PackSettings) -> PackSettings:
        """Return the settings with what only the source can tell: whether it was shrunk, and how its masks count."""
        inventory = self._inventory
        settings = settings.for_originals(inventory.history)
        options = settings.options
        has_masks = Kind.MASK in inventory.kinds.values()
        are_new = not settings.reference or (not options.like and settings.has_changed("mask"))
        if (
            has_masks
            and are_new
            and has_binary_masks(inventory, options, pixel_spec(options, inventory), self._executor)
        ):
            settings = settings.with_binary_masks()
            self._progress.warn(BINARY_MASKS)
        inventory.mask_spec = inventory.mask_spec._replace(is_binary=settings.has_binary_masks)
        return settings

    def resume(self) -> None:
        """Take up what an earlier run left unfinished."""
        options, previous = self.settings.options, self.settings.previous
        if previous and options.repair:
            self.cache.check(previous.blobs(), self._executor)
        self.cache.take_work(self._inventory.samples, self._warnings, tidy=not options.dry_run)

    def settle(self, *, will_decode: bool) -> None:
        """Settle the splits and the boxes, as far as that can be done with the rows that exist."""
        inventory = self._inventory
        if not will_decode:
            self._skip_as_before()
        self._digests.complete(self.cache, inventory, self.settings.options, self._executor)
        self.splits = SplitKeeper(inventory, self.spec, self.cache, self._digests)
        if inventory.boxes:
            self._place_boxes()
        self.splits.settle()

    def prepare(self) -> PackPlan:
        """Return a plan whose rows are all there, unless this is a dry run. Raise DataError on any doubt."""
        options, cache = self.settings.options, self.cache
        self.settle(will_decode=not options.dry_run)
        plan = self._plan()
        if plan.to_decode:
            self._stop_early(plan)
        # Decode until every row is there, and every old file that the plan needs is sound.
        while True:
            if plan.to_decode and not options.dry_run:
                self._decode(plan)
            else:
                self._progress.warn(*self._findings(plan))
                stop_on_doubts(self._inventory, options, self._progress)
                if cache.check(cache.files_needed(plan.shards), self._executor):
                    return plan
            del plan  # Two plans of a large pack should not be held at once.
            plan = self._plan()

    def _skip_as_before(self) -> None:
        """Skip what the pack skipped and has not changed since, as it would fail again."""
        if last_run := self.settings.last_run:
            keys = set(map(bytes.fromhex, last_run.skipped.keys))
            ids = {sample.id for sample in self._inventory.samples if sample.key in keys}
            self._inventory.skip({path: reason for path, reason in last_run.skipped.samples if path in ids})

    def _place_boxes(self) -> None:
        inventory, spec = self._inventory, self.spec
        known = self.cache.originals
        originals, self.failures = read_originals(inventory, known, spec.options, self._executor, self._progress)
        boxes = place_boxes(inventory, originals, spec.labels.classes, spec.rows.others.pixels, spec.options)
        spec.labels.take_boxes(boxes)
        self._progress.warn(*inventory.warnings)

    def _plan(self) -> PackPlan:
        inventory, cache = self._inventory, self.cache
        probed = probe_headers(inventory, cache.missing(inventory.samples), self.settings.options, self._executor)
        return make_plan(inventory, self.spec, cache, probed)

    def _decode(self, plan: PackPlan) -> None:
        failed = decode_samples(
            plan, self.cache, self._digests, self._storage, self._executor, self._warnings, self._progress
        )
        self._inventory.skip({sample.id: failure.cause for sample, failure in failed})
        self.decoded += len(plan.to_decode) - len(failed)
        self.failures += failed
        self.splits.settle()

    def _stop_early(self, plan: PackPlan) -> None:
        """Stop before decoding if a doubt is known. A trial of a few samples adds those that pixels show."""
        inventory, options = self._inventory, self.settings.options
        early = Progress(quiet=True)
        early.warn(*self._progress.doubts, *self._doubts(plan))
        if open_doubts(early, options) or options.dry_run or len(plan.to_decode) >= _WORTH_A_TRIAL:
            few = inventory.spread(plan.to_decode, TRIED)
            early.warn(*try_samples(inventory, few, options, self.spec.rows.others.pixels, self._executor).problems())
        stop_on_doubts(inventory, options, early, is_decoded=False)

    def _doubts(self, plan: PackPlan) -> Iterator[Problem]:
        if self.settings.previous:
            relabelled = plan.changes.get("relabelled", ())
            yield from review_update(self._inventory, self.settings, self.splits.match, relabelled)
            with suppress(DataError):  # Samples that cannot be made alike are refused later, in their own words.
                yield from review_shapes(plan.fields, self.settings, is_decoded=not plan.to_decode)
        yield from self.splits.findings()

    def _findings(self, plan: PackPlan) -> Iterator[Problem]:
        yield from self._doubts(plan)
        if self.settings.options.split:
            yield from review_shares(self._inventory, self.settings.options)
        if self._warnings.count and self.settings.previous:
            add_usual_masks(self._warnings, self._storage, plan, self.cache)
        yield from self._warnings.problems()
