"""Finding each sample's split in the pack, so that an update under --stratify moves none."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from shrinkpack.errors import PackError
from shrinkpack.inventory import Inventory, base_name, stem
from shrinkpack.packing.settings import SPLITTING, PackSettings
from shrinkpack.sources.splits import EarlierSplits
from shrinkpack.store.blobs import read_facts
from shrinkpack.store.manifest import Manifest
from shrinkpack.store.storage import Storage


class _Row(NamedTuple):
    id: str
    key: bytes
    split: str


# The ways to know a sample again, the surest first. Row numbers shift, and a file is relabelled by moving it.
_MARKS: tuple[Callable[[str, bytes], Hashable], ...] = (
    lambda id, key: (id, key),
    lambda id, key: key,
    lambda id, key: id,
    lambda id, key: stem(base_name(id)),
)


def earlier_splits(storage: Storage, settings: PackSettings) -> EarlierSplits | None:
    """None where the splits are to be drawn anew."""
    if not settings.previous or settings.options.fresh or any(map(settings.has_changed, SPLITTING)):
        return None
    return partial(_match, storage, settings.previous, settings)


def _match(storage: Storage, manifest: Manifest, settings: PackSettings, inventory: Inventory) -> dict[str, str]:
    # This imports numpy, which a run with nothing to do is spared.
    from shrinkpack.packing.recipe import choose_split_recipes, key_samples, pixel_spec

    options = settings.options
    recipes = choose_split_recipes(options, pixel_spec(options, inventory), inventory.mask_spec.ignore_index)
    keys = []
    for recipe in [recipes.others] if recipes.train == recipes.others else [recipes.others, recipes.train]:
        key_samples(inventory.samples, recipe, inventory, options)
        keys += [(sample.id, sample.key) for sample in inventory.samples]

    rows = list(_rows(storage, manifest))
    splits: dict[str, str] = {}
    for mark in _MARKS:
        unmatched = defaultdict(list)
        for row in rows:
            unmatched[mark(row.id, row.key)].append(row)
        for id, key in keys:
            if id not in splits and (found := unmatched.get(mark(id, key))):
                splits[id] = found.pop().split
        rows = [row for found in unmatched.values() for row in found]
    return splits


def _rows(storage: Storage, manifest: Manifest) -> Iterator[_Row]:
    for name, split in manifest.splits.items():
        for shard in split.shards:
            with suppress(PackError):  # a damaged shard is built anew
                facts = read_facts(storage, shard.rows)
                yield from (_Row(id, key, name) for id, key in zip(facts.ids, facts.row_keys(), strict=True))
