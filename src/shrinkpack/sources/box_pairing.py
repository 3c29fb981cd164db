"""This module pairs YOLO and VOC files with their images by path, as Ultralytics and Darknet do.

The two paths differ only in their endings, and in the folders that say what they hold, such as images and labels.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from shrinkpack.errors import some
from shrinkpack.inventory import File, Inventory, base_name
from shrinkpack.labels.facts import OWN_BOXES, layout_error
from shrinkpack.labels.matcher import Matcher
from shrinkpack.labels.split_names import split_in, split_of_folders
from shrinkpack.sources.box_files import BoxFolder, is_note
from shrinkpack.sources.listing import Tree
from shrinkpack.sources.tree.detection import PICTURES

_ROLE = re.compile(f"{PICTURES.pattern}|labels|annotations")


def pair_files(folder: BoxFolder, source: Tree | None, inventory: Inventory, ids: Sequence[str]) -> dict[int, File]:
    """Return the file of each sample that has one, by its place. `ids` go on with those of the images left out."""
    paired: dict[int, File] = {}
    orphans = []
    for file, found in zip(folder.files.values(), _images_of(folder, ids, source), strict=True):
        if not found:
            orphans.append(file.path)
        elif len(found := [at for at in found if at < len(inventory.samples)]) > 1:
            message = f"{folder.label}: {file.path} could belong to {some(ids[at] for at in found)}."
            raise layout_error(f"{message} Leave out all but one with --exclude.", OWN_BOXES)
        elif found and (first := paired.setdefault(found[0], file)) is not file:
            message = f"{ids[found[0]]} has two files, {first.path} and {file.path}."
            raise layout_error(f"{message} Name one folder in --boxes.", OWN_BOXES)
    if paired:
        inventory.warn_of_orphans([path for path in orphans if not is_note(path)], folder.label)
    return paired


def _images_of(folder: BoxFolder, ids: Sequence[str], source: Tree | None) -> Iterator[list[int]]:
    """Yield for each file the places of the images that it could belong to."""
    of_images, of_files = _folder_names(ids), _folder_names([file.path for file in folder.files.values()])
    roles = _roles(of_images, of_files) | _roles(of_files, of_images)
    above = (source.root or source.label).split("/") if source else []
    root = next((name for name in reversed(above) if not _ROLE.fullmatch(name)), "")
    known = {*of_images, root}
    by_split = {split_in(name): name for name in sorted(known) if split_in(name)}

    @cache
    def plain(path: str) -> str:
        """Return a folder as the images would spell it. The labels of valid may lie in val, for example."""
        names = (name for name in path.split("/") if name and name not in roles)
        return "".join(f"{name if name in known else by_split.get(split_in(name), name)}/" for name in names)

    paths = [plain(posixpath.dirname(id)) + base_name(id) for id in ids]
    names = [plain(posixpath.dirname(name)) + base_name(name)[:-4] for name in folder.files]
    matches = [[at] if isinstance(at, int) else at or [] for at in Matcher(paths, root).match_files(names)]
    exact = [
        [at for at in found if name.count("/") == paths[at].count("/")]
        for name, found in zip(names, matches, strict=True)
    ]
    # Where the labels have the subfolders of the images, one that lies elsewhere is no image's.
    is_mirror = any(found and "/" in name for name, found in zip(names, exact, strict=True))
    for file, found, in_place in zip(folder.files.values(), matches, exact, strict=True):
        if len(found) > 1:  # The folders above that of --boxes may tell namesakes apart.
            own = set(plain(posixpath.dirname(f"{folder.tree.label}/{file.path}")).split("/"))
            shared = [len(own.intersection(paths[at].split("/")[:-1])) for at in found]
            most = max(shared)
            yield [at for at, count in zip(found, shared, strict=True) if count == most]
        elif is_mirror or not found:
            yield in_place
        else:
            splits = {split_of_folders(file.path), split_of_folders(f"{root}/{ids[found[0]]}")} - {None}
            yield found if len(splits) < 2 else in_place


def _folder_names(paths: Sequence[str]) -> Counter[str]:
    """Count the paths that lead through each name. The empty name counts all."""
    counts: Counter[str] = Counter()
    for folder, count in Counter(map(posixpath.dirname, paths)).items():
        counts.update(dict.fromkeys({"", *folder.split("/")}, count))
    return counts


def _roles(ours: Counter[str], theirs: Counter[str]) -> set[str]:
    """Return the usual names or, with none of those, each that most of one side share and the other side lacks."""
    usual = set(filter(_ROLE.fullmatch, ours))
    return usual or {
        name for name, count in ours.items() if 2 * count > ours[""] and name not in theirs and not split_in(name)
    }
