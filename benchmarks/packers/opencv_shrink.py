"""OpenCV's quickest antialiased way to a small image. FFCV and LitData leave decoding to the user, and get it too."""

import cv2
import numpy as np

from benchmarks.packers.job import Job

cv2.setNumThreads(0)  # the contenders run one image on each core

_REDUCED = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2}


def shrink(job: Job, path: str) -> np.ndarray:
    """H x W x C."""
    colour = job.channels == 3
    pixels = cv2.imread(path, (cv2.IMREAD_COLOR if colour else 0) | _REDUCED.get(job.reduction(path), 0))
    if pixels is None:
        raise ValueError(f"OpenCV cannot read {path}")
    # INTER_AREA has a vectorised path for exact halving, far quicker than its general one.
    while all(side % 2 == 0 and side >= 6 * job.size for side in pixels.shape[:2]):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    pixels = cv2.resize(pixels, (job.size, job.size), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if colour else pixels[..., None]
