"""Samples that the output holds and the source no longer gives. An unmounted disk must not empty a good pack."""

from collections import Counter
from collections.abc import Iterator

from shrinkpack.errors import DataError, Problem, some
from shrinkpack.inventory import Inventory
from shrinkpack.options import Options
from shrinkpack.options.paths import LIST_MARK
from shrinkpack.packing.settings import SPLITTING, PackSettings
from shrinkpack.store.manifest import Manifest

_NOTABLE_SHARE, _NOTABLE_COUNT = 0.1, 10  # of a split. Fewer go in ordinary tidying


def check_loss(count: int, before: int, options: Options, what: str = "the output") -> None:
    """Refuse to keep only `count` of the samples that `what` holds."""
    share = float(options.max_loss[:-1]) if options.max_loss else 50
    if (before - count) * 100 > share * before and not options.force:
        beyond = f"more than --max-loss {options.max_loss}" if options.max_loss else "more than half"
        raise DataError(
            f"The source now gives {count:,} samples for {what}, which has {before:,}. That is a loss of {beyond}, so "
            "nothing was changed. Check that the source's disk is mounted. If the loss is meant, pass --force."
        )


def check_pack_loss(inventory: Inventory, settings: PackSettings, gone: Counter[str]) -> None:
    """`gone` counts the pack's samples that are no more, by split. New samples do not make up for them."""
    previous = settings.previous
    options = settings.options
    if previous and not options.max_loss:
        check_loss(len(inventory.samples), previous.count, options)
    elif previous:
        now = Counter(sample.split for sample in inventory.samples)
        for name, split in previous.splits.items():
            left = split.count - gone[name]
            left = left if any(map(settings.has_changed, SPLITTING)) else min(left, now[name])
            check_loss(left, split.count, options, f"the split {name}")


def losses(settings: PackSettings, manifest: Manifest) -> Iterator[Problem]:
    """What the new manifest lacks, unless other options asked for that."""
    previous = settings.previous
    if not previous or any(map(settings.has_changed, (*SPLITTING, "include", "exclude"))):
        return
    advice = "Check that the source's disks are mounted. --max-loss refuses such a run."
    for name, split in previous.splits.items():
        lost = split.count - (manifest.splits[name].count if name in manifest.splits else 0)
        if lost == split.count:
            yield Problem("lost_split", (), f"The split {name} is gone, with its {lost:,} samples. {advice}")
        elif lost >= max(_NOTABLE_SHARE * split.count, _NOTABLE_COUNT) and not settings.options.max_loss:
            yield Problem(
                "lost_samples", (), f"The split {name} has lost {lost:,} of its {split.count:,} samples. {advice}"
            )
    if manifest.classes and not any(map(settings.has_changed, ("classes", "target"))):
        before, after = _class_counts(previous), _class_counts(manifest)
        left, known = {name for _, name in after}, set(manifest.classes)
        gone = {
            name if name not in left else f"{name} in {split}"
            for (split, name), count in before.items()
            if split in manifest.splits and not after[split, name] and (name not in left or count >= _NOTABLE_COUNT / 2)
            if settings.options.fresh or name in known  # otherwise it was a number that has been given a name
        }
        if gone:
            words = "" if settings.options.fresh else ", but keep their indices until --fresh"
            yield Problem("empty_class", (), f"These classes are gone{words}: {some(sorted(gone))}. {advice}")


def _class_counts(manifest: Manifest) -> Counter[tuple[str, str]]:
    pairs = ((name, zip(manifest.classes, split.class_counts, strict=False)) for name, split in manifest.splits.items())
    return Counter({(split, name): count for split, counts in pairs for name, count in counts if count})


def returning(settings: PackSettings, new: list[str]) -> Iterator[Problem]:
    """A given --exclude takes the place of the remembered one, which is easily forgotten."""
    now = settings.recipe["exclude"]
    old = settings.upkeep.recipe.get("exclude", ()) if settings.upkeep and not settings.options.fresh else ()
    if new and now and (dropped := [entry.removeprefix(LIST_MARK) for entry in old if entry not in now]):
        yield Problem(
            "exclude_replaced",
            tuple(new),
            f"This --exclude replaces the remembered {some(dropped)}, so what that left out returns: {len(new):,} "
            f"samples are new, such as {some(new, 2)}. To keep them out, pass --exclude once for each.",
        )
