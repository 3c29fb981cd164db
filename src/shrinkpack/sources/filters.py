"""--include and --exclude."""

import fnmatch
import re
from collections import Counter
from collections.abc import Callable, Iterable

from shrinkpack.errors import Problem
from shrinkpack.inventory import Inventory, nfc
from shrinkpack.options import Options
from shrinkpack.options.paths import LIST_MARK
from shrinkpack.sources.listing import Listing
from shrinkpack.text import decode_text

EXCLUDED = "excluded"


class Filters:
    """A glob with no slash matches any one name in a path. Whatever matches a folder matches all below it."""

    def __init__(self, options: Options, read: Callable[[str], bytes], origin: Callable[[str], str] = str) -> None:
        """`origin` gives the name that a file had before `shrink`, which a list may still use."""
        self._origin = origin
        self._include = {glob: _compile(glob) for glob in options.include}
        self._exclude = {glob: _compile(glob) for glob in options.exclude if not glob.startswith(LIST_MARK)}
        lists = [entry[1:] for entry in options.exclude if entry.startswith(LIST_MARK)]
        self._listed = {path for name in lists for path in _names(read(name), name)}

    def apply(self, listing: Listing) -> Listing:
        if not (self._include or self._exclude or self._listed):
            return listing
        kept = listing.keep(self.takes)
        kept.others = listing.others
        kept.ignored[EXCLUDED] += len(listing.images) - len(kept.images)
        # A class that a glob took whole is no class. One that a list emptied keeps its index.
        before = _parents(file.path for file in listing.images)
        after = _parents(file.path for file in listing.images if self.passes(file.path))
        kept.folders = [f for f in listing.folders if f in after or (f not in before and self.passes(f))]
        return kept

    def apply_to_rows(self, inventory: Inventory) -> None:
        """For sources that are not trees, where an id is all there is to match."""
        if self._include or self._exclude or self._listed:
            kept = [sample for sample in inventory.samples if self.takes(sample.id)]
            inventory.ignored += Counter({EXCLUDED: len(inventory.samples) - len(kept)})
            inventory.samples = kept

    def takes(self, path: str) -> bool:
        return self.passes(path) and self._listed.isdisjoint((nfc(path), nfc(self._origin(path))))

    def passes(self, path: str) -> bool:
        path = nfc(path)
        return not self.excludes(path) and (not self._include or any(m(path) for m in self._include.values()))

    def excludes(self, path: str) -> bool:
        return any(matches(nfc(path)) for matches in self._exclude.values())

    def unused(self, listings: Iterable[Listing]) -> list[Problem]:
        """A glob that matches nothing is a slip, or the name of a list that is not there."""
        globs = self._include | self._exclude
        paths = [nfc(path) for listing in listings if globs for path in listing.paths()]
        return [
            Problem("unused_pattern", (), f"The pattern '{glob}' matches no image, and is no file. Check its spelling.")
            for glob, matches in globs.items()
            if not any(map(matches, paths))
        ]


def _compile(glob: str) -> Callable[[str], object]:
    glob = nfc(glob).removeprefix("./").rstrip("/")
    forms = {glob, glob.replace("**/", "")}
    pattern = re.compile("|".join(fnmatch.translate(form) for form in forms))
    if "/" not in glob:
        return lambda path: any(name == glob or pattern.match(name) for name in path.split("/"))
    below = re.compile("|".join(fnmatch.translate(f"{form}/*") for form in forms))
    return lambda path: f"{path}/".startswith(f"{glob}/") or pattern.match(path) or below.match(path)


def _names(data: bytes, name: str) -> set[str]:
    # The list may hold file names that are not UTF-8, byte for byte, or have been saved again by an editor.
    texts = {data.decode("utf-8-sig", "surrogateescape"), decode_text(data, name)}
    lines = {line.rstrip("\r") for text in texts for line in text.split("\n") if not line.startswith("#")}
    return {nfc(form).removeprefix("./") for line in lines for form in (line, line.strip().replace("\\", "/")) if form}


def _parents(paths: Iterable[str]) -> set[str]:
    leaves = {path.rpartition("/")[0] for path in paths}
    return {"/".join(parts[:n]) for parts in (leaf.split("/") for leaf in leaves) for n in range(1, len(parts) + 1)}
