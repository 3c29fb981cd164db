"""Takes what was gathered on the host to the device."""

from collections.abc import Callable

import torch
from torch import Tensor

from shrinkpack.loading.span import Block


class Transfer:
    """A plain copy, made when the block is needed. On the CPU it does nothing."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """A new host tensor to gather into."""
        return torch.empty(shape, dtype=dtype, device="cpu")

    def send(self, block: Block) -> Callable[[], Block]:
        """Called by the reading thread. The thread that trains calls the result, to get the block on the device."""
        return lambda: {name: tensor.to(self.device) for name, tensor in block.items()}


class CudaTransfer(Transfer):
    """Copies from pinned memory on a side stream, so that the copy overlaps the step before it."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        # torch's pinned allocator reuses a buffer only once the copies from it have ended, so ours need no ring.
        with torch.cuda.device(self.device):  # a new thread starts on GPU 0, and pinning would open a context there
            return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def send(self, block: Block) -> Callable[[], Block]:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            sent = {name: tensor.to(self.device, non_blocking=True) for name, tensor in block.items()}
            copied = self._stream.record_event()

        def receive() -> Block:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(copied)  # the GPU waits; Python does not
            for tensor in sent.values():
                tensor.record_stream(stream)  # or the next copy could reuse its memory while a step still reads it
            return sent

        return receive


def transfer_to(device: torch.device) -> Transfer:
    return CudaTransfer(device) if device.type == "cuda" else Transfer(device)
