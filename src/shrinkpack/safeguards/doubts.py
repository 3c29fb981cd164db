"""A run that must stop raises one error, which lists all its doubts and all its bad files."""

from collections import defaultdict
from collections.abc import Sequence

from shrinkpack.errors import DataError, Problem, Skip, WithRemedy, counted, some
from shrinkpack.findings import FINDINGS, STOP_ONCE
from shrinkpack.inventory import Inventory
from shrinkpack.options import Options
from shrinkpack.results import Progress
from shrinkpack.text import printable

_MOST_LINES = 1000


def open_doubts(progress: Progress, options: Options) -> list[Problem]:
    """Return the doubts that neither --allow nor --force has settled."""
    allowed = options.allowed
    return [doubt for doubt in progress.doubts if doubt.kind not in allowed and not (options.force and _is_once(doubt))]


def stop_on(progress: Progress, options: Options) -> None:
    """Raise DataError if there are doubts."""
    if doubts := open_doubts(progress, options):
        raise DataError(_list_doubts(doubts), (), doubts)


def stop_on_doubts(inventory: Inventory, options: Options, progress: Progress, *, is_decoded: bool = True) -> None:
    """Raise DataError if there are doubts or too many bad files. Before decoding, bad files alone wait for the rest."""
    doubts = open_doubts(progress, options)
    try:
        check_bad_files(inventory, options, is_decoded=is_decoded or bool(doubts))
    except DataError as error:
        raise DataError(f"{error}\n{_list_doubts(doubts)}" if doubts else str(error), error.skipped, doubts) from None
    stop_on(progress, options)


def check_bad_files(inventory: Inventory, options: Options, *, is_decoded: bool = True) -> None:
    """Raise the error that lists every bad sample, unless the options allow for them.

    Before decoding it waits, so that one error lists them all, unless no sample is left.
    """
    inventory.check_account()
    if inventory.samples and not is_decoded:
        return
    if remedy := _remedy(inventory.skipped, len(inventory.samples), options):
        skipped = sorted(inventory.skipped)
        lines = _list_skipped(skipped, len(inventory.samples) + len(skipped)) if skipped else []
        raise DataError("\n".join([*lines, remedy]), skipped)


def _remedy(skipped: Sequence[Skip], good: int, options: Options) -> str | None:
    """Return the last line of the error about bad samples, or None if the run may go on."""
    if not skipped:
        return None if good else "No sample is left. Check the filters."
    if not good:
        return "That leaves nothing to write. Put them right."
    total = good + len(skipped)
    if options.on_error == "fail":
        if len(skipped) > total / 100 and all(isinstance(skip.reason, WithRemedy) for skip in skipped):
            return "Nothing was written."  # Skipping so many would lose what an option can save, perhaps a whole class.
        return f"Correct or remove {'it' if len(skipped) == 1 else 'them'}, or pass --on-error skip."
    budget = options.max_errors
    limit = float(budget.removesuffix("%")) * total / 100 if isinstance(budget, str) else budget
    if limit is not None and len(skipped) > limit:
        return f"That is more than --max-errors {budget}. Put them right, or raise it."
    return None


def _list_skipped(skipped: Sequence[Skip], total: int) -> list[str]:
    alike = defaultdict(list)  # Those that one option would mend share a line.
    for path, reason in skipped:
        alike[reason, "" if isinstance(reason, WithRemedy) else path].append(path)
    lines = [printable(f"  {some(paths)}: {reason}.") for (reason, _), paths in alike.items()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"  ... and {len(lines) - _MOST_LINES:,} more, which --json lists."]
    return [f"{len(skipped):,} of {total:,} samples cannot be used:", *lines]


def _list_doubts(doubts: Sequence[Problem]) -> str:
    allowing = " ".join(f"--allow {kind}" for kind in dict.fromkeys(doubt.kind for doubt in doubts))
    if all(map(_is_once, doubts)):
        allowing += " or --force"
    return "\n".join(
        [
            f"The result could be wrong, so the run stopped. It has {counted(len(doubts), 'doubt')}:",
            *(printable(f"  {doubt.kind}: {doubt.message}") for doubt in doubts),
            f"Settle {'it' if len(doubts) == 1 else 'each'} as it says or, if you mean it, pass {allowing}.",
        ]
    )


def _is_once(doubt: Problem) -> bool:
    return FINDINGS[doubt.kind].outcome == STOP_ONCE
