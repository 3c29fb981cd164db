"""This module defines what a reader is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from shrinkpack.inventory import Inventory
from shrinkpack.labels.columns import Asked, Head
from shrinkpack.labels.facts import LABEL, Facts
from shrinkpack.labels.resolve import SampleTable
from shrinkpack.options import Options
from shrinkpack.sources.listing import Listing
from shrinkpack.sources.side_files import SideFiles


@dataclass
class Records:
    """Records hold the columns of some consecutive samples, such as those of one Parquet file."""

    name: str
    count: int
    values: Mapping[str, Sequence[Any]]  # Each wanted column has a value for each sample.
    columns: Sequence[str]  # These include the columns that are not wanted.
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # The columns of class indices have these.

    def column(self, name: str) -> Sequence[Any]:
        return self.values.get(name) or [None] * self.count

    def named_column(self, name: str) -> Sequence[Any]:
        """Return a column with the names of its classes in place of their indices."""
        names = self.class_names.get(name, ())

        def named(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(named, value))
            return names[value] if isinstance(value, int) and 0 <= value < len(names) else value

        return list(map(named, self.column(name))) if names else self.column(name)


@dataclass
class Reading:
    """A reader gets this, and changes no sample. A value that it cannot read is a Fault among its facts."""

    inventory: Inventory
    options: Options
    side: SideFiles
    table: SampleTable  # It has the facts so far.
    own: Sequence[Facts] = ()  # The source itself knows these.
    records: Sequence[Records] = ()
    listing: Listing | None = None  # A tree has one, to which the filters have been applied.
    partner_columns: Sequence[str] = ()  # These columns name masks or pairs.
    answered: set[str] = field(default_factory=set)  # Options name these columns, and a reader has found them.
    heads: list[Head] = field(default_factory=list)  # Messages list the columns of the tables so far.
    label_request: str = ""  # This message says that a table has no column of labels.

    @cached_property
    def asked(self) -> Asked:
        return self.side.asked(self.options)

    def still_asked(self) -> Asked:
        """Return the columns that are asked for, without those that a higher rank has given."""
        asked = self.asked
        return replace(
            asked,
            wants_labels=asked.wants_labels and not self.table.giving(LABEL),
            kept=tuple(name for name in asked.kept if name not in self.answered),
            group=None if asked.group in self.answered else asked.group,
            boxes=None if asked.boxes in self.answered else asked.boxes,
        )
