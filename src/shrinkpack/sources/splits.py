"""--split: moving shares of train to other splits."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from hashlib import blake2b

from shrinkpack.errors import UsageError, some
from shrinkpack.inventory import Inventory, Sample, as_bytes, split_order
from shrinkpack.options import Options

EarlierSplits = Callable[[Inventory], Mapping[str, str]]  # by id, the split that each sample has in the pack


def assign_splits(inventory: Inventory, options: Options, earlier: EarlierSplits | None = None) -> None:
    _review_groups(inventory)
    if not options.split:
        if options.stratify and "stratify" in options.given:
            raise UsageError("--stratify needs --split, such as --split val=0.1.")
        return
    # In a fixed order, so that adding a share for test later moves nothing out of val.
    shares = dict(sorted(options.split.items(), key=lambda entry: split_order(entry[0])))
    present = {sample.split for sample in inventory.samples}
    if taken := sorted(present & shares.keys()):
        raise UsageError(
            f"The source already has the split {some(taken)}. Take it out of --split, or pass --split none."
        )
    pool = [sample for sample in inventory.samples if sample.split == "train"]
    if not pool and present:
        raise UsageError(f"--split divides train, but the source has only {some(sorted(present))}. Leave it out.")
    if sum(shares.values()) == 1:
        for sample in pool:
            sample.split = next(iter(shares))
        return
    if not options.stratify:
        _by_hash(pool, shares, options.split_seed)
    elif inventory.target not in ("class", "multilabel"):
        raise UsageError("--stratify needs class labels, and this source has none. Leave it out.")
    elif earlier:
        _stratified(pool, shares, options.split_seed, earlier(inventory))
    else:
        _stratified(pool, shares, options.split_seed, {})
        message = "With --stratify, a sample may change split if the source changes and you pack it afresh."
        inventory.warn("stratified", (), f"{message} Updates of this pack move none.")
    _review_shares(inventory, pool, shares, options.stratify)


def _draw(key: str, seed: int) -> float:
    return int.from_bytes(blake2b(as_bytes(f"{seed}/{key}"), digest_size=8, person=b"split").digest()) / 2**64


def _by_hash(pool: Sequence[Sample], shares: Mapping[str, float], seed: int) -> None:
    for sample in pool:
        draw = _draw(sample.split_key, seed)
        for name, share in shares.items():
            if draw < share:
                sample.split = name
                break
            draw -= share


def _stratified(pool: Sequence[Sample], shares: Mapping[str, float], seed: int, earlier: Mapping[str, str]) -> None:
    """Samples keep their `earlier` splits, and new ones join their groups or fill the room that is left."""
    strata = _strata(pool)
    quotas: dict[str, dict[Hashable, int]] = {name: {} for name in (*shares, "train")}
    for stratum, total in Counter(strata).items():
        left = total
        for name, share in shares.items():
            quotas[name][stratum] = min(int(share * total + 0.5), left - 1)
            left -= quotas[name][stratum]
        quotas["train"][stratum] = left
    room = {name: dict(quota) for name, quota in quotas.items()}

    units = defaultdict(list)
    for sample, stratum in zip(pool, strata, strict=True):
        units[sample.split_key, "" if sample.group is not None else sample.origin or sample.id].append(
            (sample, stratum)
        )
    kept: dict[tuple[str, str], str] = {}
    for key, unit in units.items():
        if votes := Counter(split for sample, _ in unit if (split := earlier.get(sample.id, "")) in quotas):
            kept[key] = votes.most_common(1)[0][0]

    def turn(key: tuple[str, str]) -> tuple[object, ...]:
        """Large groups come first, while every split still has room for them."""
        return key not in kept, -len(units[key]), _draw(key[0], seed), key

    for key in sorted(units, key=turn):
        unit = units[key]
        counts = Counter(stratum for _, stratum in unit).items()
        if key in kept:
            name = kept[key]
        elif len(unit) == 1:
            name = next((name for name in shares if room[name][unit[0][1]] > 0), "train")
        else:
            name = max(quotas, key=lambda s: sum(n * (room[s][c] - n / 2) / max(quotas[s][c], 0.01) for c, n in counts))
        for sample, stratum in unit:
            sample.split = name
            room[name][stratum] -= 1


def _strata(pool: Sequence[Sample]) -> list[Hashable]:
    """Each sample's class or, where it has several, the rarest of them."""
    frequency = Counter(name for sample in pool if isinstance(sample.label, tuple) for name in sample.label)
    return [
        min(sample.label, key=lambda name: (frequency[name], name), default=None)
        if isinstance(sample.label, tuple)
        else sample.label
        for sample in pool
    ]


def _review_shares(inventory: Inventory, pool: Sequence[Sample], shares: Mapping[str, float], stratified: bool) -> None:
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
        advice = "Try another --split-seed" if stratified else "Pass --stratify, or try another --split-seed"
        inventory.warn("lopsided_split", (), f"The split is lopsided: {'; '.join(complaints)}. {advice}.")


def _review_groups(inventory: Inventory) -> None:
    first: dict[str, str] = {}
    torn = {s.group for s in inventory.samples if s.group is not None and first.setdefault(s.group, s.split) != s.split}
    if torn:
        message = f"The source itself puts these groups in several splits: {some(sorted(torn))}. Move each to one."
        inventory.warn("split_leak", [sample.id for sample in inventory.samples if sample.group in torn], message)
