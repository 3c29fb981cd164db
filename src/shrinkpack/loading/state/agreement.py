"""All ranks keep to one seed and one generation, when they open a pack and when they move to its newest."""

import warnings
from contextlib import suppress

import torch

from shrinkpack.errors import PackError, ShrinkpackError, ShrinkpackWarning, UsageError
from shrinkpack.loading.common.ranks import Ranks
from shrinkpack.loading.common.script_sampler import ScriptSampler
from shrinkpack.loading.options import LoaderOptions, describe
from shrinkpack.loading.rows.mapped import MappedSplit

_ATTEMPTS = 10  # each is lost only to a publish that falls between two ranks' reads
_COMPARED = 1024  # of a sampler's first rows


class _OtherDataError(Exception):
    """The ranks have opened different data. All of them raise this together."""


def agree_on_seed(ranks: Ranks, seed: int, device: torch.device, *, is_chosen: bool) -> int:
    """Return one seed for all ranks, without which their samples would overlap. Their augmentations differ anyway.

    It is rank 0's. Ranks that cannot talk take 0 unless they were given one, since scripts often seed torch by rank.
    """
    if ranks.connected:
        return ranks.share(seed, device)[0]
    return seed if is_chosen else 0


def agree_on_rows(ranks: Ranks, options: LoaderOptions, device: torch.device) -> None:
    """Refuse ranks that were given different rows, since each takes only its share of its own."""
    seen = ranks.share(tuple(map(describe, (options.subset, options.indices, options.weights))), device)
    if others := [rank for rank, each in enumerate(seen) if each != seen[0]]:
        raise UsageError(
            f"Rank {others[0]} has other indices or weights than rank 0, or another Subset. Some samples would never "
            "come, and one rank may train on what another holds out. Make them from one seed on all ranks, or pass "
            "world_size=1 if each is meant to have its own."
        )


def sampler_divides(ranks: Ranks, sampler: ScriptSampler, count: int, device: torch.device) -> bool:
    """Say whether a sampler over `count` rows already gives each rank its own, so that none may be divided again.

    Ranks that can talk compare what it yields. The others cannot tell one rank's share from a part of that size.
    """
    if ranks.connected:
        seen = ranks.share((sampler.length(), sampler.preview(_COMPARED)), device)
        return any(each != seen[0] for each in seen)
    if sampler.names_several_ranks:
        return True
    least, most = count // ranks.world_size, -(-count // ranks.world_size)
    if least <= len(sampler.preview(most + 1)) <= most:
        raise UsageError(
            f"This {sampler.argument} gives one rank's share of the {count:,} rows, and without a process group the "
            "Loader cannot tell whether it divides them already. If it does, pass world_size=1, and a seed of its own "
            "for each rank. If all ranks have the same one, choose its rows with indices or a Subset."
        )
    return False


def agree_on_data(ranks: Ranks, mapped: MappedSplit, device: torch.device, *, may_move: bool) -> MappedSplit:
    """Return the generation that all ranks will read, even if a publish came between their openings."""
    try:
        _compare(ranks, mapped, device)
    except _OtherDataError as error:
        if may_move:
            with suppress(_OtherDataError):
                return _newest(ranks, mapped, device)
        raise PackError(f"{error} Give them one pack, or pass world_size=1 if each is meant to read its own.") from None
    return mapped


def latest(ranks: Ranks, mapped: MappedSplit, device: torch.device) -> MappedSplit:
    """Return the newest generation, or `mapped` until all ranks see that, which on a network disk can take a while."""
    try:
        return _newest(ranks, mapped, device)
    except _OtherDataError as error:
        warnings.warn(f"{error} All stay where they are for now.", ShrinkpackWarning, stacklevel=3)
        return mapped


def _newest(ranks: Ranks, mapped: MappedSplit, device: torch.device, attempts: int = _ATTEMPTS) -> MappedSplit:
    try:
        mapped = mapped.latest()
    except (ShrinkpackError, OSError) as error:
        ranks.share((None, str(error)), device)  # the others are in `_compare`, and would wait for ever
        raise
    try:
        _compare(ranks, mapped, device)
    except _OtherDataError:
        if attempts == 1:
            raise
        return _newest(ranks, mapped, device, attempts - 1)
    return mapped


def _compare(ranks: Ranks, mapped: MappedSplit, device: torch.device) -> None:
    """Raise unless the ranks have the same data. Numbers are not compared, as each copy may have its own history."""
    where = f"{mapped.label}, split '{mapped.name}', generation {mapped.generation_number}"
    seen: list[tuple[str | None, str]] = ranks.share((mapped.identity, where), device)
    for rank, (identity, text) in enumerate(seen):
        if identity is None:
            raise PackError(f"Rank {rank} could not open the newest generation. {text}")
    for rank, (identity, text) in enumerate(seen):
        if identity != seen[0][0]:
            raise _OtherDataError(f"The ranks see different data: rank 0 has {seen[0][1]}, and rank {rank} has {text}.")
