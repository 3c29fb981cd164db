"""A tree of image files, with its tables and partner folders, as an inventory."""

from hashlib import sha256

from shrinkpack.errors import DataError, Skip, UsageError, some
from shrinkpack.options import Options
from shrinkpack.options.recipe import pixel_spec_from_json
from shrinkpack.sources.filters import Filters
from shrinkpack.sources.model import Inventory, Sample, Source
from shrinkpack.sources.partner_folders import PartnerFolder, partner_folders
from shrinkpack.sources.shrunk import read_index
from shrinkpack.sources.side_files import SideFiles
from shrinkpack.sources.targets import review_classes
from shrinkpack.sources.tree import NOT_IMAGE, SHRINK_INDEX, Listing, Tree
from shrinkpack.sources.tree_labels import label_tree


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
        index = read_index(tree)
        options = index.adapt(self._options, tree)
        filters = Filters(options, self._side.read, index.origin)
        listing = tree.listing
        for partner in self._partners:
            listing = partner.remove_from(listing, tree, filters)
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

        for sample in inventory.samples if index.outputs else ():
            sample.origin = index.origin(sample.id)
        taken = {file.path for file in listing.images} if unfiltered is not listing or listing.unreadable else None
        left_out = [path for path in unfiltered.paths() if path not in taken] if taken is not None else []
        label_tree(inventory, tree, listing, left_out, self._side, options)
        if "group_by" in index.defaults and "group" not in inventory.beyond_folders:
            message = "The groups that shrink recorded are not used beside --labels. Pass --group-by or --group-from."
            inventory.warn("no_groups", (), message)
        for partner in self._partners:
            self._attach(inventory, partner, filters, unfiltered)
        inventory.mask_spec = self._side.mask_spec()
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
