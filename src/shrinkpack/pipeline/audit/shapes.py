"""Images whose size or shape does not fit the others, or the target."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from shrinkpack.errors import Problem, counted
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.pipeline.audit.entry import Entry

_SIZE_FACTOR, _ASPECT_FACTOR = 4, 2.5
_DEVIATIONS = 4  # in a varied dataset an image must also be this many median deviations out
_NEARLY_ALL = 0.95


def shape_problems(entries: Sequence[Entry], spec: PixelSpec) -> Iterator[Problem]:
    if not entries:
        return
    sizes = np.array([(entry.header.height, entry.header.width) for entry in entries], np.float64).clip(1)
    distinct, counts = np.unique(sizes, axis=0, return_counts=True)
    uniform = counts.max() >= _NEARLY_ALL * len(sizes)
    by_area = np.argsort(sizes.prod(1), kind="stable")
    height, width = distinct[counts.argmax()] if uniform else sizes[by_area[len(sizes) // 2]]
    odd = (sizes != (height, width)).any(1) if uniform else _outliers(np.sqrt(sizes.prod(1)), _SIZE_FACTOR)
    usual = (
        f"Nearly all images are {height:.0f}x{width:.0f}" if uniform else f"A typical image is {height:.0f}x{width:.0f}"
    )
    checks = [
        ("odd_size", odd, f"{usual}, unlike {{}}. Check that they belong, and are not icons or placeholders."),
        (
            "odd_aspect",
            _outliers(sizes[:, 1] / sizes[:, 0], _ASPECT_FACTOR),
            "Far wider or taller than the rest: {}. Exclude them, or pass --fit crop or --fit pad to spare them "
            "from stretching.",
        ),
    ]
    if spec.size:
        short = sizes < spec.size
        target = "x".join(map(str, spec.size))
        message = f"Smaller than the target of {target}, so enlarged: {{}}. Exclude them, or choose a smaller --size."
        checks.append(("too_small", short.all(1) if spec.fit == "pad" else short.any(1), message))
    for kind, found, message in checks:
        if paths := tuple(entry.id for entry in compress(entries, found)):
            yield Problem(kind, paths, message.format(counted(len(paths), "image")))


def _outliers(values: np.ndarray, factor: float) -> np.ndarray:
    distances = np.abs(np.log(values) - np.median(np.log(values)))
    return distances > max(np.log(factor), _DEVIATIONS * np.median(distances))
