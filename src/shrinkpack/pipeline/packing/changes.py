"""How a source and its options differ from a pack, in words."""

from collections import Counter
from collections.abc import Iterable, Sequence

from shrinkpack.digests import KEY_BYTES
from shrinkpack.errors import some
from shrinkpack.options import flag
from shrinkpack.pipeline.packing.labels import Labeller
from shrinkpack.pipeline.packing.settings import Settings
from shrinkpack.sources.model import Sample
from shrinkpack.store.rows import Rows

_PHRASES = {
    "new": "new",
    "changed": "to decode anew",
    "relabelled": "relabelled or regrouped",
    "moved": "in another split",
    "removed": "gone",
}


def compare(samples: Sequence[Sample], packed: Iterable[tuple[str, Rows]], labeller: Labeller) -> dict[str, list[str]]:
    """The ids that are new, changed, relabelled, moved or removed."""
    unseen = {sample.id: sample for sample in samples}
    changes: dict[str, list[str]] = {kind: [] for kind in _PHRASES}
    for split, rows in packed:
        found = [(row, sample) for row, id in enumerate(rows.ids) if (sample := unseen.pop(id, None))]
        changes["removed"] += Counter(rows.ids) - Counter(sample.id for _, sample in found)
        keys = bytes.fromhex(rows.keys)
        for (row, sample), mark in zip(found, labeller.marks([sample for _, sample in found]), strict=True):
            if sample.key != keys[row * KEY_BYTES : (row + 1) * KEY_BYTES]:
                changes["changed"].append(sample.id)
            if mark != rows.labels[row] or sample.group != (rows.groups[row] if rows.groups else None):
                changes["relabelled"].append(sample.id)
            if sample.split != split:
                changes["moved"].append(sample.id)
    changes["new"] = list(unseen)
    return {kind: sorted(ids) for kind, ids in changes.items() if ids}


def in_words(changes: dict[str, list[str]]) -> list[str]:
    return [f"{len(ids):,} {_PHRASES[kind]}: {some(ids, 3)}" for kind, ids in changes.items()]


def changed_options(settings: Settings) -> list[str]:
    if not settings.previous:
        return ["there is no pack yet"]
    old = settings.previous.recipe
    names = [flag(name) for name, value in settings.recipe.items() if old.get(name, value) != value]
    return [f"other options: {', '.join(names)}"] if names else []
