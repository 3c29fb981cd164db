"""Duplicates and near duplicates, and the leaks and conflicts that they cause."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from shrinkpack.errors import Problem, some
from shrinkpack.pipeline.audit.entry import Entry
from shrinkpack.pipeline.audit.similarity import Similarity

# A set of copies, as lists of identical files. The very first file is the one to keep.
CopySet = list[list[Entry]]


def find_copies(entries: Sequence[Entry], measures: np.ndarray) -> list[CopySet]:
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
    """Keep held-out samples, so that scores stay comparable; then the largest; then "a.png" before "a (copy).png"."""
    area = entry.header.height * entry.header.width
    return entry.split == "train", entry.split != "test", -area, len(entry.id), entry.id


def _gather(keeper: int, links: dict[int, list[int]], taken: set[int], similarity: Similarity) -> list[int]:
    """Each member matches the keeper itself. Following links alone would make one set of a whole video."""
    members, frontier = [keeper], [keeper]
    taken.add(keeper)
    while reached := sorted({other for member in frontier for other in links.get(member, ()) if other not in taken}):
        candidates = np.array(reached)
        frontier = candidates[similarity.same(np.full(len(reached), keeper), candidates)].tolist()
        taken.update(frontier)
        members += frontier
    return members


def surplus(sets: Sequence[CopySet]) -> dict[str, str]:
    """Each copy that can go, with the id of the one that stays."""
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
