"""The plan and the manifest of features differ from `pack`'s in one thing: a shard holds rows of one shape."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from shrinkpack.fields import VARYING, Field, Kind
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import Inventory
from shrinkpack.packing.cache import RowCache
from shrinkpack.packing.labels import LabelEncoder
from shrinkpack.packing.plan import PackPlan, make_plan
from shrinkpack.packing.settings import PackSettings
from shrinkpack.packing.sharding import ShardPlan, plan_split
from shrinkpack.packing.spec import PackSpec, RowSpec, RowSpecs
from shrinkpack.precomputing.source import row_key
from shrinkpack.store.manifest import Manifest, Precomputed, Split, Stats
from shrinkpack.store.storage import Storage


def find_rows(
    storage: Storage, settings: PackSettings, inventory: Inventory, made: Precomputed
) -> tuple[PackSpec, RowCache]:
    """Give each sample its key, and return the spec with a cache of the rows that the pack has."""
    for sample in inventory.samples:
        sample.key = row_key(sample, made.variants if sample.split == "train" else (made.plain,))
    rows = RowSpecs(RowSpec(PixelSpec(), variants=len(made.variants)), RowSpec(PixelSpec()))
    spec, cache = PackSpec(settings, rows, LabelEncoder(inventory, settings)), RowCache(storage)
    cache.take_pack(inventory.samples, settings)
    cache.compare(inventory.samples, spec.labels)
    return spec, cache


@dataclass(frozen=True)
class FeaturePlan(PackPlan):
    """Every row is in the `cache` by now. `names` are those of the function's outputs."""

    cache: RowCache
    names: Sequence[str]

    @classmethod
    def of(cls, inventory: Inventory, spec: PackSpec, cache: RowCache, names: Sequence[str]) -> "FeaturePlan":
        return cls(**vars(make_plan(inventory, spec, cache)), cache=cache, names=names)

    @cached_property
    def shards(self) -> list[ShardPlan]:
        kinds = dict.fromkeys(self.names, Kind.FEATURES) | {"mask": Kind.MASK}
        shards: list[ShardPlan] = []
        for split, samples in self.splits.items():
            by_shapes = defaultdict(list)
            for sample in samples:
                by_shapes[self.cache.rows[sample.key][2]].append(sample)
            for shapes, alike in sorted(by_shapes.items()):
                fields = {name: Field(kinds[name], *form) for name, form in zip(kinds, shapes, strict=False)}
                rows, labels = self.spec.rows.of(split), self.spec.labels
                shards += plan_split(
                    split, alike, fields, rows, labels, keeps_order=self.inventory.keeps_order, places=None
                )
        return shards

    def manifest(self, made: Precomputed) -> Manifest:
        """Build the manifest once the shards are written. `publish_manifest` gives it its generation and time."""
        varying = self._varying_fields()
        splits = {}
        for name, samples in self.splits.items():
            plans = [plan for plan in self.shards if plan.split == name]
            fields = plans[0].fields | varying
            # A held-out fold of train is read from the variant that is not augmented.
            has_clean = name == "train" and len(made.variants) > 1 and made.plain in made.variants
            shards = []
            for plan in plans:
                shard = self.cache.shards[plan.key].shard
                clean = shard.variants[made.variants.index(made.plain)] if has_clean else None
                shards.append(
                    replace(shard, clean=clean, shapes=tuple((each, plan.fields[each].shape) for each in varying))
                )
            splits[name] = Split(fields, tuple(shards), fields if has_clean else None, self.spec.labels.counts(samples))
        return Manifest(
            generation=0,
            classes=tuple(self.spec.labels.classes),
            splits=splits,
            stats={"image": Stats((), ())},
            ignore_index=self.inventory.mask_spec.ignore_index,
            recipe=self.spec.settings.recipe,
            columns=self.inventory.columns,
            precomputed=made,
        )

    def _varying_fields(self) -> dict[str, Field]:
        """Return the fields whose shapes differ anywhere in the pack, so that all splits describe them alike."""
        varying = {}
        for name, field in self.shards[0].fields.items():
            shapes = {plan.fields[name].shape for plan in self.shards} if field.is_decoded else set()
            if len(shapes) > 1:
                shape = (axis[0] if len(set(axis)) == 1 else VARYING for axis in zip(*shapes, strict=True))
                varying[name] = field._replace(shape=tuple(shape))
        return varying
