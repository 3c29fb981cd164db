"""Open a 16-bit file with Pillow, whose own `convert` would clip it to white."""

import numpy as np
from PIL import Image


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith("I;16")


def open_8_bit(path: str) -> Image.Image:
    image = Image.open(path)
    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if is_deep(image) else image
