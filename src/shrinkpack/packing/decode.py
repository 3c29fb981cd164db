"""The decode stage sends the samples that have no cached row through the workers and into the spool."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shrinkpack.errors import DataError, Failure, UsageError
from shrinkpack.fields import row_bytes
from shrinkpack.imaging.masks import summarise_ids
from shrinkpack.imaging.spec import MaskIds
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.oddities.images import DecodeWarnings, Oddities
from shrinkpack.options import Options
from shrinkpack.packing import spool
from shrinkpack.packing.assemble import IN_FLIGHT, check_space
from shrinkpack.packing.baking import SEVERAL_SIZES
from shrinkpack.packing.cache import RowCache
from shrinkpack.packing.duplicates import UNKNOWN, Digests, compares_rows, digest_of
from shrinkpack.packing.plan import PackPlan
from shrinkpack.packing.shapes import common_fields
from shrinkpack.packing.sharding import position
from shrinkpack.packing.spec import RowSpec, RowSpecs
from shrinkpack.results import Progress
from shrinkpack.store.blobs import read_sound
from shrinkpack.store.storage import Storage
from shrinkpack.workers.executor import Executor, Heartbeat, chunked
from shrinkpack.workers.jobs import DecodedSample, SampleJob

_LARGE_ROW = 256 << 10
_USUAL_MASKS = 256

Copies = list[list[Any]]  # for each copy of a sample, the array or the EncodedRow of each field


def decode_samples(
    plan: PackPlan,
    cache: RowCache,
    digests: Digests,
    storage: Storage,
    executor: Executor,
    warnings: DecodeWarnings,
    progress: Progress,
) -> list[tuple[Sample, Failure]]:
    """Decode what the plan asks for, add the rows to the cache, and return the samples that failed."""
    inventory = plan.inventory
    samples = plan.to_decode
    size = _likely_bytes(plan)
    _check_space(plan, storage, size)
    if (size >= _LARGE_ROW or not storage.is_local) and not inventory.streams:
        samples = sorted(samples, key=lambda s: (s.split, position(s)))  # Each spool file then serves one shard.
    job = DecodeJob(inventory, plan.spec.options, plan.spec.rows, storage)
    chunks = chunked(
        samples,
        len(samples),
        executor.workers,
        weigh=lambda sample: size + sum([file.size for file in sample.files]),
        joined=lambda first, second: inventory.fetchers["image"].shares_block(first.files[0], second.files[0]),
    )
    results = executor.map(job, chunks)
    failures = []
    for sample, result in progress.track("Decoding", len(samples), results):
        if isinstance(result, Failure):
            failures.append((sample, result))
        else:
            spooled, oddities, digests.by_key[sample.key] = result
            cache.add(sample.key, spooled)
            warnings.add(sample.id, oddities)
    return failures


def add_usual_masks(warnings: DecodeWarnings, storage: Storage, plan: PackPlan, cache: RowCache) -> None:
    """Show the summary some masks that the pack already holds, since a few new ones are odd only beside those."""
    old = next(iter(cache.shards.values()), None)
    if not old or len(cache.old_keys) * 2 > len(plan.inventory.samples):  # Most are made anew, perhaps otherwise.
        return
    name = next((name for name, field in old.base_fields.items() if field.is_mask), None)
    if name is None or (content := read_sound(storage, old.base[0])) is None:
        return
    padding = plan.inventory.mask_spec.ignore_index if plan.spec.options.fit == "pad" else None
    masks = old.base_rows(content)[name]
    for row in range(min(len(masks), _USUAL_MASKS)):
        ids = summarise_ids(masks[row], {}).ids
        warnings.masks.add(None, MaskIds(tuple(id for id in ids if id != padding)))


def _likely_bytes(plan: PackPlan) -> int:
    """Estimate the bytes of a decoded sample. Samples that cannot be made alike fail here, before the decoding."""
    try:
        fields = common_fields(plan.examples, plan.inventory, plan.spec) if plan.examples else {}
    except DataError:
        if plan.spec.options.on_error == "fail":
            raise
        # The odd one out may prove unreadable, and be skipped.
        fields = common_fields(plan.examples[:1], plan.inventory, plan.spec)
    return max((row_bytes(f) * plan.spec.rows.of(name).decoded_copies for name, f in fields.items()), default=0)


def _check_space(plan: PackPlan, storage: Storage, size: int) -> None:
    inventory = plan.inventory
    spooled = size * len(plan.to_decode)
    whole = size * len(inventory.samples) * plan.spec.rows.train.stored_copies
    if (free := storage.free_bytes()) is not None and spooled + whole > free:
        with suppress(DataError):
            whole = plan.bytes_of(plan.to_write)
        # Where rows are decoded shard by shard, the spool empties as the shards fill.
        drains = size >= _LARGE_ROW and (inventory.keeps_order or not inventory.streams)
        check_space(storage, min(spooled + whole, max(spooled, whole) + IN_FLIGHT) if drains else spooled + whole)


class DecodeJob(SampleJob):
    """This job gives for each sample where its row now is, its oddities and its digest, or else a Failure."""

    def __init__(self, inventory: Inventory, options: Options, row_specs: RowSpecs, storage: Storage) -> None:
        super().__init__(inventory, options)
        # What is baked later is no business of this job, and may be a callable that cannot be pickled.
        self._row_specs = replace(row_specs, train=replace(row_specs.train, bake_at_assembly=None))
        self._by_rows = compares_rows(row_specs)
        self.output: Storage = storage

    @property
    def in_process(self) -> bool:
        return super().in_process or self._row_specs.train.in_process

    def run(self, items: Sequence[Sample], heartbeat: Heartbeat) -> list[Any]:
        name = spool.new_name()
        with self.output.stream(name) as file:
            writer = spool.SpoolWriter(file)
            results: list[Any] = []
            for sample, copies, oddities, digest in self.decode(items, heartbeat):
                if isinstance(copies, Failure):
                    results.append(copies)
                else:
                    results.append(((name, *writer.add(sample.key, copies, oddities)), oddities, digest))
        if all(isinstance(result, Failure) for result in results):
            self.output.delete([name])
        return results

    def decode(
        self, samples: Sequence[Sample], heartbeat: Heartbeat
    ) -> Iterator[tuple[Sample, Copies | Failure, Oddities | None, bytes]]:
        """Yield each sample with its rows, its oddities and its digest."""
        if self._row_specs.train.bake_at_decode:
            import shrinkpack.augment.baking  # noqa: F401  # torch loads slowly, which must not time the first file out.
        for index, contents in enumerate(self.contents([sample.files for sample in samples], heartbeat)):
            sample = samples[index]
            row_spec = self._row_specs.of(sample.split)
            decoded = self.decoded_sample(sample.files, contents, row_spec.pixels, heartbeat)
            if isinstance(decoded, Failure):
                yield sample, decoded, None, UNKNOWN
                continue
            copies: Copies | Failure
            if row_spec.encoding:
                rows = self.encoded_rows(decoded, contents, row_spec.encoding, row_spec.pixels)
                copies = rows if isinstance(rows, Failure) else [rows]
            else:
                copies = self._copies(sample, decoded, row_spec)
            image = decoded.arrays["image"]
            content = copies[0][0] if self._by_rows and not isinstance(copies, Failure) else contents[0]
            # `digest_of` sees that pixels are all black, but not that a file's are.
            digest = digest_of(content) if content is image or image.any() else UNKNOWN
            yield sample, copies, decoded.oddities(row_spec.pixels), digest

    def _copies(self, sample: Sample, decoded: DecodedSample, row_spec: RowSpec) -> Copies | Failure:
        baking = row_spec.bake_at_decode
        if not baking:
            return [list(decoded.arrays.values())]
        rows = {name: array[None] for name, array in decoded.arrays.items()}
        try:
            baked = [baking.bake(rows, self.kinds, copy, sample.order_key) for copy in range(baking.copies)]
        except UsageError as error:  # This image may be smaller than the crop.
            return Failure(str(error).rstrip("."))
        if len({copy["image"].shape for copy in baked}) > 1:
            raise UsageError(SEVERAL_SIZES)
        return [[copy[name][0] for name in rows] for copy in baked]
