"""For cross-validation each row gets a fold, and a group or the copies of an image always share one."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b
from unicodedata import normalize

from torch import Tensor

from shrinkpack.errors import UsageError

Unit = tuple[bool, str]  # whether it is a single sample, and that sample's name or else its group's

_MOST_GROUPS_OF_A_BLANK = 2  # scans of every patient may have an empty slice, which tells nothing of any


def units_of(
    names: Sequence[str], groups: Sequence[str | None] | None, copies: Iterable[tuple[list[int], bool]]
) -> list[Unit]:
    """Return what each row must stay with. `copies` has the rows of each repeated image, and whether that is blank.

    Those that copies join go by a group if they have one, and by the shortest name, which is seldom a copy's.
    """
    each = zip(names, groups or [None] * len(names), strict=True)
    units = [(group is None, name if group is None else group) for name, group in each]
    leaders: dict[Unit, Unit] = {}

    def leader(unit: Unit) -> Unit:
        while unit in leaders:
            leaders[unit] = leaders.get(leaders[unit], leaders[unit])
            unit = leaders[unit]
        return unit

    for rows, is_blank in copies:
        own = {units[row] for row in rows}
        if is_blank and sum(not is_single for is_single, _ in own) > _MOST_GROUPS_OF_A_BLANK:
            continue
        first, *others = sorted(set(map(leader, own)), key=lambda unit: (unit[0], len(unit[1]), unit[1]))
        leaders.update(dict.fromkeys(others, first))
    return list(map(leader, units))


def even_folds(units: Sequence[Unit], labels: Tensor | None, k: int, seed: int) -> list[int]:
    """Return each row's fold. Large groups go first, each to the fold with the smallest share of its classes so far."""
    members: dict[Unit, list[int]] = defaultdict(list)
    for row, unit in enumerate(units):
        members[unit].append(row)
    if len(members) < k:
        raise UsageError(f"{k} folds need as many {_counted_in(units)}, and there are {len(members)}.")
    strata = [0] * len(units) if labels is None else _strata(labels)
    totals, sizes, fold_of = Counter(strata), [0] * k, [0] * len(units)
    held = {stratum: [0] * k for stratum in totals}

    def turn(unit: Unit) -> tuple[int, bytes]:
        # Only the order of magnitude counts, so that the seed matters even where all the sizes differ.
        return -len(members[unit]).bit_length(), _draw(f"{seed}/{unit}")

    for rows in map(members.__getitem__, sorted(members, key=turn)):
        counts = Counter(strata[row] for row in rows).items()
        shares = [sum(count * held[stratum][at] / totals[stratum] ** 2 for stratum, count in counts) for at in range(k)]
        fold = min(zip(shares, sizes, range(k), strict=True))[2]
        sizes[fold] += len(rows)
        for row in rows:
            fold_of[row] = fold
            held[strata[row]][fold] += 1
    return fold_of


def stable_folds(units: Sequence[Unit], k: int, seed: int) -> list[int]:
    """Return each row's fold by a hash of its group or name. No other row has a say, so sizes are only about equal."""
    fold_of = [int.from_bytes(_draw(f"{seed}/{name}")) % k for _, name in units]
    if len(set(fold_of)) < k:
        raise UsageError(
            f"With stable=True, one of the {k} folds would be empty, as there are only {len(set(units))} "
            f"{_counted_in(units, 'file names')}. Ask for fewer folds, try another seed, or leave out stable."
        )
    return fold_of


def without_folders(ids: Iterable[str], labels: Collection[str]) -> list[str]:
    """Return the ids without the folders that bear these names, so that a file keeps its name when it is relabelled."""
    dropped = {normalize("NFC", part) for label in labels for part in label.split("/")}
    paths = (id.split("/") for id in ids)
    return ["/".join([*(f for f in folders if normalize("NFC", f) not in dropped), name]) for *folders, name in paths]


def _counted_in(units: Sequence[Unit], singles: str = "samples") -> str:
    return f"{singles if all(is_single for is_single, _ in units) else 'groups'} that share no image"


def _draw(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()


def _strata(labels: Tensor) -> list[int]:
    """Return each row's class or, where it has several, the rarest of them."""
    if labels.ndim == 1:
        return labels.tolist()
    rarity = labels / labels.sum(0).clamp(min=1)
    return rarity.argmax(1).where(labels.any(1), -1).tolist()
