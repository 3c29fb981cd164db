"""Captions on a contact sheet, in whatever script they are written."""

import unicodedata
from functools import cache

from PIL import ImageDraw, ImageFont

LINE_HEIGHT = 15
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


def draw_caption(draw: ImageDraw.ImageDraw, caption: str, corner: tuple[int, int], width: int) -> None:
    left, top = corner
    for at, line in enumerate(unicodedata.normalize("NFC", caption).split("\n")):
        font, text = _legible(line)
        draw.text((left, top + at * LINE_HEIGHT), _shortened(text, font, width), _INK, font)


def _legible(line: str) -> tuple[Font, str]:
    """A font that has every character. Failing that, escapes, which at least tell two names apart."""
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
    """Cut from the middle, since names that are alike mostly differ at one end."""
    shown, keep = text, min(len(text), width) // 2
    while keep and font.getlength(shown) > width:
        shown, keep = f"{text[:keep]}..{text[-keep:]}", keep - 1
    return shown
