"""What decoding noticed about images that are fine to pack, but perhaps not as the user expects."""

from collections import defaultdict
from typing import NamedTuple

from shrinkpack.errors import Problem, some
from shrinkpack.imaging.spec import Header, Notes, PixelSpec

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
    "void_mask": (
        0.5,
        "have a mask of only 0 and the ignore index. If that is the foreground, pass another --ignore-index, "
        "or number it with --mask-colours",
    ),
    "deep_pair": (0, "have a partner of more bits than the pack keeps. Pass --dtype uint16 or --dtype float32"),
}


class Oddities(NamedTuple):
    kinds: tuple[str, ...]
    peak: int | None = None  # of a 16-bit image that was scaled without a range


def find_oddities(header: Header, notes: Notes, spec: PixelSpec, of_partners: tuple[str, ...] = ()) -> Oddities | None:
    """None when there is nothing to say, which is nearly always."""
    stretched = False
    if spec.size and spec.fit == "stretch":
        ratio = header.width * spec.size[0] / (header.height * spec.size[1])
        stretched = max(ratio, 1 / ratio) >= _FAR_RATIO
    if not (stretched or of_partners or header.frames > 1 or notes.nans or notes.dropped_bands or notes.peak):
        return None
    found = {
        "stretched": stretched,
        "frames": header.frames > 1,
        "nan": notes.nans,
        "bands": notes.dropped_bands,
        "narrow_range": notes.peak and notes.peak < 2**14,
    }
    # Only the number of bits matters, and equal oddities are stored once.
    peak = 2 ** notes.peak.bit_length() - 1 if notes.peak else None
    return Oddities((*(kind for kind, applies in found.items() if applies), *of_partners), peak)


class DecodeWarnings:
    def __init__(self) -> None:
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
        return problems
