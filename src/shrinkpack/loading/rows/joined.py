"""Several packs are read as one, with their classes merged by name and with one set of statistics."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, groupby

import numpy as np

from shrinkpack.errors import PackError, UsageError
from shrinkpack.fields import Field, RaggedRows
from shrinkpack.loading.rows.checking import MappedFile
from shrinkpack.loading.rows.compatibility import difference_in_meaning, numeric_columns
from shrinkpack.loading.rows.mapped import Columns, MappedSplit, dense, parts_of
from shrinkpack.store.blobs import RowList
from shrinkpack.store.joined import join_splits
from shrinkpack.store.manifest import Manifest, Split, Stats


class JoinedPacks(MappedSplit):
    """The rows of each pack follow those of the one before. The first pack's classes keep their indices."""

    def __init__(self, parts: Sequence[MappedSplit]) -> None:
        self._parts = parts
        self.manifest = _joined_manifest(parts)
        self.label = " + ".join(part.label for part in parts)
        self.generation_number = [part.generation_number for part in parts]
        self.name = parts[0].name
        self.is_clean = any(part.is_clean for part in parts)
        self.split = join_splits([(part.label, self._with_all_classes(part)) for part in parts], "packs")
        self.identity = self.split.identity
        self.offsets = np.cumsum([0, *(shard.count for shard in self.split.shards)])
        self.pack_offsets = np.cumsum([0, *map(len, parts)])
        _check_labels(parts)

    def mapped_files(self) -> list[MappedFile]:
        return [file for part in self._parts for file in part.mapped_files()]

    @property
    def packs(self) -> Sequence[MappedSplit]:
        return self._parts

    @cached_property
    def is_baked(self) -> bool:
        return any(part.is_baked for part in self._parts)

    @cached_property
    def _unbaked(self) -> MappedSplit:
        return JoinedPacks([part.unbaked() for part in self._parts])

    def latest(self) -> MappedSplit:
        parts = [part.latest() for part in self._parts]
        return self if parts == list(self._parts) else JoinedPacks(parts)

    def shards(self, copy: int = 0) -> list[Columns]:
        return self._copies[copy]

    def row_lists(self, numbers: Iterable[int] | None = None) -> Iterator[RowList]:
        places = [(part, number) for part in self._parts for number in range(len(part.split.shards))]
        for part, own in groupby(places if numbers is None else (places[at] for at in numbers), lambda p: p[0]):
            yield from part.row_lists(number for _, number in own)

    def damaged_row(self, row: int, error: Exception) -> PackError:
        number = int(parts_of(row, self.pack_offsets))
        return self._parts[number].damaged_row(row - int(self.pack_offsets[number]), error)

    @cached_property
    def _copies(self) -> list[list[Columns]]:
        return [
            [shard for part in self._parts for shard in self._renumbered(part, copy % part.split.copies)]
            for copy in range(self.split.copies)
        ]

    def _with_all_classes(self, part: MappedSplit) -> Split:
        label = part.split.fields.get("label")
        if label is None or label.is_class_index or not part.manifest.classes:
            return part.split
        multi_hot = Field(label.kind, label.dtype, (len(self.manifest.classes),))
        return replace(part.split, fields=part.split.fields | {"label": multi_hot})

    def _renumbered(self, part: MappedSplit, copy: int) -> Iterator[Columns]:
        places = {name: place for place, name in enumerate(self.manifest.classes)}
        indices = np.array([places[name] for name in part.manifest.classes], np.int64)
        wanted, named = numeric_columns(self.manifest), numeric_columns(part.manifest)
        for shard in part.shards(copy):
            columns = dict(shard)
            if "label" in shard and named and named != wanted:
                columns["label"] = dense(shard["label"]).take(list(map(named.index, wanted)), 1)
            if "label" in shard and len(indices):
                own = dense(shard["label"])
                if own.ndim == 1:
                    columns["label"] = indices[own]
                else:
                    columns["label"] = hot = np.zeros((len(own), len(places)), own.dtype)
                    hot[:, indices] = own
            if isinstance(ragged := shard.get("box_labels"), RaggedRows):
                columns["box_labels"] = RaggedRows(indices[ragged.values], ragged.offsets)
            yield columns


def _joined_manifest(parts: Sequence[MappedSplit]) -> Manifest:
    first, *others = manifests = [part.manifest for part in parts]
    counts = [
        manifest.splits["train"].count if "train" in manifest.splits else manifest.count for manifest in manifests
    ]
    shared = [name for name, stats in first.stats.items() if all(_fits(m.stats.get(name), stats) for m in others)]
    columns = {name: kind for name, kind in first.columns.items() if all(m.columns.get(name) == kind for m in others)}
    category_ids = {name: id for m in reversed(manifests) if m.boxes for name, id in m.boxes.category_ids.items()}
    return replace(
        first,
        classes=tuple(dict.fromkeys(name for manifest in manifests for name in manifest.classes)),
        stats={name: _pooled([manifest.stats[name] for manifest in manifests], counts) for name in shared},
        columns=columns,
        boxes=first.boxes and first.boxes._replace(category_ids=category_ids),
        # It counts as appended, since no shard is a random sample of the whole.
        recipe={"append": True, "label_column": next(filter(None, map(numeric_columns, manifests)), [])},
    )


def _fits(stats: Stats | None, other: Stats) -> bool:
    return stats is not None and len(stats.mean) == len(other.mean)


def _pooled(each: Sequence[Stats], counts: Sequence[int]) -> Stats:
    """Return the statistics that the packs' training samples would have had in one pack."""
    means, stds = np.array(each).swapaxes(0, 1)
    mean = np.average(means, 0, counts)
    return Stats(tuple(mean.tolist()), tuple(np.sqrt(np.average(stds**2 + (means - mean) ** 2, 0, counts)).tolist()))


def _check_labels(parts: Sequence[MappedSplit]) -> None:
    """Refuse packs whose targets mean different things. Their fields are known to agree."""
    fields = parts[0].split.fields
    for first, part in combinations(parts, 2):
        ours, theirs = first.manifest, part.manifest
        difference = difference_in_meaning(ours, theirs, first.split)
        if "mask" in fields and "label" not in fields and not ours.boxes and ours.classes != theirs.classes:
            difference = difference or "the ids in their masks stand for different classes"
        if difference:
            raise UsageError(
                f"The packs {first.label} and {part.label} cannot be read as one: {difference}. Pack them alike, or "
                "give each a loader of its own."
            )
