"""This module reads the tables and lists of --labels."""

from collections.abc import Iterator, Sequence

from shrinkpack.errors import DataError, UsageError
from shrinkpack.labels.cells import MINUS, NO, YES
from shrinkpack.labels.columns import Asked, Columns, Head, find_columns
from shrinkpack.labels.facts import OWN_TABLE, Facts, Rank
from shrinkpack.labels.tables import Table
from shrinkpack.labels.targets import check_count
from shrinkpack.sources.readers.reading import Reading
from shrinkpack.sources.readers.rows import table_facts


def read_tables(reading: Reading) -> Iterator[Facts]:
    tables = reading.side.tables(reading.options.labels, reading.asked)
    found = [(each, columns_of(reading, each.table, reading.asked)) for each in tables]
    for each, columns in found:
        head = each.table
        gives_more = each.split or columns.split is not None or columns.group is not None
        if not any(other.labels for _, other in found) and may_hide_labels(reading, head, columns):
            reading.label_request = reading.label_request or label_request(head)
            if not gives_more:
                raise UsageError(f"{label_request(head)}. {OWN_TABLE}")
        is_used = len(columns.places) != 1 or each.split or names_partners(reading, head)
        if len(found) > 1 and not is_used and head.others(columns.places):
            raise UsageError(
                f"Nothing in {head.name} would be used. {head.listing()} Name one with an option such as "
                "--label-column or --split-column. Splits must be called train, val and test to be known as those."
            )
    every = [table_facts(reading, each, columns, Rank.OPTION) for each, columns in found]
    if every and reading.inventory.is_numbered:
        _number_rows(reading, every)
    yield from every


def columns_of(reading: Reading, table: Table, asked: Asked) -> Columns:
    """Find the columns of a table that an option names, which must say what files it is about."""
    in_order = reading.inventory.is_numbered
    reading.heads.append(table)
    if table.is_empty:
        raise DataError(f"{table.name}: the table has no rows. Give one row for each image.")

    def is_file(cell: str) -> bool:
        return reading.table.matcher.find(cell) is not None

    columns = find_columns(table, asked, has_files=None if in_order else True, is_file=is_file)
    if columns.file is None and not in_order:
        raise no_files_error(table)
    return columns


def no_files_error(head: Head) -> UsageError:
    advice = f"If one has them, name it with --file-column. {OWN_TABLE}"
    return UsageError(f"{head.name} has no column of file names. {head.listing()} {advice}")


def label_request(head: Head) -> str:
    flags = [
        cells for cells in head.first_cells if any(cells) and all(cell.lower() in YES + NO + MINUS for cell in cells)
    ]
    several = ", or pass --target multilabel if each class has a column of 0 and 1" if len(flags) > 1 else ""
    return f"{head.name} has no column of labels. {head.listing()} Name one with --label-column{several}"


def names_partners(reading: Reading, head: Head) -> bool:
    return any(head.place(name, "--mask") is not None for name in reading.partner_columns)


def may_hide_labels(reading: Reading, head: Head, columns: Columns) -> bool:
    """Say whether labels are wanted and were not found, though the table has columns that nothing uses."""
    asked = reading.asked
    has_other_use = asked.labels or asked.kept or asked.boxes or head.is_ours or names_partners(reading, head)
    return asked.wants_labels and not columns.labels and not has_other_use and bool(head.others(columns.places))


def _number_rows(reading: Reading, every: Sequence[Facts]) -> None:
    """Match the rows to samples that have only row numbers. They go in order, unless a column holds the numbers."""
    ids = sorted(reading.table.matcher.paths, key=int)
    names = [name for facts in every for name in facts.names or ()]
    if set(names) == set(ids) or (reading.heads[0].is_ours and set(names) < set(ids)):
        return
    check_count(len(names), len(ids), every[0].origin)
    remaining = iter(ids)
    for facts in every:
        facts.names = [next(remaining) for _ in facts.names or ()]
