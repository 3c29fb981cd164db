"""Where a tree's labels, splits and groups come from: its folders, a table or its file names."""

import os
import re

from shrinkpack.errors import UsageError, some
from shrinkpack.options import Options, flag
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.labelling import Table, join_tables, read_names, read_table
from shrinkpack.sources.layout import Folders, class_folders, lone_folder, read_folders, split_folders
from shrinkpack.sources.model import Inventory
from shrinkpack.sources.side_files import SideFiles
from shrinkpack.sources.targets import impose_classes, read_targets
from shrinkpack.sources.tree import SHRINK_INDEX, Listing, Tree, is_metadata
from shrinkpack.store.place import redact

_TABLE_OPTIONS = ("file_column", "label_column", "split_column", "group_by")


def label_tree(
    inventory: Inventory, tree: Tree, listing: Listing, left_out: list[str], side: SideFiles, options: Options
) -> None:
    """`left_out` are the images that are no samples, but may still have a row in a table."""
    tables = _given_table(side, options) if options.labels is not None else _own_tables(inventory, tree, options)
    first_rows = [table.rows[0] for table in tables if table.rows]
    from_cells = options.target != "none" and (any(row.labels for row in first_rows) or bool(options.label_from))
    by_folders = options.target != "none" and not from_cells

    root = Folders.of(file.path for file in listing.images)
    base, root = lone_folder(root, has_partners=len(inventory.kinds) > 1, has_labels=not by_folders)
    folders = [folder[len(base) :] for folder in listing.folders if folder.startswith(base)]
    splits = split_folders(root, tree, options, strict=by_folders)
    inventory.classes = class_folders(root, splits, folders, tree, options) if by_folders else []
    read_folders(inventory.samples, base, splits, classed=bool(inventory.classes))
    if by_folders and options.labels is not None:
        if not inventory.classes and len(inventory.kinds) == 1:
            _given_table(side, options, need_label=True)  # raises, and lists the columns
        message = f"{tables[0].name} has no usual label column, so labels come from the folders. See --label-column."
        inventory.warn("folder_labels", (), message)

    if tables:
        join_tables(inventory, tables, left_out, os.path.basename(tree.root or tree.label), options)
    read_names(inventory, options)
    if from_cells:
        read_targets(inventory, options)
    elif options.target in ("multilabel", "numeric"):
        raise UsageError(f"--target {options.target} needs labels from --labels or --label-from.")
    elif inventory.classes:
        inventory.target = "class"
    else:
        for sample in inventory.samples:
            sample.label = None
    if options.classes is not None:
        impose_classes(inventory, *side.classes(options.classes))

    facts = {
        "label": from_cells,
        "split": any(row.split is not None for row in first_rows),
        "group": options.group_by or options.group_from,
    }
    inventory.beyond_folders = {fact for fact, is_given in facts.items() if is_given}
    labels = "class folders" if inventory.target == "class" else "no labels"
    if from_cells:
        labels = f"labels from {'file names' if options.label_from else tables[0].name}"
    inventory.layout = f"split folders, {labels}" if splits else labels
    is_found_table = tables and options.labels is None and SHRINK_INDEX not in listing.others
    if is_found_table and from_cells and len(root.children) > len(splits) + 1:
        message = f"Labels come from {tables[0].name}, not from the folders. To use the folders, move that file away."
        inventory.warn("table_labels", [tables[0].name], message)
    _review_splits(inventory)


def _given_table(side: SideFiles, options: Options, *, need_label: bool = False) -> list[Table]:
    # Without a label column, a table may still give groups or splits to class folders.
    adds = options.target == "class" and (options.group_by or options.split_column)
    need_label = need_label or not (adds or options.target == "none" or options.label_from)
    name = redact(options.labels)
    return [
        Table(os.path.basename(name), "", read_table(side.read(options.labels), name, options, need_label=need_label))
    ]


def _own_tables(inventory: Inventory, tree: Tree, options: Options) -> list[Table]:
    asked = [flag(name) for name in _TABLE_OPTIONS if getattr(options, name)]
    tables = []
    for path in filter(is_metadata, tree.listing.others):
        name = f"{tree.label}/{path}"
        rows = read_table(tree.read(path) or b"", name, options, need_file=bool(asked), need_label=False)
        if rows and rows[0].file and (asked or rows[0].labels):
            tables.append(Table(path, path[: path.rfind("/") + 1], rows))
        else:
            advice = "To use it, name its columns with --file-column and --label-column."
            inventory.warn("unused_table", [path], f"{name} has no usual file or label column. {advice}")
    if asked and not tables:
        raise UsageError(f"{asked[0]} names a column, but there is no table. Give one with --labels.")
    return tables


def _review_splits(inventory: Inventory) -> None:
    """Warn of folders that look like splits but were not taken for them, and the other way round."""
    seen = {(sample.id[: sample.id.rfind("/") + 1], sample.split, sample.label) for sample in inventory.samples}
    if "split" not in inventory.beyond_folders:
        held_out = {
            folder
            for folder, split, label in seen
            for name in folder.split("/")
            if split == "train" and SPLIT_NAMES.get(name.lower(), "train") != "train" and name != label
        }
        if held_out:
            advice = "Only folders at the top of SRC are splits: name their parent as SRC, or pass --exclude."
            inventory.warn("hidden_split", (), f"The images in {some(sorted(held_out), 3)} go to train. {advice}")
    if inventory.target != "class" or "label" in inventory.beyond_folders:
        return
    words = [{SPLIT_NAMES.get(word) for word in re.split(r"[\W_]+", name.lower())} for name in inventory.classes]
    if len(words) <= 4 and any("train" in found for found in words) and any(found & {"val", "test"} for found in words):
        advice = "If they are, rename them to train, val and test."
        inventory.warn("hidden_split", (), f"The classes {some(inventory.classes)} look like splits. {advice}")
    trained = {label for _, split, label in seen if split == "train"}
    for name in sorted({split for _, split, _ in seen} - {split for _, split, label in seen if label in trained}):
        if trained:
            inventory.warn(
                "foreign_split", (), f"{name} shares no class with train. Check that its folders are classes."
            )
