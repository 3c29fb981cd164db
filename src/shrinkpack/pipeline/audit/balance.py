"""How samples are spread over classes and splits."""

from collections import Counter
from collections.abc import Iterator, Sequence

from shrinkpack.errors import Problem, counted, some
from shrinkpack.pipeline.audit.entry import Entry

_RATIO = 5


def imbalance_problems(entries: Sequence[Entry]) -> Iterator[Problem]:
    """The paths are one sample of each class that is meant."""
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
