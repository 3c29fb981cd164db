"""This module reads the tables that a tree has under their usual names, such as metadata.csv."""

from collections.abc import Iterator
from dataclasses import replace

from shrinkpack.errors import DataError
from shrinkpack.labels.columns import LABEL_COLUMNS, find_columns
from shrinkpack.labels.facts import SPLIT, Facts, Rank
from shrinkpack.sources.listing import SHRINK_INDEX
from shrinkpack.sources.readers.reading import Reading
from shrinkpack.sources.readers.rows import table_facts
from shrinkpack.sources.readers.tables import label_request, may_hide_labels, names_partners, no_files_error


def read_metadata(reading: Reading) -> Iterator[Facts]:
    assert reading.listing
    asked, is_shrunk = reading.still_asked(), SHRINK_INDEX in reading.listing.others
    if reading.options.labels is not None:
        yield from () if is_shrunk else _fill_in(reading)
        return
    for each in reading.side.metadata_tables(asked):
        head = each.table
        columns = find_columns(head, asked, has_files=None)
        reading.heads.append(head)
        if columns.file is None and columns.named:
            raise no_files_error(head)
        gives_more = columns.named or columns.split is not None or names_partners(reading, head)
        has_labels = columns.labels or head.usual(LABEL_COLUMNS, [columns.file])  # They need not be wanted.
        if is_used := columns.file is not None and (has_labels or gives_more) and not head.is_empty:
            yield table_facts(reading, each, columns, Rank.DECLARED)
        hides_labels = may_hide_labels(reading, head, columns)
        if hides_labels and columns.named == {asked.file} and not is_shrunk:
            reading.label_request = label_request(head)
        elif hides_labels or not is_used:
            advice = "To use it, name its columns with --file-column and --label-column, or pass --target multilabel."
            message = f"{head.name} has no usual file or label column. {head.listing()} {advice}"
            # Without it, the folders may give other labels, and its held-out rows would go to train.
            has_folders = len({sample.id.rpartition("/")[0] for sample in reading.inventory.samples}) > 1
            is_doubtful = has_folders or (columns.file is None and columns.split is not None)
            reading.inventory.warn("unused_table" if is_doubtful else "no_labels", [each.origin], message)


def _fill_in(reading: Reading) -> Iterator[Facts]:
    """Yield only the splits, the labels and the named columns that the tables of --labels lack."""
    asked, lacks_splits = replace(reading.still_asked(), file=None), not reading.table.giving(SPLIT)
    try:
        tables = reading.side.metadata_tables(asked) if lacks_splits or asked.wants_labels else []
    except DataError as error:  # A table of one's own must get round a broken one.
        if lacks_splits:
            reading.inventory.warn("unused_table", (), f"{error} Until then, any splits in it are not used.")
        return
    for each in tables:
        columns = find_columns(each.table, asked, has_files=None)
        columns = columns if lacks_splits else columns._replace(split=None)
        if columns.file is not None and len(columns.places) > 1 and not each.table.is_empty:
            yield replace(table_facts(reading, each, columns, Rank.DECLARED), is_complete=False)
