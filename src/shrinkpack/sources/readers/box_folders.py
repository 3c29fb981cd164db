"""This module reads a folder of YOLO or Pascal VOC files, with one for each image."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from shrinkpack.errors import DataError, Failure, some
from shrinkpack.inventory import Annotation, File, base_name
from shrinkpack.labels.boxes.voc import read_voc
from shrinkpack.labels.boxes.yolo import YoloFiles
from shrinkpack.labels.boxes.yolo_settings import YoloSettings
from shrinkpack.labels.cells import repeated
from shrinkpack.labels.facts import BOXES, OWN_BOXES, SPLIT, Facts, Rank, layout_error
from shrinkpack.sources.box_files import BoxFolder, find_box_folder, is_note
from shrinkpack.sources.pairing import images_of
from shrinkpack.sources.readers.box_splits import read_box_splits
from shrinkpack.sources.readers.reading import Reading
from shrinkpack.store.manifest import BoxSpec


def read_box_folder(reading: Reading) -> Iterator[Facts]:
    options, folder = reading.options, find_box_folder(reading.side, reading.options)
    is_voc = next(iter(folder.files)).lower().endswith(".xml")
    format = "Pascal VOC" if is_voc else "YOLO"
    reading.inventory.layout = f"{format} boxes from {base_name(folder.label)}"
    if not reading.table.giving(SPLIT):
        yield from read_box_splits(reading, folder.entries)
    given = reading.side.class_list(options.classes)
    settings = _with_classes(folder.settings, given)
    yolo = YoloFiles(settings, options.encoding, options.box_format)
    read = partial(read_voc, encoding=options.encoding, format=options.box_format) if is_voc else yolo.read
    paired = _pair_files(reading, folder)
    annotations: list[Any] = [None] * len(reading.table.samples)
    for (at, file), content in zip(paired.items(), folder.tree.fetcher().read(list(paired.values())), strict=True):
        if isinstance(content, Failure):
            raise DataError(f"{folder.tree.label}/{file.path}: {content.cause}. Put that right and run it again.")
        annotations[at] = read(content, file.path)
    yolo.check_polygons()
    used = {name for each in annotations if isinstance(each, Annotation) for name in each.classes}
    classes = list(sorted(used) if is_voc else settings.classes or map(str, range(max(map(int, used), default=-1) + 1)))
    spec = BoxSpec({name: at for at, name in enumerate(given or classes)}, settings.keypoints, settings.flip_idx)
    yield Facts(folder.label, Rank.OPTION, {BOXES: annotations}, classes=() if is_voc else classes, boxes=spec)


def _pair_files(reading: Reading, folder: BoxFolder) -> dict[int, File]:
    """Return the file of each sample that has one, by its place."""
    ids, named = reading.table.matcher.paths, [(name[:-4], file) for name, file in folder.files.items()]
    paired: dict[int, File] = {}
    orphans = []
    for (_, file), found in zip(named, images_of(named, folder.tree, ids, reading.side.tree), strict=True):
        if not found:
            orphans.append(file.path)
        elif len(found := [at for at in found if at < len(reading.table.samples)]) > 1:
            message = f"{folder.label}: {file.path} could belong to {some(ids[at] for at in found)}."
            raise layout_error(f"{message} Leave out all but one with --exclude.", OWN_BOXES)
        elif found and (first := paired.setdefault(found[0], file)) is not file:
            message = f"{ids[found[0]]} has two files, {first.path} and {file.path}."
            raise layout_error(f"{message} Name one folder in --boxes.", OWN_BOXES)
    if paired:
        reading.inventory.warn_of_orphans([path for path in orphans if not is_note(path)], folder.label)
    return paired


def _with_classes(settings: YoloSettings, given: Sequence[str] | None) -> YoloSettings:
    """Apply --classes. Other names replace those of the settings, and the same ones merely get another order."""
    if twice := repeated(settings.classes or ()):
        raise DataError(
            f"{settings.name}: the class {some(twice)} is listed twice. Give each number a name of its own."
        )
    if given is None or not set(given).isdisjoint(settings.classes or ()):
        return settings
    return settings._replace(classes=given, unnamed=frozenset())
