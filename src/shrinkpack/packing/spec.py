"""The spec says what is to be done to the samples of each split: their pixels, their labels and any baking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shrinkpack.errors import DataError, UsageError
from shrinkpack.fields import ITEM_BYTES, OFFSETS, Field, Kind, row_bytes
from shrinkpack.imaging.spec import Encoding, PixelSpec
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.options import Options
from shrinkpack.options.recipe import IN_MEMORY
from shrinkpack.packing.baking import Baking
from shrinkpack.packing.keys import mask_record, pixels_record, set_keys
from shrinkpack.packing.labels import LabelEncoder
from shrinkpack.packing.settings import PackSettings

_MAX_SAMPLE_BYTES = 1 << 30
_GUESSED_SIZE = (256, 256)  # of a baked row whose size nothing gives


@dataclass(frozen=True)
class RowSpec:
    """This says how the rows of one split are made.

    Baking normally works on the clean rows as a shard is assembled. Where those are not kept, it works on each image
    as it is decoded, and the sources may then differ in size.
    """

    pixels: PixelSpec
    bake_at_decode: Baking | None = None
    bake_at_assembly: Baking | None = None
    encoding: Encoding | None = None  # of the clean rows
    variants: int = 1  # of each sample, that `precompute` makes

    @property
    def baking(self) -> Baking | None:
        return self.bake_at_decode or self.bake_at_assembly

    @property
    def in_process(self) -> bool:
        """Say whether the baking runs Python objects, which cannot be sent to a worker."""
        return self.baking is not None and not isinstance(self.baking.augment, str)

    @property
    def decoded_copies(self) -> int:
        return self.bake_at_decode.copies if self.bake_at_decode else self.variants

    @property
    def stored_copies(self) -> int:
        """Return how many files hold each row."""
        return self.bake_at_assembly.copies + 1 if self.bake_at_assembly else self.decoded_copies

    def encoding_of(self, kind: Kind) -> str | None:
        """Return the format in which a field of this kind is stored, or None if it is dense."""
        if self.encoding is None:
            return None
        return "png" if kind is Kind.MASK else self.encoding.format

    def baked_bytes(self, fields: Mapping[str, Field]) -> int:
        """Return the bytes of one row of one copy, given the fields as they are decoded."""
        if not (baking := self.bake_at_assembly):
            return row_bytes(fields)
        if self.encoding:
            size = baking.fixed_size() or self.pixels.size or _GUESSED_SIZE
            return row_bytes({name: field.resized(size) for name, field in fields.items()})
        sized = {name: field for name, field in fields.items() if field.has_size}
        baked = {name: field.resized(baking.output_size(field.size) or field.size) for name, field in sized.items()}
        return row_bytes({**fields, **baked})

    def stored_bytes(self, fields: Mapping[str, Field]) -> int:
        """Return the bytes of one row in all its files."""
        baked = self.baked_bytes(fields) * self.bake_at_assembly.copies if self.bake_at_assembly else 0
        return row_bytes(fields) * self.decoded_copies + baked


@dataclass(frozen=True)
class RowSpecs:
    """Only train is baked, so all the other splits share one spec."""

    train: RowSpec
    others: RowSpec

    def of(self, split: str) -> RowSpec:
        return self.train if split == "train" else self.others


@dataclass(frozen=True)
class PackSpec:
    """These are the settings, worked out for one inventory."""

    settings: PackSettings
    rows: RowSpecs
    labels: LabelEncoder

    @property
    def options(self) -> Options:
        return self.settings.options


def make_spec(settings: PackSettings, inventory: Inventory) -> PackSpec:
    """Work out the spec, and give each sample its key. The inventory must have a sample."""
    options = settings.options
    labels = LabelEncoder(inventory, settings)
    rows = choose_row_specs(options, pixel_spec(options, inventory), inventory.mask_spec.ignore_index)
    splits = inventory.by_split()
    if options.augment is not None and inventory.boxes:
        raise UsageError(
            "--augment cannot be baked into a pack with boxes. Give it to the Loader, which moves them too."
        )
    if options.augment is not None and "train" not in splits:
        raise UsageError("--augment bakes the train split, and this source has none. Pass --augment none.")
    for name, samples in splits.items():
        key_samples(samples, rows.of(name), inventory, options)
    return PackSpec(settings, rows, labels)


def key_samples(samples: Sequence[Sample], row_spec: RowSpec, inventory: Inventory, options: Options) -> None:
    """Key samples by their files and by all that decoding does to them. Packs hold these keys, so they are fixed."""
    masks = mask_record(inventory.mask_spec) if Kind.MASK in inventory.kinds.values() else None
    baking = row_spec.bake_at_decode
    work: list[object] = [pixels_record(row_spec.pixels), inventory.kinds, masks, baking.key if baking else None]
    if row_spec.encoding:
        work += row_spec.encoding
    only_turns_boxes = inventory.boxes and len(inventory.kinds) == 1
    if options.mask_orientation == "stored" and not only_turns_boxes:
        work.append("turned")
    set_keys(samples, tuple(work), by_id=baking is not None)


def choose_row_specs(options: Options, pixels: PixelSpec, ignore_index: int) -> RowSpecs:
    """Decide how the rows of train and of the other splits are made."""
    encoding = Encoding.of(options.encode, options.quality)
    clean = RowSpec(pixels, encoding=encoding)
    if options.augment is None:
        return RowSpecs(clean, clean)
    of_train = pixels._replace(size=options.clean_size or pixels.size)
    if options.augment is IN_MEMORY:  # Only the program that packed had it, and the clean rows do not depend on it.
        return RowSpecs(RowSpec(of_train, encoding=encoding), clean)

    baking = Baking.of(options, of_train, ignore_index)
    crop = None if pixels.size else baking.fixed_size()
    keep_clean = options.keep_clean
    if keep_clean is None:
        # A crop with padding only shifts an image of its own size. Any other is there to cut up large ones.
        keep_clean = not crop or baking.compose.pads or bool(encoding)
    if keep_clean:
        return RowSpecs(RowSpec(of_train, bake_at_assembly=baking, encoding=encoding), clean)

    # The other splits must fit the same network, and stay at the same scale.
    if crop and baking.compose.resizes:
        fitted = pixels._replace(size=crop, fit="crop" if baking.compose.crops else pixels.fit)
        clean = RowSpec(fitted, encoding=encoding)
    elif crop:
        clean = RowSpec(pixels, bake_at_decode=baking.centre_crop(crop))
    return RowSpecs(RowSpec(of_train, bake_at_decode=baking), clean)


def pixel_spec(options: Options, inventory: Inventory) -> PixelSpec:
    """Return what is left to do to the source's pixels. A source that `shrink` or `pack` wrote has had some done."""
    done = inventory.history[-1] if inventory.history else None
    if all(fetcher.gives_arrays for fetcher in inventory.fetchers.values()):
        pixels = options.pixel_spec("keep")
    else:
        pixels = options.pixel_spec(done.dtype if done else "uint8")
    _check_fit(options, pixels)
    if options.encode:
        _check_encoding(options, pixels, inventory)
    is_colour = pixels.channels == "3" or (options.command == "shrink" and pixels.channels != "1")
    for height, width in filter(None, (options.size, options.clean_size)):
        check_sample_bytes((3 if is_colour else 1) * height * width * ITEM_BYTES.get(pixels.dtype, 1))
    if done and pixels.range == done.range:
        pixels = pixels._replace(range=None)
    if inventory.kinds.get("image") is Kind.ARRAY and pixels._replace(filter="bilinear") != PixelSpec(dtype="keep"):
        raise UsageError(
            "These samples are not images, so the pixel options such as --size do not apply. "
            "Leave them out, or name the axes with --layout chw, hwc or hw."
        )
    return pixels


def check_sample_bytes(taken: int) -> None:
    if taken > _MAX_SAMPLE_BYTES:
        raise DataError(f"One sample would take {taken:,} bytes, and the limit is 1 GiB. Pass a smaller --size.")


def _check_fit(options: Options, pixels: PixelSpec) -> None:
    if pixels.keeps_shape and (not pixels.size or pixels.size[0] != pixels.size[1]):
        raise UsageError(f"--fit {pixels.fit} needs one number for that side, such as --size 256.")
    if pixels.keeps_shape and not options.encode and options.command != "shrink":
        raise UsageError(
            f"--fit {pixels.fit} gives images of different shapes, so it needs --encode jpeg or --encode png."
        )


def _check_encoding(options: Options, pixels: PixelSpec, inventory: Inventory) -> None:
    if pixels.size and not pixels.keeps_shape and pixels.size[0] * pixels.size[1] > options.max_pixels:
        raise UsageError(
            f"--size {pixels.size[0]}x{pixels.size[1]} is beyond the limit of {options.max_pixels:,} pixels for an "
            "image that is to be decoded again. Pass a smaller one."
        )
    if pixels.dtype == "float32" or Kind.ARRAY in inventory.kinds.values():
        raise UsageError("--encode stores images of 8 or 16 bits, not floats or other arrays. Pass --encode none.")
    if pixels.dtype == "uint16" and options.encode == "jpeg":
        raise UsageError("JPEG holds 8 bits. Pass --encode png with --dtype uint16.")
    if clashes := [name + OFFSETS for name in inventory.kinds if name + OFFSETS in inventory.kinds]:
        raise UsageError(f"An encoded shard needs the name {clashes[0]} for itself. Give that pair another.")
