"""This module moves shares of train to other splits, for --split."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from hashlib import blake2b

from shrinkpack.errors import Problem, UsageError, some
from shrinkpack.inventory import Inventory, Sample, as_bytes, split_order
from shrinkpack.options import Options

_FLOOD = 10  # More copies of one image than this, and than a twentieth of train, would swamp a held-out split.


def assign_splits(inventory: Inventory, options: Options) -> None:
    """Check the options, and draw the splits as if there were no pack yet and no image had a copy."""
    _review_groups(inventory)
    if not options.split:
        if options.stratify and "stratify" in options.given:
            raise UsageError("--stratify needs --split, such as --split val=0.1.")
        return
    present = {sample.split for sample in inventory.samples}
    if taken := sorted(present & options.split.keys()):
        raise UsageError(
            f"The source already has the split {some(taken)}. Take it out of --split, or pass --split none."
        )
    if present and "train" not in present:
        raise UsageError(f"--split divides train, but the source has only {some(sorted(present))}. Leave it out.")
    if options.stratify and sum(options.split.values()) < 1 and inventory.target not in ("class", "multilabel"):
        raise UsageError("--stratify needs class labels, and this source has none. Leave it out.")
    draw_splits(inventory, options, {}, ())


def is_drawn(sample: Sample, shares: Mapping[str, float]) -> bool:
    """Say whether the source has this sample in train, wherever --split has put it."""
    return sample.split == "train" or sample.split in shares


def draw_splits(
    inventory: Inventory, options: Options, pins: Mapping[str, str], copies: Sequence[Sequence[Sample]]
) -> None:
    """Divide the source's train. Samples stay where `pins` has their ids, and groups and copies stay together."""
    # The order is fixed, so that adding a share for test later moves nothing out of val.
    shares = dict(sorted((options.split or {}).items(), key=lambda entry: split_order(entry[0])))
    pool = [sample for sample in inventory.samples if is_drawn(sample, shares)]
    copies = [drawn for alike in copies if (drawn := [sample for sample in alike if is_drawn(sample, shares)])]
    floods = (alike for alike in copies if len(alike) > max(_FLOOD, len(pool) / 20))
    pins = {alike[0].id: "train" for alike in floods} | dict(pins)
    if sum(shares.values()) == 1:
        for sample in pool:
            sample.split = next(iter(shares))
    elif options.stratify:
        _stratified(pool, _units(pool, copies), shares, options.split_seed, pins)
    else:
        is_bound = copies or (pins and any(sample.group is not None for sample in pool))
        for unit in _units(pool, copies) if is_bound else zip(pool):
            name = (pins and _pinned(unit, pins)) or _by_hash(unit[0].split_key, shares, options.split_seed)
            for sample in unit:
                sample.split = name


def _units(pool: Sequence[Sample], copies: Sequence[Sequence[Sample]]) -> list[Sequence[Sample]]:
    """Return the sets of samples that move as one. The first of each stands for it in the draw."""

    def name(sample: Sample) -> tuple[str, str]:
        return sample.split_key, "" if sample.group is not None else sample.origin or sample.id

    joined: dict[tuple[str, str], tuple[str, str]] = {}

    def leader(own: tuple[str, str]) -> tuple[str, str]:
        while own in joined:
            joined[own] = joined.get(joined[own], joined[own])
            own = joined[own]
        return own

    for alike in copies:
        first, *others = sorted({leader(name(sample)) for sample in alike})
        joined |= dict.fromkeys(others, first)
    units = defaultdict(list)
    for sample in pool:
        units[leader(name(sample))].append(sample)
    return [unit if len(unit) == 1 else sorted(unit, key=name) for unit in units.values()]


def _pinned(unit: Sequence[Sample], pins: Mapping[str, str]) -> str | None:
    """Return the split that a unit had before. Among several, a held-out one wins, so that nothing moves to train."""
    if len(unit) == 1:
        return pins.get(unit[0].id)
    votes = Counter(pins[sample.id] for sample in unit if sample.id in pins)
    return max(sorted(votes), key=lambda name: (name != "train", votes[name]), default=None)


def _draw(key: str, seed: int) -> float:
    return int.from_bytes(blake2b(as_bytes(f"{seed}/{key}"), digest_size=8, person=b"split").digest()) / 2**64


def _by_hash(key: str, shares: Mapping[str, float], seed: int) -> str:
    draw = _draw(key, seed)
    for name, share in shares.items():
        if draw < share:
            return name
        draw -= share
    return "train"


def _stratified(
    pool: Sequence[Sample],
    units: Sequence[Sequence[Sample]],
    shares: Mapping[str, float],
    seed: int,
    pins: Mapping[str, str],
) -> None:
    """Give each class its shares. Samples keep their earlier splits, and new ones join their units or fill the rest."""
    strata = dict(zip((sample.id for sample in pool), _strata(pool), strict=True))
    quotas: dict[str, dict[Hashable, int]] = {name: {} for name in (*shares, "train")}
    for stratum, total in Counter(strata.values()).items():
        left = total
        for name, share in shares.items():
            quotas[name][stratum] = min(int(share * total + 0.5), left - 1)
            left -= quotas[name][stratum]
        quotas["train"][stratum] = left
    room = {name: dict(quota) for name, quota in quotas.items()}

    def turn(entry: tuple[Sequence[Sample], str | None]) -> tuple[object, ...]:
        """Return a unit's place in the order. Large groups come first, while every split still has room for them."""
        unit, key = entry[0], entry[0][0].split_key
        return not entry[1], -len(unit), _draw(key, seed), key, unit[0].origin or unit[0].id

    for unit, kept in sorted(((unit, _pinned(unit, pins)) for unit in units), key=turn):
        if kept:
            name = kept
        elif len(unit) == 1:
            name = next((name for name in shares if room[name][strata[unit[0].id]] > 0), "train")
        else:
            counts = Counter(strata[sample.id] for sample in unit).items()
            name = max(quotas, key=lambda s: sum(n * (room[s][c] - n / 2) / max(quotas[s][c], 0.01) for c, n in counts))
        for sample in unit:
            sample.split = name
            room[name][strata[sample.id]] -= 1


def _strata(pool: Sequence[Sample]) -> list[Hashable]:
    """Return each sample's class or, where it has several, the rarest of them."""
    frequency = Counter(name for sample in pool if isinstance(sample.label, tuple) for name in sample.label)
    return [
        min(sample.label, key=lambda name: (frequency[name], name), default=None)
        if isinstance(sample.label, tuple)
        else sample.label
        for sample in pool
    ]


def review_shares(inventory: Inventory, options: Options) -> Iterator[Problem]:
    """Yield a note if the splits that were drawn are far from what was asked for."""
    shares = options.split or {}
    pool = [sample for sample in inventory.samples if is_drawn(sample, shares)] if 0 < sum(shares.values()) < 1 else []
    if not pool:
        return
    counts = Counter(sample.split for sample in pool)
    complaints = [
        f"{name} got {counts[name]:,} of {len(pool):,} samples, not about {share:.0%}"
        for name, share in shares.items()
        if not share / 2 <= counts[name] / max(len(pool), 1) <= share * 1.5
    ]
    if inventory.target == "class":
        totals = Counter(sample.label for sample in pool)
        cells = {(sample.split, sample.label) for sample in pool}
        for name, share in {"train": 1.0, **shares}.items():
            if lacking := [c for c, n in totals.items() if (name, c) not in cells and n * share >= 1 and counts[name]]:
                complaints.append(f"{name} has no {some(lacking, 3)}")
    if complaints:
        advice = "Try another --split-seed" if options.stratify else "Pass --stratify, or try another --split-seed"
        yield Problem("lopsided_split", (), f"The split is lopsided: {'; '.join(complaints)}. {advice}.")


def _review_groups(inventory: Inventory) -> None:
    first: dict[str, str] = {}
    torn = {s.group for s in inventory.samples if s.group is not None and first.setdefault(s.group, s.split) != s.split}
    if torn:
        message = f"The source itself puts these groups in several splits: {some(sorted(torn))}. Move each to one."
        inventory.warn("split_leak", [sample.id for sample in inventory.samples if sample.group in torn], message)
