"""These functions check single images and whole classes. Each yields the problems that it finds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from math import log

import numpy as np

from shrinkpack.errors import Problem, counted, some
from shrinkpack.imaging.spec import Header, PixelSpec
from shrinkpack.scanning.result import Entry, describe_mode

_RATIO = 5  # between the largest class and one that counts as rare

_SIZE_FACTOR, _ASPECT_FACTOR = 4, 2.5
_DEVIATIONS = 4  # In a varied data set, an image must also be this many median deviations out.
_NEARLY_ALL = 0.95

# A dark or bright image has its mean and its peak within these distances from black or white, out of 255.
_MEAN, _PEAK = 24, 72


def imbalance_problems(entries: Sequence[Entry]) -> Iterator[Problem]:
    """Find classes that are rare or absent from train. A problem's paths are one sample of each."""
    counts = Counter(name for entry in entries for name in entry.classes)
    example = {name: entry.id for entry in reversed(entries) for name in entry.classes}
    if not counts:
        return
    ranked = counts.most_common()
    largest, most = ranked[0]
    if rare := [name for name, count in reversed(ranked) if count * _RATIO <= most]:
        yield Problem(
            "imbalance",
            tuple(dict.fromkeys(example[name] for name in rare)),
            f"'{largest}' has {counted(most, 'sample')}, at least {_RATIO} times as many as "
            f"{some(f'{name!r} ({counts[name]:,})' for name in rare)}. Weight the loss or the sampling, split with "
            "--stratify, and do not judge by accuracy alone.",
        )
    trained = {name for entry in entries if entry.split == "train" for name in entry.classes}
    if trained and (unseen := [name for name in counts if name not in trained]):
        yield Problem(
            "imbalance",
            tuple(dict.fromkeys(example[name] for name in unseen)),
            f"The train split has no sample of {some(map(repr, unseen))}. Move some there, or split with --stratify.",
        )


_GAP = 0.6  # between a trait's share in the class and its share in the rest
_FEWEST = 5
_EXAMPLES = 20


def _scale(header: Header) -> str:
    low = 1 << (max(header.height, header.width, 1).bit_length() - 1)
    return f"{low:,} to {2 * low - 1:,} pixels on the longer side"


# Each trait has a name, a function that describes it, and a remedy.
_TRAITS: tuple[tuple[str, Callable[[Header], str], str], ...] = (
    ("mode", describe_mode, "If colour is what differs, pack with --channels 1."),
    ("format", lambda header: header.format, "Shrinking hides most traces of compression, but not of the source."),
    ("size", lambda header: f"{header.height}x{header.width}", "Choose a --size well below that of the smallest."),
    ("size", _scale, "Choose a --size well below that of the smallest."),
)


def shortcut_problems(entries: Sequence[Entry]) -> Iterator[Problem]:
    """Find traits of the files that give a class away. A problem's paths are some samples that show the trait."""
    labelled = [entry for entry in entries if entry.classes]
    members: dict[str, list[Entry]] = defaultdict(list)
    for entry in labelled:
        for name in entry.classes:
            members[name].append(entry)
    headers = Counter(entry.header for entry in labelled)
    reported = set()
    for aspect, describe, remedy in _TRAITS:
        trait = {header: describe(header) for header in headers}
        overall: Counter[str] = Counter()
        for header, count in headers.items():
            overall[trait[header]] += count
        for name, inside in members.items():
            value, count = Counter(trait[entry.header] for entry in inside).most_common(1)[0]
            others = len(labelled) - len(inside)
            if (aspect, name) in reported or min(count, others) < _FEWEST:
                continue
            share = count / len(inside)
            elsewhere = (overall[value] - count) / others
            surprise = _surprise(count, len(inside), overall[value] / len(labelled)) + _surprise(
                overall[value] - count, others, overall[value] / len(labelled)
            )
            # Among a thousand small classes, some are alike by chance, so the evidence must grow with their number.
            if share - elsewhere >= _GAP and surprise > log(len(members)) + 6:
                reported.add((aspect, name))
                yield Problem(
                    "shortcut",
                    tuple(entry.id for entry in inside if trait[entry.header] == value)[:_EXAMPLES],
                    f"The {aspect} gives the class '{name}' away: {share:.0%} of its images are {value}, against "
                    f"{elsewhere:.0%} of the others. Check that the classes come from the same source. {remedy}",
                )


def _surprise(count: int, total: int, chance: float) -> float:
    """Return the log-likelihood ratio of `count` in `total`, against each having the given chance."""
    outcomes = ((count, chance), (total - count, 1 - chance))
    return sum(seen * log(seen / total / expected) for seen, expected in outcomes if seen)


def shape_problems(entries: Sequence[Entry], spec: PixelSpec) -> Iterator[Problem]:
    """Find images of an odd size or aspect ratio, and those that --size would enlarge."""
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
    message = f"{usual}, unlike {{}}. Check that they belong, and are not icons or placeholders."
    yield from _flagged("odd_size", entries, odd, message)
    message = (
        "Far wider or taller than the rest: {}. Exclude them, or pass --fit crop or --fit pad to spare them "
        "from stretching."
    )
    yield from _flagged("odd_aspect", entries, _outliers(sizes[:, 1] / sizes[:, 0], _ASPECT_FACTOR), message)
    if spec.size:
        short_sides = (sizes < spec.size).sum(1)
        target = "x".join(map(str, spec.size))
        message = f"Smaller than the target of {target}, so enlarged: {{}}. Exclude them, or choose a smaller --size."
        yield from _flagged("too_small", entries, short_sides >= (2 if spec.fit == "pad" else 1), message)


def _flagged(kind: str, entries: Sequence[Entry], found: np.ndarray, message: str) -> Iterator[Problem]:
    """Yield one problem if any entry is found. The {} in its message stands for how many."""
    if paths := tuple(entry.id for entry in compress(entries, found)):
        yield Problem(kind, paths, message.format(counted(len(paths), "image")))


def _outliers(values: np.ndarray, factor: float) -> np.ndarray:
    distances = np.abs(np.log(values) - np.median(np.log(values)))
    return distances > max(np.log(factor), _DEVIATIONS * np.median(distances))


def exposure_problems(entries: Sequence[Entry], measures: np.ndarray) -> Iterator[Problem]:
    """Find images that are blank, very dark or very bright."""
    blank = measures["blank"]
    judged = measures["absolute"] & ~blank
    dark = _extreme(measures["mean"], measures["brightest"], judged)
    bright = _extreme(255 - measures["mean"], 255 - measures["darkest"], judged)
    deep = any(entry.header.bits > 8 for entry in compress(entries, dark))
    remedy = "Look at them, and exclude those that show nothing."
    scaling = " If 16-bit files hold 10- or 12-bit values, pass --range, such as --range 0,4095." if deep else ""
    yield from _flagged(
        "blank", entries, blank, "Blank, or of one flat colour once shrunk: {}. Replace or exclude them."
    )
    yield from _flagged("dark", entries, dark, f"Very dark: {{}}. {remedy}{scaling}")
    yield from _flagged("bright", entries, bright, f"Very bright: {{}}. {remedy}")


def _extreme(mean: np.ndarray, peak: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """Flag the images that are near black.

    Digits and stars are dark on average too, so nothing may stand out, or the others must be far lighter.
    """
    usual = np.median(mean[judged]) if judged.any() else 0
    return judged & (mean < _MEAN) & ((peak < _PEAK) | (mean < usual / 10))


def gray_in_colour(entries: Sequence[Entry], measures: np.ndarray) -> tuple[str, ...]:
    """Return the files that are stored in colour and hold only gray."""
    return tuple(entry.id for entry in compress(entries, measures["colourless"]) if not entry.header.gray)


def colour_problems(entries: Sequence[Entry], gray: tuple[str, ...], spec: PixelSpec) -> Iterator[Problem]:
    """Report gray files that are stored in colour, where they alone would triple the pack."""
    if gray and spec.channels == "auto" and len(gray) == sum(not entry.header.gray for entry in entries):
        message = f"Every colour file ({len(gray):,}) holds only gray. Pass --channels 1, for a third of the bytes."
        yield Problem("gray_in_colour", gray, message)
