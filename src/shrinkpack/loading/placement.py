"""Which device batches go to, and where the rows are kept meanwhile, by how much memory is free."""

import os
from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple, get_args

import numpy as np
import psutil
import torch

from shrinkpack.errors import UsageError, is_out_of_memory
from shrinkpack.loading.spans import BlockReader
from shrinkpack.resources import memory_limit

Placement = Literal["device", "host", "disk"]
PLACEMENTS: tuple[Placement, ...] = get_args(Placement)

_SHARE = 4  # the data may take one part in this many of the free memory: the rest is for the model and other splits
_QUICK_COPY = 256 << 20  # on the CPU, copying more would hold up the first batch and gain little over the mapping


def resolve_device(device: str | int | torch.device) -> torch.device:
    """A usable device, with its index if it is a GPU. "auto" prefers CUDA, then MPS. This may start CUDA."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    chosen = _parsed(device)
    backend = {"cuda": torch.cuda, "mps": torch.backends.mps}.get(chosen.type)
    if backend is not None and not backend.is_available():
        raise UsageError(f"device={device!r} was asked for, but torch finds none here. Use device='auto' or 'cpu'.")
    if chosen.type == "cuda" and chosen.index is None:
        # Under torchrun or srun, a script that has not called set_device would put every rank's data on GPU 0.
        ranks = (os.environ.get(name, "") for name in ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK"))
        local_rank = int(next(filter(str.isdecimal, ranks), "0"))
        return torch.device("cuda", torch.cuda.current_device() or local_rank % torch.cuda.device_count())
    return torch.device("mps", 0) if chosen.type == "mps" else chosen


def may_be_cuda(device: str | int | torch.device) -> bool:
    """Counting the GPUs does not start CUDA, after which no process could be forked."""
    return (
        device == "auto" or isinstance(device, int) or _parsed(device).type == "cuda"
    ) and torch.cuda.device_count() > 0


def _parsed(device: str | int | torch.device) -> torch.device:
    try:
        return torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"device={device!r} is not a device. Use 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'.") from error


def fits_device(size: int, device: torch.device) -> bool:
    return device.type != "cpu" and size * _SHARE <= free_on_device(device)


def free_on_host() -> int:
    """This process's share of the free memory, within its container's limit."""
    free = int(min(psutil.virtual_memory().available, max(0, memory_limit() - psutil.Process().memory_info().rss)))
    return free // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def free_on_device(device: torch.device) -> int:
    """What a new tensor could use, torch's idle cache included. 0 where torch cannot tell."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":
        return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    return 0


class PlacementChoice(NamedTuple):
    placement: Placement
    reason: str


def choose_placement(size: int, device: torch.device, *, windows: bool, copies: int) -> PlacementChoice:
    """What "auto" means for `size` bytes of data."""
    data, host = f"the data takes {_amount(size)}", free_on_host()
    reason = ""
    if device.type != "cpu":
        free = free_on_device(device)
        if size * _SHARE <= free:
            return PlacementChoice("device", f"{data}, and {device} has {_amount(free)} free")
        reason = f"{device} has {_amount(free)} free, too little to share with a model; "
    if windows:
        return PlacementChoice("disk", f"{reason}only each crop's window is read, straight from the mapped shards")
    if copies > 1:
        return PlacementChoice("disk", f"{reason}each epoch reads another baked copy, so loading one would not pay")
    if device.type == "cpu" and size > _QUICK_COPY:
        return PlacementChoice(
            "disk", f"{data}, and on the CPU the page cache serves that much without a wait to copy it"
        )
    reason += f"{data}, and the host has {_amount(host)} free"
    return PlacementChoice("disk" if size * _SHARE > host else "device" if device.type == "cpu" else "host", reason)


def outgrows_memory(size: int) -> bool:
    """Whether the page cache cannot be trusted to keep this many bytes."""
    return 2 * size > free_on_host()


def open_placed(
    choice: PlacementChoice, build: Callable[[Placement], BlockReader], *, fall_back: bool
) -> tuple[PlacementChoice, BlockReader]:
    """Open the reader of the chosen placement. If memory runs out, open the next more frugal one, or else refuse."""
    while True:
        try:
            return choice, build(choice.placement)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error) or choice.placement == "disk":
                raise
            if not fall_back:
                raise UsageError(
                    f"placement='{choice.placement}' ran out of memory. Use placement='auto' or 'disk'."
                ) from error
        following = PLACEMENTS[PLACEMENTS.index(choice.placement) + 1]
        choice = PlacementChoice(following, f"{choice.reason}; but '{choice.placement}' ran out of memory")


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


@cache
def keep_freed_memory() -> None:
    """For the batches that torch makes: keeps glibc from returning their memory to the system each time.

    glibc keeps up to twice the largest block it has seen freed, if that was under 32 MiB, so show it one. The block
    is never touched, and other allocators are indifferent.
    """
    np.empty(31 << 20, np.uint8)
