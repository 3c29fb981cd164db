"""This module reads a tree of image files as a source."""

from hashlib import sha256

from shrinkpack.digests import digest
from shrinkpack.errors import Skip, UsageError
from shrinkpack.fields import Kind
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.labels.facts import LABEL, SPLIT, Rank
from shrinkpack.labels.resolve import SampleTable
from shrinkpack.labels.targets import review_classes
from shrinkpack.options import Options
from shrinkpack.options.paths import is_array
from shrinkpack.options.recipe import pixel_spec_from_json
from shrinkpack.sources.context import Context
from shrinkpack.sources.filters import Filters
from shrinkpack.sources.listing import NOT_IMAGE, SHRINK_INDEX, Listing
from shrinkpack.sources.readers.sidecars import sidecars_with
from shrinkpack.sources.source import ONLY_TABLES, Source
from shrinkpack.sources.tree import open_tree
from shrinkpack.sources.tree.no_images import no_images
from shrinkpack.sources.tree.output_index import OutputIndex, read_index
from shrinkpack.sources.tree.partners import Partner, PartnerColumn, find_partners
from shrinkpack.sources.tree.review import review_tree


class TreeSource(Source):
    def __init__(self, options: Options, context: Context) -> None:
        tree = open_tree(options.src[0], options)
        if options.layout not in ("auto", "classes", "flat"):
            raise UsageError(f"--layout {options.layout} is for arrays. A tree takes classes or flat.")
        if options.labels is not None and is_array(options.labels):
            raise UsageError(ONLY_TABLES)
        self._tree = tree
        super().__init__(options, context, tree)
        self._partners = find_partners(tree, options, self.side) if options.mask is not None or options.pair else []

    def state(self) -> str | None:
        if not all(tree.is_stamped for tree in (self._tree, *(partner.tree for partner in self._partners))):
            return None
        parts = self.side.digests()
        if (columns := self.side.asked(self.options).flags) and not self._tree.is_archive:
            parts += [digest(file.path, file.stamp) for file in sidecars_with(self._tree, columns)]
        parts += [partner.tree.state() for partner in self._partners if partner.tree is not self._tree]
        return sha256(" ".join([self._tree.state(), *parts]).encode()).hexdigest()

    def inventory(self) -> Inventory:
        tree = self._tree
        options, index, filters = self.options, OutputIndex(), None
        listing = unfiltered = tree.listing
        if SHRINK_INDEX in listing.others:
            index = read_index(tree)
            options = index.adapt(options, tree)
        if options.include or options.exclude or options.files_from or self._partners:
            filters = Filters(options, self.side, tree.listing.paths, tree.root, index.origin)
            for partner in self._partners:
                unfiltered = partner.remove_from(unfiltered, filters)
            listing = filters.apply(unfiltered)

        inventory = Inventory(
            samples=[Sample(file.path, (file,)) for file in listing.images],
            fetchers={"image": tree.fetcher()} | {partner.name: partner.tree.fetcher() for partner in self._partners},
            kinds={"image": Kind.IMAGE, **{partner.name: partner.kind for partner in self._partners}},
            layout="",
            # Partners that lie inside the tree are paired, or else reported as orphans.
            seen=listing.seen - (len(tree.listing) - len(unfiltered)) - (SHRINK_INDEX in listing.others),
            history=tuple(map(pixel_spec_from_json, index.pixels)),
            skipped=list(listing.unreadable),
            warnings=list(listing.warnings),
            ignored=listing.ignored.copy(),
        )
        if filters:
            inventory.warnings += filters.unused(partner.tree.listing for partner in self._partners)
            inventory.unmatched = filters.unmatched
        inventory.ignored[NOT_IMAGE] += len(listing.others.keys() - {SHRINK_INDEX})
        inventory.ignored = +inventory.ignored
        if unfiltered is not listing or listing.unreadable:
            taken = {file.path for file in listing.images}
            inventory.left_out = [path for path in unfiltered.paths() if path not in taken]
        if not inventory.samples and not inventory.skipped:
            if unfiltered.images and (self.context.part or options.files_from):
                return inventory  # Another source may have some, and the list is judged afterwards.
            if tree.is_archive and self.context.part and not listing.seen:
                inventory.warn("empty_files", (), "This archive is empty, and adds nothing.")
                return inventory
            raise no_images(tree, listing, inventory.ignored)

        if index.outputs:
            for sample in inventory.samples:
                sample.origin = index.origin(sample.id)
        columns = [partner.label for partner in self._partners if isinstance(partner, PartnerColumn)]
        table = self.resolve(inventory, options, listing=listing, partner_columns=columns)
        inventory.layout = inventory.layout or _layout(inventory, table)
        del table  # It is large, and nothing below needs it.
        review_tree(inventory, tree, listing, options, is_alone=not self.context.part)
        if "group_by" in index.defaults and "group" not in inventory.beyond_folders:
            message = "The groups that shrink recorded are not used beside --labels. Pass --group-by or --group-from."
            inventory.warn("no_groups", (), message)
        for partner in self._partners:
            assert filters
            self._attach(inventory, partner, filters, unfiltered)
        inventory.mask_spec = self.side.mask_spec()
        review_classes(inventory)
        return inventory

    def _attach(self, inventory: Inventory, partner: Partner, filters: Filters, unfiltered: Listing) -> None:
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
        inventory.warn_of_orphans(orphans, partner.label)


def _layout(inventory: Inventory, table: SampleTable) -> str:
    labels = "boxes from a column" if inventory.boxes else "no labels"
    for facts in table.giving(LABEL)[:1]:
        labels = "class folders" if facts.rank == Rank.LAYOUT else f"labels from {facts.origin}"
    has_folders = any(facts.rank == Rank.LAYOUT for facts in table.giving(SPLIT))
    return f"split folders, {labels}" if has_folders else labels
