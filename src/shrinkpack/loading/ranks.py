"""Who else is training, and agreeing with them."""

import warnings
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

import torch
import torch.distributed as dist

from shrinkpack.errors import PackError, ShrinkpackError, ShrinkpackWarning, UsageError, whole_number
from shrinkpack.loading.mapping import MappedSplit

T = TypeVar("T")

_ATTEMPTS = 10  # each is lost only to a publish that falls between two ranks' reads


class Ranks(NamedTuple):
    """`connected` is set when the ranks are those of torch.distributed's default group, and so can talk."""

    rank: int
    world_size: int
    connected: bool

    @classmethod
    def find(cls, rank: int | None, world_size: int | None) -> "Ranks":
        """What was given, and torch.distributed's values for the rest."""
        running = dist.is_available() and dist.is_initialized()
        own_rank, own_size = (dist.get_rank(), dist.get_world_size()) if running else (0, 1)
        size = own_size if world_size is None else whole_number("world_size", world_size, 1)
        if rank is None and size not in (1, own_size):
            raise UsageError(f"world_size={size} needs a rank, unless torch.distributed runs that many processes.")
        rank = (own_rank if size > 1 else 0) if rank is None else whole_number("rank", rank)
        if rank >= size:
            raise UsageError(f"rank={rank} needs a world_size above it, but that is {size}.")
        return cls(rank, size, size > 1 and (rank, size) == (own_rank, own_size))

    def share(self, value: T, device: torch.device) -> list[T]:
        """Every rank's value, by rank. All of them must call this."""
        if not self.connected:
            return [value]
        values = [value] * self.world_size
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():  # NCCL uses the current GPU
            dist.all_gather_object(values, value)
        return values

    def agree(self, mapped: MappedSplit, device: torch.device, *, may_move: bool) -> MappedSplit:
        """The data that every rank has opened. A publish can come between their openings."""
        difference = self._compare(mapped, device)
        if difference and may_move:
            mapped, difference = self._newest(mapped, device)
        if difference:
            raise PackError(f"{difference} Give them one pack, or pass world_size=1 if each is meant to read its own.")
        return mapped

    def latest(self, mapped: MappedSplit, device: torch.device) -> MappedSplit:
        """The newest generation once all ranks see it, which on a network disk can take a while. Till then `mapped`."""
        newest, difference = self._newest(mapped, device)
        if difference:
            warnings.warn(f"{difference} All stay where they are for now.", ShrinkpackWarning, stacklevel=3)
        return mapped if difference else newest

    def _newest(self, mapped: MappedSplit, device: torch.device) -> tuple[MappedSplit, str | None]:
        for _ in range(_ATTEMPTS):
            try:
                mapped = mapped.latest()
            except (ShrinkpackError, OSError) as error:
                self.share((None, str(error)), device)  # the others are in `_compare`, and would wait for ever
                raise
            if not (difference := self._compare(mapped, device)):
                break
        return mapped, difference

    def _compare(self, mapped: MappedSplit, device: torch.device) -> str | None:
        """How the ranks' data differs. By content, not number: each machine may have a copy with another history."""
        where = f"{mapped.generation.storage.label}, split '{mapped.name}', generation {mapped.generation.number}"
        seen: list[tuple[str | None, str]] = self.share((mapped.identity, where), device)
        for rank, (identity, text) in enumerate(seen):
            if identity is None:
                raise PackError(f"Rank {rank} could not open the newest generation. {text}")
        for rank, (identity, text) in enumerate(seen):
            if identity != seen[0][0]:
                return f"The ranks see different data: rank 0 has {seen[0][1]}, and rank {rank} has {text}."
        return None
