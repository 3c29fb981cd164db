"""A drawn augmentation as plain data: a list of operations, each a transform with its parameters.

Calling any of these applies it with torch, to a block whose first sample is number `start` of those drawn for. That
is the only way on a GPU, and the reference for the kernel, which `instructions.py` translates the same data for.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from shrinkpack.augment.scene import Block, Params, Scene, Step

if TYPE_CHECKING:
    from shrinkpack.augment.transform import Transform


@dataclass(frozen=True)
class Operation:
    transform: "Transform"
    params: Params  # a row for each sample
    scene: Scene  # the fields as it finds them

    def __call__(self, block: Block, start: int) -> Block:
        stop = start + block[self.scene.main].shape[0]
        params = {name: values[start:stop] for name, values in self.params.items()}
        return self.transform.apply(block, params, self.scene)


class Operations(tuple[Step, ...]):
    """Operations in order."""

    @classmethod
    def of(cls, step: Step) -> "Operations":
        return step if isinstance(step, cls) else cls([step])

    def __call__(self, block: Block, start: int) -> Block:
        for operation in self:
            block = operation(block, start)
        return block
