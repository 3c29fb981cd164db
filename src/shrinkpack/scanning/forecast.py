"""A forecast says what packing would give: the size of the samples, and the bytes on disk."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any, NamedTuple

from shrinkpack.errors import Failure
from shrinkpack.fields import ITEM_BYTES, Kind, Size
from shrinkpack.imaging.spec import Encoding, Header, PixelSpec
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.options import Options
from shrinkpack.packing.spec import RowSpec, choose_row_specs
from shrinkpack.scanning.census import Census, HeaderGroup, run_on
from shrinkpack.workers.executor import Executor, Heartbeat
from shrinkpack.workers.jobs import DecodedSample, Item, SampleJob

_USUAL_SIDE = 224
_MOST_TRIED, _TRIED_PIXELS = 32, 1 << 22  # Writing a PNG is slow, so fewer are tried of large images.


class Forecast(NamedTuple):
    size: Size | None  # to pass as --size
    shape: tuple[int, int, int]  # of an image in the train split
    nbytes: int  # of the dense rows
    encoded: int  # how many samples are stored as files


def forecast(shapes: Counter[HeaderGroup], inventory: Inventory, options: Options, spec: PixelSpec) -> Forecast:
    """Work out the shape and the bytes of the dense tensors. The manifest and the lists of ids add little."""
    images = [headers[0] for _, headers in shapes]
    row_specs = choose_row_specs(options, spec, inventory.mask_spec.ignore_index)
    sizes = [(header.height, header.width) for header in images]
    baking = row_specs.train.bake_at_decode
    needs_size = not spec.size and not options.encode and len(set(sizes)) > 1
    if needs_size and not (baking and len(set(map(baking.output_size, sizes[:100]))) == 1):
        spec = spec._replace(size=_suggested_size(shapes))
        row_specs = choose_row_specs(options, spec, inventory.mask_spec.ignore_index)
    fields = [[headers[at] for _, headers in shapes] for at in range(len(inventory.kinds))]

    def row_bytes(size: Size | None) -> int:
        parts = zip(inventory.kinds.values(), fields, strict=True)
        return sum(_field_bytes(kind, headers, spec, size) for kind, headers in parts) + _label_bytes(inventory)

    counts = Counter(split for split, _ in shapes.elements())
    stored = {split: _stored_sizes(row_specs.of(split), sizes[0]) for split in counts}
    dense_bytes = encoded = 0
    for split, count in counts.items():
        dense = stored[split]
        if row_specs.of(split).encoding:  # The clean copy is then a file, whose size is not known here.
            dense, encoded = dense[1:], encoded + count
        dense_bytes += count * sum(map(row_bytes, dense))
    shown = stored.get("train", next(iter(stored.values())))[-1]
    if spec.keeps_shape and not row_specs.train.baking:
        shown = spec.for_image(*sizes[0]).size
    return Forecast(spec.size, (_channels(images, spec), *(shown or sizes[0])), dense_bytes, encoded)


def _stored_sizes(row_spec: RowSpec, native: Size) -> list[Size | None]:
    """Return the size of each stored copy of a row, the clean one first. None stands for the source's own."""
    clean = row_spec.pixels.size
    baking = row_spec.baking
    if not baking:
        return [clean]
    baked = [baking.output_size(clean or native) or clean] * baking.copies
    return [clean, *baked] if row_spec.bake_at_assembly else baked


def _suggested_size(shapes: Counter[HeaderGroup]) -> Size:
    """Return the usual 224, unless that would enlarge most of the images."""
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


def encoded_bytes(
    census: Census, inventory: Inventory, options: Options, spec: PixelSpec, encoding: Encoding, executor: Executor
) -> float:
    """Estimate the bytes of the average encoded sample, by encoding a few.

    An image that keeps its size is taken to grow or shrink in proportion to its files.
    """
    entries, samples = census.entries, inventory.samples
    pixels = math.prod(spec.size) if spec.size else fmean(entry.header.height * entry.header.width for entry in entries)
    tried = min(max(2, int(_TRIED_PIXELS / pixels)), _MOST_TRIED, len(samples))
    positions = range(tried) if inventory.streams else range(0, len(samples), math.ceil(len(samples) / tried))
    results = run_on(executor, _SizeJob(inventory, options, spec, encoding), inventory, positions)

    def weight(sample: Sample) -> int:
        return 1 if spec.size else sum(file.size for file in sample.files) or 1

    sizes = {at: size for at, size in results if not isinstance(size, Failure)}
    return fmean(map(weight, samples)) * sum(sizes.values()) / max(sum(weight(samples[at]) for at in sizes), 1)


class _SizeJob(SampleJob):
    def __init__(self, inventory: Inventory, options: Options, spec: PixelSpec, encoding: Encoding) -> None:
        super().__init__(inventory, options)
        self._spec, self._encoding = spec, encoding

    def run(self, items: Sequence[Item], heartbeat: Heartbeat) -> list[int | Failure]:
        samples = self.decoded_samples([files for _, files in items], self._spec, heartbeat)
        return [decoded if isinstance(decoded, Failure) else self._size(decoded, data) for data, decoded in samples]

    def _size(self, decoded: DecodedSample, contents: Sequence[Any]) -> int | Failure:
        rows = self.encoded_rows(decoded, contents, self._encoding, self._spec)
        return rows if isinstance(rows, Failure) else sum(len(row.tobytes()) for row in rows)
