"""Joining tables and file names to the samples of any source, for their labels, splits and groups."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, lru_cache
from itertools import starmap
from typing import NamedTuple

from shrinkpack.errors import DataError, Skip, counted, some
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import Inventory, Sample, base_name, nfc, stem
from shrinkpack.labels.cells import ListCell, column_key, tidy
from shrinkpack.labels.columns import is_amount
from shrinkpack.labels.names import read_names
from shrinkpack.labels.tables import Row, Rows, read_labels
from shrinkpack.labels.targets import Targets, check_count, read_targets
from shrinkpack.options import Options
from shrinkpack.options.values import SPLIT_NAMES

_NO_ROW = "no row in the table"


class Table(NamedTuple):
    name: str
    folder: str  # of a metadata file inside SRC, with its slash: its paths are relative to that
    rows: Rows


def read_table(data: bytes, name: str, options: Options, *, need_file: bool = True, need_label: bool) -> Rows:
    return read_labels(
        data,
        name,
        file_column=options.file_column,
        label_columns=options.label_column,
        split_column=options.split_column,
        group_column=options.group_by,
        kept_columns=options.column or (),
        need_file=need_file,
        need_label=need_label,
        multi_hot=options.target == "multilabel" and not options.label_from,
    )


def gives_labels(tables: Sequence[Table], options: Options) -> bool:
    """Whether the tables or the names give the labels, in place of the source's own."""
    in_tables = any(row.labels for table in tables for row in table.rows[:1])
    return options.target != "none" and (in_tables or bool(options.label_from))


def gives_splits(tables: Sequence[Table]) -> bool:
    return any(row.split is not None for table in tables for row in table.rows[:1])


def join_labels(
    inventory: Inventory,
    own: Targets,
    tables: Sequence[Table],
    options: Options,
    *,
    root: str = "",
) -> Targets:
    """Give the samples what the tables and their names say. Returns what their cells then mean.

    `own` is what the source's own cells mean. `root` is the name of SRC.
    """
    tables = [_in_order_of(tables[0], table) for table in tables] if options.target != "none" else tables
    if tables and inventory.is_numbered:
        _join_in_order(inventory, tables[0]._replace(rows=Rows(row for table in tables for row in table.rows)), options)
    elif tables:
        _join_by_name(inventory, tables, root, options)
    if gives_splits(tables):
        _review_splits(inventory, tables[0].name)
    read_names(inventory, options)
    if tables and not options.label_column and len(names := tables[0].rows.label_names) > 1:
        options = replace(options, label_column=names)
    if not gives_labels(tables, options):
        return own
    # A test set often comes with its labels withheld. But among several labels, a blank means none of them.
    labelled = {"train", *(sample.split for sample in inventory.samples if any(sample.cells))}
    splits = {sample.split for sample in inventory.samples}
    inventory.unlabelled = splits - labelled if options.target != "multilabel" and splits & labelled else set()
    return read_targets(inventory, options)


def _in_order_of(first: Table, table: Table) -> Table:
    """Tables with a column for each class must have the same, in any order."""
    names, own = first.rows.label_names, table.rows.label_names
    if own == names or not own or max(len(own), len(names)) == 1:
        return table
    if odd := sorted(set(names) ^ set(own)):
        raise DataError(f"{first.name} and {table.name} differ in the columns {some(odd)}. Give both the same.")
    places = [own.index(name) for name in names]
    return table._replace(rows=Rows(row._replace(labels=tuple(row.labels[at] for at in places)) for row in table.rows))


def _join_in_order(inventory: Inventory, table: Table, options: Options) -> None:
    """Where ids are row numbers, a table's rows go with them in order, or by a file column that holds the numbers."""
    ids = sorted([sample.id for sample in inventory.samples] + [skip.path for skip in inventory.skipped], key=int)
    check_count(len(table.rows), len(ids), table.name)
    rows = {row.file: row for row in table.rows}
    if rows.keys() != set(ids):
        rows = dict(zip(ids, table.rows, strict=True))
    inventory.skip({s.id: fault for s in inventory.samples if (fault := _take_row(s, rows[s.id], options))})


def _join_by_name(inventory: Inventory, tables: Sequence[Table], root: str, options: Options) -> None:
    # A table from outside a shrunk tree knows its files by the names that they had before.
    by_id = {(options.labels and sample.origin) or sample.id: sample for sample in inventory.samples}
    through_root = any(f"/{root}/" in "/" + row.file.replace("\\", "/") for table in tables for row in table.rows)
    matcher = Matcher([*by_id, *inventory.left_out], root if through_root else None)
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
                inventory.add_missing([Skip(row.file or where, f"{where} names no file that is in the source")])
            elif (first := rows.setdefault(found[0], row)) is not row and first[2:] != row[2:]:
                if joined := _join_rows(first, row, options):
                    rows[found[0]] = joined
                else:
                    faults[found[0]] = f"lines {first.line} and {row.line} of {table.name} give it different labels"

    if unlisted := [path for path in by_id if path not in rows]:
        if len(unlisted) == len(by_id):
            example = next((row.file for table in tables for row in table.rows), "")
            raise DataError(
                f"{tables[0].name}: no row names an image of the source. The table has '{example}', and the source "
                f"has '{unlisted[0]}'. Name the right column with --file-column."
            )
        inventory.ignored[_NO_ROW] += len(unlisted)
        names = some(table.name for table in tables)
        have = "has" if len(unlisted) == 1 else "have"
        message = f"{counted(len(unlisted), 'image')} {have} no row in {names}. Left out: {some(unlisted)}."
        inventory.warn("no_row", unlisted, message)
    kept = []
    for path, sample in by_id.items():
        if path in rows:
            if fault := faults.get(path) or _take_row(sample, rows[path], options):
                inventory.skipped.append(Skip(sample.id, fault))
            else:
                kept.append(sample)
    inventory.samples = kept


def _join_rows(first: Row, row: Row, options: Options) -> Row | None:
    """A table may have a row for each of a file's labels, or for each of its captions."""
    pairs = list(zip(first.columns, row.columns, strict=True))
    if (first.split, first.group) != (row.split, row.group) or any(a != b and is_amount(b) for a, b in pairs):
        return None
    first = first._replace(columns=tuple(starmap(_join_cells, pairs)))
    if first.labels == row.labels:
        return first
    is_one_each = options.target == "multilabel" and len(row.labels) == 1
    return first._replace(labels=(f"{first.labels[0]}\n{row.labels[0]}",)) if is_one_each else None


def _join_cells(first: str, second: str) -> str:
    if isinstance(first, ListCell) and isinstance(second, ListCell):
        return first if first == second else ListCell(f"{first}|{second}", first.items + second.items)
    return first if second in first.split("\n") else f"{first}\n{second}"


def _take_row(sample: Sample, row: Row, options: Options) -> str | None:
    """Copy a row's cells to a sample, or say why that cannot be done."""
    if row.split == "" or (options.group_by and not row.group):
        return f"its {'split' if row.split == '' else 'group'} is blank on line {row.line} of the table"
    if row.labels and not options.label_from:
        sample.cells = row.labels
    if row.split is not None:
        sample.split = split_name(row.split)
    if row.group is not None:
        sample.group = row.group
    if options.column:
        sample.columns = {**sample.columns, **dict(zip(options.column, row.columns, strict=True))}
    return None


@lru_cache(256)
def split_name(cell: str) -> str:
    """The usual splits are known in any letter case or width, and with stray punctuation."""
    return SPLIT_NAMES.get(column_key(cell), nfc(cell.lower()))


def _review_splits(inventory: Inventory, name: str) -> None:
    counts = Counter(sample.split for sample in inventory.samples)
    own = [split for split in counts if split not in SPLIT_NAMES]
    known = {*SPLIT_NAMES, *(split for split in own if counts[split] > 10 * min(counts.values()))}
    slips = [s for s in own[:100] if not s[-1].isdigit() and get_close_matches(s, known - {s}, 1, 0.74)]
    if slips or (own and "train" not in counts):
        cause = f"{some(map(repr, slips))} may be misspelt" if slips else "none is called train"
        message = f"{name} gives the splits {some(map(repr, counts), 8)}, and {cause}. Correct the table's cells."
        inventory.warn("odd_splits", (), message)


def _agrees(sample: Sample, row: Row) -> bool:
    """Whether a row's split is that of the sample's folder, which tells apart train/1.png and test/1.png."""
    folder = SPLIT_NAMES.get(sample.id.partition("/")[0].lower())
    return folder is not None and folder == SPLIT_NAMES.get((row.split or "").lower())


class Matcher:
    """Tries the exact path first, then ever looser spellings, and stops at the first that fits anything."""

    def __init__(self, paths: Iterable[str], root: str | None) -> None:
        """`root` is the name of SRC if the table's paths lead through it. Others then match nothing."""
        self._root = root
        self._paths = list(paths)
        self._index = cache(self._build)

    def find(self, name: str, folder: str = "") -> list[str]:
        """One path, or none, or the several that `name` could mean. `folder` holds the table."""
        if exact := self._index(nfc).get(nfc(folder + name)):
            return exact
        name = "/".join(part for part in nfc(name).replace("\\", "/").split("/") if part not in ("", "."))
        name = re.sub(r"(?<=\w)#\d$", "", name)  # Flickr8k numbers the captions of a file
        for fold in (nfc, _folded):
            bare = stem(name) if is_image_name(name) else name
            for key, wanted in ((fold, name), (_stem_of(fold), bare)):
                if found := self._by_ending(key, fold(wanted), fold(folder)):
                    return found
        return []

    def _by_ending(self, key: Callable[[str], str], wanted: str, folder: str) -> list[str]:
        """The files whose path ends as `wanted` does, be it the shorter or the longer of the two."""
        if exact := self._index(key).get(folder + wanted):
            return exact
        parts = wanted.split("/")
        for start in range(1, len(parts)):  # the table names folders above SRC
            is_ours = self._root is None or _folded(parts[start - 1]) == _folded(self._root)
            if is_ours and (found := self._index(key).get(folder + "/".join(parts[start:]))):
                return found
        namesakes = self._index(_name_of(key)).get(parts[-1], [])
        return [path for path in namesakes if key(path).startswith(folder) and key(path).endswith(f"/{wanted}")]

    def _build(self, key: Callable[[str], str]) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self._paths:
            index[key(path)].append(path)
        return dict(index)


def _folded(path: str) -> str:
    return tidy(nfc(path)).casefold()


@cache
def _stem_of(key: Callable[[str], str]) -> Callable[[str], str]:
    return lambda path: stem(key(path))


@cache
def _name_of(key: Callable[[str], str]) -> Callable[[str], str]:
    return lambda path: base_name(key(path))
