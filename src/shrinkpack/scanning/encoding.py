"""How large an encoded pack would be, judged by encoding a few of the samples."""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from shrinkpack.errors import Failure
from shrinkpack.imaging.spec import Encoding, PixelSpec
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.options import Options
from shrinkpack.scanning.census import Census, run_on
from shrinkpack.workers.executor import Executor, Heartbeat
from shrinkpack.workers.jobs import DecodedSample, Item, SampleJob

_MOST_TRIED, _TRIED_PIXELS = 32, 1 << 22  # writing a PNG is slow, so fewer are tried of large images
_USUAL_SIDE = 256


def suggest_encoding(census: Census, inventory: Inventory, options: Options, spec: PixelSpec) -> dict[str, Any]:
    """The options of an encoded pack that would serve in place of this dense one. Empty if none could."""
    is_deep = spec.dtype == "uint16"
    if inventory.readers["image"].gives_arrays or spec.channels == "keep" or spec.dtype == "float32" or options.augment:
        return {}
    is_photos = 2 * sum(entry.header.format == "JPEG" for entry in census.entries) > len(census.entries)
    advice: dict[str, Any] = {"encode": "jpeg" if is_photos and not is_deep else "png"}
    if spec.size and "fit" not in options.given and spec.size[0] == spec.size[1]:
        advice |= {"fit": "short", "size": options.size or (_USUAL_SIDE, _USUAL_SIDE)}
    if advice["encode"] == "jpeg" and spec.size and "filter" not in options.given:
        advice["filter"] = "lanczos"  # the sharpest, so a pretrained model sees most of what it sees in the originals
    return advice


def for_photos(census: Census, inventory: Inventory, options: Options) -> dict[str, Any]:
    """Return the options for large photos of several shapes, which one size would stretch. Empty for other images."""
    headers = [entry.header for entry in census.entries]
    shapes = {round(header.height / header.width, 1) for header in headers}
    if len(shapes) < 2 or median(min(header.height, header.width) for header in headers) < _USUAL_SIDE:
        return {}
    advice = suggest_encoding(
        census, inventory, options, options.pixel_spec()._replace(size=(_USUAL_SIDE, _USUAL_SIDE))
    )
    return advice if advice.get("encode") == "jpeg" else {}


def encoded_bytes(
    census: Census, inventory: Inventory, options: Options, spec: PixelSpec, encoding: Encoding, executor: Executor
) -> float:
    """Of the average sample. An image that keeps its size is taken to grow or shrink in proportion to its files."""
    entries, samples = census.entries, inventory.samples
    pixels = math.prod(spec.size) if spec.size else fmean(entry.header.height * entry.header.width for entry in entries)
    tried = min(max(2, int(_TRIED_PIXELS / pixels)), _MOST_TRIED, len(samples))
    positions = range(tried) if inventory.streams else range(0, len(samples), -(-len(samples) // tried))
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
