"""A tree of image files, with its tables and partner folders, as an inventory."""

import os
from dataclasses import replace
from hashlib import sha256

from shrinkpack.errors import DataError, Skip, UsageError, some
from shrinkpack.options import Options, flag
from shrinkpack.options.recipe import from_recipe, pixel_spec_from_json
from shrinkpack.sources.filters import Filters
from shrinkpack.sources.labelling import Table, join_tables, read_names, read_table
from shrinkpack.sources.layout import Folders, class_folders, lone_folder, read_folders, split_folders
from shrinkpack.sources.model import Inventory, Sample, Source
from shrinkpack.sources.partner_folders import PartnerFolder, partner_folders
from shrinkpack.sources.shrunk import ShrinkIndex, parse_index
from shrinkpack.sources.side_files import SideFiles
from shrinkpack.sources.targets import impose_classes, read_targets, review_classes
from shrinkpack.sources.tree import NOT_IMAGE, SHRINK_INDEX, Listing, Tree, is_metadata

_TABLE_OPTIONS = ("file_column", "label_column", "split_column", "group_by")


class TreeSource(Source):
    def __init__(self, tree: Tree, options: Options) -> None:
        if options.layout not in ("auto", "classes", "flat"):
            raise UsageError(f"--layout {options.layout} is for arrays. A tree takes classes or flat.")
        if not isinstance(options.labels, str | None):
            raise UsageError("labels= must name a table here: only the rows of an array have an order to go by.")
        self._tree = tree
        self._options = options
        self._side = SideFiles(options, tree)
        self._partners = partner_folders(tree, options)

    def state(self) -> str:
        parts = self._side.digests()
        parts += [partner.tree.state() for partner in self._partners if partner.tree is not self._tree]
        return sha256(" ".join([self._tree.state(), *parts]).encode()).hexdigest()

    def inventory(self) -> Inventory:
        tree = self._tree
        index = self._shrink_index()
        options = self._with_defaults(index)
        filters = Filters(options, self._side.read)
        listing = tree.listing
        for partner in self._partners:
            listing = partner.remove_from(listing, tree)
        unfiltered, listing = listing, filters.apply(listing)

        inventory = Inventory(
            samples=[Sample(file.path, (file,)) for file in listing.images],
            readers={"image": tree.reader()} | {partner.name: partner.tree.reader() for partner in self._partners},
            kinds={"image": "image", **{partner.name: partner.kind for partner in self._partners}},
            layout="",
            history=tuple(map(pixel_spec_from_json, index.pixels)),
            skipped=list(listing.unreadable),
            warnings=[*listing.warnings, *filters.unused([tree.listing, *(p.tree.listing for p in self._partners)])],
            ignored=listing.ignored.copy(),
        )
        inventory.ignored[NOT_IMAGE] += len(listing.others.keys() - {SHRINK_INDEX})
        inventory.ignored = +inventory.ignored
        if not inventory.samples and not inventory.skipped:
            seen = ", ".join(f"{count:,} {reason}" for reason, count in inventory.ignored.items()) or "it is empty"
            raise DataError(
                f"{tree.label}: there are no images here ({seen}). Check the path, and that its disk is mounted."
            )

        self._label(inventory, listing, unfiltered, index, options)
        for partner in self._partners:
            self._attach(inventory, partner, filters, unfiltered)
        inventory.mask_spec = self._side.mask_spec()
        review_classes(inventory)
        return inventory

    def _shrink_index(self) -> ShrinkIndex:
        if (data := self._tree.read(SHRINK_INDEX)) is None:
            return ShrinkIndex()
        index = parse_index(data, self._tree.label)
        if not index.finished:
            raise DataError(
                f"{self._tree.label}: this tree is unfinished: the shrink that writes it failed, was killed or is "
                "still running. Run that shrink again, then this command."
            )
        return index

    def _with_defaults(self, index: ShrinkIndex) -> Options:
        """A shrunk tree says how its own table is to be read, unless the labels are to come from elsewhere."""
        options, blank = self._options, Options()
        if options.labels is not None or options.label_from:
            return options
        defaults = from_recipe(index.defaults, "")
        return replace(options, **{k: v for k, v in defaults.items() if getattr(options, k) == getattr(blank, k)})

    def _label(
        self, inventory: Inventory, listing: Listing, unfiltered: Listing, index: ShrinkIndex, options: Options
    ) -> None:
        root = Folders.of(file.path for file in listing.images)
        tables = self._tables(inventory, listing, root, options)
        from_table = any(row.labels for table in tables for row in table.rows[:1])
        from_cells = options.target != "none" and (from_table or options.label_from is not None)
        by_folders = options.target != "none" and not from_cells
        base, root = lone_folder(root, has_partners=bool(self._partners), has_labels=not by_folders)
        folders = [folder[len(base) :] for folder in listing.folders if folder.startswith(base)]
        splits = split_folders(root, self._tree, options, strict=by_folders)
        inventory.classes = class_folders(root, splits, folders, self._tree, options) if by_folders else []
        read_folders(inventory.samples, base, splits, classed=bool(inventory.classes))
        for sample in inventory.samples if index.outputs else ():
            if output := index.outputs.get(sample.id):
                sample.origin, sample.below = output.origin, output.below

        if tables:
            taken = {sample.id for sample in inventory.samples}
            left_out = [path for path in unfiltered.paths() if path not in taken]
            join_tables(inventory, tables, left_out, options)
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
            impose_classes(inventory, *self._side.classes(options.classes))

        labels = "labels from file names" if options.label_from else f"labels from {tables[0].name}" if tables else ""
        labels = labels if from_cells else "class folders" if inventory.target == "class" else "no labels"
        inventory.layout = f"split folders, {labels}" if splits else labels
        inventory.from_folders = not (tables or options.label_from or options.group_from)

    def _tables(self, inventory: Inventory, listing: Listing, root: Folders, options: Options) -> list[Table]:
        if options.labels is not None:
            # Without a label column, the table may still give groups or splits to class folders.
            adds = options.group_by or options.split_column
            optional = options.target == "none" or options.label_from or (adds and len(root.children) > 1)
            rows = read_table(self._side.read(options.labels), options.labels, options, need_label=not optional)
            return [Table(os.path.basename(options.labels), "", rows)]
        asked = [flag(name) for name in _TABLE_OPTIONS if getattr(options, name)]
        tables = []
        for path in filter(is_metadata, listing.others):
            name = f"{self._tree.label}/{path}"
            rows = read_table(self._tree.read(path) or b"", name, options, need_file=bool(asked), need_label=False)
            if rows and rows[0].file and (asked or rows[0].labels):
                tables.append(Table(path, path[: path.rfind("/") + 1], rows))
            else:
                advice = "To use it, name its columns with --file-column and --label-column."
                inventory.warn("unused_table", [path], f"{name} has no usual file or label column. {advice}")
        if asked and not tables:
            raise UsageError(f"{asked[0]} names a column, but there is no table. Give one with --labels.")
        return tables

    def _attach(self, inventory: Inventory, partner: PartnerFolder, filters: Filters, unfiltered: Listing) -> None:
        # Images that are left out take part too, or their partners would pass for orphans.
        paired, orphans = partner.pair(unfiltered.paths(), filters)
        kept = []
        for sample in inventory.samples:
            if isinstance(found := paired[sample.id], str):
                inventory.skipped.append(Skip(sample.id, found))
            else:
                sample.files += (found,)
                kept.append(sample)
        inventory.samples = kept
        if orphans:
            message = f"{len(orphans):,} files in {partner.label} belong to no image and are left out: {some(orphans)}."
            inventory.warn("orphan", orphans, message)
