"""Properties of the files that give the class away, so that a network need not look at the subject."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import log

from shrinkpack.errors import Problem
from shrinkpack.imaging.spec import Header
from shrinkpack.pipeline.audit.entry import Entry, describe_mode

_GAP = 0.6  # between a trait's share in the class and its share in the rest
_FEWEST = 5
_EXAMPLES = 20


def _scale(header: Header) -> str:
    low = 1 << (max(header.height, header.width, 1).bit_length() - 1)
    return f"{low:,} to {2 * low - 1:,} pixels on the longer side"


# What is looked at, how to describe it, and the remedy.
_TRAITS: tuple[tuple[str, Callable[[Header], str], str], ...] = (
    ("mode", describe_mode, "If colour is what differs, pack with --channels 1."),
    ("format", lambda header: header.format, "Shrinking hides most traces of compression, but not of the source."),
    ("size", lambda header: f"{header.height}x{header.width}", "Choose a --size well below that of the smallest."),
    ("size", _scale, "Choose a --size well below that of the smallest."),
)


def shortcut_problems(entries: Sequence[Entry]) -> Iterator[Problem]:
    """At most one problem for each class and property. The paths are some samples of the class that show it."""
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
            share, elsewhere = count / len(inside), (overall[value] - count) / others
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
    """The log-likelihood ratio of `count` in `total`, against each having the given chance."""
    outcomes = ((count, chance), (total - count, 1 - chance))
    return sum(seen * log(seen / total / expected) for seen, expected in outcomes if seen)
