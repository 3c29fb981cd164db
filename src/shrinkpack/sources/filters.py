"""This module applies --include, --exclude and --files-from."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from shrinkpack.errors import DataError, Problem, Skip
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import Inventory, base_name, nfc, with_parents
from shrinkpack.options import Options
from shrinkpack.options.paths import LIST_MARK
from shrinkpack.sources.file_lists import listed_ids
from shrinkpack.sources.listing import Listing, is_hidden
from shrinkpack.sources.side_files import SideFiles
from shrinkpack.store.locations import redact
from shrinkpack.store.pipes import STDIN

EXCLUDED = "excluded"


class Filters:
    """A glob with no slash matches any one name in a path. Whatever matches a folder matches all below it."""

    def __init__(
        self,
        options: Options,
        side: SideFiles,
        ids: Callable[[], list[str]],
        root: str | None = None,
        origin: Callable[[str], str] = str,
    ) -> None:
        """`root` is a local SRC's real path. `origin` gives the name that a file had before `shrink`."""
        self._ids, self._part = ids, side.context.part
        self._include = {glob: _compile(glob) for glob in options.include}
        self._exclude = {glob: _compile(glob) for glob in options.exclude if not glob.startswith(LIST_MARK)}
        self._listed: set[str] = set()
        self._unused_lists = []
        self._is_exclude_given = "exclude" in options.given
        lists = [entry[1:] for entry in options.exclude if entry.startswith(LIST_MARK)]
        known = {
            nfc(name): id
            for spell in (origin, str)
            for id in (ids() if lists or options.files_from else ())
            for name in self._names(spell(id))
        }
        for name in lists:
            found, unmatched = listed_ids(data := side.read(name), name, known, root, encoding=options.encoding)
            self._listed |= found.keys()
            if not found and (unmatched or not data.strip()):
                self._unused_lists.append((name, min(unmatched, default="")))
        self._only: set[str] | None = None
        self.unmatched: set[str] = set()  # These lines of --files-from should name an image, and do not.
        if name := options.files_from or "":
            data = side.read(name)
            only, unmatched = listed_ids(data, name, known, root, is_null=options.null, encoding=options.encoding)
            self._only = set(only)
            self.unmatched = {line for line in unmatched if _should_be_there(line, root)}
        self._is_idle = not (self._include or self._exclude or self._listed or options.files_from)

    def _names(self, path: str) -> tuple[str, ...]:
        """Return the spellings of a path. Among several sources, it may have the name of its own in front."""
        return (f"{self._part}/{path}", path) if self._part else (path,)

    def apply(self, listing: Listing) -> Listing:
        if self._is_idle:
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
        """Filter a source that is no tree, where an id is all there is to match."""
        if not self._is_idle:
            inventory.left_out += [sample.id for sample in inventory.samples if not self.takes(sample.id)]
            inventory.unmatched = self.unmatched
            kept = [sample for sample in inventory.samples if self.takes(sample.id)]
            skipped = [skip for skip in inventory.skipped if self.takes(skip.path)]
            gone = len(inventory.samples) + len(inventory.skipped) - len(kept) - len(skipped)
            inventory.ignored += Counter({EXCLUDED: gone})
            inventory.samples, inventory.skipped = kept, skipped
        inventory.warnings += self.unused()

    def takes(self, path: str) -> bool:
        """Say whether a file is packed."""
        return self.passes(path) and path not in self._listed

    def passes(self, path: str) -> bool:
        """Say whether a file passes the globs and --files-from. A list for --exclude may still take it."""
        is_included = not self._include or self._matches(self._include, path)
        return is_included and not self.excludes(path) and (self._only is None or path in self._only)

    def excludes(self, path: str) -> bool:
        return self._matches(self._exclude, path)

    def _matches(self, globs: Mapping[str, Callable[[str], object]], path: str) -> bool:
        return any(matches(nfc(name)) for matches in globs.values() for name in self._names(path))

    def unused(self, partners: Iterable[Listing] = ()) -> list[Problem]:
        """Return a finding for each glob or list that matches nothing, which is probably a slip."""
        globs = self._include | self._exclude
        paths = [nfc(path) for each in (self._ids(), *map(Listing.paths, partners)) for path in each] if globs else []
        paths = [name for path in paths for name in self._names(path)]
        messages = [
            f"The pattern '{glob}' matches no image, and is no file. Check its spelling."
            for glob, matches in globs.items()
            if not any(map(matches, paths))
        ]
        problems = [Problem("unused_pattern", (), message) for message in messages]
        for name, words in self._unused_lists:
            message = f"The list {name} for --exclude matches no image: it {f'has {words!r}' if words else 'is empty'}."
            # The images of a list that the pack remembers may well have been deleted since.
            kind = "unused_list" if words and self._is_exclude_given else "unused_pattern"
            problems.append(
                Problem(kind, (), f"{message} Give paths from SRC or the current folder, or absolute ones.")
            )
        return problems


def _should_be_there(line: str, root: str | None) -> bool:
    """Say whether a line must name an image. `find` lists folders and other files too, which are passed over."""
    if is_hidden(base_name(line)):
        return False
    places = [line, os.path.join(root, line)] if root else [line]
    if is_image_name(line.strip().strip('"')):
        return not (is_hidden(line.replace("../", "").removeprefix("./")) and any(map(os.path.exists, places)))
    return not any(map(os.path.lexists, places))


def account_for_list(inventory: Inventory, location: str) -> None:
    """Count what the list of --files-from names, and the source lacks, as bad samples."""
    name = "on standard input" if location == STDIN else redact(location)
    if not inventory.samples and not inventory.skipped:
        cause = f"names no image of SRC: it has {min(inventory.unmatched)!r}" if inventory.unmatched else "has no image"
        raise DataError(
            f"The list {name} for --files-from {cause}, so nothing was done. Give paths from SRC or from the current "
            "folder, or absolute ones."
        )
    inventory.add_missing([Skip(line, "the list names it, but it is no image of SRC") for line in inventory.unmatched])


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
