"""These helpers find the other processes that are training, and talk to them."""

import os
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

import torch
import torch.distributed as dist

from shrinkpack.errors import UsageError, whole_number
from shrinkpack.resources import usable_cores

T = TypeVar("T")


class Ranks(NamedTuple):
    """`connected` is set when the ranks are those of torch.distributed's default group, and so can talk."""

    rank: int
    world_size: int
    connected: bool

    @classmethod
    def find(cls, rank: int | None, world_size: int | None) -> "Ranks":
        """Return the given values, with torch.distributed's in place of those that are None."""
        running = dist.is_available() and dist.is_initialized()
        own_rank, own_size = (dist.get_rank(), dist.get_world_size()) if running else (0, 1)
        size = own_size if world_size is None else whole_number("world_size", world_size, 1)
        if rank is None and size not in (1, own_size):
            raise UsageError(f"world_size={size} needs a rank, unless torch.distributed runs that many processes.")
        rank = (own_rank if size > 1 else 0) if rank is None else whole_number("rank", rank)
        if rank >= size:
            raise UsageError(f"rank={rank} needs a world_size above it, but that is {size}.")
        return cls(rank, size, size > 1 and (rank, size) == (own_rank, own_size))

    def grouped(self, size: int) -> "Ranks":
        """Count every `size` neighbours as one rank, as tensor parallelism needs."""
        return self._replace(rank=self.rank // size, world_size=max(self.world_size // size, 1))

    def share(self, value: T, device: torch.device) -> list[T]:
        """Return every rank's value, in the order of the ranks. All of them must call this."""
        if not self.connected:
            return [value]
        values = [value] * dist.get_world_size()
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():  # NCCL uses the current GPU
            dist.all_gather_object(values, value)
        return values


def ranks_here() -> int:
    """Return how many ranks share this machine. Without a launcher to say, each is taken to have a GPU."""
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if os.environ.get(name, "").isdecimal():
            return max(int(os.environ[name]), 1)
    return min(Ranks.find(None, None).world_size, torch.cuda.device_count() or 1 << 30)


def share_of_cores() -> int:
    """Return how many cores this rank may keep busy."""
    has_own_cores = "SLURM_CPUS_PER_TASK" in os.environ and "LOCAL_WORLD_SIZE" not in os.environ
    return max(usable_cores() // (1 if has_own_cores else ranks_here()), 1)
