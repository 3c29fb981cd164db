"""This module finds the split that a cell, a file or a folder names, by the keywords of the `datasets` library."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from shrinkpack.inventory import base_name, nfc
from shrinkpack.labels.cells import column_key
from shrinkpack.options.values import SPLIT_NAMES

KEYWORDS = SPLIT_NAMES | {"dev": "val", "eval": "test", "evaluation": "test"}
TRAIN_OR_VAL = "train or val"  # A list called trainval says this. It is train unless another list says val.
_BETWEEN_WORDS = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z][a-z])")


def _words(name: str) -> list[str]:
    return [word.lower() for word in _BETWEEN_WORDS.split(name) if word]


@lru_cache(256)
def split_name(cell: str) -> str:
    """Return the split in a cell. The usual ones are known in any letter case or width, and with stray punctuation."""
    return SPLIT_NAMES.get(column_key(cell), nfc(cell.lower()))


@lru_cache(4096)
def split_in(name: str) -> str | None:
    """Return the split of a name's keywords, as in train2017. It is None if there are none, or if they disagree."""
    splits = {KEYWORDS[word] for word in _words(name) if word in KEYWORDS}
    return splits.pop() if len(splits) == 1 else None


def split_of_folders(path: str) -> str | None:
    """Return the split that the innermost folder of a path names."""
    return next(filter(None, map(split_in, reversed(path.split("/")[:-1]))), None)


def _taken_apart(name: str) -> str:
    """Set a keyword apart from what is often joined to it, as in testlist and trainA."""
    return re.sub(r"(?i:list|set|data|images|imgs|files|ids|labels)|(?<=[a-z])[A-Z](?![a-z])", r" \g<0>", name)


def split_of_list(name: str) -> str | None:
    is_both = re.search(r"(?i)(?<![a-z])train.?val", name)
    words = _words(_taken_apart(name))
    # Beside another keyword, as in test-dev and DevTrain, dev only says which of several such lists this is.
    split = split_in(" ".join(word for word in words if word != "dev")) or split_in(" ".join(words))
    return TRAIN_OR_VAL if is_both else split


def splits_of_files(paths: Sequence[str]) -> list[str | None]:
    """Return the split that each of several tables is named for. Only the parts in which the paths differ count."""
    parts = [path.replace(os.sep, "/").split("/") for path in paths]
    shared = set.intersection(*map(set, parts)) if parts else set()
    splits = [next(filter(None, (split_of_list(p) for p in own[::-1] if p not in shared)), None) for own in parts]
    return splits if {"val", "test"} & set(splits) else [None] * len(paths)


def splits_of_siblings(paths: Iterable[str]) -> dict[str, str]:
    """Return the split of each folder that has one.

    A class may be called "train station". So a mere keyword counts only where each folder names a split of its own,
    or where the names differ in nothing but the keyword and numbers, as seg_train and seg_test do.
    """
    keywords = {path: split_in(base_name(path)) or "" for path in paths}
    if "" not in keywords.values() and len(set(keywords.values())) == len(keywords) > 1:
        return keywords
    families = split_families(keywords)
    plain = {path: split for path, split in keywords.items() if base_name(path).lower() in SPLIT_NAMES}
    return plain | families[0] if len(families) == 1 else plain


def split_families(paths: Iterable[str]) -> list[dict[str, str]]:
    """Return each set of folders whose names differ only in numbers and in the splits that they name."""
    alike: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for path in paths:
        if split := split_in(name := _taken_apart(base_name(path))):
            alike[tuple(word for word in _words(name) if word not in KEYWORDS)][path] = split
    return [family for family in alike.values() if len(set(family.values())) > 1]
