"""This module lays the corrections of --relabel over the labels of any source."""

import struct
from dataclasses import replace
from difflib import get_close_matches

from shrinkpack.errors import some, suggest
from shrinkpack.inventory import Cells, Inventory, Label, Sample, classes_of, nfc
from shrinkpack.labels.cells import ListCell
from shrinkpack.labels.facts import CORRECTED, Facts, Fault
from shrinkpack.labels.resolve import SampleTable
from shrinkpack.labels.targets import read_targets
from shrinkpack.options import Options


def relabel(inventory: Inventory, table: SampleTable, facts: Facts, options: Options) -> None:
    """Apply the corrections. A row that cannot be followed makes its sample bad, since the old label is in doubt."""
    table.add(facts)
    column, present = table.columns[CORRECTED], {sample.id for sample in inventory.samples}
    named = [(at, s, cells) for at, (s, cells) in enumerate(zip(table.samples, column.values, strict=True)) if cells]
    named = [(at, sample, cells) for at, sample, cells in named if sample.id in present]
    faults = {sample.id: str(cells) for _, sample, cells in named if isinstance(cells, Fault)}
    edited = [row for row in named if row[1].id not in faults and not _spells(row[2], row[1].label)]
    corrected = [replace(sample, cells=cells) for _, sample, cells in edited]
    reading = replace(options, target=inventory.target, label_column=facts.label_names)
    targets = read_targets(replace(inventory, samples=corrected, warnings=[], unlabelled=set()), reading)
    known, have_names = set(inventory.classes), not all(map(str.isdecimal, inventory.classes))
    changed: list[Sample] = []
    for at, sample, cells in edited:
        label = _listed_names(cells) if inventory.target == "multilabel" else None
        fault = targets.faults.get(cells) if label is None else None
        label = targets.labels.get(cells) if label is None else label
        new = [name for name in classes_of(label) if name not in known]
        if fault := fault or _fault(inventory, sample, label) or _class_fault(new, have_names, options):
            faults[sample.id] = f"on {column.origin(at)}, {fault}"
        elif _comparable(label, inventory.target) != _comparable(sample.label, inventory.target):
            sample.label = label
            changed.append(sample)
    inventory.skip(faults)
    if added := sorted({name for sample in changed for name in classes_of(sample.label)} - known):
        hint = suggest(added[0], inventory.classes) or " Check the spelling."
        classes = "class" if len(added) == 1 else "classes"
        is_slip = any(get_close_matches(name, inventory.classes, 1, 0.8) for name in added[:20])
        inventory.warn(
            "misspelt_class" if is_slip else "new_class",
            (),
            f"{facts.origin} adds the {classes} {some(map(repr, added))}.{hint}",
        )
        inventory.classes += added
    if named and not changed and not faults:
        advice = "If it has the old labels and the right ones, call the column of the right ones new_label."
        inventory.warn("no_corrections", (), f"{facts.origin} changes no label. {advice}")


def _spells(cells: Cells, label: Label) -> bool:
    """Say whether the cells are the label as `ls` writes it."""
    text = "|".join(map(str, cells[0].items)) if isinstance(cells[0], ListCell) else cells[0]
    return len(cells) == 1 and text == (label if isinstance(label, str) else "|".join(map(str, label or ())))


def _listed_names(cells: Cells) -> tuple[str, ...] | None:
    if isinstance(cell := cells[0], ListCell) and all(type(item) is str for item in cell.items):
        return tuple(sorted({nfc(item.strip()) for item in cell.items} - {""}))
    return None


def _comparable(label: Label, target: str) -> object:
    if target == "numeric":
        return [struct.pack("f", number) for number in label or ()]  # A pack stores float32.
    return set(classes_of(label))


def _fault(inventory: Inventory, sample: Sample, label: Label) -> str | None:
    if sample.label is None:
        return f"it gets a label, but the other samples of {sample.split} have none"
    if inventory.target == "numeric" and label and len(label) != len(sample.label):
        return f"its label has {len(label)} numbers, and the others have {len(sample.label)}"
    return None


def _class_fault(new: list[str], have_names: bool, options: Options) -> str | None:
    for name in new:
        if options.classes is not None:
            return f"its class '{name}' is not among --classes"
        if name.isdecimal() and have_names:
            return f"its class is the number {name}, where the classes have names"
    return None
