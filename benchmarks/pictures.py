"""Drawn pictures that cost as much to store and decode as photographs and X-rays.

Flat or smooth test images inflate several times faster than real ones. These have a 1/f spectrum, hard edges and
sensor grain, which together give the 0.4 to 0.7 bytes a pixel of a real gray PNG.
"""

from functools import cache
from io import BytesIO

import cv2
import numpy as np
from PIL import Image

_SCALE = 4  # the scene is drawn this many times smaller, and the grain supplies the finest detail
_TILE = 32
_TILES_A_SIDE = 32


@cache
def _grain() -> np.ndarray:
    """One large field of grain to cut windows from, since drawing noise costs as much as encoding it."""
    rng = np.random.default_rng(0)
    coarse = cv2.resize(rng.standard_normal((1000, 1000), np.float32), (3000, 3000), interpolation=cv2.INTER_CUBIC)
    return rng.standard_normal((3000, 3000), np.float32) + 1.5 * coarse


def _scene(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    scene = np.zeros((height, width), np.float32)
    for _ in range(12):
        centre = (int(rng.integers(width)), int(rng.integers(height)))
        axes = (int(rng.integers(2, width // 3)), int(rng.integers(2, height // 3)))
        cv2.ellipse(scene, centre, axes, rng.uniform(0, 180), 0, 360, rng.normal(0, 25), -1)
    for cells, strength in ((4, 26), (12, 13), (40, 6), (120, 3)):
        octave = rng.standard_normal((cells, cells), np.float32) * strength
        scene += cv2.resize(octave, (width, height), interpolation=cv2.INTER_CUBIC)
    return scene


def _picture(seed: int, height: int, width: int, *, colour: bool) -> np.ndarray:
    """Float levels of about 0 to 255, H x W or H x W x 3."""
    rng = np.random.default_rng([seed, height, width, colour])
    small = height // _SCALE, width // _SCALE
    light = cv2.resize(_scene(rng, *small) + 125, (width, height), interpolation=cv2.INTER_CUBIC)
    top, left = rng.integers(1000, size=2)
    light += _grain()[top : top + height, left : left + width] * np.float32(rng.uniform(1.5, 4))
    if not colour:
        return light
    blue, red = (cv2.resize(_scene(rng, *small) / 2, (width, height)) for _ in range(2))
    return cv2.merge([light + blue, light - (blue + red) / 3, light + red])


def _bytes(picture: np.ndarray) -> np.ndarray:
    return picture.clip(0, 255).astype(np.uint8)


def _png(pixels: np.ndarray, seed: int) -> bytes:
    """Alternates between the two usual writers: OpenCV (one fixed filter) and Pillow (a filter chosen for each row)."""
    if seed // 10 % 2:
        return cv2.imencode(".png", pixels)[1].tobytes()
    file = BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _jpeg(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def gray_png(seed: int) -> bytes:
    return _png(_bytes(_picture(seed, 1000, 1000, colour=False)), seed)


def deep_png(seed: int) -> bytes:
    """Twelve significant bits spread over the 16-bit range, as a detector's export has."""
    levels = (_picture(seed, 1000, 1000, colour=False) * 16).clip(0, 4095).astype(np.uint16)
    return _png(levels << 4 | levels >> 8, seed)


def colour_png(seed: int) -> bytes:
    return _png(_bytes(_picture(seed, 1000, 1000, colour=True)), seed)


def colour_jpeg(seed: int) -> bytes:
    return _jpeg(_bytes(_picture(seed, 1000, 1000, colour=True)))


def photo(seed: int) -> bytes:
    """Of the shapes that are most common in ImageNet, and about as many bytes."""
    height, width = ((375, 500), (333, 500), (500, 375), (375, 500), (500, 333))[seed // 10 % 5]
    pixels = _bytes(cv2.resize(_picture(seed, 2 * height, 2 * width, colour=True), (width, height)))
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 98])[1].tobytes()


def scene(seed: int) -> bytes:
    """Of the shapes that are most common in COCO, and about as many bytes."""
    height, width = (480, 640) if seed % 4 else (640, 480)
    pixels = _bytes(cv2.resize(_picture(seed, 2 * height, 2 * width, colour=True), (width, height)))
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 97])[1].tobytes()


def wide_png(seed: int) -> bytes:
    return _png(_bytes(_picture(seed, 1040, 1920, colour=True)), seed)


def tiles(side: int, count: int) -> list[np.ndarray]:
    """Different colour pictures of side x side x 3."""
    across, found = 1024 // side, []
    while len(found) < count:
        pixels = _bytes(_picture(len(found), across * side, across * side, colour=True))
        found += [tile for row in np.vsplit(pixels, across) for tile in np.hsplit(row, across)]
    return found[:count]


def tiny_jpegs(sheet: int) -> list[bytes]:
    """1,024 different 32x32 files, cut from one picture."""
    side = _TILE * _TILES_A_SIDE
    pixels = _bytes(_picture(sheet, side, side, colour=True))
    return [_jpeg(tile) for row in np.vsplit(pixels, _TILES_A_SIDE) for tile in np.hsplit(row, _TILES_A_SIDE)]
