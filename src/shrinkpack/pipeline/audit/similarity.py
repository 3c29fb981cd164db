"""Finding pictures that were resized or saved again, in time that grows as n log n."""

import numpy as np

from shrinkpack.pipeline.audit.measure import halved

# Each round sorts the images along another random curve, and compares each with the next few.
_ROUNDS, _NEIGHBOURS, _BITS = 24, 4, 48
_BLOCK = 1024  # pairs or images at a time, to stay in the cache

# Different chests share their outline, so their shades correlate up to 0.98. Their edges do not: 0.91 at most in
# real X-rays, against 0.99 for a copy. In a tiny image, resizing and compression change more, so more is allowed.
_TINY_SIDE = 96
_EDGE_CORRELATION, _TINY_EDGE_CORRELATION = 0.985, 0.96
_LEVELS, _TINY_LEVELS = 10, 14  # how far any one region may differ


class Similarity:
    """Compares measured images, given each one's shorter side."""

    def __init__(self, measures: np.ndarray, sides: np.ndarray) -> None:
        self._shades = measures["shades"]
        self._tints = measures["tints"]
        self._tiny = sides < _TINY_SIDE
        self._regions = np.empty((len(measures), 8, 8), np.int16)
        for start in range(0, len(measures), _BLOCK):
            shades = self._shades[start : start + _BLOCK].astype(np.float32)
            self._regions[start : start + _BLOCK] = np.rint(halved(shades))

    def pairs(self, among: np.ndarray) -> np.ndarray:
        """Pairs of copies, as rows of indices: enough to link each set, though not every pair in a large one."""
        if len(among) < 2:
            return np.empty((0, 2), np.int64)
        candidates = self._candidates(among)
        return candidates[self.same(candidates[:, 0], candidates[:, 1])]

    def same(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For each pair of indices, whether they show one picture."""
        verdicts = np.zeros(len(first), bool)
        for start in range(0, len(first), _BLOCK):
            a, b = first[start : start + _BLOCK], second[start : start + _BLOCK]
            tiny = self._tiny[a] | self._tiny[b]
            shade = np.abs(self._regions[a] - self._regions[b]).max((1, 2))
            tint = np.abs(self._tints[a].astype(np.int16) - self._tints[b]).max((1, 2, 3))
            edges = np.einsum("nd,nd->n", _edges(self._shades[a]), _edges(self._shades[b]))
            close = np.maximum(shade, tint) <= np.where(tiny, _TINY_LEVELS, _LEVELS)
            verdicts[start : start + _BLOCK] = close & (
                edges >= np.where(tiny, _TINY_EDGE_CORRELATION, _EDGE_CORRELATION)
            )
        return verdicts

    def _candidates(self, among: np.ndarray) -> np.ndarray:
        """Sorting, unlike hashing into buckets, bounds the work even when every picture looks alike."""
        count = len(among)
        regions = self._regions[among]
        outlines = np.concatenate([_edges(regions[start : start + _BLOCK]) for start in range(0, count, _BLOCK)])
        # Without what all the pictures share, the random planes cut through the crowd instead of passing beside it.
        centre = outlines.mean(0)
        generator = np.random.default_rng(0)
        keys = []
        for _ in range(_ROUNDS):
            planes = generator.standard_normal((outlines.shape[1], _BITS), np.float32)
            codes = np.zeros((count, 8), np.uint8)
            codes[:, : _BITS // 8] = np.packbits(outlines @ planes > centre @ planes, axis=1)
            order = np.argsort(codes.view(">u8").ravel())
            for start in range(0, count, _BLOCK):
                window = order[start : start + _BLOCK + _NEIGHBOURS]
                lined_up = outlines[window]
                for gap in range(1, _NEIGHBOURS + 1):
                    near = np.einsum("nd,nd->n", lined_up[gap:], lined_up[:-gap]) >= _TINY_EDGE_CORRELATION
                    a, b = window[gap:][near], window[:-gap][near]
                    keys.append(np.minimum(a, b) * count + np.maximum(a, b))
        found = np.sort(np.concatenate(keys))
        return among[np.stack(np.divmod(found[np.diff(found, prepend=-1) > 0], count), 1)]


def _edges(shades: np.ndarray) -> np.ndarray:
    """The steps between neighbouring shades, as unit vectors."""
    values = shades.astype(np.float32)
    steps = np.concatenate([np.diff(values, axis=axis).reshape(len(values), -1) for axis in (1, 2)], axis=1)
    return steps / np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-6)
