"""A trained model depends on the indices of the classes, so old classes keep theirs and new ones are appended."""

from collections.abc import Sequence

from shrinkpack.errors import DataError, some
from shrinkpack.inventory import Inventory
from shrinkpack.labels.targets import boolean_names
from shrinkpack.packing.settings import PackSettings
from shrinkpack.text import misreadings


def carry_classes(inventory: Inventory, old: Sequence[str], settings: PackSettings) -> list[str]:
    """Return the classes in index order, given the `old` ones of the pack itself or of --like."""
    options = settings.options
    if options.classes is None:
        _name_numbers(inventory, old, is_like=bool(options.like))
        if not options.encoding:
            _undo_other_guess(inventory, old)
    found = inventory.classes
    if not old or not found:
        return found
    if inventory.boxes and inventory.classes_are_fixed and not options.like and _names_numbers(old, found):
        return found
    known = set(old)
    new = [name for name in found if name not in known]
    if options.like and options.classes is None:
        _refuse_unknown(inventory, new, options.like)
        return list(old)
    classes = [*old, *new]
    if inventory.classes_are_fixed and classes[: len(found)] != found:
        remedy = "leave out --like" if options.like else f"pass {settings.fresh_flags}"
        moved = next(name for name, carried in zip(found, classes, strict=False) if name != carried)
        raise DataError(
            f"The class '{moved}' should now have index {found.index(moved)}, but the pack's own order gives it "
            f"{classes.index(moved)}. To renumber the classes, so that trained models no longer fit, {remedy}"
        )
    if new:
        message = f"New classes are appended, from index {len(old)} on: {some(new)}."
        advice = f"If a name is mistyped, correct it and pass {settings.fresh_flags}"
        inventory.warn("new_class", (), f"{message} A model now needs {len(classes):,} outputs. {advice}")
    return classes


def _refuse_unknown(inventory: Inventory, new: Sequence[str], like: str) -> None:
    used = {name for sample in inventory.samples for name in sample.classes}
    if unknown := [name for name in new if name in used]:
        raise DataError(
            f"{like} has no class {some(unknown)}, so a model trained on it has no index for that. Leave those "
            "images out with --exclude, or append the class in a --classes file."
        )


def _names_numbers(old: Sequence[str], found: Sequence[str]) -> bool:
    """Say whether classes that were bare indices, as those of a YOLO set can be, have now been given names."""
    were_indices = list(old) == [str(index) for index in range(len(old))]
    return were_indices and len(found) >= len(old) and not any(map(str.isdecimal, found))


def _name_numbers(inventory: Inventory, names: Sequence[str], *, is_like: bool) -> None:
    """Read labels that are numbers as indices into the named classes of --like, or as a pack's false and true."""
    if all(map(str.isdecimal, inventory.classes)) and not any(map(str.isdecimal, names)):
        by_index = {str(index): name for index, name in enumerate(names)} if is_like else {}
        if known := boolean_names(names) or by_index:
            inventory.rename_classes(known)
            inventory.classes_are_fixed = False


def _undo_other_guess(inventory: Inventory, old: Sequence[str]) -> None:
    """Give a class its old name if it has the same bytes, since the guess at a table's encoding may have changed."""
    gone = {name for name in set(old) - set(inventory.classes) if not name.isascii()}
    new = set(inventory.classes) - set(old) if gone else ()
    if names := {name: earlier for name in new for earlier in misreadings(name) if earlier in gone}:
        inventory.rename_classes(names)
