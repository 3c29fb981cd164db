"""An update stops before it would lose samples, move held-out ones to train, or change the shape of a field."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from shrinkpack.errors import Problem, counted, some
from shrinkpack.fields import Field
from shrinkpack.inventory import Inventory
from shrinkpack.options import flag
from shrinkpack.options.paths import LIST_MARK
from shrinkpack.packing.changes import Match
from shrinkpack.packing.settings import SPLITTING, PackSettings
from shrinkpack.safeguards.lost_samples import (
    CHECK_DISKS,
    USUAL_COUNT,
    USUAL_PERCENT,
    review_lost_parts,
    review_lost_samples,
)

# A run that changes one of these options asks for other samples, classes, declared splits or shapes.
_CHOOSING = ("include", "exclude", "files_from")
_LABELLING = ("classes", "target", "labels", "label_column", "label_from", "label_separator", "layout", "boxes")
_DECLARING = ("labels", "split_column", "boxes", "layout")
_SHAPING = ("size", "fit", "encode", "augment", "clean_size", "keep_clean", "channels", "layout", "raw", "stack")


def review_update(
    inventory: Inventory, settings: PackSettings, match: Match, relabelled: Iterable[str]
) -> Iterator[Problem]:
    """Yield the doubts about going from the pack as it is to these samples."""
    assert settings.previous
    is_meant = any(map(settings.overrides, _CHOOSING))
    before = {name: split.count for name, split in settings.previous.splits.items()}
    gone = Counter(row.split for row in match.gone)
    yield from review_lost_samples(before, gone, settings.options, undecided=match.undecided, is_meant=is_meant)
    if not is_meant and not match.undecided:
        yield from review_lost_parts("split", gone.keys() - {sample.split for sample in inventory.samples})
        yield from review_lost_parts("class", _lost_classes(inventory, settings, match))
    if inventory.boxes and not settings.overrides("boxes"):
        yield from _lost_boxes(inventory, before, set(relabelled))
    yield from _moved_to_train(inventory, settings, match)
    yield from _no_longer_excluded(inventory, settings, match)


def _lost_boxes(inventory: Inventory, before: Mapping[str, int], relabelled: set[str]) -> Iterator[Problem]:
    """Doubt many images without boxes, since one whose file of boxes is gone would pass for one with no object."""
    emptied = Counter(s.split for s in inventory.samples if s.annotation and not s.classes and s.id in relabelled)
    if heavy := [
        name for name, n in emptied.items() if n > USUAL_COUNT and n * 100 > USUAL_PERCENT * before.get(name, 0)
    ]:
        words = some(f"{emptied[name]:,} images of {name}" for name in heavy)
        yield Problem("lost_boxes", (), f"The source no longer gives any box for {words}. {CHECK_DISKS}")


def _lost_classes(inventory: Inventory, settings: PackSettings, match: Match) -> set[str]:
    """Return the classes that have no sample left, anywhere or in one split, and that no option has taken away."""
    previous, options = settings.previous, settings.options
    assert previous
    if options.fresh or any(map(settings.overrides, _LABELLING)) or (options.relabel and not match.gone):
        return set()
    counts = [split.class_counts for split in previous.splits.values() if split.class_counts]
    old = {name: sum(each) for name, *each in zip(previous.classes, *counts, strict=False) if any(each)}
    new = {name for sample in inventory.samples for name in sample.classes}
    vanished = old.keys() - new
    sizeable = {name for name in vanished if old[name] >= USUAL_COUNT or not new}  # Corrections may empty the others.
    if inventory.target != "class":
        if match.gone:
            return vanished
        return sizeable if new <= old.keys() else set()  # Where a new class arrives, another may have been renamed.

    names = dict(enumerate(previous.classes))
    gone = Counter((row.split, names[row.label]) for row in match.gone if row.label in names)
    gone_of_class = Counter(name for _, name in gone.elements())
    lost = {name for name in vanished if 2 * gone_of_class[name] >= old[name]}
    left = {(sample.split, sample.label) for sample in inventory.samples}
    splits = {split for split, _ in left}
    for (split, name), count in gone.items():
        if count >= USUAL_COUNT and (split, name) not in left and split in splits and name in new:
            lost.add(f"{name} in {split}")
    if sizeable:
        # A class has been renamed if most of its samples now have a new name, which no other class has taken.
        moves = Counter((names.get(row.label), s.label) for s in inventory.samples if (row := match.rows.get(s.id)))
        renamed = {
            now: was for (was, now), n in moves.items() if was in vanished and now not in old and 2 * n > old[was]
        }
        lost |= sizeable - set(renamed.values())
    return lost


def _moved_to_train(inventory: Inventory, settings: PackSettings, match: Match) -> Iterator[Problem]:
    """Doubt a move to train that comes from a forgotten option or a lost table, and not from the source or this run."""
    rows = match.rows
    moved = {s.id: rows[s.id].split for s in inventory.samples if s.split == "train" and s.id in rows}
    ids = tuple(id for id, split in moved.items() if split != "train")
    changed = [name for name in (*SPLITTING, *_DECLARING) if settings.has_changed(name)]
    found = f"{counted(len(ids), 'held-out sample')} would move to train ({some(ids, 3)})"
    if ids and (forgotten := [flag(name) for name in changed if name not in settings.options.given]):
        advice = f"since --fresh and --config inherit no option. Pass {some(forgotten)} again."
        yield Problem("held_out_moved", ids, f"{found}, {advice}")
    elif ids and not changed and (ended := set(moved.values()) - {sample.split for sample in inventory.samples}):
        advice = f"since nothing names the split {some(sorted(ended))} any more. Check the source's tables and lists."
        yield Problem("held_out_moved", ids, f"{found}, {advice}")


def _no_longer_excluded(inventory: Inventory, settings: PackSettings, match: Match) -> Iterator[Problem]:
    """Doubt new samples in train when an entry of --exclude is dropped, since a given one replaces all the others."""
    old, now = settings.old_recipe.get("exclude", ()), settings.recipe["exclude"]
    if "exclude" not in settings.options.given:  # --fresh or --config dropped them, and only lists hold leaks.
        old = [entry for entry in old if entry.startswith(LIST_MARK)]
    elif not now:  # --exclude none asks for them back.
        return
    dropped = [entry.removeprefix(LIST_MARK) for entry in old if entry not in now]
    if dropped and (new := tuple(s.id for s in inventory.samples if s.split == "train" and s.id not in match.rows)):
        yield Problem(
            "exclude_replaced",
            new,
            f"This run leaves out the pack's --exclude {some(dropped)}, so what that kept from train returns: "
            f"{counted(len(new), 'sample')} would be new, such as {some(new, 2)}. Pass --exclude once for each.",
        )


def review_shapes(
    fields: Mapping[str, Mapping[str, Field]], settings: PackSettings, *, is_decoded: bool
) -> Iterator[Problem]:
    """Yield a doubt if the decoded fields, by split, have other shapes than the pack's, and no option asks for that."""
    # With --fresh or --like, the shapes need not be those of the pack.
    if not settings.previous or settings.reference is not settings.previous or any(map(settings.overrides, _SHAPING)):
        return
    for split, old in settings.previous.splits.items():
        for name, field in (old.clean_fields or old.fields).items():
            new = fields.get(split, {}).get(name)
            is_known = field.is_decoded if is_decoded else field.is_image  # A few headers tell only that.
            if new and is_known and not (field.encoding and new.encoding) and new.shape != field.shape:
                was, now = ("x".join(map(str, each.shape)) for each in (field, new))
                advice = "Trained models depend on it. Check the source, or pass --size."
                yield Problem("new_shape", (), f"The pack's '{name}' would go from {was} to {now}. {advice}")
                return
