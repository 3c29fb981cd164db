"""This module gives Parquet files and tars their splits by their names, with the rules of the `datasets` library.

Each split that the library finds has the same files here. Where it would drop a file, the file gets a split of its
own, or else a warning.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from shrinkpack.errors import Problem, some
from shrinkpack.inventory import base_name
from shrinkpack.labels.split_names import split_in, split_of_folders
from shrinkpack.options.values import SPLIT_NAMES

# This finds the name of a set of files, this file's number, and how many there are.
NUMBERED = re.compile(r"([^/]+)-(\d{5})-of-(\d{5})[^/]*$")

_NO_SPLITS = ("data", "shard", "part")

_Rule = Callable[[str], str | None]


def _by_number(path: str) -> str | None:
    """Return the split of a numbered file in data/, which may have any name."""
    match = NUMBERED.fullmatch(path.removeprefix("data/")) if path.startswith("data/") else None
    if not match or match[1] in _NO_SPLITS or not re.fullmatch(r"\w+(\.\w+)*", match[1]):
        return None
    return SPLIT_NAMES.get(match[1].lower(), match[1].lower())


def _by_name(path: str) -> str | None:
    return split_in(base_name(path))


def splits_by_names(paths: Sequence[str], *, takes_all: bool) -> dict[str, str]:
    """Return the split of each file whose path says one. The first rule that fits any file decides.

    A later rule may add splits. It adds no file to a split that is settled, unless `takes_all`: that gets "".
    """
    rules: list[_Rule] = [_by_number, split_of_folders, _by_name]
    # The library would put training_data/test.parquet into train.
    in_folders = [path for path in paths if split_of_folders(path)]
    if len(set(map(split_of_folders, in_folders))) == 1 and len(set(map(_by_name, in_folders)) - {None}) > 1:
        rules = [_by_number, _by_name, split_of_folders]
    splits: dict[str, str] = {}
    for rule in rules:
        settled = set() if takes_all else set(splits.values())
        for path in paths:
            if path not in splits and (split := rule(path)):
                splits[path] = "" if split in settled else split
    return splits


def own_splits(paths: Sequence[str], named: Mapping[str, str]) -> dict[str, str]:
    """Return splits for files that name none, beside others that do. They may be held out, so they never join those."""
    shared = set(map(posixpath.dirname, named))
    splits = {}
    for path in paths:
        folder = posixpath.dirname(path)
        name = base_name(path if folder in shared or not folder else folder).lower()
        word = match[0].strip("_") if (match := re.search(r"[^\W\d]+", name)) else ""
        splits[path] = word if word and word not in (*named.values(), *SPLIT_NAMES) else "other"
    return splits


def rival_folders(splits: Mapping[str, str]) -> list[str]:
    """Return the folders that each hold the same split, as the hub's configurations do."""
    homes: dict[str, set[str]] = defaultdict(set)
    for path, split in splits.items():
        *folders, name = path.split("/")
        if NUMBERED.fullmatch(name) or _by_name(path) or split_of_folders(path):
            home = (each for each in folders if not split_in(each) and each != split and "=" not in each)
            homes[split].add("/".join(home) or ".")
    return next((sorted(folders) for folders in homes.values() if len(folders) > 1), [])


def review_numbers(label: str, paths: Sequence[str]) -> Iterator[Problem]:
    """Yield a doubt for numbered files that are missing, or that an earlier upload left behind."""
    sets: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        if match := NUMBERED.search(path):
            sets[path[: match.end(1)]][int(match[3])].append(int(match[2]))
    for name, counts in sets.items():
        if len(counts) > 1 or any(len(set(numbers)) < len(numbers) for numbers in counts.values()):
            files = [path for path in paths if (match := NUMBERED.search(path)) and path[: match.end(1)] == name]
            spelled = [f"{name}-*-of-{count:05}" for count in sorted(counts)] if len(counts) > 1 else files
            message = f"{label} has several sets of the same files, and all are packed: {some(spelled)}."
            yield Problem("stale_files", tuple(files), f"{message} If one is left from an older version, remove it.")
        for count, numbers in counts.items():
            if (found := len(set(numbers))) < count:
                message = f"{label} has {found} of the {count} files of {base_name(name)}. Fetch the others."
                yield Problem("missing_files", (), message)
