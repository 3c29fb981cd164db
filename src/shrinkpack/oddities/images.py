"""These findings are about images that can be packed, but perhaps not as the user expects."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from shrinkpack.errors import Problem, some
from shrinkpack.fields import Kind
from shrinkpack.findings import doubt
from shrinkpack.imaging.spec import Header, MaskIds, Notes, PixelSpec
from shrinkpack.inventory import Inventory
from shrinkpack.oddities.masks import MaskSummary

_FAR_RATIO = 1.5

_PAGED = ("TIFF", "DICOM")  # whose further frames are data of their own, and no animation


class _Oddity(NamedTuple):
    words: str
    share: float = 0  # of the samples that must have it before it is a finding
    remedy: Mapping[str, object] = {}


_ODDITIES = {
    "stretched": _Oddity(
        "are far from the target's aspect ratio, and are stretched. Pass --fit crop or --fit pad to keep their shape",
        0.2,
    ),
    "frames": _Oddity("are animations, and only the first frame is used"),
    "pages": _Oddity("have several pages, and only the first would be used. Save each page as a file of its own"),
    "nan": _Oddity("hold NaN values, which stay NaN in float32 and become 0 otherwise. Replace them"),
    "bands": _Oddity("have more bands than are kept. Pass --channels keep to keep them all", 0, {"channels": "keep"}),
    "narrow_range": _Oddity(
        "are 16-bit files with {bits}-bit values, and would keep few of their levels. Pass --range 0,{top}, or "
        "--dtype uint16 to keep every value",
        0.5,
        {"dtype": "uint16"},
    ),
    "lossy_mask": _Oddity("have a JPEG mask, whose compression invents ids. Save the masks as PNG"),
    "turned_image": _Oddity(
        "are turned by their EXIF orientation, and their masks or pairs are not. If those follow the pixels as "
        "stored, pass --mask-orientation stored. If they follow the upright picture, pass --mask-orientation upright"
    ),
    "false_alpha": _Oddity(
        "have a last band that is taken for alpha and darkens the others, but looks like data, such as infrared. "
        "Pass --channels keep to keep every band as it is",
        0,
        {"channels": "keep"},
    ),
    "hidden_ink": _Oddity(
        "are drawn on transparency in the colour of the background, and would be blank. Pass another, such as "
        "--background white for dark ink, or --background gray for ink of both kinds",
        0,
        {"background": (255, 255, 255)},
    ),
    "deep_pair": _Oddity(
        "have a partner of more bits than the pack keeps. Pass --dtype uint16 or --dtype float32",
        0,
        {"dtype": "uint16"},
    ),
}


def kind_of_frames(header: Header) -> str:
    """Return the kind of finding for a file of several frames."""
    return "pages" if header.format in _PAGED else "frames"


class Oddities(NamedTuple):
    kinds: tuple[str, ...]
    peak: int | None = None  # of a 16-bit image that was scaled without a range
    mask: MaskIds | None = None

    @classmethod
    def from_json(cls, entry: Sequence[Any]) -> "Oddities":
        kinds, peak, *rest = entry
        if not any(rest):
            return cls(tuple(kinds), peak)
        ids, colours, is_blended = rest[0]
        return cls(tuple(kinds), peak, MaskIds(tuple(ids), tuple(map(tuple, colours)), is_blended))


def find_oddities(header: Header, notes: Notes, spec: PixelSpec, of_partners: tuple[str, ...] = ()) -> Oddities | None:
    """Return what is odd about a decoded image, which is nearly always None."""
    stretched = False
    if spec.size and spec.fit == "stretch":
        ratio = header.width * spec.size[0] / (header.height * spec.size[1])
        stretched = max(ratio, 1 / ratio) >= _FAR_RATIO
    if not (stretched or of_partners or header.frames > 1 or any(notes)):
        return None
    found = {
        "stretched": stretched,
        kind_of_frames(header): header.frames > 1,
        "nan": notes.nans,
        "bands": notes.dropped_bands,
        "false_alpha": notes.has_false_alpha,
        "hidden_ink": notes.has_hidden_ink,
        "narrow_range": notes.peak and notes.peak < 2**14 and spec.dtype == "uint8",
    }
    # Only the number of bits matters, and equal oddities are stored once.
    peak = 2 ** notes.peak.bit_length() - 1 if notes.peak else None
    return Oddities((*(kind for kind, applies in found.items() if applies), *of_partners), peak, notes.mask)


class DecodeWarnings:
    """This gathers the oddities of samples. With `is_partial`, it sees only a few of the samples."""

    def __init__(self, inventory: Inventory, *, is_partial: bool = False) -> None:
        self._inventory, self._is_partial = inventory, is_partial
        self.count = 0
        self._paths: defaultdict[str, list[str]] = defaultdict(list)
        self._deep = 0
        self._bits = 8

    @cached_property
    def masks(self) -> MaskSummary:
        return MaskSummary(self._inventory, self._is_partial)

    def add(self, path: str, oddities: Oddities | None) -> None:
        self.count += 1
        if oddities is None:
            return
        for kind in set(oddities.kinds):
            self._paths[kind].append(path)
        if oddities.mask:
            self.masks.add(path, oddities.mask)
        self._deep += oddities.peak is not None
        if oddities.peak and "narrow_range" in oddities.kinds:
            bits = oddities.peak.bit_length()
            self._bits = max(self._bits, bits + bits % 2)  # sensors have an even number

    def problems(self) -> list[Problem]:
        problems: list[Problem] = []
        for kind, paths in sorted(self._paths.items()):
            words, share, remedy = _ODDITIES[kind]
            if len(paths) >= share * (self._deep if kind == "narrow_range" else self.count):
                words = words.format(bits=self._bits, top=2**self._bits - 1)
                paths.sort()
                message = f"{len(paths):,} of the images ({some(paths, 2)}) {words}."
                problems.append(doubt(kind, paths, message, **remedy))
        has_masks = Kind.MASK in self._inventory.kinds.values()
        if has_masks and "lossy_mask" not in self._paths:  # JPEG would explain whatever is odd about the ids.
            problems += self.masks.problems()
        return problems
