"""Which file a table's row means."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from shrinkpack.sources.model import base_name, nfc, stem
from shrinkpack.sources.tree import is_image


class Matcher:
    """Tries the exact path first, then ever looser spellings, and stops at the first that fits anything."""

    def __init__(self, paths: Iterable[str], root: str | None) -> None:
        """`root` is the name of SRC if the table's paths lead through it. Others then match nothing."""
        self._root = root
        self._paths = list(paths)
        self._index = cache(self._build)

    def find(self, name: str, folder: str = "") -> list[str]:
        """One path, or none, or the several that `name` could mean. `folder` holds the table."""
        if exact := self._index(nfc).get(nfc(folder + name)):
            return exact
        name = "/".join(part for part in nfc(name).replace("\\", "/").split("/") if part not in ("", "."))
        for fold in (nfc, _folded):
            bare = stem(name) if is_image(name) else name
            for key, wanted in ((fold, name), (_stem_of(fold), bare)):
                if found := self._by_ending(key, fold(wanted), fold(folder)):
                    return found
        return []

    def _by_ending(self, key: Callable[[str], str], wanted: str, folder: str) -> list[str]:
        """The files whose path ends as `wanted` does, be it the shorter or the longer of the two."""
        if exact := self._index(key).get(folder + wanted):
            return exact
        parts = wanted.split("/")
        for start in range(1, len(parts)):  # the table names folders above SRC
            is_ours = self._root is None or _folded(parts[start - 1]) == _folded(self._root)
            if is_ours and (found := self._index(key).get(folder + "/".join(parts[start:]))):
                return found
        namesakes = self._index(_name_of(key)).get(parts[-1], [])
        return [path for path in namesakes if key(path).startswith(folder) and key(path).endswith(f"/{wanted}")]

    def _build(self, key: Callable[[str], str]) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self._paths:
            index[key(path)].append(path)
        return dict(index)


def _folded(path: str) -> str:
    return nfc(path).casefold()


@cache
def _stem_of(key: Callable[[str], str]) -> Callable[[str], str]:
    return lambda path: stem(key(path))


@cache
def _name_of(key: Callable[[str], str]) -> Callable[[str], str]:
    return lambda path: base_name(key(path))
