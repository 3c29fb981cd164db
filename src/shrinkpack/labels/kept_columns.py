"""This module finds the types of the columns that --column keeps: numbers where all cells are, lists, or else text."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from shrinkpack.errors import UsageError
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.labels.cells import MISSING, ListCell
from shrinkpack.options.values import RESERVED_FIELDS

# A number must be as a program writes it, so that 0042, +49 and 563118e4 stay the ids that they are.
_WHOLE = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?|-?\d(\.\d+)?[eE][-+]\d\d", re.ASCII)
_AS_SHOWN = re.compile(
    r"[-−]?[$€£]? ?(?!0\d)\d+(?:[,.'’ \xa0\u202f]\d{3})*(?:[,.]\d+)?(?:[eE][-+]\d\d)? ?[%€]?|#[A-Z/0]+[!?]?"
)


def is_amount(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def set_column_types(inventory: Inventory, names: Sequence[str]) -> None:
    """Give each column its type, once every sample has its cells. A column that the source calls text stays so."""
    types = {}
    for name in names:
        if name in (*RESERVED_FIELDS, *inventory.kinds):
            raise UsageError(f"--column {name}: a batch already has a part of that name. Rename the column.")
        cells = [sample.columns.get(name, "") for sample in inventory.samples]
        if any(isinstance(cell, ListCell) for cell in cells):
            types[name] = "list"
        else:
            types[name] = inventory.columns.get(name) or _type(set(cells))
        if types[name] == "text" and name not in inventory.columns:
            _review_text(inventory, name, cells)
    inventory.columns = types


def _review_text(inventory: Inventory, name: str, cells: Sequence[str]) -> None:
    """Note numbers that are written as a spreadsheet shows them. They stay text, since 1,200 could mean two things."""
    odd = {cell for cell in set(cells) if not is_amount(cell) and cell.lower() not in MISSING}
    if odd and all(_AS_SHOWN.fullmatch(cell) and not cell.isdecimal() for cell in odd):
        sample, cell = next(pair for pair in zip(inventory.samples, cells, strict=True) if pair[1] in odd)
        message = f"The column '{name}' is kept as text, because of cells such as '{cell}' for {sample.id}."
        inventory.warn("text_column", (), f"{message} If they are numbers, write them like 1234.5.")


def _type(cells: Collection[str]) -> str:
    known = [cell for cell in cells if cell.lower() not in MISSING]
    if not known or not all(map(is_amount, known)):
        return "text"
    if len(known) == len(cells) and all(map(_WHOLE.fullmatch, known)):
        return "int64"
    # With gaps they must be floats. In float32, ids and timestamps would lose digits.
    if all(abs(float(cell)) <= 2**24 for cell in known):
        return "float32"
    return "text" if all(map(_WHOLE.fullmatch, known)) else "float64"


def column_values(samples: Sequence[Sample], types: dict[str, str]) -> dict[str, list[Any]]:
    """Return the columns as a shard's list of rows holds them. A missing number or list is None."""
    return {
        name: [column_value(sample.columns.get(name, ""), kind) for sample in samples] for name, kind in types.items()
    }


def column_value(cell: str, kind: str) -> Any:
    if kind == "text":
        return cell
    if kind == "list":
        return cell.items if isinstance(cell, ListCell) else [cell] if cell else None
    return int(cell) if kind == "int64" else float(cell) if is_amount(cell) else None
