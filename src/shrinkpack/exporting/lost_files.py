"""`shrink` and `export` judge what they would remove by the files' folders, which are their splits and classes."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from shrinkpack.errors import Problem
from shrinkpack.labels.split_names import split_in
from shrinkpack.options import Options
from shrinkpack.safeguards.lost_samples import review_lost_parts, review_lost_samples


def review_lost_files(
    old: Collection[str],
    gone: Collection[str],
    new: Collection[str],
    options: Options,
    *,
    undecided: int = 0,
    is_meant: bool = False,
    has_classes: bool = False,
) -> Iterator[Problem]:
    """Yield the doubts about removing the `gone` files from the `old` ones. See `review_lost_samples`."""
    if not gone:
        return
    before, lost = (Counter(_split(name) or "the output" for name in names) for names in (old, gone))
    yield from review_lost_samples(before, lost, options, undecided=undecided, is_meant=is_meant)
    if undecided or is_meant:
        return
    yield from review_lost_parts("split", _emptied(map(_split, old), map(_split, gone), map(_split, new)))
    if has_classes:
        yield from review_lost_parts("class", _emptied(map(_class, old), map(_class, gone), map(_class, new)))


def _split(name: str) -> str:
    first, slash, _ = name.partition("/")
    return first if slash and split_in(first) else ""


def _class(name: str) -> str:
    folders = name.split("/")[:-1]
    below = folders[1:] if _split(name) else folders
    return below[0] if below else ""


def _emptied(old: Iterable[str], gone: Iterable[str], new: Iterable[str]) -> list[str]:
    """Return the folders that keep no file, and most of whose files are gone and have not merely moved."""
    had, left = Counter(old), set(new)
    return [name for name, count in Counter(gone).items() if name and name not in left and 2 * count >= had[name]]
