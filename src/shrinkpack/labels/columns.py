"""--column: further facts of each sample, which are kept as numbers where all of them are, and otherwise as text."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from shrinkpack.errors import UsageError
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.options.values import RESERVED_FIELDS

# Only as a program writes a number, so that 0042, +49 and 563118e4 stay the ids that they are.
_WHOLE = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?|-?\d(\.\d+)?[eE][-+]\d\d", re.ASCII)
_MISSING = ("", "nan", "na", "n/a")


def is_amount(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def set_column_types(inventory: Inventory, names: Sequence[str]) -> None:
    """Once every sample has its cells. A source that knows a column to be text has said so already."""
    types = {}
    for name in names:
        if name in (*RESERVED_FIELDS, *inventory.kinds):
            raise UsageError(f"--column {name}: a batch already has a part of that name. Rename the column.")
        types[name] = inventory.columns.get(name) or _type({s.columns.get(name, "") for s in inventory.samples})
    inventory.columns = types


def _type(cells: Collection[str]) -> str:
    known = [cell for cell in cells if cell.lower() not in _MISSING]
    if not known or not all(map(is_amount, known)):
        return "text"
    if len(known) == len(cells) and all(map(_WHOLE.fullmatch, known)):
        return "int64"
    # With gaps they must be floats. In float32, ids and timestamps would lose digits.
    if all(abs(float(cell)) <= 2**24 for cell in known):
        return "float32"
    return "text" if all(map(_WHOLE.fullmatch, known)) else "float64"


def column_values(samples: Sequence[Sample], types: dict[str, str]) -> dict[str, list[Any]]:
    """As a shard's list of rows holds them. A missing number is None."""
    return {name: [_value(sample.columns.get(name, ""), kind) for sample in samples] for name, kind in types.items()}


def _value(cell: str, kind: str) -> Any:
    if kind == "text":
        return cell
    return int(cell) if kind == "int64" else float(cell) if is_amount(cell) else None
