"""This module finds what the table's column of labels means: which splits have none, and what kind of target the rest
are.
"""

from collections import defaultdict
from dataclasses import replace

from shrinkpack.errors import UsageError, counted
from shrinkpack.inventory import Cells, Inventory, Sample, nfc
from shrinkpack.labels.cells import FloatCell, ListCell, to_cell
from shrinkpack.labels.facts import LABEL, Rank
from shrinkpack.labels.resolve import SampleTable
from shrinkpack.labels.targets import Targets, read_targets
from shrinkpack.options import Options

_NO_LABEL: Cells = ()  # Nothing has given the sample a label.


def find_targets(inventory: Inventory, table: SampleTable, options: Options) -> Targets:
    """Give the samples their cells, and return what those mean."""
    if not (giving := table.giving(LABEL)):
        return next((facts.targets for facts in table.facts if facts.targets), Targets())
    for sample, cells in table.pairs(LABEL):
        sample.cells = _NO_LABEL if cells is None else cells
    first = giving[0]
    if first.targets:
        return first.targets
    classes = list(dict.fromkeys(name for facts in giving for name in facts.classes))
    distinct = {sample.cells for sample in inventory.samples}
    has_lists = any(isinstance(cells[0], ListCell) for cells in distinct if cells)
    target = options.target
    if target == "class" and "target" not in options.given and len(first.label_names) == 1:
        has_fractions = any(isinstance(cells[0], FloatCell) for cells in distinct if cells)
        target = "multilabel" if has_lists and classes else "numeric" if has_fractions else target
    inventory.unlabelled = set()
    # Without a train split to show otherwise, a table's -1 may be a class.
    is_settled = first.names is None or any(sample.split == "train" for sample in inventory.samples)
    minus_is_none = target != "numeric" and first.rank != Rank.EXPRESSION and is_settled
    _find_unlabelled(inventory, distinct, target, has_names=bool(classes), minus_is_none=minus_is_none)
    labelled = [sample for sample in inventory.samples if sample.split not in inventory.unlabelled]
    if inventory.samples and not labelled:
        return Targets()
    if _NO_LABEL in distinct:
        inventory.skip({s.id: "it has no label, and others of its split have" for s in labelled if not s.cells})
    for sample in labelled if has_lists and target == "class" else ():
        if sample.cells and isinstance(cell := sample.cells[0], ListCell):
            if len(cell.items) > 1:
                column = f"{first.origin}: the column '{first.label_names[0]}'"
                raise UsageError(f"{column} holds lists. Pass --target multilabel or --target numeric.")
            sample.cells = (to_cell(next(iter(cell.items), None)),)
    if classes and target != "numeric":
        return _with_declared_classes({sample.cells for sample in labelled if sample.cells}, classes, target)
    targets = read_targets(inventory, replace(options, target=target, label_column=first.label_names))
    return replace(targets, are_fixed=False) if first.restates_folders else targets  # A pack keeps their order.


def _with_declared_classes(distinct: set[Cells], classes: list[str], target: str) -> Targets:
    def label(cells: Cells) -> str | tuple[str, ...]:
        if not cells[0]:
            raise ValueError("its label is blank")
        names = cells[0].items if isinstance(cells[0], ListCell) else [nfc(cells[0])]
        return tuple(sorted(set(names))) if target == "multilabel" else names[0]

    return Targets(target, classes, True, {cells: cells for cells in distinct}).converted(label)


def _find_unlabelled(
    inventory: Inventory, distinct: set[Cells], target: str, *, has_names: bool, minus_is_none: bool
) -> None:
    """Find the splits whose labels are withheld, as a test set's often are: they are absent, blank or -1.

    Among several labels, a blank means none of them. If train has -1, it is a class, unless classes are declared.
    """
    blank = {cells for cells in distinct if not (cells if target == "multilabel" else any(cells))}
    minus = {cells for cells in distinct if cells == ("-1",) and minus_is_none}
    if not blank and not minus:
        return
    splits = defaultdict[str, list[Sample]](list, inventory.by_split())
    if not has_names and any(sample.cells in minus for sample in splits["train"]):
        minus = set()
    withheld = blank | minus
    for name, samples in splits.items():
        if (name != "train" or has_names) and all(sample.cells in withheld for sample in samples):
            inventory.unlabelled |= {name} if samples else set()
        elif (has_names or target == "class") and (moved := [sample for sample in samples if sample.cells in minus]):
            inventory.unlabelled.add(apart := f"{name}_unlabelled")
            for sample in moved:
                sample.split = apart
            message = f"The label -1 means none, and moves {counted(len(moved), 'sample')} from {name} to {apart}."
            inventory.warn("unlabelled", [sample.id for sample in moved], message)
