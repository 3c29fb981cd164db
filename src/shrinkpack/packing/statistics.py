"""Each channel's mean and standard deviation are gathered shard by shard."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from shrinkpack.encoded import EncodedRows
from shrinkpack.errors import Failure
from shrinkpack.fields import Field
from shrinkpack.imaging.raster import planes_to_image
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.options import Options
from shrinkpack.store.manifest import Stats
from shrinkpack.workers.executor import Heartbeat
from shrinkpack.workers.jobs import DecodedSample, SampleJob

Moments = list[list[float]]  # for each channel: the count, the mean, and the sum of squared distances from it

_BLOCK = 1 << 16  # So many values stay in the processor's cache as float64.
_SAMPLED = 128  # rows of an encoded shard


class MomentsJob(SampleJob):
    """This job gives for each sample the moments of each field that has values, or else a Failure."""

    def __init__(self, inventory: Inventory, options: Options, spec: PixelSpec) -> None:
        super().__init__(inventory, options)
        self._spec = spec

    def run(self, items: Sequence[Sample], heartbeat: Heartbeat) -> list[dict[str, Moments] | Failure]:
        samples = self.decoded_samples([sample.files for sample in items], self._spec, heartbeat)
        return [decoded if isinstance(decoded, Failure) else self._measure(decoded) for _, decoded in samples]

    def _measure(self, decoded: DecodedSample) -> dict[str, Moments]:
        fields = {name: Field(self.kinds[name], a.dtype.name, a.shape) for name, a in decoded.arrays.items()}
        return {name: moments_of(decoded.arrays[name][None], f) for name, f in fields.items() if f.has_values}


def moments_of(rows: np.ndarray | EncodedRows, field: Field) -> Moments:
    """Return the moments of each channel, leaving out NaN and infinite values."""
    if isinstance(rows, EncodedRows):
        return _sampled_moments(rows, field)
    planes = rows.reshape(len(rows), field.channels, -1)
    step = max(_BLOCK // planes.shape[2], 1)
    return [_merge(_block(planes[i : i + step, c]) for i in range(0, len(rows), step)) for c in range(field.channels)]


def _sampled_moments(rows: EncodedRows, field: Field) -> Moments:
    """Measure evenly spaced rows in place of all, since each must be decoded again."""
    chosen = range(0, len(rows), math.ceil(len(rows) / _SAMPLED))
    each = [
        _level_moments(rows[row]) if field.dtype == "uint8" else moments_of(rows[row][None], field) for row in chosen
    ]
    share = len(rows) / len(chosen)
    merged = (_merge(moments[c] for moments in each) for c in range(field.channels))
    return [[count * share, mean, squares * share] for count, mean, squares in merged]


def _level_moments(pixels: np.ndarray) -> Moments:
    """Measure C x H x W bytes by their histogram, which is several times quicker."""
    counts = np.array(planes_to_image(pixels).histogram()).reshape(-1, 256)
    levels = np.arange(256)
    count = pixels[0].size
    totals, squares = (counts @ levels).tolist(), (counts @ levels**2).tolist()
    return [[count, t / count, (s * count - t * t) / count] for t, s in zip(totals, squares, strict=True)]


def combine_moments(shards: Sequence[Moments], field: Field) -> Stats:
    """Return the statistics of all the shards together, with white as 1."""
    means, deviations = [], []
    for channel in range(field.channels):
        count, mean, squares = _merge(moments[channel % len(moments)] for moments in shards)  # Gray is repeated.
        means.append(_finite(mean / field.white))
        deviations.append(_finite(math.sqrt(squares / max(count, 1)) / field.white))
    return Stats(tuple(means), tuple(deviations))


def _block(block: np.ndarray) -> list[float]:
    if block.dtype == np.uint8 and 0 < block.size <= _BLOCK:  # These sums are exact in 32 bits, and twice as quick.
        levels = block.astype(np.uint32).reshape(-1)
        whole, squares = int(levels.sum(dtype=np.uint32)), int(np.einsum("i,i->", levels, levels))
        return [block.size, whole / block.size, (squares * block.size - whole * whole) / block.size]
    values = block.real.astype(np.float64).reshape(-1)
    with np.errstate(all="ignore"):
        if not math.isfinite(total := values.sum()):
            values = values[np.isfinite(values)]
            total = values.sum()
        mean = total / max(len(values), 1)
        values -= mean
        return [len(values), float(mean), float(np.einsum("i,i->", values, values))]


def _merge(parts: Iterable[Sequence[float]]) -> list[float]:
    """Combine the moments of several parts, by the formula of Chan, Golub and LeVeque."""
    count = mean = squares = 0.0
    for more, their_mean, their_squares in parts:
        if more:
            gap = their_mean - mean
            squares += their_squares + gap * gap * count * more / (count + more)
            count += more
            mean += gap * more / count
    return [count, mean, squares]


def _finite(value: float) -> float:
    return value if math.isfinite(value) else 0.0
