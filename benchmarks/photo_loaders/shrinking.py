"""How the peers shrink a photo: by OpenCV, with a reduced decode where that leaves enough pixels."""

import cv2
import numpy as np
from PIL import Image

from benchmarks.photo_loaders.recipe import QUALITY, SHORT

cv2.setNumThreads(0)  # the contenders run one image on each core
_REDUCED = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}


def shrunk(path: str) -> np.ndarray:
    """H x W x 3, with blue first."""
    with Image.open(path) as header:
        flag = next((flag for factor, flag in _REDUCED.items() if min(header.size) >= factor * SHORT), cv2.IMREAD_COLOR)
    pixels = cv2.imread(path, flag)
    (height, width), side = pixels.shape[:2], max(min(pixels.shape[:2]), SHORT)
    return cv2.resize(pixels, (width * SHORT // side, height * SHORT // side), interpolation=cv2.INTER_AREA)


def shrunk_jpeg(path: str) -> bytes:
    return cv2.imencode(".jpg", shrunk(path), [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()
