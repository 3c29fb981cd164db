"""This module finds the files of --boxes. No annotation is parsed here, so a `pack` with nothing to do stays quick."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

from shrinkpack.digests import digest
from shrinkpack.errors import UsageError, some
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import File, base_name, stem, with_parents
from shrinkpack.labels.boxes.yolo_settings import YoloSettings, read_settings
from shrinkpack.labels.class_lists import read_list
from shrinkpack.labels.facts import OWN_BOXES, layout_error
from shrinkpack.labels.split_names import KEYWORDS, split_of_list
from shrinkpack.options import Options
from shrinkpack.options.paths import YAML
from shrinkpack.options.values import TABLE_NAME, Rows
from shrinkpack.sources.listing import FILE_ENDING, Tree
from shrinkpack.sources.pairing import files_below
from shrinkpack.sources.side_files import SideFiles, is_relative
from shrinkpack.sources.tree import open_folder
from shrinkpack.store.locations import is_url, redact

_SETTINGS = (*YAML, ".data")
_NAMES = re.compile(r"(?i)(classes|labels|predefined_classes)\.txt|.*\.names|_darknet\.labels")
_LIST = rf"(?:{'|'.join(KEYWORDS)}|trainval)\.txt"


class Entry(NamedTuple):
    """An entry is one folder or list of a split."""

    split: str
    origin: str
    path: str  # This is as it is written.
    places: Sequence[str] = ()  # The folder may be at these paths in SRC, the likeliest first. "" is all of SRC.
    is_elsewhere: bool = False  # It exists, but outside SRC.
    content: bytes | None = None  # A list has this. Its lines start in the first of the `places`.


class BoxFolder(NamedTuple):
    """This folder has a YOLO or VOC file for each image."""

    label: str
    tree: Tree
    files: dict[str, File]  # They go by their paths below the folder of --boxes.
    settings: YoloSettings
    entries: list[Entry]


def names_table(boxes: object) -> bool:
    """Say whether --boxes is a table or a COCO file."""
    return isinstance(boxes, Rows) or (TABLE_NAME.search(str(boxes)) is not None and not os.path.isdir(str(boxes)))


def boxes_state(side: SideFiles, options: Options) -> str:
    """Return a digest that changes whenever the boxes may have."""
    if names_table(options.boxes):
        return digest(side.digests_of(options.boxes))
    if side.asked(options).boxes:
        return ""
    folder = find_box_folder(side, options)
    stamps = sha256(b"".join(os.fsencode(file.path) + file.stamp for file in folder.files.values())).hexdigest()
    settings = folder.settings._replace(name="", unnamed=frozenset())
    entries = [(entry.split, entry.places, entry.content) for entry in folder.entries]
    return digest(stamps, repr(settings), entries) if folder.tree.is_stamped else os.urandom(8).hex()


def find_box_folder(side: SideFiles, options: Options) -> BoxFolder:
    """Find the folder of --boxes once in a run, so that the state and the inventory cannot see different files."""
    find = _by_settings if options.boxes.lower().endswith(_SETTINGS) else _by_folder
    folder = side.context.once(("boxes", side, options.boxes), lambda: find(options.boxes, side, options))
    if not folder.files:
        raise layout_error(
            f"{folder.label}: there are no YOLO .txt files or Pascal VOC .xml files here. Check the path. For COCO, "
            "name the .json file itself, and for a column of objects, its name.",
            OWN_BOXES,
        )
    return folder


def _by_settings(location: str, side: SideFiles, options: Options) -> BoxFolder:
    """Find the labels of a data.yaml or .data file. They are in SRC, or else where the settings say."""
    settings, entries = _follow_settings(location, side, options)
    tree = side.tree
    if not (tree and any(not is_note(path) for path in _label_files(tree))):
        roots = [root for root in _roots(location, settings, side) if os.path.isabs(root) and os.path.isdir(root)]
        tree, _ = open_folder(roots[0] if roots else posixpath.dirname(location), side, options)
    files = {path: tree.listing.others[path] for path in _label_files(tree)}
    return BoxFolder(redact(location), tree, files, settings, entries)


def _label_files(tree: Tree) -> list[str]:
    paths = sorted(path for path in tree.listing.others if path.lower().endswith(".txt"))
    return [path for path in paths if "labels" in path.split("/")[:-1]] or paths


def is_note(path: str) -> bool:
    """Say whether a text file is named as a list of classes, a list of images or a document."""
    name = base_name(path)
    return bool(_NAMES.fullmatch(name) or re.fullmatch(rf"(?i){_LIST}|(names|readme.*|licen[cs]e)\.txt", name))


def _by_folder(location: str, side: SideFiles, options: Options) -> BoxFolder:
    if _is_file(location, side) and not FILE_ENDING.search(redact(location)):
        message = f"{redact(location)}: this file is no COCO .json, table or data.yaml."
        raise layout_error(f"{message} For YOLO and Pascal VOC, name the folder with a file for each image.", OWN_BOXES)
    tree, inside = open_folder(location, side, options)
    below = files_below(inside, sorted(tree.listing.others.values()))
    for ending in (".xml", ".txt"):
        if files := {name: file for name, file in below.items() if name.lower().endswith(ending)}:
            break
    if ending == ".xml":
        return BoxFolder(redact(location), tree, files, YoloSettings(), list(_voc_lists(tree, side)))
    nearby = _nearby_files(tree, {posixpath.dirname(file.path) for file in files.values()}, side)
    settings, entries = _find_settings(nearby, side, options)
    among_labels = set(nearby) & {_located(tree, file.path, side) for file in below.values()}
    # Names further away are those of the folder that YOLO reads. Any other may number its classes otherwise.
    is_usual = any("labels" in f"{tree.label}/{file.path}".split("/") for file in islice(files.values(), 1))
    is_usual = is_usual or _lie_beside_images(files.values(), tree)
    if not is_usual and settings.name not in map(redact, among_labels):
        settings = settings._replace(classes=None, unnamed=frozenset())
    has_names = not all(map(str.isdecimal, settings.classes or ()))
    for path in (path for path in nearby if path in among_labels or (is_usual and not has_names)):
        if _NAMES.fullmatch(base_name(path)) and _lists_classes(content := side.read(path)):
            classes = list(read_list(content, redact(path), options.encoding))
            settings = settings._replace(name=redact(path), classes=classes, unnamed=frozenset())
            break
    lists = [path for path in nearby if re.fullmatch(f"(?i){_LIST}", base_name(path)) and _has_images(side.read(path))]
    entries = entries or [_list_entry(str(split_of_list(base_name(path))), path, side) for path in lists]
    return BoxFolder(redact(location), tree, files, settings, entries)


def _is_file(location: str, side: SideFiles) -> bool:
    if os.path.isabs(location):
        return os.path.isfile(location)
    return bool(side.tree) and not is_url(location) and side.has(location)


def _lie_beside_images(files: Iterable[File], tree: Tree) -> bool:
    folders = {posixpath.dirname(file.path) for file in files if not is_note(file.path)}
    return any(posixpath.dirname(image.path) in folders for image in tree.listing.images)


def _lists_classes(content: bytes) -> bool:
    """Say whether a file lists classes. One called labels.txt may also be a table, or the boxes of labels.jpg."""
    has_boxes = re.match(rb"\W*\d+(\.0+)?([ \t]+[-\d.e]+){4}", content)
    return bool(content.strip()) and not has_boxes and not _has_images(content)


def _has_images(content: bytes) -> bool:
    return any(map(is_image_name, re.split(r"[\s,;]+", content[:1000].replace(b"\0", b"").decode("latin-1"))))


def _nearby_files(tree: Tree, folders: set[str], side: SideFiles) -> list[str]:
    """Return the locations where exporters put settings, the nearest first: among the labels, above them and in SRC."""

    def is_wanted(name: str) -> bool:
        return name.lower().endswith(_SETTINGS) or is_note(name)

    homes = {"", *with_parents(folders)}
    paths = [path for path in tree.listing.others if is_wanted(base_name(path)) and posixpath.dirname(path) in homes]
    found = [_located(tree, path, side) for path in sorted(paths, key=lambda path: (-path.count("/"), path))]
    if tree.root and not (side.tree is tree and folders - {""}):
        parent = os.path.dirname(tree.root)
        for folder in [parent, os.path.dirname(parent)] if os.path.basename(parent) == "labels" else [parent]:
            is_ours = side.tree and side.tree.root and f"{side.tree.root}/".startswith(f"{folder}/")
            names = sorted(filter(is_wanted, os.listdir(folder))) if is_ours and os.access(folder, os.R_OK) else []
            found += filter(os.path.isfile, (os.path.join(folder, name) for name in names))
    if side.tree and side.tree is not tree:
        found += [path for path in sorted(side.tree.listing.others) if "/" not in path and is_wanted(path)]
    return found


def _located(tree: Tree, path: str, side: SideFiles) -> str:
    return path if tree is side.tree else f"{tree.root or tree.label}/{path}"


def _find_settings(nearby: Sequence[str], side: SideFiles, options: Options) -> tuple[YoloSettings, list[Entry]]:
    key = re.compile(rb"(?m)^\W*(names|nc|kpt_shape) *[:=]")
    found = [p for p in nearby if p.lower().endswith(_SETTINGS) and key.search(side.read(p).replace(b"\0", b""))]
    found = [path for path in found if stem(base_name(path)) in ("data", "dataset")][:1] or found
    if len({side.read(path) for path in found}) > 1:
        raise UsageError(f"{some(map(redact, found))} could each be the settings of these labels. Name one as --boxes.")
    return _follow_settings(found[0], side, options) if found else (YoloSettings(), [])


def _follow_settings(location: str, side: SideFiles, options: Options) -> tuple[YoloSettings, list[Entry]]:
    settings = read_settings(side.read(location), redact(location), options.encoding)
    roots, entries = _roots(location, settings, side), []
    if settings.names_file:
        if not (path := _find_file(settings.names_file, roots, side)):
            raise UsageError(f"{settings.name}: there is no {settings.names_file}. Correct the path of its names.")
        settings = settings._replace(classes=list(read_list(side.read(path), redact(path), options.encoding)))
    is_lone = len({path for paths in settings.splits.values() for path in paths}) == 1
    for split, paths in settings.splits.items():
        for path in paths:
            if not path.lower().endswith(".txt"):
                entries.append(Entry(split, base_name(settings.name), path, *_find_folder(path, roots, side, is_lone)))
            elif found := _find_file(path, roots, side):
                entries.append(_list_entry(split, found, side))
            else:
                entries.append(Entry(split, base_name(settings.name), path))
    return settings, entries


def _roots(location: str, settings: YoloSettings, side: SideFiles) -> list[str]:
    """Return the folders in which the paths of the settings may start. A relative one is in SRC."""
    home, root = posixpath.dirname(location.replace(os.sep, "/")), _local(settings.root)
    if side.tree and side.tree.root and is_relative(home):
        home = posixpath.join(side.tree.root, home)
    from_here = [os.path.abspath(root)] if root.strip("./") else []
    return [posixpath.join(home, root.removeprefix("./") if root != "." else ""), *from_here, home, root, ""]


def _local(path: str) -> str:
    """Return a path of the settings as a local one. They may come from anyone, so a URL in them is never fetched."""
    return os.path.expanduser(path.replace("\\", "/").replace("://", "/"))


def _candidates(path: str, roots: Sequence[str]) -> list[str]:
    """Return the path from each root. As in Ultralytics, one that begins with ../ is also tried without that."""
    path = _local(path)
    joined = (posixpath.join(root, each) for root in roots for each in (path, path.removeprefix("../")))
    return list(dict.fromkeys(each if is_url(each) else posixpath.normpath(each) for each in joined))


def _endings(path: str) -> list[str]:
    """Return ever shorter endings of a path. Settings often have another machine's paths, whose last parts hold."""
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _find_file(path: str, roots: Sequence[str], side: SideFiles) -> str | None:
    tried = (each for spelling in (path, *_endings(path)) for each in _candidates(spelling, roots))
    return next((each for each in tried if _is_file(each, side) or (is_url(each) and side.has(each))), None)


def _find_folder(path: str, roots: Sequence[str], side: SideFiles, is_lone: bool) -> tuple[list[str], bool]:
    """Return where the folder may be in SRC, and whether it is outside. It `is_lone` if no other is named."""
    tree, places, is_elsewhere = side.tree, [], False
    for candidate in _candidates(path, roots):
        if (place := side.inside(candidate)) is not None:
            places.append(place)
        elif tree and tree.root and os.path.isabs(candidate) and os.path.isdir(candidate):
            places += [""] if f"{tree.root}/".startswith(f"{os.path.realpath(candidate)}/") else []
            is_elsewhere = True
    if not is_elsewhere:
        endings = _endings(path)
        above = f"/{tree.root or tree.listing.wrapper or tree.label}".rstrip("/") if tree else ""
        # Beside other entries, a last part such as images is too little to tell which of them SRC is.
        is_all = any(above.endswith(f"/{ending}") for ending in (endings if is_lone else endings[:-1] or endings))
        places += [*endings, ""] if is_all else endings
    return list(dict.fromkeys(places)), is_elsewhere


def _list_entry(split: str, location: str, side: SideFiles, start: str | None = None) -> Entry:
    """Return the entry for a list whose lines start in the folder `start`, or else beside the list."""
    folder = side.inside(posixpath.dirname(location) if start is None else start) or ""
    return Entry(split, base_name(redact(location)), location, [folder], content=side.read(location))


def _voc_lists(tree: Tree, side: SideFiles) -> Iterator[Entry]:
    trees = dict.fromkeys(filter(None, (tree, side.tree)))
    paths = [_located(each, path, side) for each in trees for path in each.listing.others if "ImageSets/" in path]
    if not paths and tree.root:  # SRC is JPEGImages, and Annotations was named beside it.
        folders = (os.path.join(os.path.dirname(tree.root), "ImageSets", name) for name in ("Main", ""))
        paths = [os.path.join(each, name) for each in filter(os.path.isdir, folders) for name in os.listdir(each)]
    for path in sorted(paths):
        match = re.fullmatch(rf"(?i)(.*/)?ImageSets/(?:Main/)?({_LIST})", path.replace(os.sep, "/"))
        if match and side.read(path).strip():
            yield _list_entry(str(split_of_list(match[2])), path, side, match[1] or "")
