"""Images that are blank, very dark or very bright, and colour that is not used."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from shrinkpack.errors import Problem, counted
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.pipeline.audit.entry import Entry

# Distances from black or from white, out of 255.
_MEAN, _PEAK = 24, 72


def exposure_problems(entries: Sequence[Entry], measures: np.ndarray) -> Iterator[Problem]:
    blank = measures["blank"]
    judged = measures["absolute"] & ~blank
    dark = _extreme(measures["mean"], measures["brightest"], judged)
    bright = _extreme(255 - measures["mean"], 255 - measures["darkest"], judged)
    deep = any(entry.header.bits > 8 for entry in compress(entries, dark))
    remedy = "Look at them, and exclude those that show nothing."
    scaling = " If 16-bit files hold 10- or 12-bit values, pass --range, such as --range 0,4095." if deep else ""
    for kind, found, message in (
        ("blank", blank, "Blank, or of one flat colour once shrunk: {}. Replace or exclude them."),
        ("dark", dark, f"Very dark: {{}}. {remedy}{scaling}"),
        ("bright", bright, f"Very bright: {{}}. {remedy}"),
    ):
        if paths := tuple(entry.id for entry in compress(entries, found)):
            yield Problem(kind, paths, message.format(counted(len(paths), "image")))


def _extreme(mean: np.ndarray, peak: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """Digits and stars are dark on average too. So nothing may stand out, or the others must be far lighter."""
    usual = np.median(mean[judged]) if judged.any() else 0
    return judged & (mean < _MEAN) & ((peak < _PEAK) | (mean < usual / 10))


def gray_in_colour(entries: Sequence[Entry], measures: np.ndarray) -> tuple[str, ...]:
    """The files that are stored in colour and hold only gray."""
    return tuple(entry.id for entry in compress(entries, measures["colourless"]) if not entry.header.gray)


def colour_problems(entries: Sequence[Entry], gray: tuple[str, ...], spec: PixelSpec) -> Iterator[Problem]:
    """A few gray photographs among colour ones are normal. It matters when they alone would triple the pack."""
    if gray and spec.channels == "auto" and len(gray) == sum(not entry.header.gray for entry in entries):
        message = f"Every colour file ({len(gray):,}) holds only gray. Pass --channels 1, for a third of the bytes."
        yield Problem("gray_in_colour", gray, message)
