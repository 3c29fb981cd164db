"""Cross-validation: dividing the rows of a split into folds, with each group whole in one of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from hashlib import blake2b

import torch
from torch import Tensor

from shrinkpack.errors import UsageError


def make_folds(
    ids: Sequence[str], groups: Sequence[str | None] | None, labels: Tensor | None, k: int, seed: int
) -> list[tuple[Tensor, Tensor]]:
    """Large groups are placed first, each in the fold that has the smallest share of its classes so far."""
    units: dict[tuple[bool, str], list[int]] = defaultdict(list)
    for row, (id, group) in enumerate(zip(ids, groups or [None] * len(ids), strict=True)):
        units[group is None, id if group is None else group].append(row)
    if len(units) < k:
        raise UsageError(f"{k} folds need as many {'groups' if groups else 'samples'}, and there are {len(units)}.")
    strata = [0] * len(ids) if labels is None else _strata(labels)
    totals, sizes, fold_of = Counter(strata), [0] * k, [0] * len(ids)
    held = {stratum: [0] * k for stratum in totals}

    def turn(unit: tuple[bool, str]) -> tuple[int, bytes]:
        # Only the order of magnitude counts, so that the seed matters even where all the sizes differ.
        return -len(units[unit]).bit_length(), _draw(f"{seed}/{unit}")

    for rows in map(units.__getitem__, sorted(units, key=turn)):
        counts = Counter(strata[row] for row in rows).items()
        shares = [sum(count * held[stratum][at] / totals[stratum] ** 2 for stratum, count in counts) for at in range(k)]
        fold = min(zip(shares, sizes, range(k), strict=True))[2]
        sizes[fold] += len(rows)
        for row in rows:
            fold_of[row] = fold
            held[strata[row]][fold] += 1
    return _pairs(fold_of, k)


def stable_folds(
    ids: Sequence[str], groups: Sequence[str | None] | None, k: int, seed: int
) -> list[tuple[Tensor, Tensor]]:
    """A hash of each row's group or id decides, so no other row has a say, and the sizes are only about equal."""
    names = [id if group is None else group for id, group in zip(ids, groups or [None] * len(ids), strict=True)]
    fold_of = [int.from_bytes(_draw(f"{seed}/{name}")) % k for name in names]
    if len(set(fold_of)) < k:
        raise UsageError(
            f"With stable=True, one of the {k} folds would be empty, as there are only {len(set(names))} "
            f"{'groups' if groups else 'samples'}. Ask for fewer folds, try another seed, or leave out stable."
        )
    return _pairs(fold_of, k)


def _draw(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()


def _pairs(fold_of: Sequence[int], k: int) -> list[tuple[Tensor, Tensor]]:
    chosen = torch.tensor(fold_of, device="cpu")
    return [((chosen != fold).nonzero()[:, 0], (chosen == fold).nonzero()[:, 0]) for fold in range(k)]


def _strata(labels: Tensor) -> list[int]:
    """Each row's class or, where it has several, the rarest of them."""
    if labels.ndim == 1:
        return labels.tolist()
    rarity = labels / labels.sum(0).clamp(min=1)
    return rarity.argmax(1).where(labels.any(1), -1).tolist()
