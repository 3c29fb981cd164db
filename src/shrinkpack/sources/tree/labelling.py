"""The labels, splits and columns of a tree: from its folders, its tables, its file names or the files beside them."""

import os
from collections.abc import Callable
from dataclasses import replace

from shrinkpack.errors import UsageError
from shrinkpack.inventory import Inventory
from shrinkpack.labels.cells import column_key
from shrinkpack.labels.joining import Table, gives_labels, gives_splits, join_labels, read_table
from shrinkpack.labels.records import asked_columns, take_records
from shrinkpack.labels.targets import Targets, assign_labels
from shrinkpack.options import Options, flag
from shrinkpack.sources.listing import SHRINK_INDEX, Listing, Tree, is_metadata
from shrinkpack.sources.side_files import SideFiles
from shrinkpack.sources.tree.layout import Folders, are_batches, class_folders, lone_folder, read_folders, split_folders
from shrinkpack.sources.tree.review import review_layout
from shrinkpack.sources.tree.side_columns import side_files, side_records

_TABLE_OPTIONS = ("file_column", "label_column", "split_column", "group_by", "column")


def label_tree(
    inventory: Inventory, tree: Tree, listing: Listing, side: SideFiles, options: Options, *, needs_table: bool
) -> None:
    """With `needs_table`, a table in the tree is used even if it has no labels."""
    names = _columns_beside(tree, side, options)
    records = side_records(inventory, tree, side_files(tree, names), names) if names else None
    beside, options = _divide(options, names)
    if options.labels is not None:
        tables = side.table(options, has_own_labels=True, may_lack_labels=bool(names or needs_table))
    else:
        tables = _own_tables(inventory, tree, options, is_needed=needs_table)
    from_records = bool(beside.label_column) and options.target != "none" and not options.label_from
    from_cells = gives_labels(tables, options) or from_records
    by_folders = options.target != "none" and not from_cells

    root = Folders.of(file.path for file in listing.images)
    base, root = lone_folder(root, has_partners=len(inventory.kinds) > 1, has_labels=not by_folders)
    folders = [folder[len(base) :] for folder in listing.folders if folder.startswith(base)]
    splits = split_folders(root, tree, options, strict=by_folders)
    classes = []
    if by_folders and not are_batches(root, listing, options):
        classes = class_folders(root, splits, folders, tree, options)
    read_folders(inventory.samples, base, splits, classed=bool(classes))
    only_names_files = options.file_column and not (
        options.group_by or options.split_column or SHRINK_INDEX in listing.others
    )
    if by_folders and (options.labels is not None or only_names_files) and not (options.column or names or needs_table):
        request = f"{tables[0].name} has no column of labels. {tables[0].rows.listing} Name one with --label-column"
        if not classes and len(inventory.kinds) == 1:
            raise UsageError(f"{request}, or pass --target none.")
        inventory.warn("folder_labels", (), f"{request}. Until then, any labels come from the folders.")

    own = Targets("class", classes, labels={(name,): name for name in classes}) if classes else Targets()
    if records:
        of_records = take_records(inventory, [records], beside, labels=from_records)
        own = of_records if from_records else own
    targets = join_labels(inventory, own, tables, options, root=os.path.basename(tree.root or tree.label))
    if not from_cells and options.target in ("multilabel", "numeric"):
        raise UsageError(f"--target {options.target} needs labels from --labels or --label-from.")
    assign_labels(inventory, side.with_classes(targets, options.classes))

    facts = {
        "label": from_cells,
        "split": gives_splits(tables) or beside.split_column,
        "group": options.group_by or beside.group_by or options.group_from,
    }
    inventory.beyond_folders = {fact for fact, is_given in facts.items() if is_given}
    labels = "class folders" if inventory.target == "class" else "no labels"
    if from_cells:
        origin = "file names" if options.label_from else "files beside the images" if from_records else tables[0].name
        labels = f"labels from {origin}"
    inventory.layout = f"split folders, {labels}" if splits else labels
    is_found_table = tables and options.labels is None and SHRINK_INDEX not in listing.others
    if is_found_table and from_cells and len(root.children) > len(splits) + 1:
        message = f"Labels come from {tables[0].name}, not from the folders. To use the folders, move that file away."
        inventory.warn("table_labels", [tables[0].name], message)
    review_layout(inventory, tree, listing, replace(options, column=(*(options.column or ()), *names)))


def _read_tables(tree: Tree, side: SideFiles, options: Options) -> list[Table]:
    """Those of --labels, or else the tree's own."""
    if options.labels is not None:
        return side.table(options, has_own_labels=True, may_lack_labels=True)
    return [_own_table(tree, path, options, need_file=False) for path in filter(is_metadata, tree.listing.others)]


def _table_columns(tree: Tree, side: SideFiles, options: Options) -> set[str]:
    tables = _read_tables(tree, side, _with_only(options, ()))
    return {column_key(name) for table in tables for name in table.rows.header}


def tables_with(tree: Tree, side: SideFiles, options: Options, column: str) -> list[Table]:
    """With that column alone. Empty if they lack it."""
    if column_key(column) not in _table_columns(tree, side, options):
        return []
    return _read_tables(tree, side, _with_only(options, (column,)))


def _with_only(options: Options, columns: tuple[str, ...]) -> Options:
    return replace(options, target="none", label_column=(), split_column=None, group_by=None, column=columns)


def _columns_beside(tree: Tree, side: SideFiles, options: Options) -> list[str]:
    """Those that the options name, that no table has, and that there may be files for."""
    if not side_files(tree, names := asked_columns(options)):
        return []
    in_tables = _table_columns(tree, side, options)
    return [name for name in names if column_key(name) not in in_tables and not name.isdecimal()]


def _divide(options: Options, names: list[str]) -> tuple[Options, Options]:
    """The options with only these columns named, and with only the others."""

    def naming(is_named: Callable[[str], bool]) -> Options:
        return replace(
            options,
            label_column=tuple(filter(is_named, options.label_column)),
            column=tuple(filter(is_named, options.column or ())) or None,
            split_column=options.split_column if is_named(options.split_column or "") else None,
            group_by=options.group_by if is_named(options.group_by or "") else None,
        )

    return replace(naming(names.__contains__), labels=None), naming(lambda name: name not in names)


def _own_table(tree: Tree, path: str, options: Options, *, need_file: bool) -> Table:
    rows = read_table(tree.read(path) or b"", f"{tree.label}/{path}", options, need_file=need_file, need_label=False)
    return Table(path, path[: path.rfind("/") + 1], rows)


def _own_tables(inventory: Inventory, tree: Tree, options: Options, *, is_needed: bool) -> list[Table]:
    asked = [flag(name) for name in _TABLE_OPTIONS if getattr(options, name)]
    tables = []
    for path in filter(is_metadata, tree.listing.others):
        name = f"{tree.label}/{path}"
        table = _own_table(tree, path, options, need_file=bool(asked))
        rows = table.rows
        if rows and rows[0].file and (asked or is_needed or rows[0].labels):
            tables.append(table)
        else:
            advice = "To use it, name its columns with --file-column and --label-column, or pass --target multilabel."
            inventory.warn("unused_table", [path], f"{name} has no usual file or label column. {rows.listing} {advice}")
    if asked and not tables:
        raise UsageError(
            f"{asked[0]} names a column, but there is no table, and no file of that ending beside the images. "
            "Give a table with --labels."
        )
    return tables
