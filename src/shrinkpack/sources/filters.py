"""--include and --exclude."""

import fnmatch
import re
from collections import Counter
from collections.abc import Callable, Iterable

from shrinkpack.errors import Problem
from shrinkpack.inventory import Inventory, nfc
from shrinkpack.options import Options
from shrinkpack.options.paths import LIST_MARK
from shrinkpack.sources.file_lists import listed_ids
from shrinkpack.sources.listing import Listing, with_parents

EXCLUDED = "excluded"


class Filters:
    """A glob with no slash matches any one name in a path. Whatever matches a folder matches all below it."""

    def __init__(
        self,
        options: Options,
        read: Callable[[str], bytes],
        ids: Callable[[], list[str]],
        root: str | None = None,
        origin: Callable[[str], str] = str,
    ) -> None:
        """`root` is a local SRC's real path. `origin` gives the name that a file had before `shrink`."""
        self._ids = ids
        self._include = {glob: _compile(glob) for glob in options.include}
        self._exclude = {glob: _compile(glob) for glob in options.exclude if not glob.startswith(LIST_MARK)}
        self._listed: set[str] = set()
        self._unused_lists = []
        lists = [entry[1:] for entry in options.exclude if entry.startswith(LIST_MARK)]
        known = {nfc(name): id for spell in (origin, str) for id in (ids() if lists else ()) if (name := spell(id))}
        for name in lists:
            found, strangers = listed_ids(data := read(name), name, known, root)
            self._listed |= found
            if not found and (strangers or not data.strip()):
                self._unused_lists.append((name, min(strangers, default="")))

    def apply(self, listing: Listing) -> Listing:
        if not (self._include or self._exclude or self._listed):
            return listing
        kept = listing.keep(self.takes)
        kept.others = listing.others
        kept.ignored[EXCLUDED] += len(listing) - len(kept)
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
        inventory.warnings += self.unused()

    def takes(self, path: str) -> bool:
        return self.passes(path) and path not in self._listed

    def passes(self, path: str) -> bool:
        path = nfc(path)
        return not self.excludes(path) and (not self._include or any(m(path) for m in self._include.values()))

    def excludes(self, path: str) -> bool:
        return any(matches(nfc(path)) for matches in self._exclude.values())

    def unused(self, partners: Iterable[Listing] = ()) -> list[Problem]:
        """A glob that matches nothing is a slip, or the name of a list that is not there."""
        globs = self._include | self._exclude
        paths = [nfc(path) for each in (self._ids(), *map(Listing.paths, partners)) for path in each] if globs else []
        messages = [
            f"The pattern '{glob}' matches no image, and is no file. Check its spelling."
            for glob, matches in globs.items()
            if not any(map(matches, paths))
        ]
        messages += [
            f"The list {name} for --exclude matches no image: it {f'has {words!r}' if words else 'is empty'}. "
            "Give paths from SRC or from the current folder, or absolute ones."
            for name, words in self._unused_lists
        ]
        return [Problem("unused_pattern", (), message) for message in messages]


def _compile(glob: str) -> Callable[[str], object]:
    glob = nfc(glob).removeprefix("./").rstrip("/")
    forms = {glob, glob.replace("**/", "")}
    pattern = re.compile("|".join(fnmatch.translate(form) for form in forms))
    if "/" not in glob:
        return lambda path: any(name == glob or pattern.match(name) for name in path.split("/"))
    below = re.compile("|".join(fnmatch.translate(f"{form}/*") for form in forms))
    return lambda path: f"{path}/".startswith(f"{glob}/") or pattern.match(path) or below.match(path)


def _parents(paths: Iterable[str]) -> set[str]:
    return with_parents({path.rpartition("/")[0] for path in paths})
