"""How large an encoded pack would be, judged by encoding a few of the samples."""

from collections.abc import Sequence
from typing import Any

from shrinkpack.audit.census import Census, run_on
from shrinkpack.errors import Failure
from shrinkpack.imaging.spec import Encoding, PixelSpec
from shrinkpack.inventory import Inventory
from shrinkpack.options import Options
from shrinkpack.workers.executor import Executor, Heartbeat
from shrinkpack.workers.jobs import Item, SampleJob

_TRIED = 32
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
    return advice


def encoded_bytes(
    inventory: Inventory, options: Options, spec: PixelSpec, encoding: Encoding, count: int, executor: Executor
) -> int:
    """Of `count` samples like these."""
    total = len(inventory.samples)
    positions = range(min(total, _TRIED)) if inventory.streams else range(0, total, -(-total // _TRIED))
    results = run_on(executor, _SizeJob(inventory, options, spec, encoding), inventory, positions, lambda _: None)
    sizes = [size for _, size in results if not isinstance(size, Failure)]
    return count * sum(sizes) // max(len(sizes), 1)


class _SizeJob(SampleJob):
    def __init__(self, inventory: Inventory, options: Options, spec: PixelSpec, encoding: Encoding) -> None:
        super().__init__(inventory, options)
        self._spec, self._encoding = spec, encoding

    def run(self, items: Sequence[Item], heartbeat: Heartbeat) -> list[int | Failure]:
        samples, results = [files for _, files in items], []
        for files, contents in zip(samples, self.contents(samples, heartbeat), strict=True):
            decoded = self.decoded_sample(files, contents, self._spec, heartbeat)
            rows = (
                decoded
                if isinstance(decoded, Failure)
                else self.encoded_rows(decoded, contents, self._encoding, self._spec)
            )
            results.append(rows if isinstance(rows, Failure) else sum(len(row.tobytes()) for row in rows))
        return results
