"""Only trying a user's function, on a picture with one bright spot, shows whether it moves pixels."""

from collections.abc import Callable

import torch
from torch import Tensor

_TRIALS = 32  # These nearly always show what happens to one sample in five.
_LARGEST_SPOT = 25  # Zoomed or blurred, the spot may have this many pixels.
_DARK, _BRIGHT = 0.25, 0.75


def moves_pixels(
    run: Callable[[Tensor, int], Tensor], shape: tuple[int, ...], device: torch.device, *, may_resize: bool
) -> bool | None:
    """Say whether the spot's effect lands elsewhere than on the spot. Changing values, however much, leaves it there.

    `run` gets one sample from 0 to 1, and a seed. With `may_resize`, scaling the whole picture is no move.
    The answer is None if the function fails on this picture.
    """
    height, width = shape[-2:]
    y, x = height // 5, width // 3  # This lies on no axis of any mirror or turn.
    plain = torch.full(shape, _DARK, dtype=torch.float32, device=device)
    spotted = plain.clone()
    spotted[..., y, x] = _BRIGHT
    speckled = torch.rand(shape, generator=torch.Generator().manual_seed(0), device="cpu").to(device)
    moves = 0
    try:
        for seed in range(_TRIALS):
            without = run(plain.clone(), seed)
            if without.ndim < 2:
                return False
            if without.shape[-2:] != (height, width) and not may_resize:
                return True
            effect = _distance(run(spotted.clone(), seed), without)
            down, across = int((y + 0.5) * effect.shape[0] / height), int((x + 0.5) * effect.shape[1] / width)
            reach = int(min(effect.shape) > 8)  # An edge filter answers beside the spot.
            near = slice(max(down - reach, 0), down + reach + 1), slice(max(across - reach, 0), across + reach + 1)
            peak = effect.max()
            strong = (effect > peak / 2).nonzero().cpu()
            is_elsewhere = peak > 4 * effect[near].max() + 1e-4 and 0 < len(strong) <= _LARGEST_SPOT
            is_round_the_spot = (strong.float().mean(0) - torch.tensor([down, across])).abs().max() <= 0.5
            if is_elsewhere and not is_round_the_spot:
                is_erased = _distance(run(speckled.clone(), seed), without)[down, across] == 0
                # A generator of its own, which no seed reaches, makes a difference even without the spot.
                is_chance = peak < 2 * _distance(run(plain.clone(), seed), without).max()
                moves += not (is_erased or is_chance)
            if moves > 1:
                return True
    except Exception:  # The user's code may raise anything.
        return None
    return False


def _distance(first: Tensor, second: Tensor) -> Tensor:
    """Return the greatest difference over the channels, for each pixel."""
    return (first.detach().float() - second.detach().float()).abs().reshape(-1, *first.shape[-2:]).amax(0)
