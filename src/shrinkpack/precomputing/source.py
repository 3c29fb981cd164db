"""A pack is the source: its samples are known by their stored pixels, and a Loader feeds those to the function."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from shrinkpack.augment.layouts import are_several
from shrinkpack.digests import KEY_BYTES, digest
from shrinkpack.errors import Problem, UsageError, some
from shrinkpack.fields import Field, Size
from shrinkpack.inventory import File, Inventory, Sample
from shrinkpack.loading.dataset import dataset_over
from shrinkpack.loading.loader import Loader
from shrinkpack.loading.rows.copies import image_digests
from shrinkpack.loading.rows.opening import open_split
from shrinkpack.loading.rows.sizes import RowSizes
from shrinkpack.loading.sampling.buckets import nearest_buckets
from shrinkpack.options import Options
from shrinkpack.precomputing.variants import Variant
from shrinkpack.sources.packs import PackSource
from shrinkpack.store import open_storage
from shrinkpack.store.locations import pack_folder
from shrinkpack.store.manifest import read_sound_manifest, refuse_features


class Place(NamedTuple):
    """This says where a sample is in its split of the source, and to which size it is brought."""

    row: int
    bucket: Size | None


def place_of(sample: Sample) -> Place:
    return sample.files[0].locator


def row_key(sample: Sample, variants: Sequence[str]) -> bytes:
    """Return the key of the row that holds these variants of a sample, which are given by their own keys."""
    return blake2b(sample.files[0].stamp + "".join(variants).encode(), digest_size=KEY_BYTES).digest()


class SourcePack:
    """All the splits of one generation are mapped at once, so they stay readable if a `pack` prunes it meanwhile."""

    def __init__(self, options: Options, generation: int | None = None) -> None:
        self._options = options
        location, storage_options = str(pack_folder(options.src[0])), options.storage_options
        storage = open_storage(location, storage_options)
        self.label = storage.label
        self.manifest = manifest = read_sound_manifest(storage, generation)
        refuse_features(manifest, self.label, "precompute")
        self._splits = {
            name: open_split(location, name, manifest.generation, storage_options=storage_options).unbaked()
            for name in manifest.splits
        }
        if any(split.is_baked for split in self._splits.values()):
            raise UsageError(
                f"{self.label} keeps only augmented rows, whose one draw would be frozen into the features. Pack it "
                "with --augment none, and give the transforms to precompute as variants."
            )
        if len(options.buckets) > 1 and not manifest.recipe.get("encode"):
            raise UsageError(
                f"The images of {self.label} all have one shape, so all but one bucket would be empty. "
                "Pack with --encode jpeg to keep their own."
            )
        self._first = next(iter(self._splits.values()))
        self._source = PackSource(
            Options(src=(location,), generation=manifest.generation, storage_options=storage_options)
        )
        self._stats = tuple(manifest.stats["image"]) if options.normalize is True else None
        self._names = [name for name, field in self._first.split.fields.items() if name == "image" or field.is_mask]

    @property
    def state(self) -> str:
        """Return a digest that changes whenever any sample may have."""
        return digest(self._source.state(), self._stats, self._options.buckets, self.manifest.ignore_index)

    @property
    def example(self) -> Field:
        """Return the field of one image, as the transforms get it."""
        image = self._first.split.fields["image"]
        if self._options.buckets:
            return image.resized(self._options.buckets[0])
        if not image.encoding:
            return image
        ((height, width),) = RowSizes(self._first, None).of(np.zeros(1, int)).tolist()
        return image.resized((height, width))

    def left_out(self) -> Iterator[Problem]:
        """Yield a finding if the source has fields that the result cannot have."""
        fields = {name: field for split in self.manifest.splits.values() for name, field in split.fields.items()}
        names = [name for name, field in fields.items() if field.has_values and name != "image"]
        names += [name for name in ("boxes", "keypoints") if name in fields and fields[name].is_of_boxes]
        if names:
            message = f"The function gets only the images, and the result has no {some(names)}."
            yield Problem("unused_fields", (), f"{message} They stay in {self.label}, under the same ids.")

    def inventory(self) -> Inventory:
        """List the samples. Each has one file, whose stamp is a digest of all that the function sees of it."""
        inventory = self._source.inventory()
        inventory.classes, inventory.boxes = list(self.manifest.classes), None
        for name, samples in inventory.by_split().items():
            files = self._files(name)
            for sample in samples:
                sample.files, sample.annotation = (files[sample.id],), None
        return inventory

    def _files(self, name: str) -> dict[str, File]:
        split = self._splits[name]
        split.checker.start()
        contents = [image_digests(split, field) for field in self._names]
        split.checker.finish()
        buckets: list[Size | None] = [None] * len(split)
        if sizes := self._options.buckets:
            buckets = [sizes[at] for at in nearest_buckets(RowSizes(split, None).of(np.arange(len(split))), sizes)]
        # An encoded row says its own size. The field's changes when a row of another size is added.
        fields = [split.split.fields[field] for field in self._names]
        forms = [(field.dtype, field.planes if field.encoding else field.shape) for field in fields]
        ignored = self.manifest.ignore_index if "mask" in self._names else None
        starts = {bucket: bytes.fromhex(digest(forms, self._stats, ignored, bucket)) for bucket in set(buckets)}
        return {
            id: File(id, 0, b"".join([starts[bucket], *own]), Place(row, bucket))
            for row, (id, bucket, *own) in enumerate(zip(split.ids(), buckets, *contents, strict=True))
        }

    def batches(
        self, samples: Sequence[Sample], variants: Sequence[Variant], **arguments: Any
    ) -> Iterator[Mapping[str, tuple[Tensor, ...]]]:
        """Yield in order the images and any masks of samples of one split and bucket, in a tensor for each variant."""
        options, bucket = self._options, place_of(samples[0]).bucket
        loader = Loader(
            dataset_over(self._splits[samples[0].split], None),
            batch_size=options.batch_size,
            indices=[place_of(sample).row for sample in samples],
            views=[variant.compose for variant in variants],
            seed=int(digest([variant.draws for variant in variants])[:15], 16),
            normalize=options.normalize,
            buckets=bucket and [bucket],
            fields=self._names,
            as_dict=True,
            placement="disk",
            world_size=1,
            **arguments,
        )
        for batch in loader:
            if any(map(are_several, batch["image"])):
                raise UsageError("A step returns several images. Give precompute a variant for each of them instead.")
            yield batch

    @property
    def mask_dtype(self) -> str:
        """Return a dtype that holds the masks' ids, and that of any padding."""
        stored = self._first.split.fields["mask"].dtype
        return stored if np.can_cast(np.min_scalar_type(self.manifest.ignore_index), stored) else "int32"
