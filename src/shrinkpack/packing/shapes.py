"""Making samples alike: one dtype and shape for each field of a split."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

from shrinkpack.encoded import VARIES, EncodedField
from shrinkpack.errors import DataError, counted, some
from shrinkpack.fields import Field, Kind, row_bytes
from shrinkpack.imaging.spec import Header
from shrinkpack.inventory import Inventory
from shrinkpack.packing.settings import PackSettings
from shrinkpack.packing.spec import Recipe, SplitRecipe
from shrinkpack.packing.spool import RowShapes
from shrinkpack.safeguards.overlap import check_sample_bytes

T = TypeVar("T")


class ShapeExample(NamedTuple):
    """The shapes that some samples of a split have, and the first of those samples."""

    split: str
    shapes: RowShapes
    id: str


def expected_shapes(headers: Sequence[Header], kinds: Iterable[Kind], split_recipe: SplitRecipe) -> RowShapes:
    """The shapes that a sample will probably have, from the headers of its files."""
    spec = split_recipe.spec
    shapes = []
    for header, kind in zip(headers, kinds, strict=True):
        size = spec.for_image(header.height, header.width).size or (header.height, header.width)
        size = (split_recipe.early and split_recipe.early.output_size(size)) or size
        natural = header.bands if spec.channels == "keep" or header.format == "array" else 1 if header.gray else 3
        channels = int(spec.channels) if spec.channels.isdigit() else natural
        own = header.mode if header.format == "array" else "uint8"
        dtype = own if spec.dtype == "keep" else spec.dtype
        shapes.append((own, size) if kind is Kind.MASK else (dtype, (channels, *size)))
    return tuple(shapes)


def common_fields(
    examples: Sequence[ShapeExample], inventory: Inventory, recipe: Recipe
) -> dict[str, dict[str, Field]]:
    """For each split, the fields that can hold all its samples. Raises if there are none."""
    fields: dict[str, dict[str, Field]] = {entry.split: {} for entry in examples}
    for i, (name, kind) in enumerate(inventory.kinds.items()):
        dtypes = {entry.shapes[i][0]: entry.id for entry in examples}
        dtype = np.result_type(*dtypes).name if kind is Kind.MASK else _only(dtypes, "dtypes", "--dtype")
        channels: tuple[int, ...] = ()
        if kind is Kind.IMAGE:
            counts = {entry.shapes[i][1][0]: entry.id for entry in examples}
            channels = (_channels(name, counts, inventory, recipe.settings),)
        for split, of_split in fields.items():
            split_recipe = recipe.splits.of(split)
            if encoding := split_recipe.encoding_of(kind):
                own = sorted({e.shapes[i][1][-2:] for e in examples if e.split == split}, key=lambda s: (prod(s), s))
                shape = (*channels, *(own[0] if len(own) == 1 else VARIES))
                field = Field(kind, "uint16" if dtype == "int32" else dtype, shape)
                of_split[name] = EncodedField.like(field, encoding, own[len(own) // 2])  # type: ignore[arg-type]
            else:
                alike = [e for e in examples if _sizing(recipe.splits.of(e.split)) == _sizing(split_recipe)]
                sizes = {entry.shapes[i][1][len(channels) :]: entry.id for entry in alike}
                size = _only(sizes, "sizes", "--size, such as --size 32, or keep them all with --encode png")
                of_split[name] = Field(kind, dtype, (*channels, *size))
    for of_split in fields.values():
        check_sample_bytes(row_bytes(of_split))
    return fields


def _sizing(split_recipe: SplitRecipe) -> object:
    return split_recipe.spec.size, split_recipe.encoding


def _only(values: Mapping[T, str], what: str, remedy: str) -> T:
    if len(values) > 1:
        spelled = (f"{'x'.join(map(str, v)) if isinstance(v, tuple) else v} ({id})" for v, id in values.items())
        raise DataError(f"The samples have different {what}: {some(spelled)}. Choose one with {remedy}.")
    return next(iter(values))


def _channels(name: str, counts: Mapping[int, str], inventory: Inventory, settings: PackSettings) -> int:
    """Gray is repeated to fit colour. The count that a model was trained on never changes unasked."""
    options = settings.options
    can_repeat = options.channels == "auto" and set(counts) <= {1, 3}
    count = max(counts) if can_repeat else _only(counts, "channel counts", "--channels 1 or --channels 3")
    model = settings.model
    before = next(iter(model.splits.values())).fields.get(name) if model else None
    if not before or not before.is_image or before.channels == count or options.channels != "auto":
        return count
    if can_repeat and before.channels == 3 and not inventory.readers[name].gives_arrays:
        return 3
    raise DataError(
        f"{counts[count]} has {counted(count, 'channel')}, but the pack's '{name}' has {before.channels}, and "
        "trained models depend on that. Pass --channels 1 or --channels 3 to convert, or start anew with "
        f"{settings.afresh}"
    )
