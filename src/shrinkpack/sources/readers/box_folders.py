"""Facts from a folder of YOLO or Pascal VOC files, and from the settings and lists that give its splits."""

import posixpath
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import Any

from shrinkpack.errors import DataError, Failure, some
from shrinkpack.inventory import Annotation, File, base_name, split_order
from shrinkpack.labels.boxes.voc import read_voc
from shrinkpack.labels.boxes.yolo import YoloFiles
from shrinkpack.labels.boxes.yolo_settings import YoloSettings
from shrinkpack.labels.cells import repeated, tidy
from shrinkpack.labels.facts import BOXES, OWN_BOXES, SPLIT, Facts, Rank, layout_error
from shrinkpack.labels.matcher import Matcher
from shrinkpack.labels.split_names import split_in, split_of_folders
from shrinkpack.sources.box_files import BoxFolder, Entry, find_box_folder, is_note
from shrinkpack.sources.readers.reading import Reading
from shrinkpack.sources.tree.detection import PICTURES
from shrinkpack.store.manifest import BoxSpec
from shrinkpack.text import decode_text


def read_box_folder(reading: Reading) -> Iterator[Facts]:
    options, folder = reading.options, find_box_folder(reading.side, reading.options)
    is_voc = next(iter(folder.files)).lower().endswith(".xml")
    reading.inventory.layout = f"{'Pascal VOC' if is_voc else 'YOLO'} boxes from {base_name(folder.label)}"
    if not reading.table.giving(SPLIT):
        yield from _read_splits(reading, folder.entries)
    given = reading.side.class_list(options.classes)
    settings = _with_classes(folder.settings, given)
    yolo = YoloFiles(settings, options.encoding, options.box_format)
    read = partial(read_voc, encoding=options.encoding, format=options.box_format) if is_voc else yolo.read
    paired = _pair(reading, folder)
    annotations: list[Any] = [None] * len(reading.table.samples)
    for (at, file), content in zip(paired.items(), folder.tree.reader().read(list(paired.values())), strict=True):
        if isinstance(content, Failure):
            raise DataError(f"{folder.tree.label}/{file.path}: {content.cause}. Put that right and run it again.")
        annotations[at] = read(content, file.path)
    yolo.check_polygons()
    used = {name for each in annotations if isinstance(each, Annotation) for name in each.classes}
    classes = list(sorted(used) if is_voc else settings.classes or map(str, range(max(map(int, used), default=-1) + 1)))
    spec = BoxSpec({name: at for at, name in enumerate(given or classes)}, settings.keypoints, settings.flip_idx)
    yield Facts(folder.label, Rank.OPTION, {BOXES: annotations}, classes=() if is_voc else classes, boxes=spec)


def _with_classes(settings: YoloSettings, given: Sequence[str] | None) -> YoloSettings:
    """Other names in --classes replace those of the settings, and the same ones merely put them in another order."""
    if twice := repeated(settings.classes or ()):
        raise DataError(
            f"{settings.name}: the class {some(twice)} is listed twice. Give each number a name of its own."
        )
    if given is None or not set(given).isdisjoint(settings.classes or ()):
        return settings
    return settings._replace(classes=given, unnamed=frozenset())


def _read_splits(reading: Reading, entries: Sequence[Entry]) -> Iterator[Facts]:
    matcher = reading.table.matcher
    taken: dict[str, Entry] = {}  # by the folder or the list that it stands for
    lost: list[Entry] = []
    for entry in sorted(entries, key=lambda entry: split_order(entry.split)):
        place = entry.path if entry.content else next((p for p in entry.places if not p or matcher.has_folder(p)), None)
        if place is None or entry.content == b"":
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
        if not (entry.split == "test" and is_settled and not entry.is_elsewhere and not entry.path.endswith(".txt")):
            cause = "lies outside SRC" if entry.is_elsewhere else "names no image of the source"
            remedy = "Name a folder that holds all the splits as SRC" if entry.is_elsewhere else "Correct the path"
            message = f"{entry.origin}: the split {entry.split} is '{entry.path}', which {cause}."
            raise layout_error(f"{message} {remedy}, or take that entry out.")


def _read_list(reading: Reading, entry: Entry, content: bytes) -> Facts:
    """A line has an image, and perhaps a flag or the image's annotation after it."""
    lines = enumerate(map(tidy, decode_text(content, entry.origin, reading.options.encoding).split("\n")), 1)
    names = {number: line for number, line in lines if line and not line.startswith("# ")}
    folder = entry.places[0] and f"{entry.places[0]}/"
    for number, line in names.items():
        if len(words := line.rsplit(None, 1)) > 1 and reading.table.matcher.find(line) is None:
            names[number] = words[0]
    splits = [entry.split] * len(names)
    return Facts(entry.origin, Rank.DECLARED, {SPLIT: splits}, list(names.values()), list(names), folder)


@lru_cache(1024)
def _without_roles(folder: str) -> str:
    parts = (part for part in folder.split("/") if part.lower() not in ("", "labels", "annotations"))
    return "".join(f"{part}/" for part in parts if not PICTURES.fullmatch(part))


def _pair(reading: Reading, folder: BoxFolder) -> dict[int, File]:
    """Pair by path, as Ultralytics and Darknet do: the two differ only in folders such as images and labels."""
    ids, count, source = reading.table.matcher.paths, len(reading.table.samples), reading.side.tree
    paths = [_without_roles(id.rpartition("/")[0]) + base_name(id) for id in ids]
    root = base_name(_without_roles((source.root or source.label) if source else "").rstrip("/"))
    theirs = {part for each in {path.rpartition("/")[0] for path in paths} for part in each.split("/")} | {root}
    by_split = {split_in(part): part for part in theirs if split_in(part)}

    @cache
    def respelled(path: str) -> str:
        """The labels of valid may lie in val, and those of train_images in train_labels."""
        parts = _without_roles(path).split("/")
        return "/".join(part if part in theirs else by_split.get(split_in(part), part) for part in parts)

    names = [respelled(name.rpartition("/")[0]) + base_name(name)[:-4] for name in folder.files]
    matches = Matcher(paths, root).match_files(names)
    # Where the labels have the subfolders of the images, one that lies elsewhere is no image's.
    is_exact = [
        isinstance(at, int) and name.count("/") == paths[at].count("/") for name, at in zip(names, matches, strict=True)
    ]
    is_mirror = any(exact and "/" in name for name, exact in zip(names, is_exact, strict=True))
    paired: dict[int, File] = {}
    orphans = []
    for file, name, match, exact in zip(folder.files.values(), names, matches, is_exact, strict=True):
        found = [] if match is None else [match] if isinstance(match, int) else match
        is_foreign = len({split_of_folders(name), split_in(root)} - {None}) > 1 and not exact
        if not found or is_foreign or (is_mirror and not exact and isinstance(match, int)):
            orphans.append(file.path)
        elif len(found := [at for at in found if at < count]) > 1:
            message = f"{folder.label}: {file.path} could belong to {some(ids[at] for at in found)}."
            raise layout_error(f"{message} Leave out all but one with --exclude.", OWN_BOXES)
        elif found and (first := paired.setdefault(found[0], file)) is not file:
            message = f"{ids[found[0]]} has two files, {first.path} and {file.path}."
            raise layout_error(f"{message} Name one folder in --boxes.", OWN_BOXES)
    if paired:
        reading.inventory.warn_of_orphans([path for path in orphans if not is_note(path)], folder.label)
    return paired
