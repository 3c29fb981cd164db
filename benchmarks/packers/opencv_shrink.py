"""OpenCV's quickest antialiased way to a small image. FFCV and LitData leave decoding to the user, and get it too."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from benchmarks.packers.job import JPEG_SUFFIXES, Job

cv2.setNumThreads(0)  # the contenders run one image on each core

_REDUCED = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2}


def _shrink(path: str, size: int, channels: int, shortest_side: int) -> np.ndarray:
    """H x W x C. JPEG is decoded at the smallest scale that is still three times the target."""
    flags = cv2.IMREAD_COLOR if channels == 3 else cv2.IMREAD_GRAYSCALE
    if path.lower().endswith(JPEG_SUFFIXES):
        flags |= next((flag for factor, flag in _REDUCED.items() if shortest_side >= 3 * size * factor), 0)
    pixels = cv2.imread(path, flags)
    if pixels is None:
        raise ValueError(f"OpenCV cannot read {path}")
    # INTER_AREA has a vectorised path for exact halving, far quicker than its general one.
    while all(side % 2 == 0 and side >= 6 * size for side in pixels.shape[:2]):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    pixels = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if channels == 3 else pixels[..., None]


def shrinker(job: Job) -> Callable[[str], np.ndarray]:
    return partial(_shrink, size=job.size, channels=job.channels, shortest_side=job.shortest_side)
