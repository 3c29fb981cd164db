"""This module parses the settings of a YOLO set, which are Ultralytics' data.yaml or Darknet's .data file."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from shrinkpack.errors import DataError, some
from shrinkpack.inventory import nfc
from shrinkpack.labels.boxes.keypoints import MOST_KEYPOINTS, flip_indices
from shrinkpack.labels.cells import repeated
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.text import decode_text

MOST_CLASSES = 100_000  # This limits classes that are numbers.
_MOST_BYTES = 4 << 20


class YoloSettings(NamedTuple):
    name: str = ""  # This is the name of the file.
    classes: Sequence[str] | None = None
    unnamed: frozenset[int] = frozenset()  # Its names pass over these numbers.
    keypoints: tuple[str, ...] = ()
    visibilities: bool = True  # A keypoint has three numbers, and not two.
    flip_idx: tuple[int, ...] | None = None
    has_polygons: bool = False  # The file states that the lines are polygons.
    splits: Mapping[str, Sequence[str]] = {}  # Each split has its folders, or its lists of images.
    root: str = ""
    names_file: str = ""


class _Loader(yaml.BaseLoader):
    """Every value stays text, since a class may be called `no`."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise ValueError(f"the key {some(repeated(key.value for key, _ in node.value))} is there twice")
        return mapping


def read_settings(data: bytes, name: str, encoding: str | None = None) -> YoloSettings:
    if len(data) > _MOST_BYTES:
        raise DataError(f"{name}: the settings of a YOLO set may take at most 4 MiB. Is this the right file?")
    text = decode_text(data, name, encoding)
    try:
        return _of_darknet(text, name) if name.lower().endswith(".data") else _of_ultralytics(text, name)
    except (yaml.YAMLError, AttributeError, TypeError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "on").split())[:300]
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else cause
        raise DataError(f"{name}: this is not a YOLO data.yaml or .data file ({cause}). Correct it.") from None


def _of_darknet(text: str, name: str) -> YoloSettings:
    entries = (line.partition("#")[0].partition("=") for line in text.split("\n"))
    document = {key.strip(): value.strip() for key, equals, value in entries if equals}
    classes = _numbered(document.get("classes"))
    return YoloSettings(name, classes, splits=_splits(document), names_file=document.get("names", ""))


def _of_ultralytics(text: str, name: str) -> YoloSettings:
    document = yaml.load(text, _Loader)
    if not isinstance(document, dict):
        raise ValueError("it has no keys, such as names")
    names, numbers = _names(document.get("names") or []), _numbered(document.get("nc"))
    count = max(names, default=-1) + 1
    if names and numbers and len(numbers) not in (len(names), count):
        raise ValueError(f"nc is {len(numbers)}, but there are {len(names)} names")
    classes = [nfc(names.get(index) or str(index)) for index in range(count)] or numbers
    points, each = map(int, document.get("kpt_shape") or (0, 3))
    if each not in (2, 3) or not 0 <= points <= MOST_KEYPOINTS:
        raise ValueError(f"kpt_shape must be a count up to the limit of {MOST_KEYPOINTS:,}, and then 2 or 3")
    given = _texts(next(iter((document.get("kpt_names") or {}).values()), []), "kpt_names")
    keypoints = tuple(given if len(given) == points else map(str, range(points)))
    mirrored = _texts(document.get("flip_idx") or [], "flip_idx")
    return YoloSettings(
        name,
        classes,
        frozenset(range(count)).difference(names),
        keypoints,
        each == 3,
        flip_indices(keypoints, mirrored or None, name) if points else None,
        document.get("task") in ("segment", "obb"),
        _splits(document),
        "".join(_texts(document.get("path") or [], "path")),
    )


def _names(names: Any) -> dict[int, str]:
    """Return the names by index, from a list, a map from numbers, or a list of such maps with one entry each."""
    if not isinstance(names, list | dict):
        raise ValueError("names must be a list")
    if isinstance(names, list) and not all(isinstance(name, dict) for name in names):
        return dict(enumerate(_texts(names, "names")))
    pairs = list(names.items()) if isinstance(names, dict) else [pair for name in names for pair in name.items()]
    by_index = dict(zip((int(index) for index, _ in pairs), _texts([name for _, name in pairs], "names"), strict=True))
    if len(by_index) < len(pairs) or not all(0 <= index < MOST_CLASSES for index in by_index):
        raise ValueError(f"each name needs a number of its own, below the limit of {MOST_CLASSES:,}")
    return by_index


def _numbered(count: Any) -> list[str] | None:
    if count and not 0 <= int(count) <= MOST_CLASSES:
        raise ValueError(f"it has {count} classes, and the limit is {MOST_CLASSES:,}")
    return list(map(str, range(int(count or 0)))) or None


def _splits(document: Mapping[str, Any]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for key, value in document.items():
        if (split := SPLIT_NAMES.get(key.lower())) and value and value not in ("null", "~", "None"):
            splits.setdefault(split, []).extend(_texts(value, key))
    return splits


def _texts(value: Any, key: str) -> list[str]:
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"{key} must hold plain values")
    return texts
