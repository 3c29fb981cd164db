"""YOLO: a text file for each image, with a class and shares of the image's sides on each line, and a data.yaml."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import yaml

from shrinkpack.errors import DataError, some
from shrinkpack.inventory import Annotation, nfc
from shrinkpack.labels.boxes.keypoints import flip_indices
from shrinkpack.text import decode_text

_MOST_CLASSES = 100_000


class YoloSettings(NamedTuple):
    classes: Sequence[str] | None = None
    keypoints: tuple[str, ...] = ()
    visibilities: bool = True  # a keypoint has three numbers, and not two
    flip_idx: tuple[int, ...] | None = None
    splits: Mapping[str, Sequence[str]] = {}  # the folders of each, or its lists of images
    root: str = ""


def read_settings(data: bytes, name: str) -> YoloSettings:
    """Of a data.yaml. Every value stays text, since a class may be called `no`. A blank name is its number."""
    try:
        document = yaml.load(decode_text(data, name), yaml.BaseLoader)
        if not isinstance(document, dict):
            raise ValueError("it has no keys, such as names")
        names = document.get("names")
        if isinstance(names, dict):
            by_index = {int(index): text for index, text in names.items()}
            names = [by_index.get(index, index) for index in range(min(max(by_index) + 1, _MOST_CLASSES))]
        if not isinstance(names, list | None):
            raise ValueError("names must be a list")
        count, numbers = map(int, document.get("kpt_shape") or (0, 3))
        if numbers not in (2, 3) or count < 0:
            raise ValueError("kpt_shape must be a count, and then 2 or 3")
        given = next(iter((document.get("kpt_names") or {}).values()), ())
    except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "on").split())
        raise DataError(f"{name}: this is not a YOLO data.yaml ({cause}). Correct it.") from None
    keypoints = tuple(map(str, given if len(given) == count else range(count)))
    flip_idx = flip_indices(keypoints, document.get("flip_idx") or None, name) if count else None
    splits = {split: _as_list(document[split]) for split in ("train", "val", "test") if document.get(split)}
    classes = [nfc(str(text or index)) for index, text in enumerate(names)] if names else None
    return YoloSettings(classes, keypoints, numbers == 3, flip_idx, splits, str(document.get("path") or ""))


def _as_list(value: Any) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else [str(value)]


def read_yolo(data: bytes, name: str, settings: YoloSettings) -> Annotation | str:
    """Or else what is wrong with it. Without names in the settings, a class is its number."""
    try:
        lines = [line.partition("#")[0].split() for line in decode_text(data, name).split("\n")]
    except DataError:
        return f"{name} is not a text file"
    found, faults = [], []
    for number, words in enumerate(lines, 1):
        if not words:
            continue
        try:
            found.append((_class(words[0], settings), *_coordinates(words[1:], settings)))
        except ValueError as error:
            faults.append(f"line {number} of {name} {error}")
    if faults:
        return some(faults, 3)
    classes, corners, keypoints = zip(*found, strict=True) if found else ((), (), ())
    points = np.array(keypoints).reshape(len(found), len(settings.keypoints), 3) if settings.keypoints else None
    return Annotation(name, np.array(corners).reshape(-1, 4), classes, (False,) * len(found), points, is_relative=True)


def _class(word: str, settings: YoloSettings) -> str:
    whole, _, fraction = word.partition(".")
    if not (whole.isascii() and whole.isdecimal()) or fraction.strip("0") or int(whole) >= _MOST_CLASSES:
        raise ValueError(f"begins with '{word:.40}', which is not the number of a class")
    if settings.classes is None:
        return str(int(whole))
    if int(whole) >= len(settings.classes):
        raise ValueError(f"has the class {whole}, but the names go from 0 to {len(settings.classes) - 1}")
    return settings.classes[int(whole)]


def _coordinates(words: Sequence[str], settings: YoloSettings) -> tuple[list[float], list[float]]:
    """The corners, and three numbers for each keypoint."""
    try:
        numbers = list(map(float, words))
    except ValueError:
        raise ValueError("has a coordinate that is no number") from None
    count, each = len(settings.keypoints), 2 + settings.visibilities
    if len(numbers) not in (4, 4 + count * each):
        if count:
            raise ValueError(f"has {len(numbers)} coordinates, and a box with its kpt_shape has {4 + count * each}")
        if len(numbers) < 6 or len(numbers) % 2:
            advice = ". For keypoints, name a data.yaml that has kpt_shape" if len(numbers) > 6 else ""
            raise ValueError(f"has {len(numbers)} coordinates, which make neither a box nor a polygon{advice}")
        across, down = np.reshape(numbers, (-1, 2)).T
        return [across.min(), down.min(), across.max(), down.max()], []
    x, y, width, height, *points = numbers
    if not settings.visibilities:
        pairs = zip(points[::2], points[1::2], strict=True)
        points = [number for point in pairs for number in (*point, 2 * (min(point) >= 0 and max(point) > 0))]
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2], points or [0.0] * 3 * count
