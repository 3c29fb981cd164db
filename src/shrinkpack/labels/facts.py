"""Facts: what one file, option or layout says about the samples. Readers yield them, and decide nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from shrinkpack.errors import DataError
from shrinkpack.labels.targets import Targets
from shrinkpack.store.manifest import BoxSpec

# The columns of the table. Those that --column keeps have their names after KEPT.
SPLIT, LABEL, GROUP, BOXES, CORRECTED, KEPT = "split", "label", "group", "boxes", "corrected label", "column "
FOLDERS = "folders"  # the origin of what they say
SUSPECT = "suspect "  # before the name of a column that looks like groups or splits, though no option says so

OWN_TABLE = "For any layout, pass --labels a table of your own: scan --table FILE writes one to start from."
OWN_BOXES = "For any layout, pass --boxes a table of your own, with the columns file, label, xmin, ymin, xmax and ymax."


def layout_error(message: str, way_out: str = OWN_TABLE) -> DataError:
    """Every message about a layout ends with the way to state one that is not understood."""
    return DataError(f"{message} {way_out}")


class Rank(IntEnum):
    """Where facts disagree, the higher rank wins."""

    LAYOUT = 0  # the names of folders, of sources and of the files of records
    DECLARED = 1  # the data set's own files and columns
    OPTION = 2  # a file that an option names
    EXPRESSION = 3
    CORRECTION = 4


class Fault(str):
    """Stands in place of a value that could not be read, and says why. Its sample counts as a bad file."""

    def __init__(self, reason: str) -> None:
        self.reason = reason  # as it was given, since it may be Curable


@dataclass
class Facts:
    """Some columns, with a value for each name. None says nothing.

    A split and a group are text, a label is a tuple of cells, and boxes are an Annotation.
    """

    origin: str  # where this was said, for messages and for `scan --table`
    rank: Rank
    values: dict[str, Sequence[Any]] = field(default_factory=dict)
    names: Sequence[str] | None = None  # of files or folders. Without them, there is a value for each sample in turn
    lines: Sequence[int] | None = None  # of each name
    folder: str = ""  # in the source, with its slash: the names start there
    is_complete: bool = False  # a sample that no complete facts name is left out
    # What the labels or the boxes count by.
    label_names: tuple[str, ...] = ()  # of the columns, or their places if they have none
    classes: Sequence[str] = ()  # in their order, if that is stated
    targets: Targets | None = None  # the meaning of the cells, where they need no interpreting
    boxes: BoxSpec | None = None
    restates_folders: bool = False  # its labels began as the class folders, in the table of `scan --table`

    def where(self, row: int) -> str:
        return f"line {self.lines[row]} of {self.origin}" if self.lines else self.origin
