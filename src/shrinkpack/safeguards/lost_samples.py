"""A run stops when much of its output would be removed, since that is more often a missing disk than a wish."""

from collections.abc import Iterable, Iterator, Mapping

from shrinkpack.errors import Problem, some
from shrinkpack.options import Options

USUAL_PERCENT, USUAL_COUNT = 10, 5  # Ordinary tidying removes up to so much of a split.
CHECK_DISKS = "Check that the source's disks are mounted."


def review_lost_samples(
    before: Mapping[str, int], gone: Mapping[str, int], options: Options, *, undecided: int = 0, is_meant: bool = False
) -> Iterator[Problem]:
    """Yield a doubt if too many samples are gone, given the counts by split.

    New samples make up for none, but `undecided` ones may yet prove to be old. A loss that `is_meant` by the options
    is doubted only beyond a half, which is more often a slip in a pattern.
    """
    if options.max_loss:
        percent, count, limit = float(options.max_loss.removesuffix("%")), 0, f"--max-loss {options.max_loss}"
    else:
        percent, count, limit = USUAL_PERCENT, USUAL_COUNT, "a tenth"
    lost = {name: gone.get(name, 0) - undecided for name in before}
    heavy = [name for name in before if lost[name] > count and lost[name] * 100 > percent * before[name]]
    total, all_gone = sum(before.values()), sum(gone.values())
    if heavy and (options.max_loss or not is_meant):
        words = some(f"{gone[name]:,} of the {before[name]:,} samples of {name}" for name in heavy)
    elif 2 * (all_gone - undecided) > total and not options.max_loss:
        words, limit = f"{all_gone:,} of the output's {total:,} samples", "half"
    else:
        return
    yield Problem("lost_samples", (), f"The source no longer gives {words}, which is more than {limit}. {CHECK_DISKS}")


def review_lost_parts(part: str, names: Iterable[str]) -> Iterator[Problem]:
    """Yield a doubt if any names are given. They are of the `part` "split" or "class"."""
    if names := sorted(names):
        kind = {"split": "lost_split", "class": "lost_class"}[part]
        yield Problem(kind, (), f"The source no longer gives the {part} {some(names)}. {CHECK_DISKS}")
