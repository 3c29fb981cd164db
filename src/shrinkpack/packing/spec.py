"""What is to be done to the samples of each split: the labels, the pixel options, the augmentation that is baked in.

Baking normally works on the clean rows as shards are assembled. When those are not kept, it works on each image as
it is decoded, and then the sources may differ in size.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shrinkpack.digests import digest
from shrinkpack.errors import UsageError
from shrinkpack.fields import ITEM_BYTES, OFFSETS, Field, Kind, Size, row_bytes
from shrinkpack.imaging.spec import Encoding, PixelSpec
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.options import Options
from shrinkpack.options.recipe import IN_MEMORY
from shrinkpack.packing.keys import mask_record, pixels_record, set_keys
from shrinkpack.packing.labels import LabelEncoder
from shrinkpack.packing.settings import PackSettings
from shrinkpack.safeguards.overlap import check_sample_bytes

SEVERAL_SIZES = "The augmentation gives samples of several sizes. End it with one, as RandomResizedCrop(224) does."


@dataclass(frozen=True)
class Baking:
    augment: Any  # a SPEC, or what only this process has
    identity: str  # a Python callable has none, so it gets a random one and is never reused
    copies: int = 1
    seed: int = 0
    size: Size | None = None  # to resize to afterwards
    ignore_index: int = 255

    @cached_property
    def compose(self) -> Any:
        from shrinkpack.augment.baking import for_baking

        return for_baking(self.augment)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "compose"}

    @property
    def key(self) -> str:
        return digest(self.identity, self.copies, self.seed, self.size, self.ignore_index)

    def output_size(self, size: Size) -> Size | None:
        return self.size or self.compose.output_size(size)

    def bake(
        self, rows: Mapping[str, np.ndarray], kinds: Mapping[str, str], copy: int, name: str
    ) -> dict[str, np.ndarray]:
        """One copy of some rows. `name` stands for the rows in the seed, so that each lot draws differently."""
        from shrinkpack.augment.baking import bake

        fields = {field: Field.of(kinds[field], a) for field, a in rows.items()}
        seed = int(digest(self.seed, copy, name), 16)
        return bake(self.compose, dict(rows), fields, seed=seed, ignore_index=self.ignore_index, size=self.size)


@dataclass(frozen=True)
class SplitRecipe:
    spec: PixelSpec
    early: Baking | None = None  # on each image, as it is decoded
    late: Baking | None = None  # on the clean rows of a shard
    encoding: Encoding | None = None  # of the rows as they are decoded

    def encoding_of(self, kind: Kind) -> str | None:
        return self.encoding and ("png" if kind is Kind.MASK else self.encoding.format)

    @property
    def decoded_copies(self) -> int:
        return self.early.copies if self.early else 1

    @property
    def stored_copies(self) -> int:
        """How many files hold each row."""
        return self.late.copies + 1 if self.late else self.decoded_copies

    def baked_bytes(self, fields: Mapping[str, Field]) -> int:
        """Of one row of one copy, given the fields as decoded."""
        late = self.late
        if late and self.encoding:
            size = _fixed_output(late) or self.spec.size or (256, 256)
            return row_bytes({name: field.resized(size) for name, field in fields.items()})
        return row_bytes(
            {n: f.resized(late.output_size(f.size) or f.size) if late and f.has_size else f for n, f in fields.items()}
        )

    def stored_bytes(self, fields: Mapping[str, Field]) -> int:
        """Of one row in all its files."""
        baked = self.baked_bytes(fields) * self.late.copies if self.late else 0
        return row_bytes(fields) * self.decoded_copies + baked

    @property
    def in_process(self) -> bool:
        return any(baking and not isinstance(baking.augment, str) for baking in (self.early, self.late))


@dataclass(frozen=True)
class SplitRecipes:
    train: SplitRecipe
    others: SplitRecipe

    def of(self, split: str) -> SplitRecipe:
        return self.train if split == "train" else self.others


@dataclass(frozen=True)
class Recipe:
    """The settings, worked out for one inventory."""

    settings: PackSettings
    splits: SplitRecipes
    labels: LabelEncoder


def make_recipe(settings: PackSettings, inventory: Inventory) -> Recipe:
    """Also gives each sample its key. The inventory must have a sample."""
    options = settings.options
    labels = LabelEncoder(inventory, settings)
    recipes = choose_split_recipes(options, pixel_spec(options, inventory), inventory.mask_spec.ignore_index)
    splits = inventory.by_split()
    if options.augment is not None and inventory.boxes:
        raise UsageError(
            "--augment cannot be baked into a pack with boxes. Give it to the Loader, which moves them too."
        )
    if options.augment is not None and "train" not in splits:
        raise UsageError("--augment bakes the train split, and this source has none. Pass --augment none.")
    for name, samples in splits.items():
        key_samples(samples, recipes.of(name), inventory, options)
    return Recipe(settings, recipes, labels)


def key_samples(samples: Sequence[Sample], recipe: SplitRecipe, inventory: Inventory, options: Options) -> None:
    masks = mask_record(inventory.mask_spec) if Kind.MASK in inventory.kinds.values() else None
    done: tuple[object, ...] = (pixels_record(recipe.spec), inventory.kinds, masks, recipe.early and recipe.early.key)
    done += (*recipe.encoding,) if recipe.encoding else ()
    only_turns_boxes = inventory.boxes and len(inventory.kinds) == 1
    done += ("turned",) if options.mask_orientation == "stored" and not only_turns_boxes else ()
    set_keys(samples, done, by_id=recipe.early is not None)


def choose_split_recipes(options: Options, spec: PixelSpec, ignore_index: int) -> SplitRecipes:
    encoding = Encoding.of(options.encode, options.quality)
    clean = SplitRecipe(spec, encoding=encoding)
    if options.augment is None:
        return SplitRecipes(clean, clean)
    train_spec = spec._replace(size=options.clean_size or spec.size)
    if options.augment is IN_MEMORY:  # only the program that packed had it, and the clean rows do not depend on it
        return SplitRecipes(SplitRecipe(train_spec, encoding=encoding), clean)
    from shrinkpack.augment.baking import for_baking

    compose = for_baking(options.augment)
    identity = compose.spec or os.urandom(16).hex()
    size = spec.size if options.clean_size else None
    baking = Baking(options.augment, identity, options.copies, int(options.seed), size, ignore_index)
    if train_spec.size and not spec.keeps_shape:
        compose.most_pixels(train_spec.size)  # raises now if a transform does not fit
    else:
        compose.most_pixels((1, 1), is_least=True)
    crop = None if spec.size else _fixed_output(baking)
    keep_clean = options.keep_clean
    if keep_clean is None:
        # A crop with padding only shifts an image of its own size. Any other is there to cut up large ones.
        keep_clean = not crop or compose.pads or bool(encoding)
    if keep_clean:
        return SplitRecipes(SplitRecipe(train_spec, late=baking, encoding=encoding), clean)
    if crop and compose.resizes:
        clean = replace(clean, spec=spec._replace(size=crop, fit="crop" if compose.crops else spec.fit))
    elif crop:  # the other splits must fit the same network, and stay at the same scale
        centre = f"CenterCrop({crop})"
        clean = SplitRecipe(spec, early=replace(baking, augment=centre, identity=centre, copies=1, seed=0))
    return SplitRecipes(SplitRecipe(train_spec, early=baking), clean)


def _check_encoding(options: Options, spec: PixelSpec, inventory: Inventory) -> None:
    if spec.keeps_shape and (not spec.size or spec.size[0] != spec.size[1]):
        raise UsageError(f"--fit {spec.fit} needs one number for that side, such as --size 256.")
    if spec.keeps_shape and not options.encode and options.command != "shrink":
        raise UsageError(
            f"--fit {spec.fit} gives images of different shapes, so it needs --encode jpeg or --encode png."
        )
    if not options.encode:
        return
    if spec.size and not spec.keeps_shape and spec.size[0] * spec.size[1] > options.max_pixels:
        raise UsageError(
            f"--size {spec.size[0]}x{spec.size[1]} is beyond the limit of {options.max_pixels:,} pixels for an image "
            "that is to be decoded again. Pass a smaller one."
        )
    if spec.dtype == "float32" or Kind.ARRAY in inventory.kinds.values():
        raise UsageError("--encode stores images of 8 or 16 bits, not floats or other arrays. Pass --encode none.")
    if spec.dtype == "uint16" and options.encode == "jpeg":
        raise UsageError("JPEG holds 8 bits. Pass --encode png with --dtype uint16.")
    if clashes := [name + OFFSETS for name in inventory.kinds if name + OFFSETS in inventory.kinds]:
        raise UsageError(f"An encoded shard needs the name {clashes[0]} for itself. Give that pair another.")


def _fixed_output(baking: Baking) -> Size | None:
    """The size that the augmentation gives whatever it is given, if there is one."""
    try:
        first, second = (baking.output_size(size) for size in ((50_000, 60_000), (60_000, 50_000)))
    except UsageError:
        return None
    return first if first == second else None


def pixel_spec(options: Options, inventory: Inventory) -> PixelSpec:
    """What is left to do to the source's pixels. A source that `shrink` or `pack` wrote has had some of it done."""
    done = inventory.history[-1] if inventory.history else None
    gives_arrays = all(reader.gives_arrays for reader in inventory.readers.values())
    spec = options.pixel_spec("keep" if gives_arrays else done.dtype if done else "uint8")
    _check_encoding(options, spec, inventory)
    for size in filter(None, (options.size, options.clean_size)):
        channels = 3 if spec.channels == "3" or (options.command == "shrink" and spec.channels != "1") else 1
        check_sample_bytes(channels * size[0] * size[1] * ITEM_BYTES.get(spec.dtype, 1))
    if done and spec.range == done.range:
        spec = spec._replace(range=None)
    if inventory.kinds.get("image") is Kind.ARRAY and spec._replace(filter="bilinear") != PixelSpec(dtype="keep"):
        raise UsageError(
            "These samples are not images, so the pixel options such as --size do not apply. "
            "Leave them out, or name the axes with --layout chw, hwc or hw."
        )
    return spec
