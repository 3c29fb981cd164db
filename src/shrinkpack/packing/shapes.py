"""Each field of a split gets one dtype and one shape, which all its samples fit."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shrinkpack.encoded import VARIES, EncodedField
from shrinkpack.errors import DataError, counted, some
from shrinkpack.fields import Field, Kind, row_bytes
from shrinkpack.imaging.spec import Header, PixelSpec
from shrinkpack.inventory import Inventory
from shrinkpack.packing.settings import PackSettings
from shrinkpack.packing.spec import PackSpec, RowSpec, check_sample_bytes
from shrinkpack.packing.spool import RowShapes

T = TypeVar("T")


class ShapeExample(NamedTuple):
    """An example stands for the samples of a split that have these shapes, and names the first of them."""

    split: str
    shapes: RowShapes
    id: str


def expected_shapes(headers: Sequence[Header], kinds: Iterable[Kind], row_spec: RowSpec) -> RowShapes:
    """Return the shapes that a sample will probably have, from the headers of its files."""
    pixels, baking = row_spec.pixels, row_spec.bake_at_decode
    shapes: list[tuple[str, tuple[int, ...]]] = []
    for header, kind in zip(headers, kinds, strict=True):
        size = pixels.for_image(header.height, header.width).size or (header.height, header.width)
        if baking:
            size = baking.output_size(size) or size
        own_dtype = header.mode if header.format == "array" else "uint8"
        if kind is Kind.MASK:
            shapes.append((own_dtype, size))
        else:
            dtype = own_dtype if pixels.dtype == "keep" else pixels.dtype
            shapes.append((dtype, (_expected_channels(header, pixels), *size)))
    return tuple(shapes)


def _expected_channels(header: Header, pixels: PixelSpec) -> int:
    if pixels.channels.isdigit():
        return int(pixels.channels)
    if pixels.channels == "keep" or header.format == "array":
        return header.bands
    return 1 if header.gray else 3


def common_fields(
    examples: Sequence[ShapeExample], inventory: Inventory, spec: PackSpec
) -> dict[str, dict[str, Field]]:
    """Return for each split the fields that can hold all its samples. Raise DataError if there are none."""
    fields: dict[str, dict[str, Field]] = {example.split: {} for example in examples}
    for at, (name, kind) in enumerate(inventory.kinds.items()):
        found = [(example, *example.shapes[at]) for example in examples]
        dtypes = {dtype: example.id for example, dtype, _ in found}
        dtype = np.result_type(*dtypes).name if kind is Kind.MASK else _only(dtypes, "dtypes", "--dtype")
        channels: tuple[int, ...] = ()
        if kind is Kind.IMAGE:
            counts = {shape[0]: example.id for example, _, shape in found}
            channels = (_channels(name, counts, inventory, spec.settings),)
        for split, of_split in fields.items():
            row_spec = spec.rows.of(split)
            if encoding := row_spec.encoding_of(kind):
                sizes = {shape[-2:] for example, _, shape in found if example.split == split}
                of_split[name] = _encoded_field(kind, dtype, channels, sizes, encoding)
            else:
                alike = {
                    s[len(channels) :]: e.id for e, _, s in found if _is_sized_alike(spec.rows.of(e.split), row_spec)
                }
                size = _only(alike, "sizes", "--size, such as --size 32, or keep them all with --encode png")
                of_split[name] = Field(kind, dtype, (*channels, *size))
    for of_split in fields.values():
        check_sample_bytes(row_bytes(of_split))
    return fields


def _encoded_field(kind: Kind, dtype: str, channels: tuple[int, ...], sizes: Iterable[Any], encoding: str) -> Field:
    by_area = sorted(sizes, key=lambda size: (prod(size), size))
    shape = (*channels, *(by_area[0] if len(by_area) == 1 else VARIES))
    field = Field(kind, "uint16" if dtype == "int32" else dtype, shape)
    return EncodedField.like(field, encoding, by_area[len(by_area) // 2])


def _is_sized_alike(one: RowSpec, other: RowSpec) -> bool:
    return one.pixels.size == other.pixels.size and one.encoding == other.encoding


def _only(values: Mapping[T, str], what: str, remedy: str) -> T:
    """Return the one value. Raise DataError with an id for each, if there are several."""
    if len(values) > 1:
        spelled = (f"{'x'.join(map(str, v)) if isinstance(v, tuple) else v} ({id})" for v, id in values.items())
        raise DataError(f"The samples have different {what}: {some(spelled)}. Choose one with {remedy}.")
    return next(iter(values))


def _channels(name: str, counts: Mapping[int, str], inventory: Inventory, settings: PackSettings) -> int:
    """Return the channel count. Gray is repeated to fit colour, and a pack's count never changes unasked."""
    options = settings.options
    can_repeat = options.channels == "auto" and set(counts) <= {1, 3}
    count = max(counts) if can_repeat else _only(counts, "channel counts", "--channels 1 or --channels 3")
    reference = settings.reference
    before = next(iter(reference.splits.values())).fields.get(name) if reference else None
    if not before or not before.is_image or before.channels == count or options.channels != "auto":
        return count
    if can_repeat and before.channels == 3 and not inventory.fetchers[name].gives_arrays:
        return 3
    raise DataError(
        f"{counts[count]} has {counted(count, 'channel')}, but the pack's '{name}' has {before.channels}, and "
        "trained models depend on that. Pass --channels 1 or --channels 3 to convert, or start anew with "
        f"{settings.fresh_flags}"
    )
