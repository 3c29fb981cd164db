"""This module reads the splits that the settings and the lists of a YOLO or Pascal VOC set declare."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from shrinkpack.errors import some
from shrinkpack.inventory import split_order
from shrinkpack.labels.cells import tidy
from shrinkpack.labels.facts import SPLIT, Facts, Rank, layout_error
from shrinkpack.sources.box_files import Entry
from shrinkpack.sources.readers.reading import Reading
from shrinkpack.text import decode_text


def read_box_splits(reading: Reading, entries: Sequence[Entry]) -> Iterator[Facts]:
    matcher = reading.table.matcher
    taken: dict[str, Entry] = {}  # Each goes by the folder or the list that it stands for.
    lost: list[Entry] = []
    for entry in sorted(entries, key=lambda entry: split_order(entry.split)):
        place = entry.path if entry.content else next((p for p in entry.places if not p or matcher.has_folder(p)), None)
        if place is None or (entry.content is not None and not entry.content.strip()):
            lost.append(entry)
        elif (first := taken.setdefault(place, entry)).split == entry.split:
            continue
        elif posixpath.normpath(first.path) == posixpath.normpath(entry.path):
            message = f"{entry.origin} gives {first.split} and {entry.split} the same images, so they are all in"
            reading.inventory.warn("same_split", (), f"{message} {first.split}. To hold some out, pass --split.")
        else:
            lost.append(entry)
    if list(taken) == [""] and all(entry.is_elsewhere or entry.split == "test" for entry in lost):
        if outside := [entry.path for entry in lost if entry.is_elsewhere]:
            message = f"SRC holds only {taken[''].path} of {taken[''].origin}, so the pack lacks {some(outside)}."
            reading.inventory.warn("part_of_set", (), f"{message} For all splits, name the folder above them as SRC.")
        return
    for place, entry in taken.items():
        if entry.content:
            yield _read_list(reading, entry, entry.content)
        elif place:
            yield Facts(entry.origin, Rank.DECLARED, {SPLIT: [entry.split]}, [f"{place}/"])
        else:
            yield Facts(entry.origin, Rank.LAYOUT, {SPLIT: [entry.split] * len(reading.table.samples)})
    # Exporters declare a test folder whether or not there is one, and Ultralytics does not look for it.
    is_settled = SPLIT in reading.table.columns and None not in reading.table.columns[SPLIT].values
    for entry in lost:
        is_absent_folder = not entry.is_elsewhere and not entry.path.endswith(".txt")
        if entry.split != "test" or (entry.content is None and not (is_settled and is_absent_folder)):
            cause = "lies outside SRC" if entry.is_elsewhere else "names no image of the source"
            remedy = "Name a folder that holds all the splits as SRC" if entry.is_elsewhere else "Correct the path"
            message = f"{entry.origin}: the split {entry.split} is '{entry.path}', which {cause}."
            raise layout_error(f"{message} {remedy}, or take that entry out.")


def _read_list(reading: Reading, entry: Entry, content: bytes) -> Facts:
    """Read a list of one split. A line has an image, and perhaps a flag or the image's annotation after it."""
    lines = enumerate(map(tidy, decode_text(content, entry.origin, reading.options.encoding).split("\n")), 1)
    names = {number: line for number, line in lines if line and not line.startswith("# ")}
    folder = entry.places[0] and f"{entry.places[0]}/"
    if "ImageSets" in re.split(r"[/\\]", entry.path) and reading.table.matcher.has_folder(f"{folder}JPEGImages"):
        folder += "JPEGImages/"  # The masks beside it have the same names.
    for number, line in names.items():
        if len(words := line.rsplit(None, 1)) > 1 and reading.table.matcher.find(line) is None:
            names[number] = words[0]
    splits = [entry.split] * len(names)
    return Facts(entry.origin, Rank.DECLARED, {SPLIT: splits}, list(names.values()), list(names), folder)
