"""Which column of a label table holds what."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from shrinkpack.errors import ShrinkpackWarning, UsageError, some, suggest
from shrinkpack.sources.table_cells import SPLIT_VALUES, column_key, names_image

# The usual names as column keys, the likeliest first.
FILE_NAMES = (
    "filepath", "path", "imagepath", "imgpath", "relativepath", "relpath", "filename", "file", "fname", "imagefile",
    "imagefilename", "imagename", "imgname", "image", "img", "imageid", "imgid", "imageindex", "fileid", "filenames",
    "files", "paths", "images", "photo", "picture", "idcode", "id", "ids", "name",
)  # fmt: skip
LABEL_NAMES = (
    "label", "labels", "class", "classname", "labelname", "category", "categoryname", "target", "classlabel",
    "classid", "labelid", "categoryid", "classindex", "classidx", "classes", "categories", "targets", "findinglabels",
    "tags", "diagnosis", "species", "breed",
)  # fmt: skip
SPLIT_NAMES = ("split", "subset", "set", "partition")
KNOWN_NAMES = frozenset(FILE_NAMES + LABEL_NAMES + SPLIT_NAMES)


class Wanted(NamedTuple):
    """The columns that were asked for."""

    file: str | None
    labels: tuple[str, ...]
    split: str | None
    group: str | None
    need_file: bool
    need_label: bool

    def rate(self, cells: Sequence[str]) -> int:
        """How many of the wanted columns a row names."""
        if any(map(names_image, cells)):
            return 0
        keys = set(map(column_key, cells))
        asked = [name for name in (self.file, *self.labels, self.split, self.group) if name and not name.isdecimal()]
        usual = (FILE_NAMES, LABEL_NAMES, SPLIT_NAMES)
        return sum(column_key(name) in keys for name in asked) + sum(not keys.isdisjoint(names) for names in usual)


class Columns(NamedTuple):
    """Positions in a row."""

    file: int | None
    labels: tuple[int, ...]
    split: int | None
    group: int | None


def find_columns(header: Sequence[str] | None, rows: Sequence[Sequence[str]], wanted: Wanted, name: str) -> Columns:
    """Place the wanted columns, given the header (if there is one) and the first rows."""
    table = _Table(header, rows, name)
    file = table.named(wanted.file, "--file-column") if wanted.file else None
    labels = tuple(table.named(label, "--label-column") for label in wanted.labels)
    split = table.named(wanted.split, "--split-column") if wanted.split else None
    group = table.named(wanted.group, "--group-by") if wanted.group else None

    if file is None:
        file = table.file_column({*labels, split}, wanted.need_file)
    if split is None:
        split = table.split_column({file, *labels})
    if not labels:
        labels = table.label_column({file, split}, {group}, wanted.need_label)
    return Columns(file, labels, split, group)


class _Table:
    def __init__(self, header: Sequence[str] | None, rows: Sequence[Sequence[str]], name: str) -> None:
        self.header = header or ()
        self.keys = [column_key(cell) for cell in self.header]
        self.width = len(header) if header else max(map(len, rows))
        self.values = [[row[at] if at < len(row) else "" for row in rows] for at in range(self.width)]
        self.name = name

    def listing(self) -> str:
        if self.header:
            return f"Its columns are {some((repr(cell) for cell in self.header if cell), 40)}."
        starts = (f"{at} ({values[0]!r})" for at, values in enumerate(self.values, 1))
        return f"It has no header, so its columns go by number: {some(starts, 40)}."

    def named(self, column: str, flag: str) -> int:
        found = [at for at, cell in enumerate(self.header) if cell == column]
        found = found or [at for at, key in enumerate(self.keys) if key and key == column_key(column)]
        if found:
            return self.only(found, flag)
        if column.isdecimal() and 1 <= int(column) <= self.width:
            return int(column) - 1
        raise UsageError(
            f"{self.name} has no column '{column}' for {flag}. {self.listing()}{suggest(column, self.header)}"
        )

    def only(self, found: Sequence[int], flag: str) -> int:
        """The first of several columns with one name, if they agree."""
        if any(self.values[at] != self.values[found[0]] for at in found):
            raise UsageError(
                f"{self.name} has several columns called '{self.header[found[0]]}'. Rename one, or pass its number to "
                f"{flag}: {some(at + 1 for at in found)}."
            )
        return found[0]

    def usual(self, names: Sequence[str], taken: set[int | None]) -> list[int]:
        return [at for name in names for at, key in enumerate(self.keys) if key == name and at not in taken]

    def file_column(self, taken: set[int | None], needed: bool) -> int | None:
        usual = self.usual(FILE_NAMES, taken)
        pictured = [at for at in range(self.width) if at not in taken and any(map(names_image, self.values[at]))]
        # File names beat an "id" column, which is often a mere row number.
        found = [at for at in usual if at in pictured] or (pictured if len(pictured) == 1 else usual)
        if found:
            return self.only([at for at in found if at == found[0] or self.same_name(at, found[0])], "--file-column")
        if not self.header and 0 not in taken and (needed or self.width == 2):
            return 0
        if needed:
            raise UsageError(f"{self.name} has no column of file names. {self.listing()} Name one with --file-column.")
        return None

    def split_column(self, taken: set[int | None]) -> int | None:
        """A column called "set" may be about something else, so its values must speak for it too."""
        for at in self.usual(SPLIT_NAMES, taken):
            if self.keys[at] == "split" or any(value.lower() in SPLIT_VALUES for value in self.values[at]):
                return at
        return None

    def same_name(self, first: int, second: int) -> bool:
        return bool(self.keys) and self.keys[first] == self.keys[second]

    def label_column(self, taken: set[int | None], spoken_for: set[int | None], needed: bool) -> tuple[int, ...]:
        found = self.usual(LABEL_NAMES, taken)
        if not found:
            rest = [at for at in range(self.width) if at not in taken | spoken_for]
            if len(rest) == 1 and (not self.header or self.width == 1):
                return (rest[0],)
            if not needed:
                return ()
            raise UsageError(f"{self.name} has no column of labels. {self.listing()} Name one with --label-column.")
        first = self.only([at for at in found if self.same_name(at, found[0])], "--label-column")
        # A name beside its number says the same thing. Any other rival makes the choice a guess.
        if rivals := [self.header[at] for at in found if not _one_to_one(self.values[first], self.values[at])]:
            warnings.warn(
                f"{self.name}: labels are taken from the column '{self.header[first]}', not from "
                f"{some(map(repr, rivals))}. Choose with --label-column.",
                ShrinkpackWarning,
                stacklevel=2,
            )
        return (first,)


def _one_to_one(first: Sequence[str], second: Sequence[str]) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))
