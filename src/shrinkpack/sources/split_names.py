"""Which split the name of a file or a folder speaks of, by the keywords of the `datasets` library."""

import re
from collections.abc import Iterable

from shrinkpack.options.values import SPLIT_NAMES

KEYWORDS = SPLIT_NAMES | {"dev": "val", "eval": "test", "evaluation": "test"}


def split_in(name: str) -> str | None:
    """That of its keywords, as in train2017 or imagenet_val. None if it has none, or if they disagree."""
    splits = {KEYWORDS[word] for word in re.split(r"[\W\d_]+", name.lower()) if word in KEYWORDS}
    return splits.pop() if len(splits) == 1 else None


def splits_of_siblings(names: Iterable[str]) -> dict[str, str]:
    """The split of each folder that has one.

    A class may be called "train station", so mere keywords count only where each folder names a split of its own.
    """
    by_keyword = {name: split_in(name.rpartition("/")[2]) or "" for name in names}
    splits = set(by_keyword.values())
    if "" not in splits and len(splits) == len(by_keyword) > 1:
        return by_keyword
    return {name: split for name, split in by_keyword.items() if name.rpartition("/")[2].lower() in SPLIT_NAMES}
