"""The stages between an inventory and its final plan: settling the splits, decoding, and stopping on any doubt."""

from collections.abc import Iterator
from contextlib import suppress

from shrinkpack.errors import DataError, Failure, Problem
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.oddities.images import DecodeWarnings
from shrinkpack.packing.cache import RowCache
from shrinkpack.packing.decode import add_usual_masks, decode_samples
from shrinkpack.packing.duplicates import Digests
from shrinkpack.packing.plan import PackPlan, leave_out_skipped, make_plan, prepare_boxes, probe_headers
from shrinkpack.packing.settings import PackSettings
from shrinkpack.packing.spec import make_recipe, pixel_spec
from shrinkpack.packing.splits import Placement
from shrinkpack.packing.update_checks import review_shapes, review_update
from shrinkpack.results import Progress
from shrinkpack.safeguards.doubts import open_doubts, stop_on_doubts
from shrinkpack.safeguards.overlap import check_counts
from shrinkpack.safeguards.trial import TRIED, binary_masks, has_binary_masks, spread, try_samples
from shrinkpack.sources.splits import review_shares
from shrinkpack.store.storage import Storage
from shrinkpack.workers.executor import Executor

_LONG = 100 * TRIED  # samples to decode, from which on a trial is worth its time


class Update:
    """One run's work on a pack. `pack` goes on to `resume` and `prepare`, and `verify --source` only to `place`."""

    def __init__(
        self, storage: Storage, settings: PackSettings, inventory: Inventory, executor: Executor, progress: Progress
    ) -> None:
        self._storage, self._inventory, self._executor, self._progress = storage, inventory, executor, progress
        try:
            check_counts(inventory, settings.options, is_decoded=False)
            self.settings = self._fit_to_source(settings)
            self.recipe = make_recipe(self.settings, inventory)
        finally:
            progress.warn(*inventory.warnings)
        self.cache = RowCache(storage)
        self.cache.take_pack(inventory.samples, self.recipe)
        self.decoded = 0
        self.failures: list[tuple[Sample, Failure]] = []
        self._digests = Digests(storage, self.recipe.splits)
        self._warnings = DecodeWarnings(inventory)

    def _fit_to_source(self, settings: PackSettings) -> PackSettings:
        inventory = self._inventory
        settings = settings.for_originals(inventory.history)
        options = settings.options
        is_new = not settings.model or (not options.like and settings.has_changed("mask"))
        if is_new and has_binary_masks(inventory, options, pixel_spec(options, inventory), self._executor):
            settings = settings.with_binary_masks()
            self._progress.warn(binary_masks())
        inventory.mask_spec = inventory.mask_spec._replace(is_binary=settings.has_binary_masks)
        return settings

    def resume(self) -> None:
        """Take up what an earlier run left unfinished."""
        options, previous = self.settings.options, self.settings.previous
        if previous and options.repair:
            self.cache.check(previous.blobs(), self._executor)
        self.cache.take_work(self._inventory.samples, self._warnings, tidy=not options.dry_run)

    def place(self, *, decodes: bool) -> None:
        """Settle the splits and the boxes, as far as that can be done with the rows that exist."""
        inventory, options = self._inventory, self.settings.options
        if not decodes:
            leave_out_skipped(inventory, self.settings)
        self._digests.complete(self.cache, inventory, options, self._executor)
        self.placement = Placement(inventory, self.recipe, self.cache, self._digests)
        self.failures = prepare_boxes(inventory, self.recipe, self.cache, self._executor, self._progress)
        self.placement.settle()

    def prepare(self) -> PackPlan:
        """Return a plan whose rows are all there, unless this is a dry run. Raises DataError on any doubt."""
        inventory, options, cache = self._inventory, self.settings.options, self.cache
        self.place(decodes=not options.dry_run)
        plan = self._plan()
        if plan.to_decode:
            self._stop_early(plan)
        # Decode, until every row is there and every old file that the plan leans on is sound.
        while True:
            if plan.to_decode and not options.dry_run:
                self._decode(plan)
            else:
                self._progress.warn(*self._findings(plan))
                stop_on_doubts(inventory, options, self._progress)
                if cache.check(cache.leaned_on(plan.shards), self._executor):
                    return plan
            del plan
            plan = self._plan()

    def _plan(self) -> PackPlan:
        inventory, cache = self._inventory, self.cache
        probed = probe_headers(inventory, cache.missing(inventory.samples), self.settings.options, self._executor)
        return make_plan(inventory, self.recipe, cache, probed)

    def _decode(self, plan: PackPlan) -> None:
        failed = decode_samples(
            plan, self.cache, self._digests, self._storage, self._executor, self._warnings, self._progress
        )
        self._inventory.skip({sample.id: failure.cause for sample, failure in failed})
        self.decoded += len(plan.to_decode) - len(failed)
        self.failures += failed
        self.placement.settle()

    def _stop_early(self, plan: PackPlan) -> None:
        """Stop before decoding if a doubt is known. A trial of a few samples adds those that pixels show."""
        inventory, options = self._inventory, self.settings.options
        early = Progress(quiet=True)
        early.warn(*self._progress.doubts, *self._doubts(plan))
        if open_doubts(early, options) or options.dry_run or len(plan.to_decode) >= _LONG:
            few = spread(inventory, plan.to_decode, TRIED)
            early.warn(*try_samples(inventory, few, options, self.recipe.splits.others.spec, self._executor).problems())
        stop_on_doubts(inventory, options, early, is_decoded=False)

    def _doubts(self, plan: PackPlan) -> Iterator[Problem]:
        relabelled = plan.changes.get("relabelled", ())
        yield from review_update(self._inventory, self.settings, self.placement.match, relabelled)
        yield from self.placement.findings()
        with suppress(DataError):  # samples that cannot be made alike are refused later, in their own words
            yield from review_shapes(plan.fields, self.settings, is_decoded=not plan.to_decode)

    def _findings(self, plan: PackPlan) -> Iterator[Problem]:
        yield from self._doubts(plan)
        yield from review_shares(self._inventory, self.settings.options)
        if self._warnings.count and self.settings.previous:
            add_usual_masks(self._warnings, self._storage, plan, self.cache)
        yield from self._warnings.problems()
