"""This module defines facts, which are what one file, option or layout says about the samples. Readers yield them."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import accumulate, chain, repeat
from typing import Any

from shrinkpack.errors import DataError
from shrinkpack.labels.targets import Targets
from shrinkpack.store.manifest import BoxSpec

# These are the columns of the table. Those that --column keeps have their names after KEPT.
SPLIT, LABEL, GROUP, BOXES, CORRECTED, KEPT = "split", "label", "group", "boxes", "corrected label", "column "
FOLDERS = "folders"  # This is the origin of what the folders say.
# This comes before the name of a column that looks like groups or splits, though no option says so.
SUSPECT = "suspect "

OWN_TABLE = "For any layout, pass --labels a table of your own: scan --table FILE writes one to start from."
OWN_BOXES = "For any layout, pass --boxes a table of your own, with the columns file, label, xmin, ymin, xmax and ymax."


def layout_error(message: str, way_out: str = OWN_TABLE) -> DataError:
    """Return an error about a layout. Each ends with the way to state one that is not understood."""
    return DataError(f"{message} {way_out}")


class Rank(IntEnum):
    """Where facts disagree, the higher rank wins."""

    LAYOUT = 0  # The names of folders, of sources and of the files of records have this rank.
    DECLARED = 1  # The data set's own files and columns have this.
    OPTION = 2  # A file that an option names has this.
    EXPRESSION = 3
    CORRECTION = 4


class Fault(str):
    """A fault stands in place of a value that could not be read, and says why. Its sample counts as a bad file."""

    def __init__(self, reason: str) -> None:
        self.reason = reason  # It keeps its type, since it may be WithRemedy.


class Runs(Sequence[Any]):
    """A column in which each value stands for a run of samples, such as a folder's, takes no memory per sample."""

    def __init__(self, values: Iterable[Any], lengths: Sequence[int]) -> None:
        self._values, self._lengths, self._ends = list(values), lengths, list(accumulate(lengths))

    def __len__(self) -> int:
        return sum(self._ends[-1:])

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(repeat, self._values, self._lengths))

    def __getitem__(self, at: Any) -> Any:
        return self._values[bisect_right(self._ends, at)]


@dataclass
class Facts:
    """Facts are some columns, with a value for each name. None says nothing.

    A split and a group are text, a label is a tuple of cells, and boxes are an Annotation.
    """

    origin: str  # Messages and `scan --table` give this as where it was said.
    rank: Rank
    values: dict[str, Sequence[Any]] = field(default_factory=dict)
    names: Sequence[str] | None = None  # They name files or folders. Without them, each sample has a value in turn.
    lines: Sequence[int] | None = None  # Each name is on this line.
    folder: str = ""  # The names start in this folder of the source, which has its slash.
    is_complete: bool = False  # A sample that no complete facts name is left out.
    label_names: tuple[str, ...] = ()  # The labels came from these columns, which go by number if they have no names.
    classes: Sequence[str] = ()  # The source may state the classes and their order.
    targets: Targets | None = None  # Cells that need no interpreting come with their meaning.
    boxes: BoxSpec | None = None
    restates_folders: bool = False  # The labels began as class folders, and came back through `scan --table`.

    def where(self, row: int) -> str:
        return f"line {self.lines[row]} of {self.origin}" if self.lines else self.origin
