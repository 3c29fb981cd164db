"""What packing would give: the size to suggest, the bytes on disk, and the command."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

from shrinkpack.fields import ITEM_BYTES, Kind, Size
from shrinkpack.imaging.spec import Header, PixelSpec
from shrinkpack.inventory import Inventory
from shrinkpack.options import Options, command_line
from shrinkpack.packing.spec import RowSpec, choose_row_specs

_USUAL_SIDE = 224

# A sample's split, and the header of each of its fields.
HeaderGroup = tuple[str, tuple[Header, ...]]


class Forecast(NamedTuple):
    size: Size | None  # to pass as --size
    shape: tuple[int, int, int]  # of an image in the train split
    nbytes: int  # of the dense rows
    encoded: int  # how many samples are stored as files


def forecast(shapes: Counter[HeaderGroup], inventory: Inventory, options: Options, spec: PixelSpec) -> Forecast:
    """The tensors' bytes. The manifest and the lists of ids add little. Only `augment` brings torch in."""
    images = [headers[0] for _, headers in shapes]
    row_specs = choose_row_specs(options, spec, inventory.mask_spec.ignore_index)
    sizes = [(header.height, header.width) for header in images]
    early = row_specs.train.bake_at_decode
    needs_size = not spec.size and not options.encode and len(set(sizes)) > 1
    if needs_size and not (early and len(set(map(early.output_size, sizes[:100]))) == 1):
        spec = spec._replace(size=_suggested_size(shapes))
        row_specs = choose_row_specs(options, spec, inventory.mask_spec.ignore_index)
    fields = [[headers[at] for _, headers in shapes] for at in range(len(inventory.kinds))]

    def row_bytes(size: Size | None) -> int:
        parts = zip(inventory.kinds.values(), fields, strict=True)
        return sum(_field_bytes(kind, headers, spec, size) for kind, headers in parts) + _label_bytes(inventory)

    counts = Counter(split for split, _ in shapes.elements())
    stored = {split: _stored_sizes(row_specs.of(split), sizes[0]) for split in counts}
    dense = {split: stored[split][bool(row_specs.of(split).encoding) :] for split in counts}
    total = sum(count * sum(map(row_bytes, dense[split])) for split, count in counts.items())
    shown = stored.get("train", next(iter(stored.values())))[-1]
    if spec.keeps_shape and not row_specs.train.baking:
        shown = spec.for_image(*sizes[0]).size
    encoded = sum(count for split, count in counts.items() if row_specs.of(split).encoding)
    return Forecast(spec.size, (_channels(images, spec), *(shown or sizes[0])), total, encoded)


def _stored_sizes(row_spec: RowSpec, native: Size) -> list[Size | None]:
    """The size of each stored copy of a row, the clean one first. None is the source's own."""
    clean = row_spec.pixels.size
    baking = row_spec.baking
    if not baking:
        return [clean]
    return [clean] * bool(row_spec.bake_at_assembly) + [baking.output_size(clean or native) or clean] * baking.copies


def pack_command(options: Options, **changes: Any) -> str:
    sources = [source if isinstance(source, str) else "SRC" for source in options.src]
    out = "packed" if any(os.path.normpath(source).split(os.sep)[0] == "data" for source in sources) else "data"
    # Objects of the calling program have no spelling on a command line.
    given = frozenset(name for name in options.given if _is_spelled(getattr(options, name)))
    arguments = [f"./{source}" if source.startswith("-") else source for source in sources]
    changes.pop("src", None)  # which is among the arguments
    return command_line(replace(options, given=given), "pack", [*arguments, out], **changes)


def _is_spelled(value: Any) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else [value]
    return all(isinstance(part, str | int | float) for part in parts)


def _suggested_size(shapes: Counter[HeaderGroup]) -> Size:
    """The usual 224, unless that would enlarge most of the images."""
    typical = median(min(headers[0].height, headers[0].width) for _, headers in shapes.elements())
    side = min(_USUAL_SIDE, int(typical))
    return side, side


def _channels(headers: Sequence[Header], spec: PixelSpec) -> int:
    if spec.channels in ("1", "3"):
        return int(spec.channels)
    if spec.channels == "keep" or headers[0].format == "array":
        return max(header.bands for header in headers)
    return 1 if all(header.gray for header in headers) else 3


def _field_bytes(kind: Kind, headers: Sequence[Header], spec: PixelSpec, size: Size | None) -> int:
    first = headers[0]
    own = max(header.bits for header in headers) // 8 or 1
    if kind is Kind.ARRAY:
        return first.bands * first.height * first.width * own
    height, width = size or (first.height, first.width)
    if kind is Kind.MASK:
        return height * width * own
    return _channels(headers, spec) * height * width * (own if spec.dtype == "keep" else ITEM_BYTES[spec.dtype])


def _label_bytes(inventory: Inventory) -> int:
    if inventory.target == "numeric":
        return ITEM_BYTES["float32"] * len(inventory.samples[0].label or ())
    if inventory.target == "multilabel":
        return ITEM_BYTES["float32"] * len(inventory.classes)
    return ITEM_BYTES["int64"] if inventory.target == "class" else 0
