"""Where the files of --boxes are. Nothing here parses them, so a `pack` with nothing to do stays quick."""

import os
import re
from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple

from shrinkpack.digests import digest
from shrinkpack.errors import DataError, UsageError
from shrinkpack.inventory import File, base_name
from shrinkpack.options import Options
from shrinkpack.options.paths import SPLIT_MARK, YAML
from shrinkpack.sources.listing import Tree
from shrinkpack.sources.side_files import SideFiles, is_relative
from shrinkpack.sources.tree import open_above_split
from shrinkpack.store.locations import is_url, redact

_NOT_ANNOTATIONS = re.compile(r"(?i)(classes|labels|names|train|val|valid|test|trainval|readme.*|licen[cs]e)\.txt")
_NAMES = re.compile(r"(?i)classes\.txt|.*\.names|_darknet\.labels")
_VOC_SPLITS = re.compile(r"(.*/)?ImageSets/Main/(train|val|test)\.txt")


class CocoFiles(NamedTuple):
    files: Mapping[str, str]  # each with the name that {split} stands for in it
    state: str


class BoxFolder(NamedTuple):
    """A YOLO or VOC file for each image."""

    label: str
    tree: Tree
    files: list[File]
    settings: tuple[str, bytes] | None  # the name and the content of a data.yaml, or of a list of classes
    split_lists: Mapping[str, list[bytes]]  # by split: lists of its images
    state: str


BoxFiles = CocoFiles | BoxFolder


def find_box_files(side: SideFiles, options: Options) -> BoxFiles:
    """Once in a run, so that its state and its inventory cannot see different files."""
    if (key := f"boxes\0{options.boxes}") not in options.found:
        options.found[key] = _find(str(options.boxes), side, options)
    return options.found[key]


def _find(location: str, side: SideFiles, options: Options) -> BoxFiles:
    if location.lower().endswith(".json"):
        files = side.per_split(location)
        return CocoFiles(files, digest([sha256(side.read(file)).hexdigest() for file in files]))
    if location.lower().endswith(YAML):
        return _of_settings(location, side, options)
    tree, inside = _tree_of(location, side, options)
    pattern = re.compile("[^/]+".join(map(re.escape, f"{inside}/".lstrip("/").split(SPLIT_MARK))))
    paths = [path for path in tree.listing.others if pattern.match(path)]
    if xml := [path for path in paths if path.lower().endswith(".xml")]:
        return _folder(location, tree, xml, None, _voc_splits(tree, side))
    beside = [(tree, path) for path in paths if _NAMES.fullmatch(base_name(path)) or path.endswith(YAML)]
    is_usual = any("labels" in f"{tree.label}/{path}".split("/") for path in paths[:1])  # the folder that YOLO reads
    for each in filter(None, (tree, side.tree)) if is_usual else ():
        beside += [(each, path) for path in each.listing.others if _is_settings(path)]
    settings = next(((f"{each.label}/{path}", each.read(path) or b"") for each, path in beside), None)
    return _folder(location, tree, _text_files(paths), settings, {})


def _is_settings(path: str) -> bool:
    return path in ("data.yaml", "data.yml", "dataset.yaml") or ("/" not in path and bool(_NAMES.fullmatch(path)))


def _text_files(paths: list[str]) -> list[str]:
    return [path for path in paths if path.lower().endswith(".txt") and not _NOT_ANNOTATIONS.fullmatch(base_name(path))]


def _folder(
    location: str, tree: Tree, paths: list[str], settings: tuple[str, bytes] | None, lists: Mapping[str, list[bytes]]
) -> BoxFolder:
    if not paths:
        raise DataError(
            f"{redact(location)}: there are no YOLO .txt files or Pascal VOC .xml files here. Check the path. For "
            "COCO, name the .json file itself."
        )
    files = [tree.listing.others[path] for path in sorted(paths)]
    stamps = sha256(b"".join(os.fsencode(file.path) + file.stamp for file in files)).hexdigest()
    state = digest(stamps, settings and settings[1], dict(lists)) if tree.is_stamped else os.urandom(8).hex()
    return BoxFolder(redact(location), tree, files, settings, lists, state)


def _tree_of(location: str, side: SideFiles, options: Options) -> tuple[Tree, str]:
    """The tree that holds a folder, and its path there, which may have {split}."""
    tree = side.tree
    if tree and is_relative(location):
        inside = location.strip("/").removeprefix(".")
        top, _, rest = inside.partition("/")
        is_wrapped = tree.is_archive and top not in tree.listing.folders and SPLIT_MARK not in inside
        return tree, rest if is_wrapped else inside
    if tree and tree.root and not is_url(location) and f"{os.path.realpath(location)}/".startswith(f"{tree.root}/"):
        return tree, os.path.realpath(location)[len(tree.root) + 1 :].replace(os.sep, "/")
    if os.path.isfile(location) and location.lower().endswith((".txt", ".xml")):
        raise UsageError(f"{location}: for YOLO and Pascal VOC, --boxes names the folder of these files.")
    return open_above_split(location, options)


def _of_settings(location: str, side: SideFiles, options: Options) -> BoxFolder:
    """The labels are in SRC, or else where the data.yaml says."""
    from shrinkpack.labels.boxes.yolo import read_settings

    content, folder = side.read(location), os.path.dirname(location)
    settings = read_settings(content, redact(location))
    root = os.path.join(folder, settings.root)
    if not (os.path.isdir(root) and os.path.isabs(root)):
        root = folder
    tree = side.tree
    if not (tree and _text_files(list(tree.listing.others))):
        tree, _ = _tree_of(root, side, options)
    paths = _text_files(list(tree.listing.others))
    lists = {}
    for split, entries in settings.splits.items():
        named = [os.path.join(root, entry.removeprefix("./")) for entry in entries if entry.endswith(".txt")]
        lists[split] = [side.read(path) for path in named if side.has(path)]
    in_labels = [path for path in paths if "labels" in path.split("/")]
    return _folder(location, tree, in_labels or paths, (redact(location), content), lists)


def _voc_splits(tree: Tree, side: SideFiles) -> dict[str, list[bytes]]:
    lists: dict[str, list[bytes]] = {}
    for each in dict.fromkeys(filter(None, (tree, side.tree))):
        for match in filter(None, map(_VOC_SPLITS.fullmatch, sorted(each.listing.others))):
            lists.setdefault(match[2], []).append(each.read(match[0]) or b"")
    if not lists and tree.root:  # SRC is JPEGImages, and Annotations was named beside it
        folder = os.path.join(tree.root, "..", "ImageSets", "Main")
        paths = {name: os.path.join(folder, f"{name}.txt") for name in ("train", "val", "test")}
        lists = {name: [side.read(os.path.abspath(path))] for name, path in paths.items() if os.path.isfile(path)}
    return lists
