"""This module finds the masks and pairs of a tree, which are called partners, and matches them to the images."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from shrinkpack.errors import DataError, UsageError, some
from shrinkpack.fields import Kind
from shrinkpack.inventory import File, base_name, nfc, stem
from shrinkpack.labels.columns import Asked, Columns, find_columns
from shrinkpack.labels.matcher import Matcher
from shrinkpack.options import Options
from shrinkpack.options.paths import SPLIT_MARK, is_array
from shrinkpack.sources.filters import Filters
from shrinkpack.sources.listing import Listing, Tree
from shrinkpack.sources.pairing import files_below, folder_pattern, images_of
from shrinkpack.sources.side_files import SideFiles, SideTable
from shrinkpack.sources.tree import open_folder
from shrinkpack.sources.tree.output_index import read_index
from shrinkpack.store.locations import redact

MASK_ENDING = re.compile(r"(?i)[-_. ](masks?|seg(mentation)?|gt|labels?|annot(ation)?)$")


@dataclass
class PartnerFolder:
    name: str
    kind: Kind
    label: str
    source: Tree
    tree: Tree
    template: str  # This is the folder within the tree, perhaps with {split}. It is empty for the whole tree.
    among_images: frozenset[str] = frozenset()  # These are the partners, where they share the images' folders.

    def remove_from(self, listing: Listing, filters: Filters) -> Listing:
        """Return the source's listing without these partners, if they lie inside it."""
        if self.tree is not self.source:
            return listing
        if not self.template:
            paths = [file.path for file in listing.images if not filters.excludes(file.path)]
            self.among_images = frozenset(_suffixed(paths, self.label))
            if not self.among_images:
                raise DataError(
                    f"{self.label}: no file here is named as another plus a suffix. Name the masks' folder."
                )
            return listing.keep(lambda path: path not in self.among_images)
        pattern = folder_pattern(self.template)
        return listing.keep(lambda path: not pattern.match(f"{path}/"))

    def pair(self, ids: Sequence[str], filters: Filters) -> tuple[dict[str, File | str], list[str]]:
        """Return each id's partner or the reason it has none, and the partners that no image has."""
        if self.kind is Kind.MASK and any(step["filter"] != "nearest" for step in read_index(self.tree).pixels):
            raise DataError(
                f"{self.label}: shrink has blended these masks as if they were pictures, which invents ids. "
                "Pack the originals: pack --size resizes masks by nearest."
            )
        # --exclude can choose among kinds of partner. One whose image it takes too is simply not used.
        offered = (file for file in self.tree.listing.images if not self.among_images or file.path in self.among_images)
        files = files_below(self.template, (file for file in offered if not filters.excludes(file.path)))
        if not files:
            advice = "Check the path. For a folder in each split, write it as in '{split}/masks'."
            raise DataError(f"{self.label}: there are no images here to pair as '{self.name}'. {advice}")
        images, suffixes = self._endings(ids, files, filters)
        keys = ((stem(nfc(name)), suffixes[self._split_of(name)], file) for name, file in files.items())
        named = [(key.removesuffix(suffix), file) for key, suffix, file in keys if key.endswith(suffix)]
        owned = defaultdict(list)
        for (_, file), places in zip(named, images_of(named, self.tree, images, self.source), strict=True):
            # Namesakes in different folders never share one.
            if len(places) == 1 or len({stem(images[at]) for at in places}) == 1:
                for at in places:
                    owned[at].append(file)
        suffix = min(suffixes.values()) if len(set(suffixes.values())) == 1 else ""

        def partner(at: int) -> File | str:
            if not (found := owned.get(at)):
                return f"it has no partner named {base_name(stem(images[at]))}{suffix} in {self.label}"
            return found[0] if len(found) == 1 else f"it has several partners: {some(file.path for file in found)}"

        paired = {id: partner(at) for at, id in enumerate(ids)}
        used = {found.path for found in paired.values() if isinstance(found, File)}
        return paired, [file.path for file in files.values() if file.path not in used]

    def _endings(
        self, ids: Sequence[str], partners: Iterable[str], filters: Filters
    ) -> tuple[Sequence[str], dict[str, str]]:
        """Return the ids without any ending that the partners lack, and the partners' suffix in each split."""

        def suffixes(images: Sequence[str]) -> dict[str, str | None]:
            names = {base_name(stem(nfc(path))) for path in images}
            return {split: _suffix(names, own, self.label) for split, own in self._names(partners).items()}

        if None in (found := suffixes(ids)).values():  # The images may have an ending, as in a_image and a_mask.
            theirs = {name for names in self._names(partners).values() for name in names}
            ours = self._names(id for id in ids if not filters.excludes(id))
            endings = {
                split: _suffix(theirs, names, self.label) or _shared_ending(names) for split, names in ours.items()
            }
            ids = [stem(nfc(id)).removesuffix(endings.get(self._split_of(id), "")) + id[len(stem(id)) :] for id in ids]
            found = suffixes(ids)
        return ids, {split: suffix or "" for split, suffix in found.items()}

    def _names(self, paths: Iterable[str]) -> dict[str, list[str]]:
        """Return the bare names in each split."""
        names = defaultdict(list)
        for path in paths:
            names[self._split_of(path)].append(base_name(stem(nfc(path))))
        return names

    def _split_of(self, path: str) -> str:
        return path.partition("/")[0] if SPLIT_MARK in self.template else ""


@dataclass
class PartnerColumn:
    """A table names these partners, which are in the same tree as the images."""

    name: str
    kind: Kind
    label: str
    tree: Tree
    tables: Sequence[tuple[SideTable, Columns]]  # Each keeps that column alone.

    @cached_property
    def _partners(self) -> dict[str, File | str]:
        files = self.tree.listing.images
        matcher = Matcher([file.path for file in files])
        partners: dict[str, File | str] = {}
        for each, columns in self.tables:
            _, cells = each.table.read(columns)
            names = cells[columns.kept[self.label]]
            rows = (matcher.match_files(column, each.folder) for column in (cells[columns.file or 0], names))
            for name, *matches in zip(names, *rows, strict=True):
                images, found = ([match] if isinstance(match, int) else match or [] for match in matches)
                fault = f"could be {some(files[at].path for at in found)}" if found else "is not in the source"
                partner = files[found[0]] if len(found) == 1 else f"its {self.label}, '{name}', {fault}"
                for image in (files[at].path for at in [at for at in images if at not in found] or images):
                    if partners.setdefault(image, partner) != partner:
                        partners[image] = f"{each.origin} gives it several partners in {self.label}"
        return partners

    def remove_from(self, listing: Listing, filters: Filters) -> Listing:
        used = {partner.path for partner in self._partners.values() if isinstance(partner, File)}
        return listing.keep(lambda path: path not in used or path in self._partners)

    def pair(self, ids: Sequence[str], filters: Filters) -> tuple[dict[str, File | str], list[str]]:
        return {id: self._partners.get(id, f"it has no row with a {self.label}") for id in ids}, []


Partner = PartnerFolder | PartnerColumn


def _tables_with(column: str, side: SideFiles, options: Options) -> list[tuple[SideTable, Columns]]:
    """Return those of --labels, or else the tree's own, that have this column."""
    asked = Asked(options.file_column, kept=(column,), wants_labels=False)
    tables = side.metadata_tables(asked) if options.labels is None else side.tables(options.labels, asked)
    found = ((each, find_columns(each.table, asked)) for each in tables)
    return [(each, columns) for each, columns in found if columns.kept and columns.file is not None]


def find_partners(source: Tree, options: Options, side: SideFiles) -> list[Partner]:
    wanted = ({} if options.mask is None else {"mask": options.mask}) | (options.pair or {})
    partners: list[Partner] = []
    for name, location in wanted.items():
        if is_array(location):
            raise UsageError(
                f"'{name}' is an array, but SRC holds image files, which are paired by name. Give a folder."
            )
        kind = Kind.MASK if name == "mask" else Kind.IMAGE
        may_be_column = not re.search(r"[/\\{]", location) and location not in source.listing.folders
        if may_be_column and (tables := _tables_with(location, side, options)):
            partners.append(PartnerColumn(name, kind, location, source, tables))
        else:
            tree, template = open_folder(location.rstrip("/"), side, options)
            partners.append(PartnerFolder(name, kind, redact(location), source, tree, template))
    return partners


def _suffixed(paths: Sequence[str], label: str) -> set[str]:
    """Return the partners that lie among the images. They have another's stem and a constant suffix, or a usual one."""
    names = [base_name(stem(nfc(path))) for path in paths]
    suffix = _suffix(set(names), names, label, may_be_empty=False)
    pairs = zip(paths, names, strict=True)
    return {path for path, name in pairs if (name.endswith(suffix) if suffix else MASK_ENDING.search(name))}


def _suffix(names: set[str], partner_names: Iterable[str], label: str, *, may_be_empty: bool = True) -> str | None:
    """Return the ending that most partners add to an image's name. Digits never count: img10 is no partner of img1."""
    endings = Counter(
        name[cut:] for name in partner_names for cut in range(1, len(name) + may_be_empty) if name[:cut] in names
    )
    votes = {end: n for end, n in endings.items() if not end or (not end[0].isdigit() and re.search(r"[^\W\d_]", end))}
    if not votes:
        return None
    most = max(votes.values())
    best = sorted(ending for ending, count in votes.items() if count == most)
    if len(best) > 1 and best[0]:
        raise DataError(
            f"{label}: the partners could be those that end in {some(best)}. "
            f"Leave out all but one kind, as in --exclude {shlex.quote(f'*{best[0]}.*')}."
        )
    return best[0]


def _shared_ending(names: Iterable[str]) -> str:
    endings = {match[0] if (match := re.search(r"[_.-][^\W\d_][^_.-]*$", name)) else "" for name in names}
    return endings.pop() if len(endings) == 1 else ""
