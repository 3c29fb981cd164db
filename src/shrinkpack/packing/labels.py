"""The labels and boxes of samples as the tensors of a shard, and the classes that they count by."""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from shrinkpack.errors import DataError, some
from shrinkpack.fields import Field, Kind, box_fields
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.labels.targets import boolean_names
from shrinkpack.packing.boxes import PlacedBoxes
from shrinkpack.packing.settings import PackSettings
from shrinkpack.text import misreadings


class LabelEncoder:
    """The samples of a split all have labels, or else none has, so the first speaks for the rest."""

    def __init__(self, inventory: Inventory, settings: PackSettings) -> None:
        self.classes = _carry_classes(inventory, settings)
        self._target = inventory.target
        self._index = {name: index for index, name in enumerate(self.classes)}
        self.columns = inventory.columns
        self._keypoints = len(inventory.boxes.keypoints) if inventory.boxes else 0
        self._boxes: PlacedBoxes | None = None
        labelled = next((sample for sample in inventory.samples if sample.label is not None), None)
        self._field = Field.of(Kind.LABEL, self._encode([labelled])) if labelled and self._target != "none" else None

    def take_boxes(self, boxes: PlacedBoxes) -> None:
        """They can be placed only once the sizes of the images are known."""
        self._boxes = boxes

    def fields(self, sample: Sample) -> dict[str, Field]:
        """Those of this sample's split that are not decoded."""
        if sample.annotation:
            return box_fields(self._keypoints)
        return {"label": self._field} if self._field and sample.label is not None else {}

    def tensors(self, samples: Sequence[Sample]) -> dict[str, np.ndarray]:
        """Those fields, as a shard holds them."""
        if samples[0].annotation and self._boxes:
            return self._boxes.of(samples).tensors()
        return {"label": self._encode(samples)} if self.fields(samples[0]) else {}

    def originals(self, samples: Sequence[Sample]) -> list[list[int]] | None:
        boxes = self._boxes
        return [list(boxes.originals[sample.id]) for sample in samples] if boxes and samples[0].annotation else None

    def _encode(self, samples: Sequence[Sample]) -> np.ndarray:
        labels: list[Any] = [sample.label for sample in samples]
        if self._target == "class":
            return np.array([self._index[label] for label in labels], np.int64)
        if self._target == "numeric":
            values = np.array(labels, np.float32)
            return values[:, 0] if values.shape[1] == 1 else values
        hot = np.zeros((len(labels), len(self.classes)), np.float32)
        for row, names in enumerate(labels):
            hot[row, [self._index[name] for name in names]] = 1
        return hot

    def marks(self, samples: Sequence[Sample]) -> list[int]:
        """A number for each label, by which a later run sees that it has changed."""
        if self._target == "class":
            return [self._index.get(sample.label, -1) for sample in samples]  # type: ignore[arg-type]
        return list(map(_checksum, samples))

    def counts(self, samples: Sequence[Sample]) -> tuple[int, ...]:
        """Of each class: its samples, or its boxes."""
        if samples[0].annotation and self._boxes:
            return tuple(np.bincount(self._boxes.of(samples).labels, minlength=len(self.classes)).tolist())
        if self._target not in ("class", "multilabel") or samples[0].label is None:
            return ()
        counts = Counter(name for sample in samples for name in sample.classes)
        return tuple(counts[name] for name in self.classes)


def _checksum(sample: Sample) -> int:
    if boxes := sample.annotation:
        keypoints = b"" if boxes.keypoints is None else boxes.keypoints.tobytes()
        return zlib.crc32(boxes.corners.tobytes() + keypoints + ascii((boxes.classes, boxes.ignored)).encode())
    return 0 if sample.label is None else zlib.crc32(ascii(sample.label).encode())


def _are_indices(old: Sequence[str], found: Sequence[str]) -> bool:
    return old == list(map(str, range(len(old)))) and len(found) >= len(old) and not any(map(str.isdecimal, found))


def _name_numbers(inventory: Inventory, names: Sequence[str], *, is_like: bool) -> None:
    """Labels that are numbers are indices into the named classes of --like, or stand for a pack's false and true."""
    if all(map(str.isdecimal, inventory.classes)) and not any(map(str.isdecimal, names)):
        by_index = {str(index): name for index, name in enumerate(names)} if is_like else {}
        if known := boolean_names(names) or by_index:
            inventory.rename_classes(known)
            inventory.classes_are_fixed = False


def _undo_other_guess(inventory: Inventory, old: Sequence[str]) -> None:
    """The guess at a table's encoding may change as it grows. A class with the same bytes is still the same class."""
    gone = {name for name in set(old) - set(inventory.classes) if not name.isascii()}
    new = set(inventory.classes) - set(old) if gone else ()
    if names := {name: earlier for name in new for earlier in misreadings(name) if earlier in gone}:
        inventory.rename_classes(names)


def _carry_classes(inventory: Inventory, settings: PackSettings) -> list[str]:
    """A model depends on the indices, so the old classes keep theirs and new ones are appended."""
    if settings.model and settings.options.classes is None:
        _name_numbers(inventory, settings.model.classes, is_like=bool(settings.options.like))
        if not settings.options.encoding:
            _undo_other_guess(inventory, settings.model.classes)
    found = inventory.classes
    if inventory.target == "multilabel" and not found:
        raise DataError("Every label is blank, so there are no classes. Check --label-column.")
    if not settings.model or not settings.model.classes or not found:
        return found
    old = list(settings.model.classes)
    if inventory.boxes and inventory.classes_are_fixed and not settings.options.like and _are_indices(old, found):
        return found  # the numbers of a YOLO set have been given names
    known = set(old)
    new = [name for name in found if name not in known]
    if settings.options.like and settings.options.classes is None:
        used = {name for sample in inventory.samples for name in sample.classes}
        if unknown := [name for name in new if name in used]:
            raise DataError(
                f"{settings.options.like} has no class {some(unknown)}, so a model trained on it has no index for "
                "that. Leave those images out with --exclude, or append the class in a --classes file."
            )
        return old
    classes = old + new
    if inventory.classes_are_fixed and classes[: len(found)] != found:
        remedy = "leave out --like" if settings.options.like else f"pass {settings.afresh}"
        moved = next(name for name, carried in zip(found, classes, strict=False) if name != carried)
        raise DataError(
            f"The class '{moved}' should now have index {found.index(moved)}, but the pack's own order gives it "
            f"{classes.index(moved)}. To renumber the classes, so that trained models no longer fit, {remedy}"
        )
    if new:
        message = f"New classes are appended, from index {len(old)} on: {some(new)}."
        advice = f"If a name is mistyped, correct it and pass {settings.afresh}"
        inventory.warn("new_class", (), f"{message} A model now needs {len(classes):,} outputs. {advice}")
    return classes
