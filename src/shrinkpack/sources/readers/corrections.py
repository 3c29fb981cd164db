"""This module reads the corrections of --relabel, which are a table or the lines of `ls`."""

import os
from dataclasses import replace

from shrinkpack.errors import UsageError
from shrinkpack.labels.cells import ListCell, tidy, unescape
from shrinkpack.labels.columns import Asked, find_columns
from shrinkpack.labels.facts import CORRECTED, LABEL, Facts, Rank
from shrinkpack.labels.formats import table_text
from shrinkpack.labels.tables import open_table
from shrinkpack.sources.readers.reading import Reading
from shrinkpack.sources.readers.rows import table_facts
from shrinkpack.sources.side_files import SideTable
from shrinkpack.store.locations import redact

_CORRECTED = ("newlabel", "correctedlabel", "correctlabel", "corrected", "new")  # These go beside the old label.


def read_corrections(reading: Reading) -> Facts:
    """Read a table with the usual columns, or with those of --labels. It may have no rows yet."""
    options, target = reading.options, reading.inventory.target
    data, path = reading.side.read(str(options.relabel)), redact(str(options.relabel))
    name = os.path.basename(path)
    if target == "none":
        raise UsageError(f"{name}: this source has no labels to correct. Give them with --labels.")
    if b"\t" in data and not data.startswith(b"PAR1") and (facts := _lines_of_ls(reading, data, name)):
        return facts
    asked = Asked(reading.asked.file, reading.asked.labels, multi_hot=target == "multilabel")
    table = open_table(data, path, asked, options.encoding)
    if table.is_empty:
        return Facts(name, Rank.CORRECTION, {CORRECTED: []}, names=[])
    if corrected := table.usual(_CORRECTED, ()):
        asked = replace(asked, labels=(table.header[corrected[0]],))
    elif any(table.place(column, "--label-column") is None for column in asked.labels):
        asked = replace(asked, labels=())
    columns = find_columns(table, asked)
    if columns.file is None or not columns.labels:
        raise UsageError(
            f"{path} needs a column of files and one of labels. {table.listing()} Call them file and label."
        )
    facts = table_facts(reading, SideTable(table, name), columns._replace(split=None, group=None), Rank.CORRECTION)
    return replace(
        facts, values={CORRECTED: facts.values.get(LABEL, [None] * len(facts.lines or ()))}, is_complete=False
    )


def _lines_of_ls(reading: Reading, data: bytes, name: str) -> Facts | None:
    """Read lines with an id, a split, a label and further cells. Return None for any other table."""
    text = table_text(data, name, reading.options.encoding) or ""
    rows = {number: line.split("\t") for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    splits = {"train", "val", "test", *(sample.split for sample in reading.inventory.samples)}
    splits |= set(reading.options.split or ())
    if not rows or max(map(len, rows.values())) < 3 or not all(row[1:] and row[1] in splits for row in rows.values()):
        return None
    labels = [unescape(tidy("".join(row[2:3]))) for row in rows.values()]
    if reading.inventory.target == "multilabel":
        labels = [ListCell(label.split("|") if label else []) for label in labels]
    names = [unescape(row[0]) for row in rows.values()]
    return Facts(name, Rank.CORRECTION, {CORRECTED: [(label,) for label in labels]}, names, list(rows))
