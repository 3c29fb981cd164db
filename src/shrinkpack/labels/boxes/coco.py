"""This module parses COCO's JSON, which lists images and annotations.

A box there is its left, top, width and height.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shrinkpack.errors import DataError, some
from shrinkpack.inventory import Annotation, nfc
from shrinkpack.labels.boxes.corners import is_relative, to_corners
from shrinkpack.labels.boxes.keypoints import MOST_KEYPOINTS, flip_indices
from shrinkpack.labels.cells import YES, repeated, to_cell
from shrinkpack.labels.facts import OWN_BOXES, Fault, layout_error
from shrinkpack.store.manifest import BoxSpec
from shrinkpack.text import decode_text


class CocoImage(NamedTuple):
    path: str
    id: str
    annotation: Annotation | Fault


class CocoFile(NamedTuple):
    spec: BoxSpec
    images: list[CocoImage]
    strays: list[str]  # Annotations have these image ids, and no image has.


def read_coco(data: bytes, name: str, encoding: str | None = None, format: str | None = None) -> CocoFile:
    try:
        document = json.loads(decode_text(data, name, encoding), object_hook=_without_outlines)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name}: this is not valid JSON ({error}). Fetch or write it again.") from None
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        raise layout_error(f"{name}: this is not a COCO file, since it has no list of 'images'.", OWN_BOXES)
    try:
        return _read(document, name, format or "xywh")
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"lacks {error}" if isinstance(error, KeyError) else f"has a value of the wrong type ({error})"
        raise DataError(f"{name}: an image, a category or an annotation {cause}. Correct it.") from None


def _without_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    """Drop the outlines as soon as they are parsed, since they are most of a file."""
    entry.pop("segmentation", None)
    return entry


def _read(document: Mapping[str, Any], name: str, format: str) -> CocoFile:
    entries = document.get("annotations") or []
    if entries and not any("bbox" in entry for entry in entries):
        raise DataError(f"{name}: none of its annotations has a 'bbox'. Name the file of instances or of keypoints.")
    by_image = defaultdict(list)
    for entry in entries:
        by_image[_key(entry["image_id"])].append(entry)
    ids = [_key(image["id"]) for image in document["images"]]
    if twice := repeated(ids):
        raise DataError(
            f"{name}: several images have the id {some(twice)}, so their boxes are mixed up. Renumber them."
        )
    categories = sorted(document.get("categories") or [], key=lambda category: int(category["id"]))
    classes = _class_names(categories, {_key(entry.get("category_id")) for entry in entries}, name)
    keypoints, flip_idx = _keypoints(categories, entries, name)
    if len(keypoints) > MOST_KEYPOINTS:
        raise DataError(f"{name}: an object has {len(keypoints):,} keypoints, and the limit is {MOST_KEYPOINTS:,}.")
    images = [
        CocoImage(_path(image), id, _annotation(image, by_image.pop(id, []), classes, len(keypoints), name, format))
        for image, id in zip(document["images"], ids, strict=True)
    ]
    spec = BoxSpec({name: int(id) for id, name in classes.items()}, keypoints, flip_idx)
    return CocoFile(spec, images, list(by_image))


def _key(id: object) -> str:
    """Return an id as text. Tools write the same one as 7, 7.0 or "7"."""
    return str(int(id) if isinstance(id, float) and id.is_integer() else id)


def _path(image: Mapping[str, Any]) -> str:
    """Return the path of an image, or else the end of its address."""
    is_addressed = "file_name" not in image and "coco_url" in image
    return "/".join(image["coco_url"].split("/")[-2:]) if is_addressed else str(image["file_name"])


def _class_names(categories: Sequence[Mapping[str, Any]], used: set[str], file: str) -> dict[str, str]:
    """Return the name of each category by its id. A name that repeats stays with the category that is in use."""
    names = {_key(category["id"]): _class_name(category) for category in categories}
    if len(names) < len(categories):
        raise DataError(f"{file}: two categories have one id. Give each its own.")
    taken: set[str] = set()
    for id in sorted(names, key=lambda id: id not in used):
        if names[id] in taken:
            names[id] += f" ({id})"
        taken.add(names[id])
    return names


def _class_name(category: Mapping[str, Any]) -> str:
    """Return the name of a category, or its id if the name is blank."""
    name = "" if category["name"] is None else str(category["name"]).strip()
    return nfc(name) or _key(category["id"])


def _keypoints(
    categories: Sequence[Mapping[str, Any]], entries: Sequence[Mapping[str, Any]], file: str
) -> tuple[tuple[str, ...], tuple[int, ...] | None]:
    """Return the names of the keypoints and their mirror order.

    Where categories differ in theirs, they go by number.
    """
    posed = [category for category in categories if category.get("keypoints")]
    kinds = {tuple(map(str, category["keypoints"])) for category in posed}
    if len(kinds) == 1:
        names = kinds.pop()
        return names, flip_indices(names, posed[0].get("flip_idx"), file)
    counts = map(len, kinds) if kinds else (len(entry.get("keypoints") or ()) // 3 for entry in entries)
    return tuple(map(str, range(max(counts, default=0)))), None


def _annotation(
    image: Mapping[str, Any],
    entries: Sequence[Mapping[str, Any]],
    classes: Mapping[str, str],
    count: int,
    file: str,
    format: str,
) -> Annotation | Fault:
    """Return the boxes of one image, each of which has `count` keypoints."""
    corners, keypoints, faults = np.zeros((len(entries), 4)), np.zeros((len(entries), 3 * count)), []
    for at, entry in enumerate(entries):
        points = entry.get("keypoints") or ()
        if _key(entry.get("category_id")) not in classes:
            fault = f"has the category_id {entry.get('category_id')}, which is not among the categories"
        elif not isinstance(entry.get("bbox"), list) or len(entry["bbox"]) != 4:
            fault = "has no bbox of four numbers"
        elif not isinstance(points, list | tuple) or len(points) % 3 or len(points) > 3 * count:
            fault = f"does not have three numbers for each of {count} keypoints"
        else:
            try:
                corners[at], keypoints[at, : len(points)] = entry["bbox"], points
                continue
            except (TypeError, ValueError, OverflowError):
                fault = "has a coordinate that is no number"
        faults.append(f"annotation {entry.get('id', at)} of {file} {fault}")
    try:
        size = round(float(image.get("height") or 0)), round(float(image.get("width") or 0))
    except (TypeError, ValueError, OverflowError):
        faults.append(f"its size in {file} is no finite number")
    if faults:
        return Fault(some(faults, 3))
    areas = [entry.get("area") for entry in entries]
    return Annotation(
        file,
        to_corners(corners, format),
        tuple(classes[_key(entry["category_id"])] for entry in entries),
        tuple(to_cell(entry.get("iscrowd")).lower() in YES for entry in entries),  # pycocotools overwrites `ignore`.
        keypoints.reshape(len(entries), count, 3) if count else None,
        size if all(size) else None,
        is_relative(format),
        areas=tuple(area if isinstance(area, int | float) and 0 <= area < 1e18 else None for area in areas),
    )
