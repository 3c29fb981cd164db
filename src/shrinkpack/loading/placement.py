"""Decides where a split's rows are kept, and says why."""

from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import torch

from shrinkpack.errors import UsageError
from shrinkpack.loading import devices
from shrinkpack.loading.span import Source

Placement = Literal["device", "host", "disk"]
PLACEMENTS: tuple[Placement, ...] = get_args(Placement)

_SHARE = 4  # the data may take one part in this many of the free memory: the rest is for the model and other splits
_QUICK_COPY = 256 << 20  # on the CPU, copying more would hold up the first batch and gain little over the mapping


class Choice(NamedTuple):
    placement: Placement
    reason: str


def choose(size: int, device: torch.device, *, windows: bool, copies: int) -> Choice:
    """What "auto" means for `size` bytes of data."""
    data, host = f"the data takes {_amount(size)}", devices.free_on_host()
    reason = ""
    if device.type != "cpu":
        free = devices.free_on_device(device)
        if size * _SHARE <= free:
            return Choice("device", f"{data}, and {device} has {_amount(free)} free")
        reason = f"{device} has {_amount(free)} free, too little to share with a model; "
    if windows:
        return Choice("disk", f"{reason}only each crop's window is read, straight from the mapped shards")
    if copies > 1:
        return Choice("disk", f"{reason}each epoch reads another baked copy, so loading one would not pay")
    if device.type == "cpu" and size > _QUICK_COPY:
        return Choice("disk", f"{data}, and on the CPU the page cache serves that much without a wait to copy it")
    reason += f"{data}, and the host has {_amount(host)} free"
    return Choice("disk" if size * _SHARE > host else "device" if device.type == "cpu" else "host", reason)


def place(choice: Choice, build: Callable[[Placement], Source], *, fall_back: bool) -> tuple[Choice, Source]:
    """Build the chosen source. If memory runs out, build the next more frugal one, or else refuse."""
    while True:
        try:
            return choice, build(choice.placement)
        except (MemoryError, RuntimeError) as error:
            if not devices.is_out_of_memory(error) or choice.placement == "disk":
                raise
            if not fall_back:
                raise UsageError(
                    f"placement='{choice.placement}' ran out of memory. Use placement='auto' or 'disk'."
                ) from error
        following = PLACEMENTS[PLACEMENTS.index(choice.placement) + 1]
        choice = Choice(following, f"{choice.reason}; but '{choice.placement}' ran out of memory")


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
