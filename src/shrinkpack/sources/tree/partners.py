"""This module finds the masks and pairs of a tree, which are called partners, and matches them to the images."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from shrinkpack.errors import DataError, UsageError, some
from shrinkpack.fields import Kind
from shrinkpack.inventory import File, base_name, nfc, stem
from shrinkpack.labels.columns import Asked, Columns, find_columns
from shrinkpack.labels.matcher import Matcher
from shrinkpack.labels.split_names import keyword_in
from shrinkpack.options import Options
from shrinkpack.options.paths import SPLIT_MARK, is_array
from shrinkpack.sources.filters import Filters
from shrinkpack.sources.listing import Listing, Tree
from shrinkpack.sources.side_files import SideFiles, SideTable
from shrinkpack.sources.tree import open_folder
from shrinkpack.sources.tree.output_index import read_index
from shrinkpack.store.locations import redact


@dataclass
class PartnerFolder:
    name: str
    kind: Kind
    label: str
    tree: Tree
    template: str  # This is the folder within the tree, perhaps with {split}. It is empty for the whole tree.
    among_images: frozenset[str] = frozenset()  # These are the partners, where they share the images' folders.

    def remove_from(self, listing: Listing, source: Tree, filters: Filters) -> Listing:
        """Return a source's listing without these partners, if they lie inside it."""
        if self.tree is not source:
            return listing
        if not self.template:
            paths = [file.path for file in listing.images if not filters.excludes(file.path)]
            self.among_images = frozenset(_suffixed(paths, self.label))
            if not self.among_images:
                raise DataError(
                    f"{self.label}: no file here is named as another plus a suffix. Name the masks' folder."
                )
            return listing.keep(lambda path: path not in self.among_images)
        folders = tuple({self._folder(folder.partition("/")[0]) for folder in listing.folders})
        return listing.keep(lambda path: not f"{path}/".startswith(folders))

    def pair(self, ids: Sequence[str], filters: Filters) -> tuple[dict[str, File | str], list[str]]:
        """Return each id's partner or the reason it has none, and the partners that no image has."""
        if self.kind is Kind.MASK and any(step["filter"] != "nearest" for step in read_index(self.tree).pixels):
            raise DataError(
                f"{self.label}: shrink has blended these masks as if they were pictures, which invents ids. "
                "Pack the originals: pack --size resizes masks by nearest."
            )
        groups: dict[str, dict[str, str]] = {}
        folder_of = cache(self._folder)
        for id in ids:
            top, _, rest = id.partition("/") if SPLIT_MARK in self.template else ("", "", id)
            groups.setdefault(folder_of(top), {})[id] = rest
        paired: dict[str, File | str] = {}
        offered: list[str] = []
        for folder, images in groups.items():
            files = {
                file.path[len(folder) :]: file
                for file in self.tree.listing.images
                if file.path.startswith(folder) and (not self.among_images or file.path in self.among_images)
            }
            # --exclude can choose among kinds of partner. One whose image it takes too is simply not used.
            files = {path: file for path, file in files.items() if not filters.excludes(file.path)}
            offered += [file.path for file in files.values()]
            paired |= _pair_up(images, files, f"{self.tree.label}/{folder}".rstrip("/"))
        if not offered:
            advice = "Check the path. For a folder in each split, write it as in '{split}/masks'."
            raise DataError(f"{self.label}: there are no images here to pair as '{self.name}'. {advice}")
        used = {found.path for found in paired.values() if not isinstance(found, str)}
        return paired, [path for path in offered if path not in used]

    def _folder(self, top: str) -> str:
        """Return the folder with the partners of a top folder's images.

        {split} stands for that folder's name or, as for train_images beside train_masks, for the keyword in it.
        """
        whole, short = (self.template.replace(SPLIT_MARK, name) for name in (top, keyword_in(top)))
        return f"{short if short in self._folders and whole not in self._folders else whole}/".lstrip("/")

    @cached_property
    def _folders(self) -> set[str]:
        return set(self.tree.listing.folders)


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

    def remove_from(self, listing: Listing, source: Tree, filters: Filters) -> Listing:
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
            partners.append(PartnerFolder(name, kind, redact(location), tree, template))
    return partners


def _pair_up(images: Mapping[str, str], partners: Mapping[str, File], label: str) -> dict[str, File | str]:
    """Return the partner of each image, or why it has none.

    `images` maps each id to its path below the folder that is being paired, and `partners` is keyed likewise.
    """
    stems = {id: stem(nfc(path)) for id, path in images.items()}
    partner_stems = {path: stem(nfc(path)) for path in partners}
    names = set(map(base_name, stems.values()))
    partner_names = list(map(base_name, partner_stems.values()))
    suffix = _suffix(names, partner_names, label)
    # Both have an ending, as city_leftImg8bit and city_gtFine do.
    if suffix is None and (own := _shared_ending(names)):
        stems = {id: path.removesuffix(own) for id, path in stems.items()}
        suffix = _suffix({name.removesuffix(own) for name in names}, partner_names, label)
    suffix = suffix or ""

    by_path, by_name = defaultdict(list), defaultdict(list)
    for path, key in partner_stems.items():
        if key.endswith(suffix):
            by_path[key.removesuffix(suffix)].append(path)
            by_name[base_name(key).removesuffix(suffix)].append(path)
    # A looser key counts only where it is one image's alone: else two images could get one mask.
    uses = Counter(key for path in set(stems.values()) for key in {path.partition("/")[2], base_name(path)})

    paired: dict[str, File | str] = {}
    for id, path in stems.items():
        inner, name = path.partition("/")[2], base_name(path)
        found = by_path.get(path) or (uses[inner] == 1 and by_path.get(inner))
        if not found and uses[name] == 1:  # The name alone will do only where one side has no folders.
            found = [other for other in by_name.get(name, ()) if "/" not in other or "/" not in path]
        if not found:
            paired[id] = f"it has no partner named {name}{suffix} in {label}"
        elif len(found) > 1:
            paired[id] = f"it has several partners in {label}: {some(found)}"
        else:
            paired[id] = partners[found[0]]
    return paired


def _suffixed(paths: Sequence[str], label: str) -> set[str]:
    """Return the partners that lie among the images. They have another's stem and a constant suffix."""
    names = [base_name(stem(nfc(path))) for path in paths]
    suffix = _suffix(set(names), names, label, may_be_empty=False)
    return {path for path, name in zip(paths, names, strict=True) if suffix and name.endswith(suffix)}


def _suffix(names: set[str], partner_names: Iterable[str], label: str, *, may_be_empty: bool = True) -> str | None:
    """Return the ending that most partners add to an image's name. Digits never count: img10 is no partner of img1."""
    votes: Counter[str] = Counter()
    for name in partner_names:
        for cut in range(1, len(name) + 1 if may_be_empty else len(name)):
            ending = name[cut:]
            if name[:cut] in names and (not ending or (not ending[0].isdigit() and re.search(r"[^\W\d_]", ending))):
                votes[ending] += 1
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


def _shared_ending(names: set[str]) -> str | None:
    endings = {match[0] if (match := re.search(r"[_.-][^\W\d_][^_.-]*$", name)) else None for name in names}
    return endings.pop() if len(endings) == 1 else None
