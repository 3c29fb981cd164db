"""A transform that is made for the main image can be given to other fields too, with the same random parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from torch import Generator

from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.slow.albumentations import target_kinds
from shrinkpack.augment.transform import Operation, Operations, Transform


@dataclass(eq=False, repr=False)
class OnFields(Transform):
    """Apply a transform to the main image, and to each of the fields in `names` that the samples have."""

    transform: Transform
    names: tuple[str, ...]

    def walk(self) -> Iterator[Transform]:
        yield self
        yield from self.transform.walk()

    def after(self, batch: BatchSpec) -> BatchSpec:
        for name in self._targets(batch):
            batch = self._after(batch, name)
        return batch

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Operations:
        drawn, operations = self.transform.prepare(count, batch, generator), []
        assert isinstance(drawn, Operation)
        for name in self._targets(batch):
            operations.append(replace(drawn, batch=_led_by(batch, name)))
            batch = self._after(batch, name)
        return Operations(operations)

    def _targets(self, batch: BatchSpec) -> list[str]:
        names = target_kinds(dict.fromkeys(self.names, "image"), batch)
        return [name for name in batch.aligned if name == batch.main or name in names]

    def _after(self, batch: BatchSpec, name: str) -> BatchSpec:
        return batch.reshaped({name: self.transform.after(_led_by(batch, name)).fields[name].shape})


def _led_by(batch: BatchSpec, name: str) -> BatchSpec:
    """Return the same fields, with this one first and so the main one."""
    return replace(batch, fields={name: batch.fields[name], **batch.fields})
