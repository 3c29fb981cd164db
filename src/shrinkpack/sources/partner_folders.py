"""Where the masks and pairs of a tree are: inside SRC or outside, in one folder or one for each split."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from shrinkpack.errors import DataError, UsageError
from shrinkpack.fields import Kind
from shrinkpack.options import Options
from shrinkpack.sources.filters import Filters
from shrinkpack.sources.model import File
from shrinkpack.sources.opening import is_array, open_tree
from shrinkpack.sources.partners import pair_up, suffixed
from shrinkpack.sources.shrunk import read_index
from shrinkpack.sources.tree import Listing, Tree
from shrinkpack.store.place import is_url, redact

_SPLIT = "{split}"


@dataclass
class PartnerFolder:
    name: str
    kind: Kind
    label: str
    tree: Tree
    template: str  # the folder within the tree, perhaps with {split}; empty for the whole tree
    among_images: frozenset[str] = frozenset()  # the partners, where they share the images' folders

    def remove_from(self, listing: Listing, source: Tree, filters: Filters) -> Listing:
        """A source's listing without these partners, if they lie inside it."""
        if self.tree is not source:
            return listing
        if not self.template:
            paths = [file.path for file in listing.images if not filters.excludes(file.path)]
            self.among_images = frozenset(suffixed(paths, self.label))
            if not self.among_images:
                raise DataError(
                    f"{self.label}: no file here is named as another plus a suffix. Name the masks' folder."
                )
            return listing.keep(lambda path: path not in self.among_images)
        folders = tuple({self._folder(folder.partition("/")[0]) for folder in listing.folders})
        return listing.keep(lambda path: not f"{path}/".startswith(folders))

    def pair(self, ids: Sequence[str], filters: Filters) -> tuple[dict[str, File | str], list[str]]:
        """Each id's partner or the reason it has none, and the partners that no image has."""
        if self.kind == "mask" and any(step["filter"] != "nearest" for step in read_index(self.tree).pixels):
            raise DataError(
                f"{self.label}: shrink has blended these masks as if they were pictures, which invents ids. "
                "Pack the originals: pack --size resizes masks by nearest."
            )
        groups: dict[str, dict[str, str]] = {}
        for id in ids:
            top, _, rest = id.partition("/") if _SPLIT in self.template else ("", "", id)
            groups.setdefault(self._folder(top), {})[id] = rest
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
            paired |= pair_up(images, files, f"{self.tree.label}/{folder}".rstrip("/"))
        if not offered:
            advice = "Check the path. For a folder in each split, write it as in '{split}/masks'."
            raise DataError(f"{self.label}: there are no images here to pair as '{self.name}'. {advice}")
        used = {found.path for found in paired.values() if not isinstance(found, str)}
        return paired, [path for path in offered if path not in used]

    def _folder(self, split: str) -> str:
        return f"{self.template.replace(_SPLIT, split)}/".lstrip("/")


def partner_folders(source: Tree, options: Options) -> list[PartnerFolder]:
    wanted = ({} if options.mask is None else {"mask": options.mask}) | (options.pair or {})
    folders = []
    for name, location in wanted.items():
        if is_array(location):
            raise UsageError(
                f"'{name}' is an array, but SRC holds image files, which are paired by name. Give a folder."
            )
        tree, template = _locate(location.rstrip("/"), source, options)
        folders.append(PartnerFolder(name, "mask" if name == "mask" else "image", redact(location), tree, template))
    return folders


def _locate(location: str, source: Tree, options: Options) -> tuple[Tree, str]:
    if is_url(location):
        if f"{location}/".startswith(f"{source.label}/"):
            return source, location[len(source.label) + 1 :]
    elif not os.path.isabs(location):
        return source, location
    elif source.root:
        real = os.path.realpath(location)
        linked_in = os.path.join(os.path.realpath(os.path.dirname(location)), os.path.basename(location))
        for path in (real, linked_in):
            if f"{path}{os.sep}".startswith(os.path.join(source.root, "")):
                return source, path[len(source.root) + 1 :].replace(os.sep, "/")
    if _SPLIT not in location:
        return open_tree(location, options), ""
    cut = location.rfind("/", 0, location.index(_SPLIT))
    return open_tree(location[:cut] or "/", options), location[cut + 1 :]
