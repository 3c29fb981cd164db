"""Samples that could not be read, and whether the run may go on without them."""

from collections.abc import Sequence
from typing import NamedTuple

from shrinkpack.errors import DataError, Skip
from shrinkpack.options import Options

_MOST_IN_MESSAGE = 1000


class Failure(NamedTuple):
    cause: str
    may_pass: bool = False  # another run could succeed with the very same file


def enforce_budget(skipped: Sequence[Skip], good: int, options: Options) -> None:
    """Raise the error that lists every bad sample, unless the options allow for them."""
    total = good + len(skipped)
    budget = options.max_errors
    limit = total if budget is None else float(budget[:-1]) * total / 100 if isinstance(budget, str) else budget
    if not good:
        remedy = "That leaves nothing to write. Put them right" if skipped else "No sample is left. Check the filters"
    elif skipped and options.on_error == "fail":
        remedy = f"Replace or remove {'it' if len(skipped) == 1 else 'them'}, or pass --on-error skip"
    elif len(skipped) > limit:
        remedy = f"That is more than --max-errors {budget}. Put them right, or raise it"
    else:
        return
    skipped = sorted(skipped)
    lines = [f"  {path}: {reason}." for path, reason in skipped[:_MOST_IN_MESSAGE]]
    if len(skipped) > _MOST_IN_MESSAGE:
        lines.append(f"  ... and {len(skipped) - _MOST_IN_MESSAGE:,} more, which --json lists.")
    heading = [f"{len(skipped):,} of {total:,} samples cannot be used:"] if skipped else []
    raise DataError("\n".join([*heading, *lines, f"{remedy}."]), skipped)


def check_loss(count: int, before: int, options: Options) -> None:
    """An unmounted disk must not empty a good pack or tree."""
    if count * 2 < before and not options.force:
        raise DataError(
            f"The source gives {count:,} samples, and the output holds {before:,}, so it was left as it is. "
            "Check that the source's disk is mounted. If the loss is meant, pass --force."
        )
