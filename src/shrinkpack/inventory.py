"""Every kind of source comes down to an inventory of samples, and to fetchers that get their files."""

import io
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import ceil
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from shrinkpack.errors import Failure, Problem, ShrinkpackError, Skip, counted, some
from shrinkpack.fields import Kind, Size
from shrinkpack.findings import doubt
from shrinkpack.imaging.spec import MaskSpec, PixelSpec
from shrinkpack.store.manifest import BoxSpec

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_FILE_BYTES = 4 << 30  # A file is decoded from memory.
_NO_COLUMNS: Mapping[str, str] = MappingProxyType({})
_USUAL_SPLITS = ("train", "val", "test")

Cells = tuple[str, ...]  # Cells are a label as the source writes it, such as a folder's name or the cells of a table.
# A label is a class, several classes, numeric targets, or nothing.
Label = str | tuple[str, ...] | tuple[float, ...] | None


class File(NamedTuple):
    """A file here may also be a member of an archive, or a row of an array."""

    path: str
    size: int
    stamp: bytes  # With the file's name, this tells its content from any other.
    locator: Any = None  # This is whatever else its fetcher needs.


def read_failure(cause: str) -> Failure:
    return Failure(cause, may_pass=True)


CHANGED = read_failure("it changed while the command was running")
VANISHED = read_failure("it vanished while the command was running")


def too_large(file: File) -> Failure:
    return read_failure(f"the file has {file.size:,} bytes, and the limit is {MAX_FILE_BYTES >> 30} GiB")


class Fetcher(ABC):
    """A fetcher gets the content of files. It is pickled and sent to the workers, unless it is `in_process`."""

    in_process = False
    gives_arrays = False  # Otherwise it gives encoded images.
    streams = False  # Only reading in the source's order is quick.

    @abstractmethod
    def read(self, files: Sequence[File]) -> Iterator[Any]:
        """Yield the bytes or the array of each file in turn, or a Failure."""

    def open(self, file: File) -> BinaryIO:
        """Open an encoded file whose header is all that will be read, or raise OSError."""
        (content,) = self.read([file])
        if isinstance(content, Failure):
            raise OSError(0, content.cause)
        return io.BytesIO(content)

    def shares_block(self, first: File, second: File) -> bool:
        """Say whether reading the second file means reading the first, so that one worker should have both."""
        return False

    def is_visible(self) -> bool:
        """Say whether this process, which may be on another machine, can reach the source."""
        return True


class Annotation(NamedTuple):
    """An annotation holds the boxes of one image, as its source gives them."""

    file: str
    corners: "NDArray[Any]"  # Each box has its left, top, right and bottom.
    classes: tuple[str, ...]
    ignored: tuple[bool, ...]
    keypoints: "NDArray[Any] | None" = None  # Each keypoint of each box has x, y and its visibility.
    size: Size | None = None  # The source may state the size of the image.
    is_relative: bool = False  # The coordinates are shares of the width and the height.
    to_source: "NDArray[Any] | None" = None  # An image from a pack has this matrix.
    source_size: Size | None = None  # Such an image also knows the size of its original.
    areas: tuple[float | None, ...] = ()  # The source may state the areas of the objects themselves.


@dataclass(slots=True)
class Sample:
    """A sample is one image with its masks and pairs, and all that the source says of it."""

    id: str
    files: tuple[File, ...]  # There is one for each field.
    label: Label = None  # This is set once the cells of all the samples are known.
    split: str = "train"
    group: str | None = None
    origin: str | None = None  # This was the id before `shrink` renamed the file.
    below: int = 0  # The path below the split and class folders begins here in the id.
    key: bytes = b""  # packing/keys.py sets this. Equal keys mean equal pixels.
    cells: Cells = ("",)
    columns: Mapping[str, str] = field(default_factory=lambda: _NO_COLUMNS)  # --column keeps these cells.
    split_by: str = ""  # --split goes by this where the id is a row number that may change.
    annotation: Annotation | None = None  # A split without boxes has none.

    def __reduce__(self) -> tuple[Any, ...]:
        # This is several times quicker than the default for slots, which shows when images are tiny.
        files = [tuple(file) for file in self.files]
        return _sample, (self.id, files, self.label, self.split, self.group, self.origin, self.below, self.key)

    @property
    def classes(self) -> tuple[str, ...]:
        """Return the classes that the label names, or the class of each box."""
        return self.annotation.classes if self.annotation else classes_of(self.label)

    @property
    def order_key(self) -> str:
        """Return the name whose hash gives the sample its shard and its position."""
        return stem(nfc(self.origin or self.id))

    @property
    def split_key(self) -> str:
        """Return the name whose hash gives the sample its split under --split."""
        if self.group is not None:
            return nfc(self.group)
        return self.split_by or stem(nfc((self.origin or self.id)[self.below :]))


def classes_of(label: Label) -> tuple[str, ...]:
    return (label,) if isinstance(label, str) else tuple(name for name in label or () if isinstance(name, str))


def cells_of(label: Label) -> Cells:
    return (label,) if isinstance(label, str) else tuple(map(str, label or ()))


def _sample(id: str, files: list[tuple[Any, ...]], *others: Any) -> Sample:
    return Sample(id, tuple([tuple.__new__(File, file) for file in files]), *others)


@dataclass
class Inventory:
    """An inventory has all the samples of a source, and accounts for every other file in it."""

    samples: list[Sample]  # Their order suits reading.
    fetchers: dict[str, Fetcher]  # The fields are in the order of a batch.
    kinds: dict[str, Kind]
    layout: str  # This is shown to people, as in "class folders".
    seen: int  # The source has this many files or rows. Each must end as a sample, as skipped or as ignored.
    classes: list[str] = field(default_factory=list)
    classes_are_fixed: bool = False  # The order is the user's own, and not merely sorted.
    target: str = "none"  # It is "class", "multilabel", "numeric" or "none".
    keeps_order: bool = False  # The rows stay in the source's order.
    mask_spec: MaskSpec = field(default_factory=MaskSpec)
    history: tuple[PixelSpec, ...] = ()  # These made the source itself from the originals.
    skipped: list[Skip] = field(default_factory=list)  # These are known to be bad before any decoding.
    warnings: list[Problem] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)  # This counts the other files, by reason.
    # The folders do not give these of "label", "split" and "group".
    beyond_folders: set[str] = field(default_factory=set)
    unlabelled: set[str] = field(default_factory=set)  # These splits have no labels, although others have.
    columns: dict[str, str] = field(default_factory=dict)  # Each kept column has its type: text, list or a dtype.
    left_out: list[str] = field(default_factory=list)  # A filter took out these ids.
    unmatched: set[str] = field(default_factory=set)  # These lines of --files-from name nothing in the source.
    boxes: BoxSpec | None = None
    is_pack: bool = False  # The source is another pack.

    @property
    def is_numbered(self) -> bool:
        """Say whether the ids are row numbers, so that labels can go with the samples in order."""
        return self.keeps_order and all(sample.id.isdecimal() for sample in self.samples[:1])

    @property
    def streams(self) -> bool:
        return any(fetcher.streams for fetcher in self.fetchers.values())

    def by_split(self) -> dict[str, list[Sample]]:
        splits: dict[str, list[Sample]] = {}
        for name, samples in groupby(self.samples, lambda sample: sample.split):
            splits.setdefault(name, []).extend(samples)
        return dict(sorted(splits.items(), key=lambda entry: split_order(entry[0])))

    def spread(self, samples: Sequence[Sample], count: int) -> Sequence[Sample]:
        """Return at most `count` of these samples, from all over the source where reading them is quick."""
        step = 1 if self.streams else max(ceil(len(samples) / count), 1)
        return samples[::step][:count]

    def add_missing(self, skips: Sequence[Skip]) -> None:
        """Count as bad what a table or a list names, and the source lacks."""
        self.seen += len(skips)
        self.skipped += skips

    def skip(self, reasons: Mapping[str, str]) -> None:
        """Move samples, given by id, to `skipped`."""
        if reasons:
            self.skipped += [Skip(id, reason) for id, reason in reasons.items()]
            self.samples = [sample for sample in self.samples if sample.id not in reasons]

    def rename_classes(self, names: Mapping[str, str]) -> None:
        """Give some classes other names, in the list and in every label and box."""

        def renamed(classes: Iterable[str]) -> tuple[str, ...]:
            return tuple(names.get(name, name) for name in classes)

        self.classes = list(renamed(self.classes))
        if self.boxes:
            ids = self.boxes.category_ids
            self.boxes = self.boxes._replace(category_ids=dict(zip(renamed(ids), ids.values(), strict=True)))
        for sample in self.samples:
            if sample.annotation:
                sample.annotation = sample.annotation._replace(classes=renamed(sample.classes))
            elif sample.classes:
                sample.label = renamed(sample.classes)[0] if self.target == "class" else renamed(sample.classes)

    def check_account(self) -> None:
        """Stop unless every file is a sample, skipped or ignored."""
        counts = len(self.samples), len(self.skipped), self.ignored.total()
        if sum(counts) != self.seen:
            raise ShrinkpackError(
                "Of {:,} files, {:,} are samples, {:,} are skipped and {:,} are ignored, which does not add up. "
                "This is a bug in shrinkpack, so nothing was written. Please report it.".format(self.seen, *counts)
            )

    def warn(self, kind: str, paths: Sequence[str], message: str, /, **remedy: object) -> None:
        """Note a finding. `remedy` holds the options that would settle it."""
        self.warnings.append(doubt(kind, paths, message, **remedy))

    def warn_of_orphans(self, paths: Sequence[str], folder: str) -> None:
        if paths:
            message = f"There is no image for {counted(len(paths), 'file')} in {folder}. Left out: {some(paths)}."
            self.warn("orphan", paths, message)


def nfc(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def stem(path: str) -> str:
    """Return a path without its extension. A number, as at the end of a DICOM file's name, is no extension."""
    dot = path.rfind(".")
    return path[:dot] if dot > path.rfind("/") + 1 and not path[dot + 1 :].isdigit() else path


def base_name(path: str) -> str:
    return path[path.rfind("/") + 1 :]


def with_parents(folders: Iterable[str]) -> set[str]:
    """Return the folders, and all those above them."""
    found: set[str] = set()
    for folder in folders:
        while folder and folder not in found:
            found.add(folder)
            folder = folder.rpartition("/")[0]
    return found


def as_bytes(text: str) -> bytes:
    """Encode any text for hashing, even a name that is not UTF-8."""
    return text.encode("utf-8", "surrogatepass")


def split_order(name: str) -> tuple[int, str]:
    return _USUAL_SPLITS.index(name) if name in _USUAL_SPLITS else len(_USUAL_SPLITS), name
