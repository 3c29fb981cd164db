"""The pack's class indices, and labels as tensors."""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from shrinkpack.errors import DataError, some
from shrinkpack.fields import Field
from shrinkpack.pipeline.packing.settings import Settings
from shrinkpack.sources.model import Inventory, Sample


class Labeller:
    def __init__(self, inventory: Inventory, settings: Settings) -> None:
        self.classes = _carry_classes(inventory, settings)
        self._target = inventory.target
        self._index = {name: index for index, name in enumerate(self.classes)}
        self.field: Field | None = None
        if self._target != "none":
            example = self.encode(inventory.samples[:1])
            self.field = Field("label", example.dtype.name, example.shape[1:])

    def encode(self, samples: Sequence[Sample]) -> np.ndarray:
        labels: list = [sample.label for sample in samples]  # type: ignore[type-arg]
        if self._target == "class":
            return np.array([self._index[label] for label in labels], np.int64)
        if self._target == "numeric":
            values = np.array(labels, np.float32)
            return values[:, 0] if values.shape[1] == 1 else values
        hot = np.zeros((len(labels), len(self.classes)), np.float32)
        for row, names in enumerate(labels if self._target == "multilabel" else ()):
            hot[row, [self._index[name] for name in names]] = 1
        return hot

    def marks(self, samples: Sequence[Sample]) -> list[int]:
        """A number for each label, by which a later run sees that it has changed."""
        if self._target == "class":
            return [self._index[sample.label] for sample in samples]  # type: ignore[index]
        return [0 if sample.label is None else zlib.crc32(ascii(sample.label).encode()) for sample in samples]

    def counts(self, samples: Sequence[Sample]) -> tuple[int, ...]:
        if self._target not in ("class", "multilabel"):
            return ()
        names = (name for s in samples for name in (s.label if isinstance(s.label, tuple) else [s.label]))
        counts = Counter(names)
        return tuple(counts[name] for name in self.classes)


def _carry_classes(inventory: Inventory, settings: Settings) -> list[str]:
    """A model depends on the indices, so the old classes keep theirs and new ones are appended."""
    found = inventory.classes
    if inventory.target == "multilabel" and not found:
        raise DataError("Every label is blank, so there are no classes. Check --label-column.")
    if not settings.model or not settings.model.classes or not found:
        return found
    old = list(settings.model.classes)
    known = set(old)
    new = [name for name in found if name not in known]
    if settings.options.like and settings.options.classes is None:
        used = {name for s in inventory.samples for name in (s.label if isinstance(s.label, tuple) else [s.label])}
        if unknown := [name for name in new if name in used]:
            raise DataError(
                f"{settings.options.like} has no class {some(unknown)}, so a model trained on it has no index for "
                "that. Leave those images out with --exclude, or append the class in a --classes file."
            )
        return old
    classes = old + new
    if inventory.classes_are_fixed and classes[: len(found)] != found:
        remedy = "Leave out --like" if settings.options.like else "Pass --fresh"
        moved = next(name for name, carried in zip(found, classes, strict=False) if name != carried)
        raise DataError(
            f"The class '{moved}' should now have index {found.index(moved)}, but the pack's own order gives it "
            f"{classes.index(moved)}. {remedy} to renumber the classes; trained models then no longer fit."
        )
    if new:
        inventory.warn("new_class", (), f"New classes are appended, from index {len(old)} on: {some(new)}.")
    if gone := sorted(known.difference(found)):
        inventory.warn(
            "empty_class", (), f"These classes are gone, but keep their indices until --fresh: {some(gone)}."
        )
    return classes
