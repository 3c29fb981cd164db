"""`scan --table` writes what was understood of each file, and where that was said."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from shrinkpack.inventory import Sample
from shrinkpack.labels.cells import escape
from shrinkpack.labels.columns import OUR_COLUMNS
from shrinkpack.labels.facts import CORRECTED, GROUP, LABEL, SPLIT, Fault
from shrinkpack.labels.resolve import SampleTable
from shrinkpack.labels.split_names import TRAIN_OR_VAL
from shrinkpack.scanning.outputs import write_output


def write_table(path: Path, tables: Iterable[tuple[str, SampleTable]], *, is_settled: bool) -> None:
    """Write the tables, each of which comes with the start of its ids.

    Unless the reading `is_settled`, the cells are those that the facts give.
    """
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(OUR_COLUMNS)
    for start, table in tables:
        writer.writerows(map(escape, row) for row in _rows(start, table, is_settled))
    content = text.getvalue()
    # Excel takes a file without the mark for one in its own code page.
    write_output(path, content.encode("utf-8" if content.isascii() else "utf-8-sig"))


def _rows(start: str, table: SampleTable, is_settled: bool) -> Iterator[list[object]]:
    for at, sample in enumerate(table.samples):
        if at in table.left_out:
            yield [start + sample.id, "", "", "", f"left out, with {table.left_out[at]}", "", ""]
            continue
        (split, split_from), (label, label_from), (group, group_from) = (
            _said(table, name, at) for name in (SPLIT, LABEL, GROUP)
        )
        if SPLIT not in table.columns:
            split, split_from = "train", "default"
        if is_settled and split and split != sample.split:
            split, split_from = sample.split, "its label" if sample.split.endswith("_unlabelled") else "--split"
        if is_settled and sample.label is not None:
            label, label_from = _spelled(sample), _said(table, CORRECTED, at)[1] or label_from
        yield [start + sample.id, split, label, sample.group or group, split_from, label_from, group_from]


def _said(table: SampleTable, name: str, at: int) -> tuple[str, str]:
    """Return a cell and its origin. In place of a value that is in doubt, the origin says why."""
    if not (column := table.columns.get(name)) or (value := column.values[at]) is None:
        return "", ""
    if isinstance(value, Fault):
        return "", str(value)
    if value == TRAIN_OR_VAL:
        value = "train"
    return (value if isinstance(value, str) else "|".join(value)), column.origin(at)


def _spelled(sample: Sample) -> str:
    return sample.label if isinstance(sample.label, str) else json.dumps(sample.label, ensure_ascii=False)
