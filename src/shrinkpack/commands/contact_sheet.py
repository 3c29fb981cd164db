"""`preview` draws a contact sheet, with captions in whatever script they are written."""

import colorsys
import io
import math
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shrinkpack.boxes import Boxes
from shrinkpack.errors import UsageError
from shrinkpack.imaging.raster import planes_to_image
from shrinkpack.scanning.outputs import write_output

_SMALLEST, _LARGEST = 96, 256  # the longer side of a tile
_GAP, _TILE_GAP = 10, 2
_PAPER = (244, 244, 242)
_FORMATS = {
    ".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".bmp": "BMP", ".tif": "TIFF", ".tiff": "TIFF",
    ".gif": "GIF", ".pdf": "PDF",
}  # fmt: skip

_LINE_HEIGHT = 15
_SIZE = 12
_INK = (30, 30, 30)
# Pillow's own font has little beyond ASCII, so these are tried after it.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "Arial Unicode.ttf",
    "arial.ttf",
    "NotoSansCJK-Regular.ttc",
    "msyh.ttc",
    "malgun.ttf",
)

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


class Marks(NamedTuple):
    """These are the boxes of one sample, with the names of all the classes."""

    boxes: Boxes
    classes: Sequence[str]


class Cell(NamedTuple):
    """A cell shows one sample: its images of C x H x W and then its masks of H x W, side by side above the caption."""

    caption: str
    images: Sequence[np.ndarray]
    masks: Sequence[np.ndarray] = ()
    marks: Mapping[int, Marks] = {}  # by the number of the image that they are drawn on


def draw_sheet(cells: Sequence[Cell], path: Path) -> None:
    """Draw the cells in a grid, in the format that the extension names."""
    format = _FORMATS.get(path.suffix.lower())
    if format is None:
        raise UsageError(f"{path}: the extension names no image format. Use one of {', '.join(_FORMATS)}.")
    if not cells:
        raise UsageError(f"{path}: there are no samples to draw. Choose a split that has some.")
    sheet = _arrange(cells)
    encoded = io.BytesIO()
    try:
        sheet.save(encoded, format, **({"quality": 92} if format in ("JPEG", "WEBP", "PDF") else {}))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{path}: the sheet cannot be saved as {format} ({error}). Use .png, or fewer samples."
        ) from error
    write_output(path, encoded.getvalue())


def _arrange(cells: Sequence[Cell]) -> Image.Image:
    # Each field has one scale over the whole sheet, so that a dark sample looks darker than the others.
    spans = [
        _span([cell.images[at] for cell in cells if at < len(cell.images)])
        for at in range(max(len(cell.images) for cell in cells))
    ]
    strips = [
        [_image_tile(image, spans[at], cell.marks.get(at)) for at, image in enumerate(cell.images)]
        + [_mask_tile(mask) for mask in cell.masks]
        for cell in cells
    ]
    width = max(_SMALLEST, *(sum(tile.width + _TILE_GAP for tile in strip) - _TILE_GAP for strip in strips))
    height = max((tile.height for strip in strips for tile in strip), default=0)
    step_x = width + _GAP
    step_y = height + _TILE_GAP + _LINE_HEIGHT * max(cell.caption.count("\n") + 1 for cell in cells) + _GAP
    columns = min(len(cells), max(1, round(math.sqrt(len(cells) * step_y / step_x * 1.3))))
    rows = math.ceil(len(cells) / columns)
    columns = math.ceil(len(cells) / rows)
    sheet = Image.new("RGB", (_GAP + columns * step_x, _GAP + rows * step_y), _PAPER)
    draw = ImageDraw.Draw(sheet)
    for at, (cell, strip) in enumerate(zip(cells, strips, strict=True)):
        left, top = _GAP + at % columns * step_x, _GAP + at // columns * step_y
        _draw_caption(draw, cell.caption, (left, top + height + _TILE_GAP), width)
        for tile in strip:
            sheet.paste(tile, (left, top))
            left += tile.width + _TILE_GAP
    return sheet


def _span(images: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return the values to draw as black and as white."""
    if images[0].dtype == np.uint8:
        return 0, 255
    finite = [values for image in map(_shown, images) if (values := image[np.isfinite(image)]).size]
    low = min((float(values.min()) for values in finite), default=0.0)
    high = max((float(values.max()) for values in finite), default=0.0)
    if low >= 0 and high <= 1 and high > 0.1:
        return 0, 1
    # Unsigned data goes from zero to its peak, since 12-bit values would be black on the full 16-bit scale.
    low = 0.0 if images[0].dtype.kind == "u" else low
    return low, high if high > low else low + 1


def _shown(image: np.ndarray) -> np.ndarray:
    """Return the first three channels as colour, or the first as gray."""
    channels = image[: 3 if len(image) >= 3 else 1]
    return np.abs(channels) if channels.dtype.kind == "c" else channels


def _image_tile(image: np.ndarray, span: tuple[float, float], marks: Marks | None) -> Image.Image:
    low, high = span
    levels = np.nan_to_num((_shown(image).astype(np.float64) - low) * (255 / (high - low)))
    picture = planes_to_image(np.rint(levels.clip(0, 255)).astype(np.uint8))
    tile = _fitted(picture, Image.Resampling.BILINEAR)
    return _marked(tile.convert("RGB"), marks, np.divide(tile.size, picture.size)) if marks else tile


def _marked(tile: Image.Image, marks: Marks, scales: np.ndarray) -> Image.Image:
    """Draw the boxes in the colours of their classes. One that is to be ignored has a thin line."""
    draw = ImageDraw.Draw(tile)
    boxes = marks.boxes
    for corners, label, is_ignored, keypoints in zip(
        boxes.corners * np.tile(scales, 2), boxes.labels.tolist(), boxes.ignored, boxes.keypoints, strict=True
    ):
        left, top, right, bottom = corners.round()
        colour = _colour(label % 254 + 1)
        draw.rectangle(
            (left, top, max(right - 1, left), max(bottom - 1, top)), outline=colour, width=1 if is_ignored else 2
        )
        font, name = _legible(marks.classes[label])
        if font.getlength(name) + 4 < right - left and bottom - top > 2 * _LINE_HEIGHT:
            draw.text((left + 3, top + 1), name, _PAPER, font, stroke_width=1, stroke_fill=_INK)
        for x, y in keypoints[keypoints[:, 2] > 0, :2] * scales:
            draw.ellipse((x - 2, y - 2, x + 2, y + 2), fill=_PAPER, outline=_INK)
    return tile


def _mask_tile(mask: np.ndarray) -> Image.Image:
    ids, positions = np.unique(mask, return_inverse=True)
    colours = np.array([_colour(int(id)) for id in ids], np.uint8)
    return _fitted(Image.fromarray(colours[positions.reshape(mask.shape)]), Image.Resampling.NEAREST)


def _colour(id: int) -> tuple[int, ...]:
    """Return black for 0, white for the usual "ignore", and hues that lie far apart for neighbouring ids."""
    if id in (0, 255):
        return (id, id, id)
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(id * 0.618034 % 1, 0.75, 1 - id % 3 * 0.15))


def _fitted(picture: Image.Image, reduction: Image.Resampling) -> Image.Image:
    longer = max(picture.size)
    if longer > _LARGEST:
        width, height = (max(1, round(side * _LARGEST / longer)) for side in picture.size)
        return picture.resize((width, height), reduction)
    factor = math.ceil(_SMALLEST / longer)  # A whole factor draws every pixel the same size.
    return picture.resize((picture.width * factor, picture.height * factor), Image.Resampling.NEAREST)


def _draw_caption(draw: ImageDraw.ImageDraw, caption: str, corner: tuple[int, int], width: int) -> None:
    left, top = corner
    for at, line in enumerate(unicodedata.normalize("NFC", caption).split("\n")):
        font, text = _legible(line)
        draw.text((left, top + at * _LINE_HEIGHT), _shortened(text, font, width), _INK, font)


def _legible(line: str) -> tuple[Font, str]:
    """Find a font that has every character. Failing that, escape them, which at least tells two names apart."""
    for name in (None, *_SYSTEM_FONTS):
        font = _font(name)
        if font and line.isprintable() and all(_has(font, character) for character in line):
            return font, line
    return _font(None) or ImageFont.load_default(), line.encode("unicode_escape").decode()


@cache
def _font(name: str | None) -> Font | None:
    try:
        return ImageFont.truetype(name, _SIZE) if name else ImageFont.load_default(_SIZE)
    except (OSError, ImportError):
        return None


@cache
def _has(font: Font, character: str) -> bool:
    if character.isascii():
        return True
    return isinstance(font, ImageFont.FreeTypeFont) and bytes(font.getmask(character)) != bytes(font.getmask("\uffff"))


def _shortened(text: str, font: Font, width: int) -> str:
    """Cut a text in the middle until it fits, since names that are alike mostly differ at one end."""
    shown = text
    keep = min(len(text), width) // 2
    while keep and font.getlength(shown) > width:
        shown = f"{text[:keep]}..{text[-keep:]}"
        keep -= 1
    return shown
