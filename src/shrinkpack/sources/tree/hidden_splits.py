"""This module doubts trees in which a folder or a list marks images as held out, though they would go to train."""

import glob
import posixpath
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress

from shrinkpack.errors import DataError, UsageError, some
from shrinkpack.inventory import Inventory, Sample, base_name
from shrinkpack.labels.columns import Asked, find_columns
from shrinkpack.labels.facts import OWN_TABLE
from shrinkpack.labels.matcher import FolderMatch, Matcher
from shrinkpack.labels.split_names import split_families, split_in, split_of_list
from shrinkpack.labels.tables import open_table
from shrinkpack.options import Options
from shrinkpack.options.paths import SPLIT_MARK
from shrinkpack.sources.listing import MAY_BE_TABLE, Listing, Tree
from shrinkpack.sources.sidecars import key_of

_HELD_OUT = ("val", "test")
_NO_CLASS = re.compile(r"(?i)(val|validation|test|testing)[-_. ]?(\d*|set|data|images|imgs)")
_MOST_LISTS, _MOST_LIST_BYTES = 5, 64 << 20  # These limit the unread lists that are looked into.


def review_splits(
    inventory: Inventory,
    by_folder: Mapping[str, Sample],
    tree: Tree,
    listing: Listing,
    options: Options,
    *,
    by_folders: bool,
) -> None:
    """Raise the doubts. `by_folder` has one sample of each folder, and `by_folders` says that those give the labels."""
    _review_folders(inventory, by_folder, options, by_folders=by_folders)
    if "split" not in inventory.beyond_folders and all(sample.split == "train" for sample in by_folder.values()):
        _review_unread_lists(inventory, tree, listing, options)


def _review_folders(
    inventory: Inventory, by_folder: Mapping[str, Sample], options: Options, *, by_folders: bool
) -> None:
    """Doubt folders that look like splits but were not taken for them, and the other way round."""
    # A class may be called test_tube or valid, but hardly beside one called train and only a few others.
    is_guess = by_folders and options.layout == "auto"
    are_splits = is_guess and len(inventory.classes) <= 8 and split_families(inventory.classes)
    held_out = {
        folder: name
        for folder, sample in by_folder.items()
        for name in reversed(folder.split("/"))
        if sample.split == "train"
        and split_in(name) in _HELD_OUT
        and (are_splits or name != sample.label or (is_guess and _NO_CLASS.fullmatch(name)))
    }
    if held_out and "split" not in inventory.beyond_folders:
        advice = "If they are held out, put them in a folder called val or test beside train, or pass --exclude."
        if is_guess and not set(held_out.values()).isdisjoint(inventory.classes):
            advice += " If they are a class, pass --layout classes."
        patterns = tuple(sorted(set(map(glob.escape, held_out.values()))))
        message = f"The images in {some(sorted(held_out), 3)} would go to train. {advice} {OWN_TABLE}"
        inventory.warn("hidden_split", (), message, exclude=patterns)
    if not by_folders:
        return
    # A table may divide one folder between splits, and then every sample must be asked.
    samples = inventory.samples if "split" in inventory.beyond_folders else by_folder.values()
    seen = {(sample.split, sample.label) for sample in samples}
    trained = {label for split, label in seen if split == "train"}
    foreign = {split for split, _ in seen} - {split for split, label in seen if label in trained}
    for name in sorted(foreign) if trained else ():
        message = f"{name} shares no class with train. Check that its folders are classes."
        inventory.warn("foreign_split", (), f"{message} {OWN_TABLE}")


def _review_unread_lists(inventory: Inventory, tree: Tree, listing: Listing, options: Options) -> None:
    """Doubt a list such as val.txt that names some of the images, all of which would go to train."""
    if not (lists := _held_out_lists(listing)):
        return
    matcher, kept = Matcher(listing.paths() + inventory.left_out), {sample.id for sample in inventory.samples}
    # A list of all the images is that of a lone test set.
    if found := [path for path in lists if 0 < len(_named_in(path, tree, matcher, options) & kept) < len(kept)]:
        folder, name = posixpath.split(found[0])
        example = posixpath.join(folder, re.sub(r"(?i)valid(ation)?|val|test(ing)?", SPLIT_MARK, name, count=1))
        message = f"The images that {some(found, 3)} names would go to train, since that is not read."
        advice = f"Pass the list of each split to --labels, or all at once, as in --labels {shlex.quote(example)}."
        inventory.warn("hidden_split", found, f"{message} {advice} {OWN_TABLE}")


def _held_out_lists(listing: Listing) -> list[str]:
    """Return the likeliest few. A file with the name of an image is only about that."""
    names = {path: base_name(path) for path, file in listing.others.items() if file.size < _MOST_LIST_BYTES}
    lists = [path for path, name in names.items() if MAY_BE_TABLE.fullmatch(name) and split_of_list(name) in _HELD_OUT]
    images = {key_of(base_name(file.path))[0] for file in listing.images} if lists else ()
    lists = [path for path in lists if key_of(names[path])[0] not in images]
    return sorted(lists, key=lambda path: (len(names[path]), path))[:_MOST_LISTS]


def _named_in(path: str, tree: Tree, matcher: Matcher, options: Options) -> set[str]:
    """Return the images that a file names. It may be about anything else, and then names none."""
    asked = Asked(wants_labels=False)
    with suppress(DataError, UsageError):
        table = open_table(tree.read(path) or b"", path, asked, options.encoding or "utf-8")
        if (column := find_columns(table, asked).file) is not None:
            matches = matcher.match(list(dict.fromkeys(table.cells([column])[1][column])))
            places = (match.places if isinstance(match, FolderMatch) else [match] for match in matches)
            return {matcher.paths[at] for each in places for at in each if isinstance(at, int)}
    return set()
