"""This stage takes the place of decoding: the samples that no cached row serves go through the function."""

import gc
import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from shrinkpack.errors import DataError
from shrinkpack.fields import Size, as_array, dtype_name
from shrinkpack.inventory import Sample
from shrinkpack.options.values import RESERVED_FIELDS
from shrinkpack.packing import spool
from shrinkpack.packing.cache import CachedShard, RowCache
from shrinkpack.precomputing.function import Function, refusal
from shrinkpack.precomputing.source import SourcePack, place_of, row_key
from shrinkpack.precomputing.variants import Variants
from shrinkpack.results import Progress
from shrinkpack.store.manifest import Blob, Manifest
from shrinkpack.store.storage import PRIVATE, Storage

_NAMES_FILE = f"{PRIVATE}outputs.settled"
_SPOOL_SECONDS = 5  # a file at a URL exists only once it is closed

Row = list[Any]  # the array of each field


class Outputs:
    """This knows the names, dtypes and shapes that the function has given so far, and holds it to them."""

    def __init__(self, storage: Storage, function: str, previous: Manifest | None) -> None:
        self._storage, self._function = storage, function
        self._shapes: dict[tuple[str, Size | None], spool.RowShapes] = {}  # by split and bucket
        self.names: list[str] = []
        if previous and previous.precomputed and previous.precomputed.function == function:
            self.names = [
                name for name, field in next(iter(previous.splits.values())).fields.items() if field.is_features
            ]
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # the spool itself has no names
            self.names = self.names or json.loads(storage.read(_NAMES_FILE))[function]

    def check_names(self, names: list[str], ids: Sequence[str]) -> None:
        if not self.names:
            self.names = names
            self._storage.write(_NAMES_FILE, [json.dumps({self._function: names}).encode()])
        if set(names) != set(self.names):
            raise refusal(ids, f"returned {names}, and before that {self.names}", _BE_STEADY)

    def check_rows(self, samples: Sequence[Sample], cache: RowCache) -> None:
        for sample in samples:
            if found := cache.rows.get(sample.key):
                self.check_shapes(sample, found[2])

    def check_shapes(self, sample: Sample, shapes: spool.RowShapes) -> None:
        """Refuse a row unlike those of its split and bucket. Those of the others may differ in their lengths alone."""
        own = self._shapes.setdefault((sample.split, place_of(sample).bucket), shapes)
        first = next(iter(self._shapes.values()))
        if shapes != own or (shapes != first and _without_lengths(shapes) != _without_lengths(first)):
            earlier = own if shapes != own else first
            raise refusal(
                [sample.id], f"gave {self._words(shapes)}, and before that {self._words(earlier)}", _BE_STEADY
            )

    def _words(self, shapes: spool.RowShapes) -> str:
        return ", ".join(
            f"'{name}' {dtype} {shape}" for name, (dtype, shape) in zip([*self.names, "mask"], shapes, strict=False)
        )


_BE_STEADY = (
    "Only buckets may give several shapes, so bring all images and variants to one size. "
    "If you have changed the function, give it another version"
)


def _without_lengths(shapes: spool.RowShapes) -> list[tuple[str, int]]:
    return [(dtype, len(shape)) for dtype, shape in shapes]


class OldRow(NamedTuple):
    """This is one variant of a sample, in a shard of the pack as it is."""

    holder: CachedShard
    copy: int
    row: int


class Computation:
    """A sample whose row is missing may still have some of its variants in the pack, as it does under a new seed."""

    def __init__(
        self,
        function: Function,
        source: SourcePack,
        variants: Variants,
        outputs: Outputs,
        cache: RowCache,
        storage: Storage,
        previous: Manifest | None,
    ) -> None:
        self._function, self._source, self._variants = function, source, variants
        self._outputs, self._cache, self._storage = outputs, cache, storage
        old = previous and previous.precomputed
        self._old_variants = [old.variants, (old.plain,)] if old else []
        self._view = lru_cache(4 * len(variants.train))(self._read)
        self.computed = 0  # images that the function has been given

    def run(self, samples: Sequence[Sample], progress: Progress) -> None:
        """Add the rows of these samples to the spool and to the cache. A kill loses only the batch in hand."""
        rows = iter(progress.track("Computing", len(samples), self._rows(samples)))
        for first in rows:
            name, deadline = spool.new_name(), time.monotonic() + _SPOOL_SECONDS
            failure = None
            with self._storage.stream(name) as file:
                writer = spool.SpoolWriter(file)
                try:
                    for sample, copies, ends_batch in chain([first], rows):
                        self._cache.add(sample.key, (name, *writer.add(sample.key, copies, None)))
                        if ends_batch:
                            file.flush()
                            if time.monotonic() > deadline:
                                break
                except DataError as error:  # the file is first closed as usual, which uploads it
                    failure = error
            if failure:
                raise failure

    def _rows(self, samples: Sequence[Sample]) -> Iterator[tuple[Sample, list[Row], bool]]:
        """Yield each sample with its row in each variant, and with whether it is the last of a batch."""
        jobs = defaultdict(list)
        for sample in sorted(samples, key=lambda sample: place_of(sample).row):
            old = self._old_rows(sample)
            needed = tuple(dict.fromkeys(each.key for each in self._variants.of(sample.split) if each.key not in old))
            jobs[sample.split, place_of(sample).bucket, needed].append(sample)
        for (split, _, needed), members in jobs.items():
            for batch, new in self._computed(members, needed):
                for at, sample in enumerate(batch):
                    rows = {key: [array[at, ...] for array in arrays] for key, arrays in new.items()}
                    old = self._old_rows(sample)
                    copies = [rows.get(each.key) or self._copy_of(old[each.key]) for each in self._variants.of(split)]
                    for row in copies:
                        self._outputs.check_shapes(sample, tuple((dtype_name(x.dtype), x.shape) for x in row))
                    yield sample, copies, sample is batch[-1]

    def _computed(self, samples: list[Sample], keys: Sequence[str]) -> Iterator[tuple[list[Sample], dict[str, Row]]]:
        """Yield the samples of each batch, and by the key of each of these variants the arrays of their fields."""
        if not keys:
            yield samples, {}
            return
        function, source = self._function, self._source
        variants = {each.key: each for each in self._variants.of(samples[0].split)}
        taken = [*RESERVED_FIELDS, *source.manifest.columns]
        start = 0
        for batch in source.batches(
            samples, [variants[key] for key in keys], device=function.device, dtype=function.dtype
        ):
            members = samples[start : start + len(batch["image"][0])]
            start += len(members)
            ids, arrays = [sample.id for sample in members], {}
            for view, key in enumerate(keys):
                outputs = function(batch["image"][view], ids, taken)
                self.computed += len(ids)
                self._outputs.check_names(list(outputs), ids)
                arrays[key] = [as_array(outputs[name]) for name in self._outputs.names]
                if "mask" in batch:
                    arrays[key].append(batch["mask"][view].cpu().numpy().astype(source.mask_dtype))
            gc.collect(0)  # a command seldom collects, and the function's cycles may hold tensors
            yield members, arrays

    def _old_rows(self, sample: Sample) -> dict[str, OldRow]:
        """Return the variants of a sample that the pack holds, by their keys."""
        found: dict[str, OldRow] = {}
        for keys in self._old_variants:
            holder, row, _ = self._cache.rows.get(row_key(sample, keys), (None, 0, ()))
            if isinstance(holder, CachedShard):
                found |= {key: OldRow(holder, copy, row) for copy, key in enumerate(keys)}
        return found

    def _copy_of(self, old: OldRow) -> Row:
        arrays = self._view(old.holder.shard.variants[old.copy], old.holder.shard.key)
        return [arrays[name][old.row, ...] for name, field in old.holder.fields.items() if field.is_decoded]

    def _read(self, blob: Blob, shard: str) -> dict[str, Any]:
        return self._cache.shards[shard].base_rows(self._storage.view(blob.path))
