"""This module recognises the layouts of COCO, YOLO and Pascal VOC, and finds the --boxes that reads them."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from shrinkpack.inventory import base_name, stem
from shrinkpack.labels.split_names import split_in
from shrinkpack.options import Options
from shrinkpack.options.paths import SPLIT_MARK, YAML, anchor
from shrinkpack.sources.listing import Tree
from shrinkpack.sources.pairing import PICTURES

_NO_BOXES = re.compile(r"captions|panoptic|stuff|image_info")
_YOLO_LINE = re.compile(rb"\s*\d+(\.0+)?([ \t]+-?[\d.]+(e-?\d+)?){4,}\s*")
_COCO_START = re.compile(rb'\W*"(info|licenses|images|annotations|categories|type)"')
_LOOKED_AT = 20  # This many files of each ending are looked into.


class Detection(NamedTuple):
    name: str
    options: dict[str, Any]  # These options read it.

    def applied_to(self, options: Options) -> Options:
        """Return the options as if these had been given too."""
        found = {name: anchor(name, value, "") for name, value in self.options.items()}
        return replace(options, given=options.given | found.keys(), **found)


def find_detection(tree: Tree, options: Options) -> Detection | None:
    """Return the layout, or None if the user has said what the labels are or the images' folders may be classes."""
    if options.boxes or options.labels is not None or options.label_from or options.label_column or options.column:
        return None
    if options.mask is not None or options.target != "class" or options.layout != "auto" or not tree.listing.others:
        return None
    folders = {file.path.rpartition("/")[0] for file in tree.listing.images}
    pictures = {folder for folder in folders if not base_name(folder).startswith("Segmentation")}
    shared = len(os.path.commonpath(pictures)) if pictures else 0
    if not all(PICTURES.fullmatch(name) or split_in(name) for f in pictures for name in f[shared:].split("/") if name):
        return None
    found = _of_one_file_each(tree) or _coco(tree)
    if found and pictures != folders:
        return found._replace(options=found.options | {"exclude": (*options.exclude, "*Segmentation*/*")})
    return found


def _head(tree: Tree, path: str) -> bytes:
    with suppress(OSError), tree.fetcher().open(tree.listing.others[path]) as file:
        return file.read(1 << 16).removeprefix(b"\xef\xbb\xbf")
    return b""


def _of_one_file_each(tree: Tree) -> Detection | None:
    others, stems = tree.listing.others, {stem(base_name(file.path)) for file in tree.listing.images}
    xml, text = ([p for p in others if p.endswith(end) and base_name(p)[:-4] in stems] for end in (".xml", ".txt"))
    if any(b"<bndbox" in _head(tree, path) for path in xml[:_LOOKED_AT]):
        return Detection("Pascal VOC", {"boxes": _folder_of(xml, tree)})
    text = [path for path in text if "labels" in path.split("/")] or text
    lines = [line for path in text[:_LOOKED_AT] for line in _head(tree, path).splitlines()[:1]]
    if not lines or not all(map(_YOLO_LINE.fullmatch, lines)):
        return None
    settings = [path for path in sorted(others) if path.endswith(YAML) and b"names" in _head(tree, path)]
    return Detection("YOLO", {"boxes": _located(settings[0], tree) if settings else _folder_of(text, tree)})


def _coco(tree: Tree) -> Detection | None:
    """Find the COCO files. Of several kinds, those of the instances are taken."""
    paths = [path for path in tree.listing.others if path.endswith(".json") and not _NO_BOXES.search(base_name(path))]
    paths = [path for path in sorted(paths)[:_LOOKED_AT] if _COCO_START.match(_head(tree, path))]
    templates = Counter(_with_split_mark(path, tree) for path in paths)
    if not templates:
        return None
    best = min(templates, key=lambda template: ("instances" not in template, -templates[template], template))
    only = next(path for path in paths if _with_split_mark(path, tree) == best)
    return Detection("COCO", {"boxes": _located(best if templates[best] > 1 else only, tree)})


def _with_split_mark(path: str, tree: Tree) -> str:
    names = {base_name(folder) for folder in tree.listing.folders} | set(re.findall("[A-Za-z]+", path))
    name = max((name for name in names if split_in(name) and name in path), key=len, default=None)
    return path.replace(name, SPLIT_MARK) if name else path


def _folder_of(paths: Sequence[str], tree: Tree) -> str:
    folders = {path.rpartition("/")[0] for path in paths}
    common = os.path.commonpath(folders)
    templates = {_with_split_mark(folder, tree) for folder in folders}
    if not common and len(templates) == 1 and any(folders):
        common = templates.pop()
    return _located(common, tree) if common else tree.label


def _located(path: str, tree: Tree) -> str:
    """Return a folder's own file by its full path, so that no namesake in the working directory is taken for it."""
    return f"{tree.label}/{path}" if tree.root else path
