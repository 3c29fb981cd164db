"""Which device to deliver to, and how much memory it and the host have free."""

import os
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from shrinkpack.errors import UsageError

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def resolve_device(device: str | int | torch.device) -> torch.device:
    """A usable device, with its index if it is a GPU. "auto" prefers CUDA, then MPS."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"device={device!r} is not a device. Use 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'.") from error
    backend = {"cuda": torch.cuda, "mps": torch.backends.mps}.get(chosen.type)
    if backend is not None and not backend.is_available():
        raise UsageError(f"device={device!r} was asked for, but torch finds none here. Use device='auto' or 'cpu'.")
    if chosen.type == "cuda" and chosen.index is None:
        # Under torchrun, a script that has not called set_device would put every rank's data on GPU 0.
        local_rank = int(os.environ.get("LOCAL_RANK", "0"))
        return torch.device("cuda", torch.cuda.current_device() or local_rank % torch.cuda.device_count())
    return torch.device("mps", 0) if chosen.type == "mps" else chosen


def free_on_host() -> int:
    """This process's share of the free memory, within its container's limit."""
    free = psutil.virtual_memory().available
    for limit in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            free = min(free, max(0, int(Path(limit).read_text()) - psutil.Process().memory_info().rss))
    return free // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def free_on_device(device: torch.device) -> int:
    """What a new tensor could use, torch's idle cache included. 0 where torch cannot tell."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":
        return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    return 0


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception of its own for this. The CPU and MPS allocators raise RuntimeError."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "allocate memory", "not enough memory")
    )
