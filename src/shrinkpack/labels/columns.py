"""This module recognises which columns of any table hold the files, labels, splits, groups and boxes."""

import re
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from shrinkpack.errors import UsageError, some
from shrinkpack.findings import doubt, report
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.labels.cells import MINUS, NO, YES, column_key
from shrinkpack.options import Options
from shrinkpack.options.values import SPLIT_NAMES

# These are the usual names as column keys, with the likeliest first.
FILE_COLUMNS = (
    "filepath", "path", "imagepath", "imgpath", "relativepath", "relpath", "filename", "file", "fname", "imagefile",
    "imagefilename", "imgfilename", "imagename", "imgname", "image", "img", "imageid", "imgid", "imageindex", "fileid",
    "filenames", "files", "paths", "images", "photo", "picture", "idcode", "id", "ids", "name", "folder", "directory",
)  # fmt: skip
LABEL_COLUMNS = (
    "label", "labels", "class", "classname", "labelname", "category", "categoryname", "target", "classlabel",
    "classid", "labelid", "categoryid", "classindex", "classidx", "classes", "categories", "targets", "findinglabels",
    "tags", "diagnosis", "species", "breed", "cls",
)  # fmt: skip
_OF_FILES = FILE_COLUMNS[: FILE_COLUMNS.index("image")]  # These can hardly mean anything else.
SPLIT_COLUMNS = ("split", "subset", "set", "partition")
# Samples that share one of these are too alike to lie in different splits. The first can mean nothing else.
PATIENT_COLUMNS = ("patient", "patientid", "patientnumber", "subjectid", "participantid", "lesionid")
GROUP_COLUMNS = (
    *PATIENT_COLUMNS, "subject", "participant", "personid", "caseid", "studyid", "seriesid", "slideid", "video",
    "videoid", "sequenceid", "sceneid", "speakerid", "writerid", "groupid",
)  # fmt: skip
# These may say which rows are held out, but by numbers or flags that name no split.
FLAG_COLUMNS = ("partition", "subset", "istrain", "istraining", "istrainingimage", "isval", "isvalid", "istest")
USUAL_COLUMNS = frozenset(FILE_COLUMNS + LABEL_COLUMNS + SPLIT_COLUMNS)
# A table of classes or of their colours has these.
CLASS_NAME_COLUMNS = (
    "classname", "labelname", "categoryname", "name", "class", "label", "category", "classnames", "names", "classes",
    "labels", "categories",
)  # fmt: skip
CLASS_INDEX_COLUMNS = ("index", "idx", "classindex", "classidx", "labelindex", "classid", "labelid", "categoryid", "id")
COLOUR_COLUMNS = ("r", "red"), ("g", "green"), ("b", "blue")
# `scan --table` writes these.
OUR_COLUMNS = ("file", "split", "label", "group", "split_from", "label_from", "group_from")

# The names of a box's four columns end in these ways, most of which settle its format.
_CORNER_COLUMNS = {
    "xmin ymin xmax ymax": "xyxy", "x0 y0 x1 y1": "xyxy", "x1 y1 x2 y2": "xyxy", "left top right bottom": "xyxy",
    "minx miny maxx maxy": "xyxy", "xtl ytl xbr ybr": "xyxy",
    "cx cy w h": "cxcywh", "xc yc w h": "cxcywh", "xcenter ycenter w h": "cxcywh", "centerx centery w h": "cxcywh",
    "xmin ymin w h": "xywh", "left top w h": "xywh", "x1 y1 w h": "xywh", "x y w h": None,
}  # fmt: skip
_BOX_COLUMNS = ("bbox", "bboxes", "box", "boxes", "boundingbox", "boundingboxes")
_IGNORED_COLUMNS = ("iscrowd", "difficult", "isgroupof")


@dataclass(frozen=True)
class Asked:
    """The options name these columns. Each comes from whichever table has it."""

    file: str | None = None
    labels: tuple[str, ...] = ()
    split: str | None = None
    group: str | None = None
    kept: tuple[str, ...] = ()
    boxes: str | None = None
    wants_labels: bool = True
    lacks_groups: bool = False  # A column that looks like groups is then read, to see if they would be torn.
    multi_hot: bool = False  # The labels may be all the other columns, if those hold only yes and no.

    @classmethod
    def of(cls, options: Options, folders: Container[str] = ()) -> "Asked":
        """Collect the names from the options.

        --boxes names a column if it is a plain word, and none of the `folders`.
        """
        boxes = options.boxes
        is_column = isinstance(boxes, str) and re.fullmatch(r"[\w -]+", boxes) and boxes not in folders
        return cls(
            options.file_column,
            options.label_column,
            options.split_column,
            options.group_by,
            options.column or (),
            boxes if is_column else None,
            wants_labels=options.target != "none" and not options.label_from,
            lacks_groups=not (options.group_by or options.group_from),
            multi_hot=options.target == "multilabel",
        )

    @cached_property
    def flags(self) -> dict[str, str]:
        """Return the flag that names each column, but for that of the files."""
        named = {"--split-column": [self.split], "--group-by": [self.group], "--boxes": [self.boxes]}
        named |= {"--column": list(self.kept), "--label-column": list(self.labels)}
        return {name: flag for flag, names in named.items() for name in names if name}

    def wants(self, column: str) -> bool:
        """Say whether a column of records must be read."""
        key = column_key(column)
        usual = LABEL_COLUMNS + SPLIT_COLUMNS + FLAG_COLUMNS + (GROUP_COLUMNS if self.lacks_groups else ())
        return key in usual or key in map(column_key, self.flags)

    def rate_header(self, cells: Sequence[str]) -> int:
        """Count the wanted columns that a row names."""
        if any(map(is_image_name, cells)):
            return 0
        keys = set(map(column_key, cells))
        named = sum(column_key(name) in keys for name in (self.file, *self.flags) if name and not name.isdecimal())
        return named + count_usual(cells, FILE_COLUMNS, LABEL_COLUMNS, SPLIT_COLUMNS)


def count_usual(cells: Sequence[str], *kinds: Sequence[str]) -> int:
    """Count the kinds of column for which a row has a usual name."""
    keys = set(map(column_key, cells))
    return sum(not keys.isdisjoint(names) for names in kinds)


def is_usual_label(column: str) -> bool:
    return column_key(column) in LABEL_COLUMNS


class Head:
    """A head is a table's header, which is empty if it has none, and the first cells of each column."""

    def __init__(self, name: str, header: Sequence[str], first_cells: Sequence[Sequence[str]]) -> None:
        self.name, self.header, self.first_cells = name, header, first_cells
        self.keys = [column_key(cell) for cell in header]
        self.is_ours = {"splitfrom", "labelfrom", "groupfrom"} <= set(self.keys)  # `scan --table` wrote it.

    def listing(self) -> str:
        if self.header:
            return f"Its columns are {some((repr(cell) for cell in self.header if cell), 40)}."
        starts = (f"{at} ({cells[0]!r:.40})" for at, cells in enumerate(self.first_cells, 1))
        return f"It has no header, so its columns go by number: {some(starts, 40)}."

    def place(self, name: str | None, flag: str) -> int | None:
        """Find a column by its name, or by its number counted from 1."""
        if not name:
            return None
        found = [at for at, cell in enumerate(self.header) if cell == name]
        if found := found or [at for at, key in enumerate(self.keys) if key and key == column_key(name)]:
            return self.only(found, flag)
        return int(name) - 1 if name.isdecimal() and 1 <= int(name[:9]) <= len(self.first_cells) else None

    def only(self, found: Sequence[int], flag: str) -> int:
        """Return the first column. Any other with its name must agree with it."""
        alike = [at for at in found if self.keys and self.keys[at] == self.keys[found[0]]]
        if any(self.first_cells[at] != self.first_cells[found[0]] for at in alike):
            raise UsageError(
                f"{self.name} has several columns called '{self.header[found[0]]}'. Rename one, or pass its number to "
                f"{flag}: {some(at + 1 for at in alike)}."
            )
        return found[0]

    def usual(self, names: Sequence[str], taken: Container[int | None] = ()) -> list[int]:
        return [at for name in names for at, key in enumerate(self.keys) if key == name and at not in taken]

    def others(self, taken: Container[int | None]) -> list[int]:
        """Return the columns that are not taken, and have a name or a value."""
        places = (at for at in range(len(self.first_cells)) if at not in taken)
        return [at for at in places if any(self.first_cells[at]) or (self.header and self.header[at])]


class Columns(NamedTuple):
    """These are the places in a row of the columns that were found."""

    file: int | None
    labels: tuple[int, ...]
    split: int | None
    group: int | None
    kept: dict[str, int]
    boxes: int | None
    named: set[str]  # The table has these of the columns that options name.
    suspects: Mapping[str, int] = {}  # These look like groups or splits, though no option says so.

    @property
    def short_places(self) -> list[int]:
        """Return the places of the columns that hold names, and never prose."""
        return list(dict.fromkeys(at for at in (self.file, *self.labels, self.split, self.group) if at is not None))

    @property
    def places(self) -> list[int]:
        """Return the places of all the columns that are used."""
        every = *self.short_places, *self.kept.values(), self.boxes
        return list(dict.fromkeys(at for at in every if at is not None))


def find_columns(
    head: Head,
    asked: Asked,
    *,
    has_files: bool | None = True,
    is_file: Callable[[str], bool] | None = None,
    with_classes: Collection[str] = (),
) -> Columns:
    """Find the columns that are asked for, and the others by their usual names or by what they hold.

    `has_files` is None if the rows may go with the samples in order. `is_file` says whether a cell names an image of
    the source. `with_classes` are the columns whose classes the source declares.
    """
    places = {name: at for name, flag in asked.flags.items() if (at := head.place(name, flag)) is not None}
    labels = tuple(places[name] for name in asked.labels if name in places)
    split, group, boxes = (places.get(name or "") for name in (asked.split, asked.group, asked.boxes))
    kept = {name: places[name] for name in asked.kept if name in places}
    named = set(places) - set(asked.labels if len(labels) < len(asked.labels) else ())
    file = None if has_files is False else head.place(asked.file, "--file-column")
    if file is not None:
        named.add(str(asked.file))
    elif has_files is not False:
        file = _file_column(head, {*labels, split, boxes}, bool(has_files), is_file)
    if not asked.split:
        split = _split_column(head, {file, *labels})
    if head.is_ours and not asked.group:
        group = head.place("group", "--group-by")
    if not asked.wants_labels or len(labels) < len(asked.labels):
        labels = ()
    elif not labels:
        spoken_for = {group, boxes, *kept.values()}
        labels = _label_columns(head, {file, split}, spoken_for, asked, has_files is False, with_classes)
    suspects = head.usual(GROUP_COLUMNS, {file, split, *labels})[:1] if asked.lacks_groups and group is None else []
    if split is None:
        suspects += head.usual(FLAG_COLUMNS, {file, *labels, *kept.values()})
    return Columns(file, labels, split, group, kept, boxes, named, {head.header[at]: at for at in suspects})


def _file_column(
    head: Head, taken: set[int | None], is_needed: bool, is_file: Callable[[str], bool] | None
) -> int | None:
    def holding(test: Callable[[str], bool], share: float) -> list[int]:
        columns = ((at, head.first_cells[at]) for at in head.others(taken))
        return [at for at, cells in columns if cells and sum(map(test, cells)) >= share * len(cells)]

    usual, pictured = head.usual(FILE_COLUMNS, taken), holding(is_image_name, 0.5)
    # File names beat an "id" column, which is often a mere row number. Prose that ends in one does not.
    is_plain = any(len(set(head.first_cells[at])) == len(head.first_cells[at]) for at in head.usual(_OF_FILES, taken))
    pictured = [at for at in pictured if at in usual or not (is_plain or (usual and " " in head.first_cells[at][0]))]
    if found := [at for at in usual if at in pictured] or (pictured if len(pictured) == 1 else usual):
        return head.only(found, "--file-column")
    if not head.header and 0 not in taken and (is_needed or len(head.others(())) == 2):
        return 0
    found = holding(is_file, 1) if is_file and is_needed else []
    return found[0] if len(found) == 1 else None


def _split_column(head: Head, taken: set[int | None]) -> int | None:
    """Find the column of splits. One called "set" may be about something else, so its values must fit too."""
    for at in head.usual(SPLIT_COLUMNS, taken):
        if head.keys[at] == "split" or any(cell.lower() in SPLIT_NAMES for cell in head.first_cells[at]):
            return at
    for at in head.others(taken) if not head.header else ():
        cells = {cell.lower() for cell in head.first_cells[at]}
        if cells <= SPLIT_NAMES.keys() and (len(cells) > 1 or len(head.others(())) > 2):
            return at
    return None


def _label_columns(
    head: Head,
    taken: set[int | None],
    spoken_for: set[int | None],
    asked: Asked,
    are_records: bool,
    with_classes: Collection[str],
) -> tuple[int, ...]:
    found = head.usual(("cls", *LABEL_COLUMNS) if are_records else LABEL_COLUMNS, taken)
    if found:
        first = head.only(found, "--label-column")
        # A name beside its number says the same thing. Any other rival makes the choice a guess.
        if rivals := [head.header[at] for at in found if at not in spoken_for and not _one_to_one(head, first, at)]:
            message = f"{head.name}: the labels could be in the column '{head.header[first]}' or in "
            message += f"{some(map(repr, rivals))}. Choose with --label-column."
            report(doubt("rival_labels", (), message, label_column=(head.header[first],)))
        return (first,)
    rest = head.others(taken | spoken_for)
    if are_records:
        typed = [at for at in rest if head.header[at] in with_classes and head.keys[at] not in SPLIT_COLUMNS]
        if len(typed) > 1:
            names = some(head.header[at] for at in typed)
            raise UsageError(f"{head.name} has several columns of classes: {names}. Name one with --label-column.")
        return tuple(typed)
    is_lone = len(rest) == 1 and (not head.header or len(head.header) == 1)
    are_flags = all(cell.lower() in YES + NO + MINUS for at in rest for cell in head.first_cells[at])
    return tuple(rest) if is_lone or (len(rest) > 1 and asked.multi_hot and are_flags) else ()


def _one_to_one(head: Head, first: int, second: int) -> bool:
    ours, theirs = head.first_cells[first], head.first_cells[second]
    return len(set(ours)) == len(set(theirs)) == len(set(zip(ours, theirs, strict=True)))


class BoxColumns(NamedTuple):
    numbers: tuple[str, ...]  # There are four columns, one with all four numbers, or none.
    format: str | None  # The names of the columns may settle this.
    label: str | None
    ignored: str | None


@lru_cache(64)
def find_box_columns(names: tuple[str, ...], label: str | None = None) -> BoxColumns:
    """Find those of a table, or the keys of an object. The four may share a start, as in bbox_x and bbox_y."""
    by_key = {re.sub("width$", "w", re.sub("height$", "h", column_key(name))): name for name in reversed(names)}
    plain = {column_key(name): name for name in reversed(names)}
    labels = [column_key(label)] if label else [*LABEL_COLUMNS, "name"]
    label, ignored = (next((plain[key] for key in keys if key in plain), None) for keys in (labels, _IGNORED_COLUMNS))
    for endings, format in _CORNER_COLUMNS.items():
        first = endings.split()[0]
        for start in (key.removesuffix(first) for key in by_key if key.endswith(first)):
            if all(start + ending in by_key for ending in endings.split()):
                return BoxColumns(tuple(by_key[start + ending] for ending in endings.split()), format, label, ignored)
    return BoxColumns(tuple(plain[key] for key in _BOX_COLUMNS if key in plain)[:1], None, label, ignored)
