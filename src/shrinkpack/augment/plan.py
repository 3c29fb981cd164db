"""Parameters that have been drawn, ready to be applied to blocks of samples."""

import torch

from shrinkpack.augment.operations import Operations
from shrinkpack.augment.scene import Block, Scene, Step

# Few kernels take these dtypes, so their values travel in one that holds them all.
_CARRIERS = {torch.bool: torch.uint8, torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}


class Plan:
    """The augmentation of a run of consecutive samples. `operations` lists each transform with its parameters."""

    def __init__(self, step: Step, scene: Scene) -> None:
        self.operations = Operations.of(step)
        self._scene = scene
        self._device_type = scene.device.type
        self._carriers: dict[str, torch.dtype] = {}
        self._stored: dict[str, torch.dtype] = {}
        for name, field in scene.fields.items():
            dtype = getattr(torch, field.dtype)
            if field.kind == "mask" and not _holds(dtype, scene.ignore_index):
                self._carriers[name] = torch.int64
            elif field.kind != "label" and dtype in _CARRIERS:
                self._carriers[name], self._stored[name] = _CARRIERS[dtype], dtype

    def only(self, step: Step) -> "Plan":
        """A plan of one of the operations."""
        return Plan(step, self._scene)

    def apply(self, block: Block, start: int) -> Block:
        """Transform the whole batches that begin at sample `start`. May overwrite the block's tensors.

        An image comes back in its stored dtype, or as floats with uint8 and uint16 scaled to 0..1.
        """
        whole = {name: dtype for name, dtype in self._carriers.items() if not block[name].is_floating_point()}
        block = block | {name: block[name].to(dtype) for name, dtype in whole.items()}
        if torch.amp.is_autocast_available(self._device_type) and torch.is_autocast_enabled(self._device_type):
            # Batches must not depend on whether the training loop asks for them inside an autocast region.
            with torch.autocast(self._device_type, enabled=False):
                block = self.operations(block, start)
        else:
            block = self.operations(block, start)
        unscaled = [name for name in self._stored if not block[name].is_floating_point()]
        return block | {name: block[name].to(self._stored[name]) for name in unscaled}


def _holds(dtype: torch.dtype, value: int) -> bool:
    return dtype != torch.bool and torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max
