"""An update compares the samples with the pack's rows: which is which, and what has changed."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from shrinkpack.inventory import Sample, base_name, stem
from shrinkpack.labels.kept_columns import column_values
from shrinkpack.packing.labels import LabelEncoder
from shrinkpack.store.blobs import RowList

Packed = Iterable[tuple[str, RowList]]  # the split and the row list of each shard


class Row(NamedTuple):
    """A row is a sample as the pack holds it."""

    id: str
    key: bytes
    split: str
    label: int  # the class index, or else a checksum of the label


class Match(NamedTuple):
    """This says how the pack's rows pair up with the samples."""

    rows: dict[str, Row]  # by the id of the sample that each has become
    gone: list[Row]
    undecided: int  # how many samples may yet prove to be among those that are gone, once they are decoded


def rows_of(packed: Packed) -> list[Row]:
    return [
        Row(id, key, split, label)
        for split, row_list in packed
        for id, key, label in zip(row_list.ids, row_list.row_keys(), row_list.labels, strict=True)
    ]


def match_rows(
    rows: Sequence[Row], samples: Sequence[Sample], content_of: Callable[[bytes], bytes | None], *, by_name: bool
) -> Match:
    """Pair each row with at most one sample.

    `content_of` gives what a key's image is known by, or None until it is decoded. Where the pixels cannot tell, a
    file that has moved is known `by_name`.
    """
    by_id = {row.id: row for row in rows}
    found = {s.id: row for s in samples if (row := by_id.get(s.id)) and row.key == s.key}
    rows = [row for row in rows if row.id not in found]
    samples = [sample for sample in samples if sample.id not in found] if rows else []

    # These are the ways to know a sample again, the surest first.
    signs: list[Callable[[str, bytes], Hashable]] = [
        lambda id, key: key,  # It was moved, which shows before anything is decoded.
        lambda id, key: (content := content_of(key)) and (id, content),  # It was touched.
        lambda id, key: content_of(key),  # It was renamed, or the rows of an array have shifted.
        lambda id, key: id,  # It was edited.
        lambda id, key: stem(id),  # It was converted to another format.
    ]
    if by_name:
        signs.append(lambda id, key: stem(base_name(id)))
    for sign_of in signs:
        waiting = defaultdict(list)
        for row in reversed(rows):
            waiting[sign_of(row.id, row.key)].append(row)
        for sample in samples:
            if (sign := sign_of(sample.id, sample.key)) and waiting.get(sign):
                found[sample.id] = waiting[sign].pop()
        rows = [row for alike in waiting.values() for row in alike]
        samples = [sample for sample in samples if sample.id not in found]
    return Match(found, rows, sum(content_of(sample.key) is None for sample in samples))


def find_changes(
    samples: Sequence[Sample], packed: Packed, encoder: LabelEncoder
) -> tuple[dict[str, list[str]], dict[str, bytes]]:
    """Return the ids that differ from the pack's by the kind of change, and the old key of each that has lost it."""
    old_keys = {}
    unseen = {sample.id: sample for sample in samples}
    changes: dict[str, list[str]] = {how: [] for how in ("new", "changed", "relabelled", "columns", "moved", "removed")}
    for split, rows in packed:
        found = [(row, sample) for row, id in enumerate(rows.ids) if (sample := unseen.pop(id, None))]
        present = [sample for _, sample in found]
        keys = rows.row_keys()
        for row in set(range(len(rows.ids))).difference(row for row, _ in found):
            changes["removed"].append(rows.ids[row])
            old_keys[rows.ids[row]] = keys[row]
        for (row, sample), label in zip(found, encoder.fingerprints(present), strict=True):
            if sample.key != keys[row]:
                changes["changed"].append(sample.id)
                old_keys[sample.id] = keys[row]
            if label != rows.labels[row] or sample.group != (rows.groups[row] if rows.groups else None):
                changes["relabelled"].append(sample.id)
            if sample.split != split:
                changes["moved"].append(sample.id)
        if rows.columns or encoder.columns:
            old, new = rows.columns or {}, column_values(present, encoder.columns)
            changes["columns"] += [
                sample.id
                for at, (row, sample) in enumerate(found)
                if old.keys() != new.keys() or any(old[name][row] != new[name][at] for name in new)
            ]
    changes["new"] = list(unseen)
    return {how: sorted(ids) for how, ids in changes.items() if ids}, old_keys
