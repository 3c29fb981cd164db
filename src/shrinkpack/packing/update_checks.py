"""Doubts about what an update would undo: samples that are gone, held-out ones that would be trained on, and shapes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from shrinkpack.errors import Problem, counted, some
from shrinkpack.fields import Field
from shrinkpack.inventory import Inventory
from shrinkpack.labels.split_names import split_in
from shrinkpack.options import Options, flag
from shrinkpack.options.paths import LIST_MARK
from shrinkpack.packing.settings import SPLITTING, PackSettings

if TYPE_CHECKING:
    from shrinkpack.packing.splits import Match

_SHARE, _COUNT = 10, 5  # percent and samples of a split. Fewer go in ordinary tidying
_MOUNT = "Check that the source's disks are mounted."
_CHOOSING = ("include", "exclude", "files_from")
_LABELLING = ("classes", "target", "labels", "label_column", "label_from", "label_separator", "layout", "boxes")
_DECLARING = ("labels", "split_column", "boxes", "layout")
_SHAPING = ("size", "fit", "encode", "augment", "clean_size", "keep_clean", "channels", "layout", "raw", "stack")


def review_loss(
    before: Mapping[str, int], gone: Mapping[str, int], options: Options, *, spare: int = 0, is_meant: bool = False
) -> Iterator[Problem]:
    """Judge the samples that are gone, by split. New ones make up for none, but `spare` may yet be found again.

    A loss that `is_meant` by the options is doubted only beyond a half, which is more often a slip in a pattern.
    """
    share = float(options.max_loss[:-1]) if options.max_loss else _SHARE
    lost = {name: gone.get(name, 0) - spare for name in before}
    least = 0 if options.max_loss else _COUNT
    heavy = [name for name, count in lost.items() if count * 100 > share * before[name] and count > least]
    total, all_lost = sum(before.values()), sum(gone.values()) - spare
    if heavy and (options.max_loss or not is_meant):
        words = some(f"{gone[name]:,} of the {before[name]:,} samples of {name}" for name in heavy)
        beyond = f"--max-loss {options.max_loss}" if options.max_loss else "a tenth"
        yield Problem("lost_samples", (), f"The source no longer gives {words}, which is more than {beyond}. {_MOUNT}")
    elif 2 * all_lost > total and not options.max_loss:
        words = f"{sum(gone.values()):,} of the output's {total:,} samples"
        yield Problem("lost_samples", (), f"The source no longer gives {words}, which is more than half. {_MOUNT}")


def _lost_parts(kind: str, noun: str, names: Iterable[str]) -> Iterator[Problem]:
    if names := sorted(names):
        yield Problem(kind, (), f"The source no longer gives the {noun} {some(names)}. {_MOUNT}")


def _lost_boxes(inventory: Inventory, before: Mapping[str, int], relabelled: set[str]) -> Iterator[Problem]:
    """An image whose file of boxes is gone would pass for one that shows no object."""
    emptied = Counter(s.split for s in inventory.samples if s.annotation and not s.classes and s.id in relabelled)
    if heavy := [name for name, n in emptied.items() if n > _COUNT and n * 100 > _SHARE * before.get(name, 0)]:
        words = some(f"{emptied[name]:,} images of {name}" for name in heavy)
        yield Problem("lost_boxes", (), f"The source no longer gives any box for {words}. {_MOUNT}")


def review_update(
    inventory: Inventory, settings: PackSettings, match: "Match", relabelled: Iterable[str]
) -> Iterator[Problem]:
    """Yield the doubts about going from the pack as it is to these samples."""
    if not (previous := settings.previous):
        return
    is_meant = any(map(settings.asks, _CHOOSING))
    before = {name: split.count for name, split in previous.splits.items()}
    gone = Counter(row.split for row in match.gone)
    yield from review_loss(before, gone, settings.options, spare=match.undecided, is_meant=is_meant)
    if not is_meant and not match.undecided:
        splits = {sample.split for sample in inventory.samples}
        yield from _lost_parts("lost_split", "split", gone.keys() - splits)
        yield from _lost_parts("lost_class", "class", _lost_classes(inventory, settings, match))
    if inventory.boxes and not settings.asks("boxes"):
        yield from _lost_boxes(inventory, before, set(relabelled))
    yield from _moved_to_train(inventory, settings, match)
    yield from _returning(inventory, settings, match)


def _lost_classes(inventory: Inventory, settings: PackSettings, match: "Match") -> set[str]:
    """Return the classes that have no sample left, anywhere or in one split, and that no option has taken away."""
    previous = settings.previous
    assert previous
    if settings.options.fresh or any(map(settings.asks, _LABELLING)) or (settings.options.relabel and not match.gone):
        return set()
    counts = [split.class_counts for split in previous.splits.values() if split.class_counts]
    old = {name: sum(each) for name, *each in zip(previous.classes, *counts, strict=False) if any(each)}
    new = {name for sample in inventory.samples for name in sample.classes}
    vanished = old.keys() - new
    sizeable = {name for name in vanished if old[name] >= _COUNT or not new}  # a few corrections may empty the others
    if inventory.target != "class":  # where a new class arrives, another may have been renamed
        return vanished if match.gone else sizeable if new <= old.keys() else set()
    names = dict(enumerate(previous.classes))
    gone = Counter((row.split, names[row.label]) for row in match.gone if row.label in names)
    cells = {(sample.split, sample.label) for sample in inventory.samples}
    splits = {split for split, _ in cells}
    emptied = [cell for cell, count in gone.items() if count >= _COUNT and cell not in cells and cell[0] in splits]
    lost = {f"{name} in {split}" for split, name in emptied if name in new}
    of_class = Counter(name for _, name in gone.elements())
    lost |= {name for name in vanished if 2 * of_class[name] >= old[name]}
    if sizeable:
        # A class has been renamed if most of its samples now have a new name, which no other class has taken.
        moves = Counter((names.get(row.label), s.label) for s in inventory.samples if (row := match.rows.get(s.id)))
        heirs = {now: was for (was, now), n in moves.items() if was in vanished and now not in old and 2 * n > old[was]}
        lost |= sizeable - set(heirs.values())
    return lost


def _moved_to_train(inventory: Inventory, settings: PackSettings, match: "Match") -> Iterator[Problem]:
    """The source may move a sample, and so may this run's options. A forgotten option or a lost table may not."""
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


def _returning(inventory: Inventory, settings: PackSettings, match: "Match") -> Iterator[Problem]:
    """A given --exclude takes the place of the remembered one, which is easily forgotten."""
    now, is_given = settings.recipe["exclude"], "exclude" in settings.options.given
    old = settings.upkeep.recipe.get("exclude", ()) if settings.upkeep and (now or not is_given) else ()
    dropped = [e.removeprefix(LIST_MARK) for e in old if e not in now and (is_given or e.startswith(LIST_MARK))]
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
    # With --fresh or --like, another pack or none is the model.
    if not settings.previous or settings.model is not settings.previous or any(map(settings.asks, _SHAPING)):
        return
    for split, old in settings.previous.splits.items():
        for name, field in (old.clean_fields or old.fields).items():
            new = fields.get(split, {}).get(name)
            is_known = field.is_decoded if is_decoded else field.is_image  # from a few headers
            if new and is_known and not (field.encoding and new.encoding) and new.shape != field.shape:
                was, now = ("x".join(map(str, each.shape)) for each in (field, new))
                advice = "Trained models depend on it. Check the source, or pass --size."
                yield Problem("new_shape", (), f"The pack's '{name}' would go from {was} to {now}. {advice}")
                return


def review_files(
    old: Iterable[str],
    gone: Iterable[str],
    new: Iterable[str],
    options: Options,
    *,
    spare: int = 0,
    is_meant: bool = False,
    has_classes: bool = False,
) -> Iterator[Problem]:
    """Judge the loss of a tree of output by its files' names, whose first folders are its splits and classes."""

    def parts(name: str) -> tuple[str, str]:
        folders = name.split("/")[:-1]
        split = folders.pop(0) if folders and split_in(folders[0]) else ""
        return split, folders[0] if folders and has_classes else ""

    held, lost, left = (list(map(parts, names)) for names in (old, gone, new))
    before, counts = (Counter(split or "the output" for split, _ in each) for each in (held, lost))
    yield from review_loss(before, counts, options, spare=spare, is_meant=is_meant)
    for at, (kind, noun) in enumerate([] if spare or is_meant else [("lost_split", "split"), ("lost_class", "class")]):
        had, has_lost, has = (Counter(each[at] for each in names) for names in (held, lost, left))
        yield from _lost_parts(kind, noun, (n for n in has_lost if n and not has[n] and 2 * has_lost[n] >= had[n]))
