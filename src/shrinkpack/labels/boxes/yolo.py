"""This module parses YOLO's text files. Each line has a class, and then a box, a polygon or a box with keypoints."""

from collections.abc import Sequence

import numpy as np

from shrinkpack.errors import DataError, some
from shrinkpack.inventory import Annotation
from shrinkpack.labels.boxes.corners import is_relative, to_corners
from shrinkpack.labels.boxes.yolo_settings import MOST_CLASSES, YoloSettings
from shrinkpack.labels.facts import Fault
from shrinkpack.text import decode_text


class YoloFiles:
    """This reads the files of one set. Whether its long lines are polygons shows only in all of them together."""

    def __init__(self, settings: YoloSettings, encoding: str | None = None, format: str | None = None) -> None:
        self._settings, self._encoding, self._format = settings, encoding, format or "cxcywh-relative"
        self._first_long_line = ""
        self._readings: set[tuple[int, str]] = set()  # Each line adds its length, and what else it could be.

    def read(self, data: bytes, name: str) -> Annotation | Fault:
        """Return the boxes of one file. Without names in the settings, a class is its number."""
        try:
            text = decode_text(data, name, self._encoding or "utf-8", "replace")  # Its numbers need no guess.
        except DataError:
            return Fault(f"{name} is not a text file")
        boxes: list[list[float]] = []
        classes, keypoints, polygons, faults = [], [], {}, []
        seen: set[tuple[str, ...]] = {()}  # As in Ultralytics, a line that comes again is dropped.
        for number, line in enumerate(text.split("\n"), 1):
            if (words := tuple(line.partition("#")[0].split())) in seen:
                continue
            seen.add(words)
            try:
                classes.append(self._class(words[0], f"line {number} of {name}"))
                numbers = self._numbers(words[1:], f"line {number} of {name}")
            except ValueError as error:
                faults.append(f"line {number} of {name} {error}")
                continue
            if self._settings.keypoints:
                keypoints.append(self._keypoints(numbers[4:]))
            elif len(numbers) > 4:
                polygons[len(boxes)] = min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])
            boxes.append(numbers[:4])
        if faults:
            return Fault(some(faults, 3))
        corners = to_corners(boxes, self._format)
        for at, bounds in polygons.items():
            corners[at] = bounds
        count = len(self._settings.keypoints)
        points = np.array(keypoints).reshape(len(boxes), count, 3) if count else None
        flags = (False,) * len(boxes)
        return Annotation(name, corners, tuple(classes), flags, points, is_relative=is_relative(self._format))

    def check_polygons(self) -> None:
        """Stop if every line is more likely a box with further numbers."""
        if len(self._readings) != 1 or self._settings.has_polygons or not (reading := min(self._readings)[1]):
            return
        raise DataError(
            f"Lines such as {self._first_long_line} could be polygons, but each looks like a box with {reading}. "
            "If they are polygons, name a data.yaml with 'task: segment' as --boxes."
        )

    def _class(self, word: str, where: str) -> str:
        settings = self._settings
        whole, _, fraction = word.partition(".")
        if not (whole.isascii() and whole.isdecimal()) or fraction.strip("0") or int(whole[:9]) >= MOST_CLASSES:
            raise ValueError(f"begins with '{word:.40}', which is not the number of a class")
        if settings.classes is None:
            return str(int(whole))
        if int(whole) in settings.unnamed:  # To skip such files would leave the others with shifted names.
            raise DataError(
                f"{settings.name} has no name for the class {whole}, which is on {where}. Number its names as the "
                "lines do, which usually count from 0."
            )
        if int(whole) >= len(settings.classes):
            raise ValueError(f"has the class {whole}, but the names go from 0 to {len(settings.classes) - 1}")
        return settings.classes[int(whole)]

    def _numbers(self, words: Sequence[str], where: str) -> list[float]:
        try:
            numbers = list(map(float, words))
        except ValueError:
            raise ValueError("has a coordinate that is no number") from None
        posed = 4 + len(self._settings.keypoints) * (2 + self._settings.visibilities)
        if len(numbers) in (4, posed):
            self._readings.add((len(numbers), ""))
            return numbers
        if posed > 4:
            raise ValueError(f"has {len(numbers)} coordinates, and a box with its kpt_shape has {posed}")
        if len(numbers) < 6 or len(numbers) % 2:
            advice = ". For keypoints, name a data.yaml that has kpt_shape" if len(numbers) > 6 else ""
            raise ValueError(f"has {len(numbers)} coordinates, which make neither a box nor a polygon{advice}")
        if len(self._readings) < 2:
            self._readings.add((len(numbers), _other_reading(numbers)))
            self._first_long_line = self._first_long_line or where
        return numbers

    def _keypoints(self, numbers: list[float]) -> list[float]:
        if not self._settings.visibilities:
            pairs = zip(numbers[::2], numbers[1::2], strict=True)
            numbers = [number for point in pairs for number in (*point, 2 * (min(point) >= 0 and max(point) > 0))]
        return numbers or [0.0] * 3 * len(self._settings.keypoints)


def _other_reading(numbers: Sequence[float]) -> str:
    """Say what follows the box, if a line can be read as one. It is empty for a line that must be a polygon."""
    x, y, width, height, *rest = numbers
    if min(x - width / 2, y - height / 2) < -0.02 or max(x + width / 2, y + height / 2) > 1.02:
        return ""
    if len(rest) == 2 and rest[1] >= 1 and rest[1].is_integer():
        return "a confidence and a track id. If so, keep only the first five numbers of each line"
    is_rectangle = len(rest) == 4 and abs(x + rest[0] - width - rest[2]) + abs(y + rest[1] - height - rest[3]) < 0.01
    has_flags = len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1, 2}
    step = 3 if has_flags else 2
    points = [point for point in zip(rest[::step], rest[1::step], strict=True) if max(point) > 0]
    are_near = all(abs(across - x) <= 0.75 * width and abs(down - y) <= 0.75 * height for across, down in points)
    if has_flags or (are_near and not is_rectangle):
        return f"keypoints. If so, name a data.yaml with 'kpt_shape: [{len(rest) // step}, {step}]' as --boxes"
    return ""
