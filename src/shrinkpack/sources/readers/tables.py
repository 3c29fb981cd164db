"""Facts from tables and lists: those of --labels, and the metadata files of a tree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from shrinkpack.errors import DataError, UsageError
from shrinkpack.labels.cells import column_key, unescape, without_guard
from shrinkpack.labels.columns import LABEL_COLUMNS, Asked, Columns, find_columns
from shrinkpack.labels.facts import BOXES, FOLDERS, GROUP, KEPT, LABEL, OWN_TABLE, SPLIT, SUSPECT, Facts, Fault, Rank
from shrinkpack.labels.split_names import split_name
from shrinkpack.labels.targets import check_count
from shrinkpack.sources.listing import SHRINK_INDEX
from shrinkpack.sources.readers.reading import Reading
from shrinkpack.sources.side_files import SideTable


def read_tables(reading: Reading) -> Iterator[Facts]:
    tables = reading.side.tables(reading.options.labels, reading.asked)
    found = [(each, columns_of(reading, each, reading.asked)) for each in tables]
    if found and not any(columns.labels for _, columns in found):
        _request_labels(reading, *found[0])
    for each, columns in found if len(found) > 1 else ():
        if (
            len(columns.places) == 1
            and not (each.split or _names_partners(reading, each))
            and each.table.others(columns.places)
        ):
            raise UsageError(
                f"Nothing in {each.table.name} would be used. {each.table.listing()} Name one with an option such as "
                "--label-column or --split-column. Splits must be called train, val and test to be known as those."
            )
    every = [table_facts(reading, each, columns, Rank.OPTION) for each, columns in found]
    if reading.inventory.is_numbered:
        _number_rows(reading, every)
    yield from every


def read_metadata(reading: Reading) -> Iterator[Facts]:
    if not reading.listing:
        return
    if reading.options.labels is not None:
        yield from () if SHRINK_INDEX in reading.listing.others else _fill_in_from_metadata(reading)
        return
    asked = reading.still_asked
    for each in reading.side.metadata_tables(asked):
        columns = find_columns(each.table, asked, has_files=None)
        reading.heads.append(each.table)
        if columns.file is None and columns.named:
            raise _no_files(each)
        gives_more = columns.named or columns.split is not None or _names_partners(reading, each)
        has_labels = columns.labels or each.table.usual(LABEL_COLUMNS, [columns.file])  # be they wanted or not
        if is_used := columns.file is not None and (has_labels or gives_more) and not each.table.is_empty:
            yield replace(table_facts(reading, each, columns, Rank.DECLARED), is_complete=True)
        if columns.named == {asked.file} and not columns.labels and SHRINK_INDEX not in reading.listing.others:
            _request_labels(reading, each, columns, may_lack=True)
        elif not is_used or (not columns.labels and _may_hide_labels(reading, each, columns)):
            advice = "To use it, name its columns with --file-column and --label-column, or pass --target multilabel."
            message = f"{each.table.name} has no usual file or label column. {each.table.listing()} {advice}"
            # Without it, the folders may give other labels, and its held-out rows would go to train.
            has_folders = len({sample.id.rpartition("/")[0] for sample in reading.inventory.samples}) > 1
            is_doubtful = has_folders or (columns.file is None and columns.split is not None)
            reading.inventory.warn("unused_table" if is_doubtful else "no_labels", [each.origin], message)


def _fill_in_from_metadata(reading: Reading) -> Iterator[Facts]:
    """Beside --labels, it gives only the splits, the labels and the named columns that those lack."""
    asked, lacks_splits = reading.still_asked, not reading.table.giving(SPLIT)
    asked = replace(asked, file=None, kept=tuple(name for name in asked.kept if name not in reading.answered))
    group, boxes = (None if name in reading.answered else name for name in (asked.group, asked.boxes))
    asked = replace(asked, group=group, boxes=boxes)
    try:
        tables = reading.side.metadata_tables(asked) if lacks_splits or asked.wants_labels else []
    except DataError as error:  # a table of one's own must get round a broken one
        if lacks_splits:
            reading.inventory.warn("unused_table", (), f"{error} Until then, any splits in it are not used.")
        return
    for each in tables:
        columns = find_columns(each.table, asked, has_files=None)
        columns = columns if lacks_splits else columns._replace(split=None)
        if columns.file is not None and len(columns.places) > 1 and not each.table.is_empty:
            yield replace(table_facts(reading, each, columns, Rank.DECLARED), is_complete=False)


def columns_of(reading: Reading, each: SideTable, asked: Asked) -> Columns:
    """Find the columns of a table that an option names, which must say what files it is about."""
    in_order = reading.inventory.is_numbered
    reading.heads.append(each.table)
    if each.table.is_empty:
        raise DataError(f"{each.table.name}: the table has no rows. Give one row for each image.")

    def is_file(cell: str) -> bool:
        return reading.table.matcher.find(cell) is not None

    columns = find_columns(each.table, asked, has_files=None if in_order else True, is_file=is_file)
    if columns.file is None and not in_order:
        raise _no_files(each)
    return columns


def _no_files(each: SideTable) -> UsageError:
    head = each.table
    advice = f"If one has them, name it with --file-column. {OWN_TABLE}"
    return UsageError(f"{head.name} has no column of file names. {head.listing()} {advice}")


def _names_partners(reading: Reading, each: SideTable) -> bool:
    return any(each.table.place(name, "--mask") is not None for name in reading.partner_columns)


def _may_hide_labels(reading: Reading, each: SideTable, columns: Columns) -> bool:
    """Say whether labels are wanted, and the table has columns that nothing uses."""
    asked, head = reading.asked, each.table
    has_other_use = asked.labels or asked.kept or asked.boxes or _names_partners(reading, each)
    return asked.wants_labels and not head.is_ours and not has_other_use and bool(head.others(columns.places))


def _request_labels(reading: Reading, each: SideTable, columns: Columns, *, may_lack: bool = False) -> None:
    if _may_hide_labels(reading, each, columns):
        request = f"{each.table.name} has no column of labels. {each.table.listing()} Name one with --label-column"
        if not (may_lack or each.split or columns.split is not None or columns.group is not None):
            raise UsageError(f"{request}. {OWN_TABLE}")
        reading.label_request = request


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
    for at in (at for at in (columns.file, *columns.labels, columns.split, columns.group) if at is not None):
        cells[at] = [cell and (unescape(cell) if table.is_ours else without_guard(cell)) for cell in cells[at]]
    names = [""] * len(lines) if columns.file is None else cells[columns.file]
    facts = Facts(each.origin, rank, names=names, lines=lines, folder=each.folder, is_complete=not box_places)
    facts.values = column_facts(facts, cells, columns, may_lack_group=table.is_ours)
    facts.label_names = tuple(table.header[at] if table.header else str(n) for n, at in enumerate(columns.labels))
    if table.is_ours:
        facts.restates_folders = FOLDERS in table.first_cells[table.keys.index("labelfrom")]
    if each.split and columns.split is None:
        facts.values[SPLIT] = [each.split] * len(lines)
    if box_places:
        from shrinkpack.labels.boxes.objects import boxes_of_rows  # which brings numpy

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
        distinct: dict[tuple[str, ...], tuple[str, ...]] = {}  # so that a million rows share a few
        values[LABEL] = [distinct.setdefault(row, row) for row in zip(*map(cells.get, columns.labels), strict=True)]  # type: ignore[arg-type]
    if columns.split is not None:
        values[SPLIT] = [split_name(c) if c else blank("split", row) for row, c in enumerate(cells[columns.split])]
    if columns.group is not None:
        groups = enumerate(cells[columns.group])
        values[GROUP] = [cell if cell or may_lack_group else blank("group", row) for row, cell in groups]
    return values


def _without_blanks(lines: Sequence[int], cells: dict[int, list[str]], columns: Columns) -> tuple[list[int], Columns]:
    """In the table of `scan --table`, a row with only a file is left out, and a blank column says nothing."""
    said = [cells[at] for at in (*columns.labels, columns.split) if at is not None]
    rows = [row for row in range(len(lines)) if any(column[row] for column in said)] or range(len(lines))
    for at, column in cells.items():
        cells[at] = [column[row] for row in rows]
    labels = columns.labels if any(any(cells[at]) for at in columns.labels) else ()
    group = columns.group if columns.group is not None and any(cells[columns.group]) else None
    return [lines[row] for row in rows], columns._replace(labels=labels, group=group)


def _number_rows(reading: Reading, every: Sequence[Facts]) -> None:
    """Where ids are row numbers, the rows go with them in order, unless a column of files holds the numbers."""
    ids = sorted(reading.table.matcher.paths, key=int) if every else []
    names = [name for facts in every for name in facts.names or ()]
    if not every or set(names) == set(ids) or (reading.heads[0].is_ours and set(names) < set(ids)):
        return
    check_count(len(names), len(ids), every[0].origin)
    start = 0
    for facts in every:
        facts.names = ids[start : (start := start + len(facts.names or ()))]
