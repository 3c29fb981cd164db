"""This module works out which folders of a tree are splits, and which are classes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from shrinkpack.labels.split_names import splits_of_siblings
from shrinkpack.options.values import SPLIT_NAMES


class Layout:
    """Every folder here holds images, and goes by its path with a slash at the end. SRC itself is "".

    The splits are the top folders or, failing those, deeper ones. The classes lie directly in the `parents`.
    """

    def __init__(self, images: Mapping[str, str], *, may_be_classes: bool, is_beside: bool, finds_splits: bool) -> None:
        """`images` has one id from each folder that has any. `is_beside` says that masks or lists go with them."""
        self.images = images
        self.children: dict[str, dict[str, None]] = defaultdict(dict)
        for folder in images:
            for parent, name in zip(("", *_paths_to(folder)), folder.split("/")[:-1], strict=False):
                self.children[parent][name] = None
        self.base = self._lone_folder(is_beside=is_beside, may_be_classes=may_be_classes)
        self.top_splits = self._top_splits(may_be_classes=may_be_classes) if finds_splits else {}
        self.splits = self.top_splits or (self._inner_splits() if finds_splits else {})
        self.parents = dict.fromkeys(self.top_splits or [self.base])
        self.classes = {name for parent in self.parents for name in self.children[parent]}

    def split_of(self, folder: str) -> str | None:
        return next((self.splits[path] for path in _paths_to(folder) if path in self.splits), None)

    def class_of(self, folder: str) -> tuple[str, str]:
        """Return the parent that a folder lies in, and the name of its class, which is empty if it has none."""
        parent = next((path for path in _paths_to(folder) if path in self.top_splits), self.base)
        return parent, folder[len(parent) :].partition("/")[0] if parent in self.parents else ""

    def _splits_in(self, parent: str) -> dict[str, str]:
        return {f"{parent}{name}/": split for name, split in splits_of_siblings(self.children[parent]).items()}

    def _lone_folder(self, *, is_beside: bool, may_be_classes: bool) -> str:
        """Return the folder that holds the splits or classes. It is SRC, or one such as images/ beside masks/."""
        if len(self.children[""]) != 1 or "" in self.images:
            return ""
        (name,) = self.children[""]
        folder = f"{name}/"
        holds_splits = folder not in self.images and len(self._splits_in(folder)) == len(self.children[folder])
        is_base = is_beside or (holds_splits and not may_be_classes)
        return folder if is_base and name.lower() not in SPLIT_NAMES else ""

    def _top_splits(self, *, may_be_classes: bool) -> dict[str, str]:
        """Return the split of each top folder that has one. Among other folders, "train" may be a class of vehicle."""
        named, count = self._splits_in(self.base), len(self.children[self.base])
        if len(named) != 1 or count == 1:
            return named
        ((folder, split),) = named.items()
        is_class = folder in self.images if may_be_classes else split == "train" and count > 2
        return {} if is_class else named

    def _inner_splits(self) -> dict[str, str]:
        """Return the split of each deeper folder that has one, provided that one of them is held out."""
        found: dict[str, str] = {}
        for parent in list(self.children):  # A folder comes before those in it.
            if len(parent) > len(self.base) and not any(path in found for path in _paths_to(parent)):
                found |= self._splits_in(parent)
        return found if set(found.values()) - {"train"} else {}


def _paths_to(folder: str) -> Iterator[str]:
    """Yield the folders on the way to one, from the top folder to itself."""
    return accumulate(f"{name}/" for name in folder.split("/")[:-1])
