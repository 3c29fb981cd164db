"""This module pairs masks, second images, and YOLO and VOC files with their images by path, as Ultralytics does.

The two paths differ only in their endings, and in the folders that say what they hold, such as images and labels.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from shrinkpack.inventory import File, base_name, with_parents
from shrinkpack.labels.matcher import Matcher
from shrinkpack.labels.split_names import split_in, split_of_folders
from shrinkpack.options.paths import SPLIT_MARK
from shrinkpack.sources.listing import Tree

PICTURES = re.compile(r"(?i)(jpeg|png|original_?)?(images?|imgs?)|leftimg8bit|photos")

_ROLE = re.compile(f"{PICTURES.pattern}|labels|annotations")


def folder_pattern(folder: str) -> re.Pattern[str]:
    """Return a pattern for the start of each path in a folder, whose own path may be empty or have {split}."""
    return re.compile("([^/]+)".join(map(re.escape, f"{folder}/".lstrip("/").split(SPLIT_MARK))))


def files_below(folder: str, files: Iterable[File]) -> dict[str, File]:
    """Return the files in a folder by their paths below it. What {split} stands for stays, to tell namesakes apart."""
    pattern = folder_pattern(folder)
    matches = ((match, file) for file in files if (match := pattern.match(file.path)))
    return {"/".join([*match.groups()[:1], file.path[match.end() :]]): file for match, file in matches}


def images_of(
    named: Sequence[tuple[str, File]], tree: Tree, ids: Sequence[str], source: Tree | None
) -> Iterator[list[int]]:
    """Yield for each file of `tree` the places among the `ids` of the images that it could belong to.

    A file comes with its name from `files_below`, without the ending that sets it apart from its image.
    """
    above = (source.root or source.label).split("/") if source else []
    root = next((name for name in reversed(above) if not _ROLE.fullmatch(name)), "")
    are_beside = tree is source and all(file.path.startswith(name) for name, file in named)  # SRC itself was named.
    folders = Counter(map(_folder_of, ids)), Counter(_folder_of(name) for name, _ in named)
    plain = _common_spelling(*folders, root, are_beside=are_beside)
    paths = [plain(_folder_of(id)) + base_name(id) for id in ids]
    names = [plain(_folder_of(name)) + base_name(name) for name, _ in named]
    found = Matcher(paths, plain(root).rstrip("/")).match_files(names)
    matches = [[at] if isinstance(at, int) else at or [] for at in found]
    exact = [
        [at for at in places if name.count("/") == paths[at].count("/")]
        for name, places in zip(names, matches, strict=True)
    ]
    # A file that lies elsewhere is no image's if the others have their images' subfolders, or its image has one.
    is_mirror = any(places and "/" in name for name, places in zip(names, exact, strict=True))
    taken = {at for places in exact for at in places}
    for (_, file), places, in_place in zip(named, matches, exact, strict=True):
        if len(places) > 1:  # The folders further up may tell namesakes apart.
            home = _folder_of(f"{tree.label}/{file.path}")
            own = {*home.split("/"), *plain(home).split("/")} - {""}
            shared = [len(own.intersection(f"{_folder_of(ids[at])}/{paths[at]}".split("/")[:-1])) for at in places]
            most = max(shared)
            yield [at for at, count in zip(places, shared, strict=True) if count == most]
        elif is_mirror or not places or places[0] in taken:
            yield in_place
        else:
            splits = {split_of_folders(file.path), split_of_folders(f"{root}/{ids[places[0]]}")} - {None}
            yield places if len(splits) < 2 else in_place


def _common_spelling(images: Counter[str], files: Counter[str], root: str, *, are_beside: bool) -> Callable[[str], str]:
    """Return a function that spells a folder alike for both sides, with a slash at its end unless it is empty.

    It drops the names that say what a side holds, and makes one name of those for one split, such as val and valid.
    Each side comes as the number of its files in each folder.
    """
    ours, theirs = (set(map(base_name, with_parents(side))) for side in (images, files))
    roles = set(filter(_ROLE.fullmatch, ours | theirs))
    lone = ours - theirs - roles, theirs - ours - roles
    guesses = lone[0] & _wrappers(images), lone[1] & _wrappers(files)
    if are_beside or not all(guesses):  # Otherwise one on each side may be two videos or two patients.
        roles = roles.union(*guesses)
    are_numbered = all(any(split_in(name) and re.search(r"\d", name) for name in names) for names in lone)

    def spell(name: str) -> str:
        if (name in theirs and (name in ours or name == root)) or not (split := split_in(name)):
            return name
        return split + re.sub(r"\D", "", name) if are_numbered else split

    return cache(lambda folder: "".join(f"{spell(name)}/" for name in folder.split("/") if name and name not in roles))


def _wrappers(folders: Counter[str]) -> set[str]:
    """Return the names of the folders that most files lie below, and that have no other folder beside them."""
    below: Counter[str] = Counter()
    for folder, count in folders.items():
        below.update(dict.fromkeys(folder.split("/"), count))
    every = with_parents(folders)
    children = Counter(map(_folder_of, every))
    has_rivals = {base_name(folder) for folder in every if children[_folder_of(folder)] > 1}
    total = folders.total()
    return {name for name, count in below.items() if 2 * count > total and not split_in(name)} - has_rivals


def _folder_of(path: str) -> str:
    return path.rpartition("/")[0]
