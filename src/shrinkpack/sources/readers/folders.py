"""This module reads the splits and the classes that the folders of a tree give."""

import posixpath
import re
from collections.abc import Iterator
from itertools import groupby

from shrinkpack.errors import UsageError
from shrinkpack.inventory import nfc
from shrinkpack.labels.facts import FOLDERS, LABEL, SPLIT, Facts, Rank, Runs
from shrinkpack.labels.targets import Targets
from shrinkpack.sources.listing import SHRINK_INDEX, Listing
from shrinkpack.sources.readers.reading import Reading
from shrinkpack.sources.tree.layout import Layout
from shrinkpack.sources.tree.review import check_class_folders, check_split_folders


def read_folders(reading: Reading) -> Iterator[Facts]:
    """Yield the facts first and check the layout afterwards, so that `scan --table` can show a doubtful one."""
    tree, listing, options, table = reading.side.tree, reading.listing, reading.options, reading.table
    assert tree and listing
    folders, lengths, images, start = [], [], {}, 0
    for folder, run in groupby(table.samples, lambda sample: sample.id[: sample.id.rfind("/") + 1]):
        images[folder] = table.samples[start].id
        folders.append(folder)
        lengths.append(sum(1 for _ in run))
        start += lengths[-1]
    wants_labels, has_partners = reading.still_asked().wants_labels, len(reading.inventory.kinds) > 1
    # Folders whose labels come back in a table still count as classes, so that --split moves no sample.
    may_be_classes = wants_labels or any(facts.restates_folders for facts in table.giving(LABEL))
    has_lists = any(facts.is_complete and facts.values.keys() == {SPLIT} for facts in table.facts)
    is_auto = options.layout == "auto"
    is_beside = has_partners or (has_lists and may_be_classes and is_auto)
    layout = Layout(images, may_be_classes=may_be_classes, is_beside=is_beside, finds_splits=is_auto)
    has_classes = may_be_classes and bool(layout.classes) and options.layout != "flat"
    if is_auto and ((has_partners and len(layout.classes) == 1) or _are_batches(layout, listing)):
        has_classes = False

    splits, labels, below = {}, {}, {}
    for folder in images:
        parent, name = layout.class_of(folder)
        splits[folder], labels[folder] = layout.split_of(folder), (nfc(name),) if name else None
        below[folder] = len(f"{parent}{name}/" if has_classes and name else parent)
    for sample, length in zip(table.samples, Runs(map(below.get, folders), lengths), strict=True):
        sample.below = length
    if layout.splits:
        yield Facts(FOLDERS, Rank.LAYOUT, {SPLIT: Runs(map(splits.get, folders), lengths)})
    if wants_labels and has_classes:
        targets = _classes(reading, layout, listing)
        yield Facts(FOLDERS, Rank.LAYOUT, {LABEL: Runs(map(labels.get, folders), lengths)}, targets=targets)

    check_split_folders(layout, tree, are_missed=is_auto and not table.giving(SPLIT), hold_classes=wants_labels)
    if wants_labels and has_classes:
        check_class_folders(layout, tree, options)
    if wants_labels and options.target != "class":
        raise UsageError(f"--target {options.target} needs labels from --labels or --label-from.")
    if not wants_labels and len(layout.children[layout.base]) > len(layout.top_splits) + 1:
        _note_other_labels(reading, listing)


def _classes(reading: Reading, layout: Layout, listing: Listing) -> Targets:
    """Return the classes in ImageFolder's order. An empty folder is one, unless it holds the lists of --labels."""
    side, names = reading.side, set(layout.classes)
    of_lists = {posixpath.dirname(side.inside(file.location) or "") for file in side.files(reading.options.labels)}
    for path in set(listing.folders) - of_lists:
        parent, slash, name = path.rpartition("/")
        if parent + slash in layout.parents:
            names.add(name)
    classes = sorted(set(map(nfc, names)))
    return Targets("class", classes, labels={(name,): name for name in classes})


def _are_batches(layout: Layout, listing: Listing) -> bool:
    """Say whether img2dataset wrote this. It begins each image's number with its folder's, and writes notes too."""
    if not all(len(name) > 4 and name.isdecimal() for name in layout.classes):
        return False
    has_notes = any(path.endswith((".json", ".txt", ".parquet")) for path in listing.others)
    return has_notes and all(re.fullmatch(r"(\d+)/\1\d+\.\w+", file.path) for file in listing.images)


def _note_other_labels(reading: Reading, listing: Listing) -> None:
    facts = next(iter(reading.table.giving(LABEL)), None)
    if facts and facts.rank == Rank.DECLARED and facts.names and SHRINK_INDEX not in listing.others:
        message = f"Labels come from {facts.origin}, not from the folders. To use the folders, move that file away."
        reading.inventory.warn("table_labels", [facts.origin], message)
