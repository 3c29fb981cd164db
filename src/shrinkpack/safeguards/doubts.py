"""Stopping a run: one error lists all its doubts, and all its bad files."""

from collections.abc import Sequence

from shrinkpack.errors import DataError, Problem, counted
from shrinkpack.findings import FINDINGS, STOP_ONCE
from shrinkpack.inventory import Inventory
from shrinkpack.options import Options
from shrinkpack.results import Progress
from shrinkpack.safeguards.overlap import check_counts
from shrinkpack.text import printable


def open_doubts(progress: Progress, options: Options) -> list[Problem]:
    """Return the doubts that no option has settled."""
    return [
        doubt
        for doubt in progress.doubts
        if doubt.kind not in options.allowed and not (options.force and FINDINGS[doubt.kind].outcome == STOP_ONCE)
    ]


def stop_on_doubts(inventory: Inventory, options: Options, progress: Progress, *, is_decoded: bool = True) -> None:
    """Raise DataError if there are doubts or too many bad files. Before decoding, bad files alone wait for the rest."""
    doubts = open_doubts(progress, options)
    try:
        check_counts(inventory, options, is_decoded=is_decoded or bool(doubts))
    except DataError as error:
        raise DataError(f"{error}\n{_listed(doubts)}" if doubts else str(error), error.skipped, doubts) from None
    stop_on(progress, options)


def stop_on(progress: Progress, options: Options) -> None:
    """Raise DataError if there are doubts."""
    if doubts := open_doubts(progress, options):
        raise DataError(_listed(doubts), (), doubts)


def _listed(doubts: Sequence[Problem]) -> str:
    allowing = " ".join(f"--allow {kind}" for kind in dict.fromkeys(doubt.kind for doubt in doubts))
    if all(FINDINGS[doubt.kind].outcome == STOP_ONCE for doubt in doubts):
        allowing += " or --force"
    return "\n".join(
        [
            f"The result could be wrong, so the run stopped. It has {counted(len(doubts), 'doubt')}:",
            *(printable(f"  {doubt.kind}: {doubt.message}") for doubt in doubts),
            f"Settle {'it' if len(doubts) == 1 else 'each'} as it says or, if you mean it, pass {allowing}.",
        ]
    )
