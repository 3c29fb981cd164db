"""The tables and lists that options name."""

import os
from collections.abc import Sequence
from hashlib import sha256

from shrinkpack.errors import UsageError
from shrinkpack.imaging.spec import MaskSpec
from shrinkpack.options import Options
from shrinkpack.options.paths import LIST_MARK
from shrinkpack.sources.colour_table import read_colours
from shrinkpack.sources.lists import read_list
from shrinkpack.sources.opening import is_array
from shrinkpack.sources.table_formats import check_size
from shrinkpack.sources.tree import SHRINK_INDEX, Tree
from shrinkpack.store.place import is_url, open_parent, redact


class SideFiles:
    """Each is read once, so that a source's state and its inventory cannot see different contents."""

    def __init__(self, options: Options, tree: Tree | None = None) -> None:
        self._options = options
        self._tree = tree
        self._contents: dict[str, bytes] = {}

    def read(self, location: str) -> bytes:
        if location not in self._contents:
            self._contents[location] = self._fetch(location)
        return self._contents[location]

    def digests(self) -> list[str]:
        options = self._options
        named = [options.labels, options.classes, options.mask_colours]
        named += [entry[1:] for entry in options.exclude if entry.startswith(LIST_MARK)]
        files = [location for location in named if isinstance(location, str) and not is_array(location)]
        # A file inside a shrunk tree's own source is not in that tree, and its index stands for it.
        is_shrunk = self._tree and not self._tree.is_archive and SHRINK_INDEX in self._tree.listing.others
        if self._tree and is_shrunk:
            files = [path for path in files if is_url(path) or os.path.isabs(path) or path in self._tree.listing.others]
        return [sha256(self.read(location)).hexdigest() for location in files]

    def classes(self, given: str | Sequence[str]) -> tuple[Sequence[str], str]:
        """The names that --classes gives, and how to refer to them."""
        if isinstance(given, str):
            return read_list(self.read(given), redact(given)), os.path.basename(redact(given))
        return given, "the list of classes"

    def mask_spec(self) -> MaskSpec:
        table = self._options.mask_colours
        return MaskSpec(self._options.ignore_index, read_colours(self.read(table), redact(table)) if table else ())

    def _fetch(self, location: str) -> bytes:
        if self._tree and not is_url(location) and not os.path.isabs(location):
            unwrapped = [location.partition("/")[2]] if self._tree.is_archive else []
            for path in (location, *unwrapped):
                if (data := self._tree.read(path)) is not None:
                    return data
        place, name = open_parent(location, self._options.storage_options)
        try:
            if not (found := place.stat(name)):
                raise UsageError(f"{redact(location)}: there is no such file. Check the path.")
            check_size(found.size, redact(location))
            return place.read(name)
        except PermissionError as error:
            raise UsageError(f"{redact(location)}: it cannot be read ({error.strerror}). Check its rights.") from None
