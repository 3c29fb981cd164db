"""This module points out files of a tree that are not read, but may hold its images, its labels or its splits."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from shrinkpack.errors import DataError, UsageError, some
from shrinkpack.inventory import Inventory, base_name
from shrinkpack.labels.columns import LABEL_COLUMNS, Asked, Columns, find_columns
from shrinkpack.labels.facts import OWN_TABLE
from shrinkpack.labels.matcher import FolderMatch, Matcher
from shrinkpack.labels.split_names import split_in, split_name, split_of_list
from shrinkpack.labels.tables import Table, open_table
from shrinkpack.options import Options
from shrinkpack.options.paths import SPLIT_MARK, table_paths
from shrinkpack.sources.listing import PARQUET, TAR, Listing, Tree, is_metadata
from shrinkpack.sources.sidecars import key_of

_TABLE = re.compile(r"(?i).*\.(csv|tsv|txt|jsonl?|xlsx|parquet|mat|cls)(\.gz)?")
_HELD_OUT = ("val", "test")
_SMALL = 1 << 16  # The padding of a tar, or a table of notes, may take this many bytes.
_MOST_TABLES, _MOST_BYTES = 5, 16 << 20  # These limit the tables that are looked into.


class _Unread(NamedTuple):
    path: str
    named: int  # It names this many of the samples.
    has_splits: bool  # A column holds some of its rows out.
    says_more: bool  # It has further columns, and none of them merely repeats the samples' labels.


def review_unread_files(
    inventory: Inventory, tree: Tree, listing: Listing, options: Options, *, by_folders: bool
) -> None:
    """Raise the findings. `by_folders` says that the labels come from the folders."""
    records = {path: file.size for path, file in listing.others.items() if PARQUET.search(path) or TAR.search(path)}
    are_larger = records and sum(records.values()) > 2 * sum(file.size for file in listing.images) + _SMALL
    if are_larger or (len(set(map(split_in, records)) - {None}) > 1 and inventory.target == "none"):
        message = f"The loose images are packed, and not {some(records, 3)}. If those hold the data, name them as SRC."
        inventory.warn("unused_records", list(records), message)

    count, classes = len(inventory.samples), inventory.classes
    lacks_splits = options.layout != "flat" and "split" not in inventory.beyond_folders
    lacks_splits = lacks_splits and all(sample.split == "train" for sample in inventory.samples)
    may_lack_labels = options.labels is None and options.classes is None and options.layout == "auto"
    # Folders such as part_1 and part_2, or a lone one, may only be where the files are kept.
    are_parts = may_lack_labels and by_folders and len({re.sub(r"\d+", "", name) for name in classes}) == 1
    is_bare = inventory.target == "none" != options.target and len(inventory.kinds) == 1 and options.labels is None
    if not (lacks_splits or are_parts or is_bare):
        return
    tables = _tables(listing)
    opened = _open(tables, tree, listing, options)
    wanted = ((t, c) for t, c in opened if are_parts or is_bare or c.split is not None or _is_held_out(t.name))
    unread = [each for table, columns in wanted for each in _compare(table, columns, inventory, listing)]
    if lacks_splits:
        # A list of all the images is that of a lone test set.
        lists = [each.path for each in unread if _is_held_out(each.path) and each.named < count]
        _doubt_splits(inventory, lists, [each.path for each in unread if each.has_splits], listing)
    of_most = [each.path for each in unread if 2 * each.named > count and each.says_more]
    # Beside folders that are mere numbers, even a table that is not understood may have the labels.
    unknown = sorted(set(tables) - {each.path for each in unread}) if all(map(str.isdecimal, classes)) else []
    if are_parts and (found := of_most or unknown):
        cause = f"The classes are the folders {some(classes, 3)}, and {found[0]} is not read."
        advice = "If that has the labels, pass it as --labels. Otherwise pass --layout classes, or --target none."
        inventory.warn("numbered_classes", (), f"{cause} {advice} {OWN_TABLE}")
    elif are_parts and len(classes) == 1 and (other := next(filter(_is_data, listing.others), None)):
        message = f"The only class is the folder {classes[0]}, and files such as {other} are not read."
        inventory.warn("no_labels", (), f"{message} For no labels, pass --target none. {OWN_TABLE}")
    if not is_bare or options.column or options.group_by or options.split_column:
        return
    if of_most:
        message = f"{of_most[0]} is not read, so there are no labels. Pass it as --labels, or pass --target none."
        inventory.warn("no_labels", (), message)
    elif 2 * len(tables) > count > 1:
        advice = "Name the labels, as in --label-column cls, keep captions, as in --column txt, or pass --target none."
        inventory.warn("no_labels", (), f"Files such as {tables[0]} are not read, so there are no labels. {advice}")


def held_out_lists(listing: Listing) -> list[str]:
    """Return the files that are named as lists of held-out images are."""
    return _likeliest(list(filter(_is_held_out, _tables(listing))), listing)


def _tables(listing: Listing) -> list[str]:
    return sorted(path for path in listing.others if _TABLE.fullmatch(path) and _is_data(path))


def _is_data(path: str) -> bool:
    return not base_name(path).lower().startswith(("readme", "licence", "license", "."))


def _is_held_out(path: str) -> bool:
    return split_of_list(base_name(path)) in _HELD_OUT


def _likeliest(tables: Sequence[str], listing: Listing) -> list[str]:
    """Return a few tables, the lists of held-out images first. One with an image's name is only about that image."""
    keys = set(map(_key, tables))
    of_images = keys.intersection(_key(file.path) for file in listing.images) if keys else ()
    own = (path for path in tables if _key(path) not in of_images)
    small = (path for path in own if listing.others[path].size < _MOST_BYTES)
    return sorted(small, key=lambda path: (not _is_held_out(path), len(base_name(path)), path))[:_MOST_TABLES]


def _key(path: str) -> str:
    return key_of(base_name(path))[0]


def _open(tables: Sequence[str], tree: Tree, listing: Listing, options: Options) -> Iterator[tuple[Table, Columns]]:
    """Yield the likeliest of the tables that no option names, if they have a column of files."""
    named = (*table_paths(options.labels), *table_paths(options.boxes), options.relabel, options.classes)
    given, asked = {os.path.basename(path) for path in named if isinstance(path, str)}, Asked(wants_labels=False)
    for path in _likeliest(
        [each for each in tables if base_name(each) not in given and not is_metadata(each)], listing
    ):
        with suppress(DataError, UsageError):  # It may be about anything.
            table = open_table(tree.read(path) or b"", path, asked, options.encoding or "utf-8")
            if not table.is_ours and (columns := find_columns(table, asked)).file is not None:
                yield table, columns


def _compare(table: Table, columns: Columns, inventory: Inventory, listing: Listing) -> Iterator[_Unread]:
    """Yield what a table says of the samples, unless it names none."""
    others = table.others(columns.places)
    of_labels = table.usual(LABEL_COLUMNS) or others[:1]
    try:
        _, cells = table.cells([*columns.places, *of_labels])
    except DataError:
        return
    rows = {name: row for row, name in enumerate(cells[columns.file or 0])}
    # A matcher over a large tree is costly, so it gets only the files that share a name with some row.
    keys = {_key(name.replace("\\", "/").rstrip("/")) for name in rows}
    paths = (*listing.paths(), *inventory.left_out)
    matcher = Matcher([path for path in paths if _key(path) in keys or not keys.isdisjoint(path.split("/"))])
    found = {
        matcher.paths[at]: row
        for row, match in zip(rows.values(), matcher.match(list(rows)), strict=True)
        for at in (match.places if isinstance(match, FolderMatch) else [match])
        if isinstance(at, int)
    }
    if not (named := [(sample.label, found[sample.id]) for sample in inventory.samples if sample.id in found]):
        return
    pairings = ({(label, cells[at][row]) for label, row in named} for at in of_labels)
    repeats = any(len(pairs) == len(dict(pairs)) == len({cell for _, cell in pairs}) < len(named) for pairs in pairings)
    splits = set() if columns.split is None else set(map(split_name, cells[columns.split]))
    yield _Unread(
        table.name, len(named), len(splits) > 1 and not splits.isdisjoint(_HELD_OUT), bool(others) and not repeats
    )


def _doubt_splits(inventory: Inventory, lists: Sequence[str], tables: Sequence[str], listing: Listing) -> None:
    if not (found := lists or tables):
        return
    advice = "Pass the list of each split to --labels" if lists else "Pass it as --labels"
    folder, name = posixpath.split(found[0])
    template = posixpath.join(folder, re.sub(r"(?i)valid(ation)?|val|test(ing)?", SPLIT_MARK, name, count=1))
    if lists and any(template.replace(SPLIT_MARK, word) in listing.others for word in ("train", "trainval", "Train")):
        advice += f", or all at once with --labels {shlex.quote(template)}"
    message = f"{found[0]} is not read, so the images that it holds out would go to train."
    inventory.warn("hidden_split", found, f"{message} {advice}. {OWN_TABLE}")
