"""These records hold what a scan found."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shrinkpack.errors import Problem, Skip, counted
from shrinkpack.imaging.spec import Header
from shrinkpack.results import Result, plain

# Each kind of problem has a heading, and the gravest comes first.
KINDS = {
    "unreadable": "Unreadable or unusable samples",
    "split_leak": "Leaks between splits",
    "label_conflict": "Conflicting labels",
    "duplicate": "Duplicates",
    "near_duplicate": "Near duplicates",
    "shortcut": "Files that give the class away",
    "imbalance": "Class imbalance",
    "blank": "Blank images",
    "dark": "Very dark images",
    "bright": "Very bright images",
    "odd_size": "Odd sizes",
    "odd_aspect": "Odd aspect ratios",
    "too_small": "Smaller than the target",
    "gray_in_colour": "Colour files that hold only gray",
}

BRIGHTNESS_BINS = 32
BOX_SIZES = {"small": 0, "medium": 32**2, "large": 96**2}  # COCO's sizes begin at these areas.


class Entry(NamedTuple):
    """An entry is a readable sample. `label` is its label as text, and `classes` are those that it belongs to."""

    id: str
    split: str
    label: str | None
    classes: tuple[str, ...]
    header: Header


def describe_mode(header: Header) -> str:
    if header.format == "array":
        return f"{header.mode}, {counted(header.bands, 'channel')}"
    return f"{header.bits}-bit {header.mode}"


class Thumbnails(NamedTuple):
    """These small PNG or JPEG files show a sample on the page. `after` is None unless it stands for a class."""

    before: bytes
    after: bytes | None
    brightness: float | None


class Outline(NamedTuple):
    """An outline is a box to draw over a picture, in the pixels of its original."""

    name: str
    label: int
    corners: list[float]
    keypoints: list[list[float]]  # the x and the y of those that are marked
    is_ignored: bool


@dataclass(frozen=True)
class Gallery:
    """The gallery holds the pictures by id, and the ids that stand for each class, or for "" if there are none."""

    pictures: dict[str, Thumbnails] = field(default_factory=dict)
    entries: dict[str, Entry] = field(default_factory=dict)
    examples: dict[str, list[str]] = field(default_factory=dict)
    outlines: dict[str, list[Outline]] = field(default_factory=dict)
    box_sizes: dict[tuple[int, int], int] = field(default_factory=dict)  # of all boxes, by (height, width)


@dataclass(kw_only=True)
class ScanResult(Result):
    """This says what a source holds, and `command` says how to pack it. The counts are of the usable samples."""

    source: str
    layout: str
    deep: bool
    samples: int
    classes: dict[str, int]
    splits: dict[str, int]
    source_bytes: int
    packed_bytes: int  # by `command`, before its exclusions
    packed_shape: tuple[int, int, int] | None  # None if nothing is readable
    command: str
    problems: list[Problem] = field(repr=False)
    warnings: list[Problem] = field(repr=False)  # as a pack would give them
    doubts: list[Problem] = field(repr=False)  # those of the warnings that would stop it, and that fail --strict
    unreadable: list[Skip] = field(repr=False)
    ignored: dict[str, int]
    class_splits: dict[str, dict[str, int]] = field(repr=False)
    sizes: dict[tuple[int, int], int] = field(repr=False)  # (height, width), the commonest first
    box_sizes: dict[str, int] | None = None  # the counts of small, medium and large boxes, if there are boxes
    modes: dict[str, int]
    formats: dict[str, int]
    gray_in_colour: int | None  # None unless every colour file was decoded
    brightness: list[int] = field(repr=False)  # a histogram of mean brightness, over the images that were decoded
    gallery: Gallery = field(default_factory=Gallery, repr=False)
    encoded_command: str | None = None  # for a smaller pack, where `command`'s would be larger than the source
    encoded_bytes: int | None = None

    def to_json(self) -> dict[str, Any]:
        shown = {name: value for name, value in vars(self).items() if name not in ("gallery", "brightness")}
        return plain(shown | {"sizes": {f"{height}x{width}": count for (height, width), count in self.sizes.items()}})


def group_by_kind(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    """Return the problems of each kind that has any, the gravest kind first."""
    grouped: dict[str, list[Problem]] = {kind: [] for kind in KINDS}
    for problem in problems:
        grouped[problem.kind].append(problem)
    return {kind: found for kind, found in grouped.items() if found}
