"""Keeping all the ranks on one generation, when they open a pack and when they move to its newest."""

import warnings
from dataclasses import replace
from typing import Any

import torch

from shrinkpack.errors import PackError, ShrinkpackError, ShrinkpackWarning, UsageError
from shrinkpack.loading.mapping import MappedSplit
from shrinkpack.loading.ranks import Ranks

_ATTEMPTS = 10  # each is lost only to a publish that falls between two ranks' reads


def meet(loader: Any, mapped: MappedSplit) -> MappedSplit:
    """Agree with the other ranks on the seed and the data."""
    ranks, is_random = loader._ranks, loader._options.is_random
    if not ranks.connected:
        if is_random and not loader._seed_is_chosen:
            _warn(
                "Without torch.distributed the ranks cannot share a seed, and with different seeds their samples "
                "overlap. Pass the same seed= to each."
            )
        return mapped
    first = ranks.share(loader.seed, loader.device)[0]
    if not loader._seed_is_chosen:
        loader._seed = first
    elif first != loader.seed and is_random:
        _warn(
            f"Rank {ranks.rank} has seed={loader.seed} and rank 0 has seed={first}, so their samples overlap. "
            "Pass the same seed to each: their augmentations differ anyway."
        )
    return _agree(ranks, mapped, loader.device, may_move=loader._may_move)


def move(loader: Any, mapped: MappedSplit) -> bool:
    """Move a Loader to another generation, unless its rows would then mean other samples."""
    old, classes, options, clock = loader._maker, loader.classes, loader._options, loader._clock
    by_row = options.indices is not None or not isinstance(options.weights, str | None)
    if by_row and mapped.ids() != old.mapped.ids():
        _warn(
            f"Staying on generation {loader.generation}: generation {mapped.generation.number} has other rows, so "
            "indices and weights would point at other samples. Make a new Loader to move."
        )
        return False
    if (maker := loader._maker_for(mapped, options)).names != old.names:
        raise UsageError(f"Its batches would hold {maker.names}, not {old.names}. Make a new Loader to move.")
    loader._maker = maker
    if loader._dataset is not None:
        loader._dataset = loader._dataset._over(mapped, loader._dataset)
    if clock.upcoming.batch:  # a place to resume at means nothing in other data
        clock.resume(replace(clock.upcoming, batch=0))
    old.release()  # so that the device need not hold both
    if loader.classes != classes:
        _warn(
            f"Generation {loader.generation} has other classes than the one before ({len(loader.classes)}, and "
            f"{len(classes)} then). Check that the model still fits them."
        )
    return True


def _warn(message: str) -> None:
    warnings.warn(message, ShrinkpackWarning, stacklevel=5)


def _agree(ranks: Ranks, mapped: MappedSplit, device: torch.device, *, may_move: bool) -> MappedSplit:
    """The data that every rank has opened. A publish can come between their openings."""
    difference = _compare(ranks, mapped, device)
    if difference and may_move:
        mapped, difference = _newest(ranks, mapped, device)
    if difference:
        raise PackError(f"{difference} Give them one pack, or pass world_size=1 if each is meant to read its own.")
    return mapped


def latest(ranks: Ranks, mapped: MappedSplit, device: torch.device) -> MappedSplit:
    """The newest generation once all ranks see it, which on a network disk can take a while. Till then `mapped`."""
    newest, difference = _newest(ranks, mapped, device)
    if difference:
        warnings.warn(f"{difference} All stay where they are for now.", ShrinkpackWarning, stacklevel=3)
    return mapped if difference else newest


def _newest(ranks: Ranks, mapped: MappedSplit, device: torch.device) -> tuple[MappedSplit, str | None]:
    for _ in range(_ATTEMPTS):
        try:
            mapped = mapped.latest()
        except (ShrinkpackError, OSError) as error:
            ranks.share((None, str(error)), device)  # the others are in `_compare`, and would wait for ever
            raise
        if not (difference := _compare(ranks, mapped, device)):
            break
    return mapped, difference


def _compare(ranks: Ranks, mapped: MappedSplit, device: torch.device) -> str | None:
    """How the ranks' data differs. By content, not number: each machine may have a copy with another history."""
    where = f"{mapped.generation.storage.label}, split '{mapped.name}', generation {mapped.generation.number}"
    seen: list[tuple[str | None, str]] = ranks.share((mapped.identity, where), device)
    for rank, (identity, text) in enumerate(seen):
        if identity is None:
            raise PackError(f"Rank {rank} could not open the newest generation. {text}")
    for rank, (identity, text) in enumerate(seen):
        if identity != seen[0][0]:
            return f"The ranks see different data: rank 0 has {seen[0][1]}, and rank {rank} has {text}."
    return None
