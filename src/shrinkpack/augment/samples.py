"""Samples are what `Transform.run` takes and gives: the tensors of a batch, with all that is known about them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Block
from shrinkpack.augment.layouts import Layout
from shrinkpack.augment.pixels import as_float, one_hot
from shrinkpack.boxes import Boxes, Numbers
from shrinkpack.errors import UsageError, some
from shrinkpack.fields import Field, Size


@dataclass(frozen=True)
class Samples:
    """Each field is one tensor, or a list if its samples differ in shape. `spec` has the shapes of the first sample."""

    tensors: Mapping[str, Tensor | list[Tensor]]
    spec: BatchSpec
    # Where a step has returned several images, these samples have the first, and `further` have the others.
    layout: Layout = ...
    further: tuple["Samples", ...] = ()

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor | Sequence[Tensor]], spec: BatchSpec) -> "Samples":
        """Stack the fields whose samples are alike, and bring the shapes in `spec` up to date."""
        stacked = {name: _stacked(rows, spec.fields[name]) for name, rows in tensors.items()}
        fields = {name: Field(*spec.fields[name][:2], tuple(rows[0].shape)) for name, rows in stacked.items()}
        return cls(stacked, replace(spec, fields=fields, batch_size=len(stacked[spec.main])))

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        """Return the samples of the first part, then those of the second, and so on."""
        if len(parts) == 1:
            return parts[0]
        for part in parts:
            part._refuse_several()
        specs = [part.spec for part in parts]
        boxes = [spec.boxes for spec in specs if spec.boxes is not None]
        contents = [spec.contents for spec in specs if spec.contents is not None]
        spec = replace(
            specs[0],
            scaled=any(spec.scaled for spec in specs),
            normalized=any(spec.normalized for spec in specs),
            boxes=Boxes.end_to_end(boxes) if boxes else None,
            contents=np.concatenate(contents) if len(contents) == len(specs) else None,
        )
        return cls.of({name: [x for part in parts for x in part.tensors[name]] for name in spec.fields}, spec)

    def __len__(self) -> int:
        return len(self.tensors[self.spec.main])

    @property
    def views(self) -> list["Samples"]:
        """Return the samples once for each image that a step has returned."""
        return [Samples(self.tensors, self.spec), *self.further]

    def with_views(self, views: Sequence["Samples"]) -> "Samples":
        return views[0] if self.layout is ... else replace(views[0], layout=self.layout, further=tuple(views[1:]))

    def _refuse_several(self) -> None:
        if self.layout is not ...:
            raise UsageError(
                "A step returns several images, and there is room for only one here. Such a step can stand in the "
                "pipeline of a Loader, a PackDataset or preprocess, outside any random choice."
            )

    @property
    def are_alike(self) -> bool:
        """Say whether all samples have one shape, so that they can share a batch."""
        return all(isinstance(rows, Tensor) for rows in self.tensors.values())

    @property
    def sizes(self) -> list[Size]:
        """Return the height and the width of each sample."""
        return [(x.shape[-2], x.shape[-1]) for x in self.tensors[self.spec.main]]

    @property
    def block(self) -> Block:
        """Return one tensor for each field, or refuse samples that differ in shape."""
        self._refuse_several()
        for rows in self.tensors.values():
            if not isinstance(rows, Tensor):
                shapes = sorted({"x".join(map(str, x.shape)) for x in rows})
                raise UsageError(
                    f"The augmentation gives samples of the shapes {some(shapes)}, which cannot share a batch. "
                    "End it with a fixed size, such as that of Resize((224, 224)) or a crop."
                )
        return {name: rows for name, rows in self.tensors.items() if isinstance(rows, Tensor)}

    def only(self, numbers: Numbers) -> "Samples":
        """Return these samples, in this order."""
        self._refuse_several()
        tensors = {name: [rows[at] for at in numbers.tolist()] for name, rows in self.tensors.items()}
        return Samples.of(tensors, self.spec.of_samples(numbers))

    def one_by_one(self) -> Iterator["Samples"]:
        return (self.only(np.array([at])) for at in range(len(self)))


def _stacked(rows: Tensor | Sequence[Tensor], field: Field) -> Tensor | list[Tensor]:
    if isinstance(rows, Tensor):
        return rows
    if len(rows) == 1:
        return rows[0][None]
    if len({x.dtype for x in rows}) > 1:  # the samples have taken different branches
        floats = [x for x in rows if x.is_floating_point()]
        if floats and field.is_label:
            rows = [x if x.is_floating_point() else one_hot(x[None], len(floats[0]))[0] for x in rows]
        else:
            rows = [as_float(x, field.white) if floats else x.long() for x in rows]
    return torch.stack(list(rows)) if len({x.shape for x in rows}) == 1 else list(rows)
