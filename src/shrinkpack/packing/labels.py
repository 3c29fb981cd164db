"""The labels and boxes of samples become tensors of a shard here."""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from shrinkpack.errors import DataError
from shrinkpack.fields import Field, Kind, box_fields
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.packing.boxes import PlacedBoxes
from shrinkpack.packing.classes import carry_classes
from shrinkpack.packing.settings import PackSettings


class LabelEncoder:
    """This turns labels into tensors. The samples of a split all have labels or none, so the first speaks for all."""

    def __init__(self, inventory: Inventory, settings: PackSettings) -> None:
        if inventory.target == "multilabel" and not inventory.classes:
            raise DataError("Every label is blank, so there are no classes. Check --label-column.")
        reference = settings.reference
        self.classes = carry_classes(inventory, reference.classes, settings) if reference else inventory.classes
        self._target = inventory.target
        self._index = {name: index for index, name in enumerate(self.classes)}
        self.columns = inventory.columns
        self._keypoints = len(inventory.boxes.keypoints) if inventory.boxes else 0
        self._boxes: PlacedBoxes | None = None
        labelled = next((sample for sample in inventory.samples if sample.label is not None), None)
        self._field = Field.of(Kind.LABEL, self._encode([labelled])) if labelled and self._target != "none" else None

    def take_boxes(self, boxes: PlacedBoxes) -> None:
        """Take the boxes, which can be placed only once the sizes of the images are known."""
        self._boxes = boxes

    def fields(self, sample: Sample) -> dict[str, Field]:
        """Return the fields of this sample's split that are not decoded."""
        if sample.annotation:
            return box_fields(self._keypoints)
        return {"label": self._field} if self._field and sample.label is not None else {}

    def tensors(self, samples: Sequence[Sample]) -> dict[str, np.ndarray]:
        """Return the fields that are not decoded, as a shard holds them."""
        if samples[0].annotation and self._boxes:
            return self._boxes.of(samples).tensors()
        return {"label": self._encode(samples)} if self.fields(samples[0]) else {}

    def originals(self, samples: Sequence[Sample]) -> list[list[int]] | None:
        """Return the height, width and EXIF orientation of each sample's file, if the samples have boxes."""
        boxes = self._boxes
        if not (boxes and samples[0].annotation):
            return None
        earlier = (
            sample.annotation and sample.annotation.source_size for sample in samples
        )  # A pack as SRC has these.
        return [[*size, 1] if size else list(boxes.originals[s.id]) for s, size in zip(samples, earlier, strict=True)]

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

    def fingerprints(self, samples: Sequence[Sample]) -> list[int]:
        """Return a number for each label, by which a later run sees that it has changed."""
        if self._target == "class":
            return [self._index.get(sample.label, -1) for sample in samples]  # type: ignore[arg-type]
        return list(map(_checksum, samples))

    def counts(self, samples: Sequence[Sample]) -> tuple[int, ...]:
        """Count the samples of each class, or its boxes."""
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
