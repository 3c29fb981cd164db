"""What a reader is given."""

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
    """The columns of some consecutive samples, such as those of one Parquet file."""

    name: str  # for messages
    count: int
    values: Mapping[str, Sequence[Any]]  # of each column that is wanted, for each sample
    columns: Sequence[str]  # all that there are
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of the columns that hold class indices


@dataclass
class Reading:
    """Readers leave the inventory's samples as they are. A value that cannot be read is a Fault among their facts."""

    inventory: Inventory
    options: Options
    side: SideFiles
    table: SampleTable  # with the facts so far
    own: Sequence[Facts] = ()  # what the source itself knows
    records: Sequence[Records] = ()
    listing: Listing | None = None  # of a tree, after its filters
    partner_columns: Sequence[str] = ()  # those that name masks or pairs
    answered: set[str] = field(default_factory=set)  # the columns that options name, and that something has
    heads: list[Head] = field(default_factory=list)  # of the tables so far, for messages
    label_request: str = ""  # says that a table has no column of labels

    @cached_property
    def asked(self) -> Asked:
        return self.side.asked(self.options)

    @property
    def still_asked(self) -> Asked:
        """The columns that are asked for, with no labels if a higher rank has given those."""
        return replace(self.asked, wants_labels=False) if self.table.giving(LABEL) else self.asked
