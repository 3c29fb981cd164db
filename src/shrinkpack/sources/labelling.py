"""Labels, splits and groups from tables and from file names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from shrinkpack.errors import DataError, Skip, some
from shrinkpack.options import Options
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.matching import Matcher
from shrinkpack.sources.model import Inventory, Sample, base_name, nfc
from shrinkpack.sources.tables import Row, read_labels

NO_ROW = "no row in the table"


class Table(NamedTuple):
    name: str
    folder: str  # of a metadata file inside SRC, with its slash: its paths are relative to that
    rows: list[Row]


def read_table(data: bytes, name: str, options: Options, *, need_file: bool = True, need_label: bool) -> list[Row]:
    return read_labels(
        data,
        name,
        file_column=options.file_column,
        label_columns=options.label_column,
        split_column=options.split_column,
        group_column=options.group_by,
        need_file=need_file,
        need_label=need_label,
    )


def join_tables(
    inventory: Inventory, tables: Sequence[Table], left_out: Sequence[str], root: str, options: Options
) -> None:
    """Give each sample its row's cells. Rows for the paths in `left_out` are no error. `root` is the name of SRC."""
    # A table from outside a shrunk tree knows its files by the names that they had before.
    by_id = {(options.labels and sample.origin) or sample.id: sample for sample in inventory.samples}
    through_root = any(f"/{root}/" in "/" + row.file.replace("\\", "/") for table in tables for row in table.rows)
    matcher = Matcher([*by_id, *left_out], root if through_root else None)
    rows: dict[str, Row] = {}
    faults: dict[str, str] = {}
    for table in tables:
        for row in table.rows:
            where = f"line {row.line} of {table.name}"
            found = matcher.find(row.file, table.folder) if row.file else []
            if len(found) > 1:
                found = [path for path in found if path in by_id and _agrees(by_id[path], row)] or found
            if len(found) > 1 and any(path in by_id for path in found):
                raise DataError(f"{where}: '{row.file}' could mean {some(found)}. Give its whole path in the table.")
            if not found:
                inventory.skipped.append(Skip(row.file or where, f"{where} names no file that is in the source"))
            elif (first := rows.setdefault(found[0], row)) is not row and first[2:] != row[2:]:
                if options.target == "multilabel" and len(row.labels) == 1 and first[3:] == row[3:]:
                    rows[found[0]] = first._replace(labels=(f"{first.labels[0]}\n{row.labels[0]}",))
                else:
                    faults[found[0]] = f"lines {first.line} and {row.line} of {table.name} give it different labels"

    if unlisted := [path for path in by_id if path not in rows]:
        if len(unlisted) == len(by_id):
            example = next((row.file for table in tables for row in table.rows), "")
            raise DataError(
                f"{tables[0].name}: no row names an image of the source. The table has '{example}', and the source "
                f"has '{unlisted[0]}'. Name the right column with --file-column."
            )
        inventory.ignored[NO_ROW] += len(unlisted)
        message = f"{len(unlisted):,} images have no row in {tables[0].name} and are left out: {some(unlisted)}."
        inventory.warn("no_row", unlisted, message)
    kept = []
    for path, sample in by_id.items():
        if path in rows:
            if fault := faults.get(path) or take_row(sample, rows[path], options):
                inventory.skipped.append(Skip(sample.id, fault))
            else:
                kept.append(sample)
    inventory.samples = kept


def take_row(sample: Sample, row: Row, options: Options) -> str | None:
    """Copy a row's cells to a sample, or say why that cannot be done."""
    if row.split == "" or (options.group_by and not row.group):
        return f"its {'split' if row.split == '' else 'group'} is blank on line {row.line} of the table"
    if row.labels:
        sample.label = row.labels
    if row.split is not None:
        sample.split = SPLIT_NAMES.get(row.split.lower(), nfc(row.split.lower()))
    sample.group = row.group
    return None


def read_names(inventory: Inventory, options: Options) -> None:
    """Apply --label-from and --group-from."""
    for flag, expression in (("--label-from", options.label_from), ("--group-from", options.group_from)):
        if expression is None:
            continue
        pattern = re.compile(nfc(expression))
        kept = []
        for sample in inventory.samples:
            path = nfc(sample.origin or sample.id)
            # The name alone comes first, so that "^" means its start. With a slash, the expression is about the path.
            texts = (path, base_name(path)) if "/" in expression.replace("[^/]", "") else (base_name(path), path)
            match = pattern.search(texts[0]) or pattern.search(texts[1])
            found = match and (next(filter(None, match.groups()), None) if pattern.groups else match[0])
            if not found:
                inventory.skipped.append(Skip(sample.id, f"its name does not match {flag}"))
                continue
            if flag == "--label-from":
                sample.label = (found,)
            else:
                sample.group = found
            kept.append(sample)
        inventory.samples = kept


def _agrees(sample: Sample, row: Row) -> bool:
    """Whether a row's split is that of the sample's folder, which tells apart train/1.png and test/1.png."""
    folder = SPLIT_NAMES.get(sample.id.partition("/")[0].lower())
    return folder is not None and folder == SPLIT_NAMES.get((row.split or "").lower())
