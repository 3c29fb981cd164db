"""The `precompute` command takes the stages of `pack`, with the user's function in place of decoding."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from secrets import token_hex
from typing import Any

from shrinkpack.digests import digest
from shrinkpack.errors import PackError, StorageError, UsageError
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.loading.options import parse_normalize
from shrinkpack.oddities.images import DecodeWarnings
from shrinkpack.options import Options
from shrinkpack.options.recipe import source_names
from shrinkpack.packing.assemble import assemble_shards
from shrinkpack.packing.cache import RowCache
from shrinkpack.packing.finishing import leave_as_it_is, racing, unchanged_result
from shrinkpack.packing.manifest import publish_manifest
from shrinkpack.packing.settings import PackSettings, is_up_to_date, keep_seed, resolve_seed
from shrinkpack.precomputing.compute import Computation, Outputs
from shrinkpack.precomputing.function import Function, load_function
from shrinkpack.precomputing.identity import Identity
from shrinkpack.precomputing.plan import FeaturePlan, find_rows
from shrinkpack.precomputing.ranks import Team
from shrinkpack.precomputing.source import SourcePack
from shrinkpack.precomputing.variants import Variants
from shrinkpack.results import PrecomputeResult, Progress
from shrinkpack.safeguards.new_warnings import show_new_warnings
from shrinkpack.safeguards.overlap import refuse_overlap
from shrinkpack.store import open_storage
from shrinkpack.store.blobs import Skipped
from shrinkpack.store.last_run import LastRun, read_last_run
from shrinkpack.store.locations import MANIFEST
from shrinkpack.store.manifest import Manifest, Precomputed
from shrinkpack.store.publish import clear_work, prune, read_head
from shrinkpack.store.storage import Storage
from shrinkpack.workers.executor import Inline


def precompute(pack: str, out: str, options: Options, progress: Progress) -> PrecomputeResult:
    """Make the pack of the function's outputs at OUT, or bring it up to date."""
    options = replace(options, src=(pack,), out=out, normalize=parse_normalize(options.normalize))
    refuse_overlap(options)
    if options.model is None:
        raise UsageError("The function is missing. Name it with --model MODULE:NAME.")
    given = load_function(options.model) if isinstance(options.model, str) else options.model
    function, storage = Function(given, options.device), open_storage(out, options.storage_options)
    with Team(alone=options.world_size == 1) as team, function.ready():
        progress.quiet |= not team.leads
        with storage.lock(options.wait) if team.leads else nullcontext():
            result = team.share(_Run(function, storage, options, team, progress).update())[0]
    assert result
    return result


class _Run:
    """Every rank plans alike and computes its share. Only rank 0 holds the lock, writes shards and publishes."""

    def __init__(self, function: Function, storage: Storage, options: Options, team: Team, progress: Progress) -> None:
        self._function, self._storage, self._team, self._progress = function, storage, team, progress
        self._source = SourcePack(options)
        self._identity = Identity(function, options.version, storage)
        # Rank 0 decides these for all. The token stands for code that nothing identifies, so no other run matches it.
        own = self._source.manifest.generation, resolve_seed(storage, options), self._identity.digest, token_hex()
        generation, seed, known_as, self._token = team.share(own)[0]
        if generation != self._source.manifest.generation:
            self._source = SourcePack(options, generation)
        self._head = read_head(storage)
        self._settings = _settings(storage, self._head.manifest, replace(options, seed=seed), self._source.manifest)
        options = self._settings.options

        normalize = tuple(options.normalize) if isinstance(options.normalize, tuple) else options.normalize
        start = digest(known_as or self._token, normalize)
        self._variants = Variants(options, self._source.example, start, self._token)
        train = tuple(variant.key for variant in self._variants.train)
        self._made = Precomputed(known_as, self._variants.plain.key, train, _arguments(options, self._variants))
        self._state = digest(self._source.state, self._made.plain, train, self._settings.recipe)

    def update(self) -> PrecomputeResult | None:
        """Bring the pack up to date. Only rank 0 gets the result."""
        storage, settings, team = self._storage, self._settings, self._team
        if team.share(team.leads and is_up_to_date(storage, settings, self._state))[0]:
            return PrecomputeResult(**vars(leave_as_it_is(storage, settings))) if team.leads else None

        self._progress.warn(*self._source.left_out())
        inventory = self._source.inventory()
        spec, cache = find_rows(storage, settings, inventory, self._made)
        outputs = Outputs(storage, self._made.function or self._token, settings.previous)
        with racing(storage, self._head, cache.spools):
            missing = self._find_missing(inventory, cache, outputs)
            computed = self._compute(missing, cache, outputs)
            if not team.leads:
                return None
            if team.size > 1:
                self._gather(inventory, cache, outputs)
            plan = FeaturePlan.of(inventory, spec, cache, outputs.names)
            manifest = self._publish(plan, cache)
        changed = manifest is not settings.previous or bool(plan.to_write)
        return replace(
            PrecomputeResult(**vars(unchanged_result(storage, manifest, settings, []))),
            computed=computed,
            decoded=len(missing),
            reused=manifest.count - len(missing),
            changed=changed,
            shards_written=len(plan.to_write),
            reasons=self._reasons(plan) if changed else [],
            warnings=self._progress.warnings,
        )

    def _find_missing(self, inventory: Inventory, cache: RowCache, outputs: Outputs) -> list[Sample]:
        """Take up any unfinished work, and return one sample for each row that is still missing."""
        if outputs.names:
            cache.take_work(inventory.samples, DecodeWarnings(inventory), tidy=self._team.leads)
        wanted = (cached.shard.blobs for cached in cache.shards.values())
        cache.check(chain.from_iterable(wanted), Inline())
        outputs.check_rows(inventory.samples, cache)
        missing = list({sample.key: sample for sample in cache.missing(inventory.samples)}.values())
        plans = self._team.share(digest(self._identity.weights, self._state, b"".join(s.key for s in missing)))
        if len(set(plans)) > 1:
            raise UsageError(
                "The ranks differ in their weights, their arguments or what they find in OUT. "
                "Give all the same, with an OUT that they share."
            )
        return missing

    def _compute(self, missing: list[Sample], cache: RowCache, outputs: Outputs) -> int:
        """Compute this rank's share, wait for the others, and return how many images the function has been given."""
        storage, team, settings = self._storage, self._team, self._settings
        if team.leads:
            keep_seed(storage, settings.options)
        stage = Computation(self._function, self._source, self._variants, outputs, cache, storage, settings.previous)
        try:
            stage.run(missing[team.rank :: team.size], self._progress)
        finally:
            if team.leads:
                self._identity.note_changes()
        return sum(team.share(stage.computed))

    def _gather(self, inventory: Inventory, cache: RowCache, outputs: Outputs) -> None:
        """Take up the rows that the other ranks have spooled."""
        cache.take_work(inventory.samples, DecodeWarnings(inventory), tidy=False)
        if cache.missing(inventory.samples):
            raise StorageError(
                f"{self._storage.label}: rank 0 cannot see the others' work. Name an OUT that all share."
            )
        outputs.check_rows(inventory.samples, cache)

    def _publish(self, plan: FeaturePlan, cache: RowCache) -> Manifest:
        storage, settings = self._storage, self._settings
        assemble_shards(plan, cache, storage, Inline(), self._progress)
        last_run = LastRun(self._state, settings.recipe, Skipped([], False, []), source_names(settings.options))
        manifest = publish_manifest(storage, self._head, plan.manifest(self._made), last_run)
        show_new_warnings(storage, self._progress, [])
        prune(storage, settings.options.keep)
        clear_work(storage, cache.spools)
        return manifest

    def _reasons(self, plan: FeaturePlan) -> list[str]:
        previous, made = self._settings.previous, self._made
        if not previous or not previous.precomputed:
            return ["there is no pack yet"]
        if not made.function or not self._variants.are_reusable:
            return ["there is no version, by which a function or a transform of your own would be known"]
        if made.function != previous.precomputed.function:
            return ["the function, its weights or its version have changed"]
        before = previous.precomputed.arguments
        if names := [name for name, value in made.arguments.items() if before.get(name) != value]:
            return [f"other arguments: {', '.join(names)}"]
        return [*plan.differences(), f"{len(plan.damaged):,} damaged"] if plan.damaged else plan.differences()


def _settings(storage: Storage, previous: Manifest | None, options: Options, source: Manifest) -> PackSettings:
    """Return the settings, once OUT has proved to be no other kind of pack. Only --keep is remembered."""
    if previous and not previous.precomputed:
        raise UsageError(f"{storage.label} is a pack of images, which this would replace. Name another OUT.")
    if previous and previous.is_altered:
        raise PackError(f"{storage.label}/{MANIFEST} has been altered. Undo the edit, or name another OUT.")
    last_run = read_last_run(storage, previous) if previous else None
    options = replace(options, keep=options.keep or (last_run.recipe.get("keep") if last_run else None))
    recipe = {"label_column": source.recipe.get("label_column", []), "keep": options.keep}
    return PackSettings(options, previous, None, recipe, last_run)


def _arguments(options: Options, variants: Variants) -> dict[str, Any]:
    """Return for the manifest the arguments that shape the result. The seed does so only for random variants."""
    normalize = options.normalize
    return {
        "version": options.version,
        "augment": variants.plain.words,
        "normalize": normalize if isinstance(normalize, bool) else [list(part) for part in normalize],
        "buckets": [list(size) for size in options.buckets],
        "variants": [variant.words for variant in variants.train] if options.variants else [],
        "seed": options.seed if any(variant.draws for variant in variants.train) else None,
    }
