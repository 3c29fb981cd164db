"""This module finds duplicates and near duplicates, and the leaks and conflicts that they cause."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from shrinkpack.errors import Problem, some
from shrinkpack.scanning.measure import halved
from shrinkpack.scanning.result import Entry

# Each round sorts the images along another random curve, and compares each with the next few.
_ROUNDS, _NEIGHBOURS, _BITS = 24, 4, 48
_ENOUGH = 12  # Once an image has so many candidates, only one that is nearer than all before it counts.
_BLOCK = 1024  # So many pairs or images at a time stay in the processor's cache.

# Different chests share their outline, so their shades correlate up to 0.98. Their edges do not: 0.91 at most in
# real X-rays, against 0.99 for a copy. In a tiny image, resizing and compression change more, so more is allowed.
_TINY_SIDE = 96
_EDGE_CORRELATION, _TINY_EDGE_CORRELATION = 0.985, 0.96
_LEVELS, _TINY_LEVELS = 10, 14  # how far any one region may differ

# A set of copies is made of lists of identical files. The very first file is the one to keep.
CopySet = list[list[Entry]]


class Similarity:
    """This compares measured images, given the shorter side of each."""

    def __init__(self, measures: np.ndarray, sides: np.ndarray) -> None:
        self._shades = measures["shades"]
        self._tints = measures["tints"]
        self._tiny = sides < _TINY_SIDE
        self._regions = np.empty((len(measures), 8, 8), np.int16)
        for start in range(0, len(measures), _BLOCK):
            shades = self._shades[start : start + _BLOCK].astype(np.float32)
            self._regions[start : start + _BLOCK] = np.rint(halved(shades))

    def pairs(self, among: np.ndarray) -> np.ndarray:
        """Return pairs of copies as rows of indices. They link each set, but are not all the pairs of a large one."""
        if len(among) < 2:
            return np.empty((0, 2), np.int64)
        candidates = self._candidates(among)
        return candidates[self.same(candidates[:, 0], candidates[:, 1])]

    def same(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Say for each pair of indices whether they show one picture."""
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
        """Return the pairs worth comparing.

        Sorting, unlike hashing, bounds the work even if all pictures look alike.
        """
        count = len(among)
        regions = self._regions[among]
        outlines = np.concatenate([_edges(regions[start : start + _BLOCK]) for start in range(0, count, _BLOCK)])
        # Without what all the pictures share, the random planes cut through the crowd instead of passing beside it.
        centre = outlines.mean(0)
        generator = np.random.default_rng(0)
        keys = []
        found = np.zeros(count, np.int64)
        nearest = np.zeros(count, np.float32)
        for _ in range(_ROUNDS):
            planes = generator.standard_normal((outlines.shape[1], _BITS), np.float32)
            codes = np.zeros((count, 8), np.uint8)
            codes[:, : _BITS // 8] = np.packbits(outlines @ planes > centre @ planes, axis=1)
            order = np.argsort(codes.view(">u8").ravel())
            for start in range(0, count, _BLOCK):
                window = order[start : start + _BLOCK + _NEIGHBOURS]
                lined_up = outlines[window]
                for gap in range(1, _NEIGHBOURS + 1):
                    a = window[gap:]
                    b = window[:-gap]
                    alike = np.einsum("nd,nd->n", lined_up[gap:], lined_up[:-gap])
                    is_wanted = (np.minimum(found[a], found[b]) < _ENOUGH) | (
                        alike > np.minimum(nearest[a], nearest[b])
                    )
                    near = is_wanted & (alike >= _TINY_EDGE_CORRELATION)
                    a, b, alike = a[near], b[near], alike[near]
                    for end in (a, b):
                        found[end] += 1
                        nearest[end] = np.maximum(nearest[end], alike)
                    keys.append(np.minimum(a, b) * count + np.maximum(a, b))
        pairs = np.sort(np.concatenate(keys))
        return among[np.stack(np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count), 1)]


def _edges(shades: np.ndarray) -> np.ndarray:
    """Return the steps between neighbouring shades, as unit vectors."""
    values = shades.astype(np.float32)
    steps = np.concatenate([np.diff(values, axis=axis).reshape(len(values), -1) for axis in (1, 2)], axis=1)
    return steps / np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-6)


def find_copies(entries: Sequence[Entry], measures: np.ndarray) -> list[CopySet]:
    """Return the sets of files that show one picture."""
    ranked = sorted(range(len(entries)), key=lambda at: _preference(entries[at]))
    digests = measures["digest"].tolist()
    by_digest: dict[bytes, list[int]] = defaultdict(list)
    for at in ranked:
        by_digest[digests[at]].append(at)
    twins = {same[0]: same for same in by_digest.values()}

    similarity = Similarity(measures, np.array([min(entry.header.height, entry.header.width) for entry in entries]))
    distinct = np.fromiter(twins, np.int64, len(twins))
    links: dict[int, list[int]] = defaultdict(list)
    for a, b in similarity.pairs(distinct[~measures["blank"][distinct]]).tolist():
        links[a].append(b)
        links[b].append(a)

    sets = []
    taken: set[int] = set()
    for keeper, same in twins.items():
        if keeper not in taken and (keeper in links or len(same) > 1):
            members = _gather(keeper, links, taken, similarity)
            if len(members) > 1 or len(same) > 1:
                found = [[entries[at] for at in twins[member]] for member in members]
                sets.append(sorted(found, key=lambda files: _preference(files[0])))
    return sorted(sets, key=lambda copies: copies[0][0].id)


def _preference(entry: Entry) -> tuple[bool, bool, int, int, str]:
    """Rank held-out samples first, so that scores stay comparable, then the largest, then "a" before "a (copy)"."""
    area = entry.header.height * entry.header.width
    return entry.split == "train", entry.split != "test", -area, len(entry.id), entry.id


def _gather(keeper: int, links: dict[int, list[int]], taken: set[int], similarity: Similarity) -> list[int]:
    """Return the linked images that match the keeper itself. Links alone would make one set of a whole video."""
    members, frontier = [keeper], [keeper]
    taken.add(keeper)
    while reached := sorted({other for member in frontier for other in links.get(member, ()) if other not in taken}):
        candidates = np.array(reached)
        frontier = candidates[similarity.same(np.full(len(reached), keeper), candidates)].tolist()
        taken.update(frontier)
        members += frontier
    return members


def surplus(sets: Sequence[CopySet]) -> dict[str, str]:
    """Return each copy that can go, with the id of the one that stays."""
    return {entry.id: copies[0][0].id for copies in sets for entry in _flat(copies)[1:]}


def copy_problems(sets: Sequence[CopySet]) -> Iterator[Problem]:
    for copies in sets:
        files = _flat(copies)
        for same in copies:
            if len(same) > 1:
                yield _problem("duplicate", same, f"{len(same):,} files have the same bytes. Keep one.")
        if len(copies) > 1:
            message = f"{len(files):,} files show the same picture, resized or saved again. Keep the first."
            yield _problem("near_duplicate", files, message)
        if len(splits := dict.fromkeys(entry.split for entry in files)) > 1:
            message = f"One picture is in several splits ({some(splits)}), which flatters the scores. Keep the first."
            yield _problem("split_leak", files, message)
        if len(labels := dict.fromkeys(entry.label for entry in files if entry.label is not None)) > 1:
            message = f"One picture has several labels ({some(labels)}). Keep the file whose label is right."
            yield _problem("label_conflict", files, message)


def _flat(copies: CopySet) -> list[Entry]:
    return [entry for same in copies for entry in same]


def _problem(kind: str, entries: Sequence[Entry], message: str) -> Problem:
    return Problem(kind, tuple(entry.id for entry in entries), message)
