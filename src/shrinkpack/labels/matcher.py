"""This module matches a name to a file, or to a folder of files. Every step is a look-up, so the cost is linear."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import base_name, nfc, stem
from shrinkpack.labels.cells import tidy
from shrinkpack.labels.split_names import split_of_folders


class FolderMatch(NamedTuple):
    path: str
    places: list[int]
    rivals: Sequence[str] = ()  # The name could also mean these folders.


# A match is the place of a file among the paths, those of several that a name could mean, a folder, or nothing.
Match = int | list[int] | FolderMatch | None
_Spelling = Callable[[str], str]


def _folded(path: str) -> str:
    return tidy(nfc(path)).casefold()


def _stem(path: str) -> str:
    return stem(nfc(path))


def _folded_stem(path: str) -> str:
    return stem(_folded(path))


def _plain(name: str) -> str:
    if "/" not in name and "\\" not in name:
        return name
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def _from_address(name: str) -> str:
    """Return the path of an image whose name is written as in a URL: with escapes, a query or a fragment."""
    path = unquote(name if is_image_name(name) and "://" not in name else re.split("[?#]", name, maxsplit=1)[0])
    return path if is_image_name(path) else name


def _readings(name: str, folder: str) -> Iterator[tuple[_Spelling, str, str]]:
    """Yield ever looser ways to spell the paths, each with the folder and the name as they are then spelt."""
    yield from _spellings(_plain(name), folder)
    if (path := _from_address(name)) != name:
        yield from _spellings(_plain(path), folder)


def _spellings(name: str, folder: str) -> Iterator[tuple[_Spelling, str, str]]:
    for whole, without_extension in ((nfc, _stem), (_folded, _folded_stem)):
        start, key = folder and whole(folder), whole(name)
        # The name a.png may be a file's own, that of a.png.jpg without its extension, or an older one of a.jpg.
        if "." in name:
            yield whole, start, key
        yield without_extension, start, key
        if is_image_name(name):
            yield without_extension, start, stem(key)


class Matcher:
    """A matcher tries the exact path first, then ever looser spellings, and stops at the first that fits anything.

    Paths are compared by whole parts, never as substrings.
    """

    def __init__(self, paths: Sequence[str], root: str = "") -> None:
        """`root` is the name of the folder in which the paths start."""
        self.paths = paths
        self._root = _folded(root)
        self._indexes: dict[tuple[_Spelling, int], dict[str, int | list[int]]] = {}

    def match(self, names: Sequence[str], folder: str = "", splits: Sequence[object] | None = None) -> list[Match]:
        """Match all the names of one table. They start in `folder`, and their `splits` tell namesakes apart."""
        found: list[Match] = list(self.match_files(names, folder))
        if lost := [row for row, match in enumerate(found) if match is None and names[row]]:
            # Among ids with no extension, a missing file must not be taken for a folder with its name.
            pairs = zip(names, found, strict=True)
            has_bare_ids = any(match is not None and not is_image_name(name) for name, match in pairs)
            for row in lost:
                if names[row].endswith("/") or not (has_bare_ids or is_image_name(names[row])):
                    found[row] = self._find_folder(folder + _plain(names[row]), splits and splits[row])
        if all(match is None for match in found):
            return self.match(names, "", splits) if folder else self._by_names_alone(names)
        for row, match in enumerate(found) if splits else ():
            if splits and isinstance(match, list):
                agreeing = [at for at in match if split_of_folders(self.paths[at]) == splits[row]]
                found[row] = agreeing[0] if len(agreeing) == 1 else match
        return found

    def match_files(self, names: Sequence[str], folder: str = "") -> list[int | list[int] | None]:
        """Match names that must be those of files. One that ends in a slash is none."""
        exact = self._index(nfc)
        found = [exact.get(nfc(folder + name)) for name in names]
        loose = [row for row, match in enumerate(found) if match is None and names[row][-1:] not in ("", "/")]
        for row in (row for row in loose if not is_image_name(names[row])):  # Most of these lack only the extension.
            found[row] = self._index(_stem).get(nfc(folder + names[row]))
        loose = [row for row in loose if found[row] is None]
        # Where some names lead through the root, those that lead past it are about other files.
        through_root = any(self._leads_through_root(names[row]) for row in loose)
        for row in loose:
            found[row] = self.find(names[row], folder, through_root=through_root)
        return found

    def find(self, name: str, folder: str = "", *, through_root: bool = False) -> int | list[int] | None:
        """Match the name of one file, which may lack its extension or its folders, or have further folders."""
        for spell, start, key in _readings(name, folder):
            if (found := self._by_ending(spell, key, start, through_root)) is not None:
                return found
        return None

    def has_folder(self, path: str) -> bool:
        return path in self._leaves

    def _by_ending(self, spell: _Spelling, name: str, folder: str, through_root: bool) -> int | list[int] | None:
        """Find the paths that end as the name does, be it the shorter or the longer of the two."""
        whole = self._index(spell)
        if (found := whole.get(folder + name)) is not None:
            return found
        parts = name.split("/")
        for start in range(1, len(parts)):
            is_ours = not through_root or _folded(parts[start - 1]) == self._root
            if is_ours and (found := whole.get(folder + "/".join(parts[start:]))) is not None:
                return found
        found = self._index(spell, len(parts)).get(name) if len(parts) <= self._depth else None
        if found is None or not folder:
            return found
        inside = [at for at in _several(found) if spell(self.paths[at]).startswith(folder)]
        return inside[0] if len(inside) == 1 else inside or None

    def _find_folder(self, name: str, split: object) -> FolderMatch | None:
        folders = self._folder_matcher
        found = folders._by_ending(nfc, nfc(name), "", False)
        if found is None:
            found = folders._by_ending(_folded, _folded(name), "", False)
        if found is None:
            return None
        paths = [folders.paths[at] for at in _several(found)]
        path, *rivals = [path for path in paths if split and split_of_folders(f"{path}/") == split] or paths
        return FolderMatch(path, [at for leaf in self._leaves[path] for at in leaf], rivals)

    def _by_names_alone(self, names: Sequence[str]) -> list[Match]:
        """Match by the last part of each path, where that is unique.

        A tool may write the folders of its own storage.
        """
        paths = [nfc(_plain(_from_address(name))) for name in names]
        by_name = self._index(nfc, 1)
        if len(set(map(base_name, paths))) < len(set(paths)):
            return [None] * len(names)

        def find(path: str) -> int | None:
            if not isinstance(at := by_name.get(base_name(path), self._index(nfc).get(base_name(path))), int):
                return None
            return at if len({split_of_folders(path), split_of_folders(self.paths[at])} - {None}) < 2 else None

        return list(map(find, paths))

    def _leads_through_root(self, name: str) -> bool:
        has_folders = "/" in name or "\\" in name
        return has_folders and self._root in _folded(name).replace("\\", "/").split("/")[:-1] and bool(self._root)

    def _index(self, spell: _Spelling, depth: int = 0) -> dict[str, int | list[int]]:
        """Index the paths by their spelling or, with a depth, those that are longer by that many last parts."""
        if (index := self._indexes.get((spell, depth))) is None:
            index = self._indexes[spell, depth] = {}
            for at, path in enumerate(self.paths):
                if depth and path.count("/") < depth:
                    continue
                key = spell("/".join(path.rsplit("/", depth)[1:]) if depth else path)
                if isinstance(known := index.setdefault(key, at), list):
                    known.append(at)
                elif known != at:
                    index[key] = [known, at]
        return index

    @cached_property
    def _depth(self) -> int:
        return max((path.count("/") for path in self.paths), default=0)

    @cached_property
    def _leaves(self) -> dict[str, list[list[int]]]:
        """Return for each folder the places of the files in it, and in each folder below it."""
        direct = defaultdict(list)
        for at, path in enumerate(self.paths):
            direct[path.rpartition("/")[0]].append(at)
        leaves = defaultdict(list)
        for folder, places in direct.items():
            while folder:
                leaves[folder].append(places)
                folder = folder.rpartition("/")[0]
        return dict(leaves)

    @cached_property
    def _folder_matcher(self) -> "Matcher":
        return Matcher(list(self._leaves))


def _several(found: int | list[int]) -> list[int]:
    return [found] if isinstance(found, int) else found
