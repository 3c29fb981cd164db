"""What decoding noticed about images that are fine to pack, but perhaps not as the user expects."""

from collections import defaultdict
from typing import NamedTuple

from shrinkpack.errors import Problem, some
from shrinkpack.imaging.spec import Header, Notes, PixelSpec

_FAR_RATIO = 1.5
_MANY = 0.2


class Remark(NamedTuple):
    stretched: bool = False
    has_frames: bool = False
    has_nans: bool = False
    lost_bands: bool = False
    peak: int | None = None  # of a 16-bit image that was scaled without a range


def remark_on(header: Header, notes: Notes, spec: PixelSpec) -> Remark | None:
    """None when there is nothing to say, which is nearly always."""
    stretched = False
    if spec.size and spec.fit == "stretch":
        ratio = header.width * spec.size[0] / (header.height * spec.size[1])
        stretched = max(ratio, 1 / ratio) >= _FAR_RATIO
    if stretched or header.frames > 1 or notes.nans or notes.dropped_bands or notes.peak is not None:
        return Remark(stretched, header.frames > 1, notes.nans > 0, notes.dropped_bands > 0, notes.peak)
    return None


class Remarks:
    def __init__(self) -> None:
        self._count = 0
        self._paths: defaultdict[str, list[str]] = defaultdict(list)
        self._deep = 0
        self._dim_peak = 0

    def add(self, path: str, remark: Remark | None) -> None:
        self._count += 1
        if remark is None:
            return
        is_dim = remark.peak is not None and remark.peak < 2**14
        self._deep += remark.peak is not None
        self._dim_peak = max(self._dim_peak, remark.peak or 0) if is_dim else self._dim_peak
        for kind, applies in zip(
            ("stretched", "frames", "nan", "bands", "narrow_range"), (*remark[:4], is_dim), strict=True
        ):
            if applies:
                self._paths[kind].append(path)

    def problems(self) -> list[Problem]:
        bits = max(self._dim_peak.bit_length() + self._dim_peak.bit_length() % 2, 8)
        messages = {
            "stretched": "are far from the target's aspect ratio, and are stretched. "
            "Pass --fit crop or --fit pad to keep their shape",
            "frames": "have several frames or pages, and only the first is used",
            "nan": "hold NaN values, which stay NaN in float32 and become 0 otherwise. Replace them",
            "bands": "have more bands than were kept. Pass --channels keep to keep them all",
            "narrow_range": f"are 16-bit files with {bits}-bit values, and come out dark. Pass --range 0,{2**bits - 1}",
        }
        least = {"stretched": _MANY * self._count, "narrow_range": self._deep / 2}
        return [
            Problem(kind, tuple(sorted(paths)), f"{len(paths):,} images ({some(sorted(paths), 2)}) {messages[kind]}.")
            for kind, paths in sorted(self._paths.items())
            if len(paths) >= least.get(kind, 1)
        ]
