"""What decoding noticed about images that are fine to pack, but perhaps not as the user expects."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from shrinkpack.errors import Problem, some
from shrinkpack.imaging.spec import Header, MaskIds, Notes, PixelSpec
from shrinkpack.inventory import Inventory
from shrinkpack.workers.mask_summary import MaskSummary

_FAR_RATIO = 1.5

# For each kind: the share of the samples that must have it before it is worth a warning, and the warning.
_WARNINGS = {
    "stretched": (
        0.2,
        "are far from the target's aspect ratio, and are stretched. Pass --fit crop or --fit pad to keep their shape",
    ),
    "frames": (0, "have several frames or pages, and only the first is used"),
    "nan": (0, "hold NaN values, which stay NaN in float32 and become 0 otherwise. Replace them"),
    "bands": (0, "have more bands than were kept. Pass --channels keep to keep them all"),
    "narrow_range": (0.5, "are 16-bit files with {bits}-bit values, and come out dark. Pass --range 0,{top}"),
    "lossy_mask": (0, "have a JPEG mask, whose compression invents ids. Save the masks as PNG"),
    "turned_image": (
        0,
        "are turned by their EXIF orientation, and their masks or pairs are not. If those follow the pixels as "
        "stored, pass --mask-orientation stored. If they follow the upright picture, pass --mask-orientation upright",
    ),
    "false_alpha": (
        0,
        "have a last band that was taken for alpha and darkens the others, but looks like data, such as infrared. "
        "Pass --channels keep to keep every band as it is",
    ),
    "deep_pair": (0, "have a partner of more bits than the pack keeps. Pass --dtype uint16 or --dtype float32"),
}


class Oddities(NamedTuple):
    kinds: tuple[str, ...]
    peak: int | None = None  # of a 16-bit image that was scaled without a range
    mask: MaskIds | None = None

    @classmethod
    def from_json(cls, entry: Sequence[Any]) -> "Oddities":
        kinds, peak, *rest = entry
        mask = next((MaskIds(tuple(m[0]), tuple(map(tuple, m[1])), m[2]) for m in rest if m), None)
        return cls(tuple(kinds), peak, mask)


def find_oddities(header: Header, notes: Notes, spec: PixelSpec, of_partners: tuple[str, ...] = ()) -> Oddities | None:
    """None when there is nothing to say, which is nearly always."""
    stretched = False
    if spec.size and spec.fit == "stretch":
        ratio = header.width * spec.size[0] / (header.height * spec.size[1])
        stretched = max(ratio, 1 / ratio) >= _FAR_RATIO
    if not (stretched or of_partners or header.frames > 1 or any(notes)):
        return None
    found = {
        "stretched": stretched,
        "frames": header.frames > 1,
        "nan": notes.nans,
        "bands": notes.dropped_bands,
        "false_alpha": notes.has_false_alpha,
        "narrow_range": notes.peak and notes.peak < 2**14,
    }
    # Only the number of bits matters, and equal oddities are stored once.
    peak = 2 ** notes.peak.bit_length() - 1 if notes.peak else None
    return Oddities((*(kind for kind, applies in found.items() if applies), *of_partners), peak, notes.mask)


class DecodeWarnings:
    def __init__(self, inventory: Inventory) -> None:
        self.masks = MaskSummary(inventory)
        self._count = 0
        self._paths: defaultdict[str, list[str]] = defaultdict(list)
        self._deep = 0
        self._bits = 8

    def add(self, path: str, oddities: Oddities | None) -> None:
        self._count += 1
        if oddities is None:
            return
        for kind in set(oddities.kinds):
            self._paths[kind].append(path)
        if oddities.mask:
            self.masks.add(path, oddities.mask)
        self._deep += oddities.peak is not None
        if oddities.peak and "narrow_range" in oddities.kinds:
            self._bits = max(self._bits, oddities.peak.bit_length() + oddities.peak.bit_length() % 2)

    def problems(self) -> list[Problem]:
        problems = []
        for kind, paths in sorted(self._paths.items()):
            share, words = _WARNINGS[kind]
            if len(paths) >= share * (self._deep if kind == "narrow_range" else self._count):
                words = words.format(bits=self._bits, top=2**self._bits - 1)
                paths.sort()
                problems.append(
                    Problem(kind, tuple(paths), f"{len(paths):,} of the images ({some(paths, 2)}) {words}.")
                )
        # JPEG explains whatever is odd about the ids.
        return problems if "lossy_mask" in self._paths else [*problems, *self.masks.problems()]
