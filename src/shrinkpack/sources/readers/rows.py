"""This module turns the rows of any table or records into facts.

The readers of everything that has columns share this.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from shrinkpack.labels.cells import column_key, unescape, without_guard
from shrinkpack.labels.columns import LABEL_COLUMNS, Columns
from shrinkpack.labels.facts import BOXES, FOLDERS, GROUP, KEPT, LABEL, SPLIT, SUSPECT, Facts, Fault, Rank
from shrinkpack.labels.split_names import split_name
from shrinkpack.sources.readers.reading import Reading
from shrinkpack.sources.side_files import SideTable


def table_facts(
    reading: Reading, each: SideTable, columns: Columns, rank: Rank, box_places: Sequence[int] = ()
) -> Facts:
    """Read a table. `box_places` are the columns with its boxes, if --boxes names it."""
    table = each.table
    if columns.boxes is not None:
        box_places = [columns.boxes, *table.usual([*map(column_key, reading.asked.labels), *LABEL_COLUMNS], ())[:1]]
    lines, cells = table.read(columns, box_places)
    if table.is_ours:
        lines, columns = _without_blanks(lines, cells, columns)
    restore = unescape if table.is_ours else without_guard
    for at in columns.short_places:
        cells[at] = [restore(cell) if cell.startswith(("'", '"')) else cell for cell in cells[at]]
    names = [""] * len(lines) if columns.file is None else cells[columns.file]
    facts = Facts(each.origin, rank, names=names, lines=lines, folder=each.folder, is_complete=not box_places)
    facts.values = column_facts(facts, cells, columns, may_lack_group=table.is_ours)
    facts.label_names = tuple(table.header[at] if table.header else str(n) for n, at in enumerate(columns.labels))
    if table.is_ours:
        facts.restates_folders = FOLDERS in table.first_cells[table.keys.index("labelfrom")]
    if each.split and columns.split is None:
        facts.values[SPLIT] = [each.split] * len(lines)
    if box_places:
        from shrinkpack.labels.boxes.objects import boxes_of_rows  # It imports numpy.

        rows = {table.header[at]: cells[at] for at in box_places}
        facts.values[BOXES] = boxes_of_rows(facts, rows, reading.asked, reading.options.box_format)
    reading.answered |= columns.named
    return facts


def column_facts(
    facts: Facts, cells: Mapping[int, Sequence[str]], columns: Columns, *, may_lack_group: bool = False
) -> dict[str, Sequence[Any]]:
    """Turn the cells of any table or records into the values of facts."""

    def blank(what: str, row: int) -> Fault:
        return Fault(f"its {what} is blank" + (f" on {facts.where(row)}" if facts.lines else ""))

    values: dict[str, Sequence[Any]] = {KEPT + name: cells[at] for name, at in columns.kept.items()}
    values |= {SUSPECT + name: cells[at] for name, at in columns.suspects.items()}
    if columns.labels:
        distinct: dict[tuple[str, ...], tuple[str, ...]] = {}  # A million rows then share a few tuples.
        rows = zip(*(cells[at] for at in columns.labels), strict=True)
        values[LABEL] = [distinct.setdefault(row, row) for row in rows]
    if columns.split is not None:
        values[SPLIT] = [split_name(c) if c else blank("split", row) for row, c in enumerate(cells[columns.split])]
    if columns.group is not None:
        groups = enumerate(cells[columns.group])
        values[GROUP] = [cell if cell or may_lack_group else blank("group", row) for row, cell in groups]
    return values


def _without_blanks(lines: Sequence[int], cells: dict[int, list[str]], columns: Columns) -> tuple[list[int], Columns]:
    """Drop the rows of a table from `scan --table` that have only a file, and forget its blank columns."""
    said = [cells[at] for at in (*columns.labels, columns.split) if at is not None]
    rows = [row for row in range(len(lines)) if any(column[row] for column in said)] or range(len(lines))
    for at, column in cells.items():
        cells[at] = [column[row] for row in rows]
    labels = columns.labels if any(any(cells[at]) for at in columns.labels) else ()
    group = columns.group if columns.group is not None and any(cells[columns.group]) else None
    return [lines[row] for row in rows], columns._replace(labels=labels, group=group)
