"""A tree of image files as an inventory. Its labels come from its folders, from a table or from its file names."""

import os
from hashlib import sha256

from shrinkpack.errors import Skip, UsageError, some
from shrinkpack.fields import Kind
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.labels.joining import Table, gives_labels, join_labels, read_table
from shrinkpack.labels.targets import Targets, assign_labels, review_classes
from shrinkpack.options import Options, flag
from shrinkpack.options.recipe import pixel_spec_from_json
from shrinkpack.sources.filters import Filters
from shrinkpack.sources.listing import NOT_IMAGE, SHRINK_INDEX, Listing, Tree, is_metadata
from shrinkpack.sources.source import ONLY_TABLES, SideFiles, Source
from shrinkpack.sources.tree import open_tree
from shrinkpack.sources.tree.layout import Folders, class_folders, lone_folder, read_folders, split_folders
from shrinkpack.sources.tree.other_data import no_images
from shrinkpack.sources.tree.partners import PartnerFolder, partner_folders
from shrinkpack.sources.tree.review import review_layout
from shrinkpack.sources.tree.shrunk import read_index

_TABLE_OPTIONS = ("file_column", "label_column", "split_column", "group_by", "column")


class TreeSource(Source):
    def __init__(self, options: Options) -> None:
        tree = open_tree(options.src[0], options)
        if options.layout not in ("auto", "classes", "flat"):
            raise UsageError(f"--layout {options.layout} is for arrays. A tree takes classes or flat.")
        if not isinstance(options.labels, str | None):
            raise UsageError(ONLY_TABLES)
        self._tree = tree
        super().__init__(options, tree)
        self._partners = partner_folders(tree, options)

    def state(self) -> str | None:
        if not all(tree.is_stamped for tree in (self._tree, *(partner.tree for partner in self._partners))):
            return None
        parts = self.side.digests()
        parts += [partner.tree.state() for partner in self._partners if partner.tree is not self._tree]
        return sha256(" ".join([self._tree.state(), *parts]).encode()).hexdigest()

    def inventory(self) -> Inventory:
        tree = self._tree
        index = read_index(tree)
        options = index.adapt(self.options, tree)
        filters = Filters(options, self.side.read, tree.listing.paths, tree.root, index.origin)
        listing = tree.listing
        for partner in self._partners:
            listing = partner.remove_from(listing, tree, filters)
        unfiltered, listing = listing, filters.apply(listing)

        inventory = Inventory(
            samples=[Sample(file.path, (file,)) for file in listing.images],
            readers={"image": tree.reader()} | {partner.name: partner.tree.reader() for partner in self._partners},
            kinds={"image": Kind.IMAGE, **{partner.name: partner.kind for partner in self._partners}},
            layout="",
            # Partners that lie inside the tree are paired, or else reported as orphans.
            seen=listing.seen - (len(tree.listing) - len(unfiltered)) - (SHRINK_INDEX in listing.others),
            history=tuple(map(pixel_spec_from_json, index.pixels)),
            skipped=list(listing.unreadable),
            warnings=[*listing.warnings, *filters.unused(p.tree.listing for p in self._partners)],
            ignored=listing.ignored.copy(),
            strangers=filters.strangers,
        )
        inventory.ignored[NOT_IMAGE] += len(listing.others.keys() - {SHRINK_INDEX})
        inventory.ignored = +inventory.ignored
        taken = {file.path for file in listing.images} if unfiltered is not listing or listing.unreadable else None
        inventory.left_out = [path for path in unfiltered.paths() if path not in taken] if taken is not None else []
        if not inventory.samples and not inventory.skipped:
            if unfiltered.images and (options.part or options.files_from):
                return inventory  # another source may have some, and the list is judged afterwards
            if tree.is_archive and options.part and not listing.seen:
                inventory.warn("empty_files", (), "This archive is empty, and adds nothing.")
                return inventory
            raise no_images(tree, listing, inventory.ignored)

        for sample in inventory.samples if index.outputs else ():
            sample.origin = index.origin(sample.id)
        _label_tree(inventory, tree, listing, self.side, options)
        if "group_by" in index.defaults and "group" not in inventory.beyond_folders:
            message = "The groups that shrink recorded are not used beside --labels. Pass --group-by or --group-from."
            inventory.warn("no_groups", (), message)
        for partner in self._partners:
            self._attach(inventory, partner, filters, unfiltered)
        inventory.mask_spec = self.side.mask_spec()
        review_classes(inventory)
        return inventory

    def _attach(self, inventory: Inventory, partner: PartnerFolder, filters: Filters, unfiltered: Listing) -> None:
        # Images that are left out take part too, or their partners would pass for orphans.
        paired, orphans = partner.pair(unfiltered.paths(), filters)
        kept = []
        for sample in inventory.samples:
            if isinstance(found := paired[sample.id], str):
                inventory.skipped.append(Skip(sample.id, found))
            elif found.stamp == sample.files[0].stamp and found.locator is None:
                inventory.skipped.append(Skip(sample.id, f"its '{partner.name}' in {partner.label} is this very file"))
            else:
                sample.files += (found,)
                kept.append(sample)
        inventory.samples = kept
        if orphans:
            message = f"{len(orphans):,} files in {partner.label} belong to no image and are left out: {some(orphans)}."
            inventory.warn("orphan", orphans, message)


def _label_tree(inventory: Inventory, tree: Tree, listing: Listing, side: SideFiles, options: Options) -> None:
    tables = (
        side.table(options, has_own_labels=True)
        if options.labels is not None
        else _own_tables(inventory, tree, options)
    )
    from_cells = gives_labels(tables, options)
    by_folders = options.target != "none" and not from_cells

    root = Folders.of(file.path for file in listing.images)
    base, root = lone_folder(root, has_partners=len(inventory.kinds) > 1, has_labels=not by_folders)
    folders = [folder[len(base) :] for folder in listing.folders if folder.startswith(base)]
    splits = split_folders(root, tree, options, strict=by_folders)
    classes = class_folders(root, splits, folders, tree, options) if by_folders else []
    read_folders(inventory.samples, base, splits, classed=bool(classes))
    only_names_files = options.file_column and not (
        options.group_by or options.split_column or SHRINK_INDEX in listing.others
    )
    if by_folders and (options.labels is not None or only_names_files) and not options.column:
        request = f"{tables[0].name} has no column of labels. {tables[0].rows.listing} Name one with --label-column"
        if not classes and len(inventory.kinds) == 1:
            raise UsageError(f"{request}, or pass --target none.")
        inventory.warn("folder_labels", (), f"{request}. Until then, any labels come from the folders.")

    own = Targets("class", classes, labels={(name,): name for name in classes}) if classes else Targets()
    targets = join_labels(inventory, own, tables, options, root=os.path.basename(tree.root or tree.label))
    if not from_cells and options.target in ("multilabel", "numeric"):
        raise UsageError(f"--target {options.target} needs labels from --labels or --label-from.")
    assign_labels(inventory, side.with_classes(targets, options.classes))

    facts = {
        "label": from_cells,
        "split": any(row.split is not None for table in tables for row in table.rows[:1]),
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
    review_layout(inventory, tree, listing, options)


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
            inventory.warn("unused_table", [path], f"{name} has no usual file or label column. {rows.listing} {advice}")
    if asked and not tables:
        raise UsageError(f"{asked[0]} names a column, but there is no table. Give one with --labels.")
    return tables
