"""A run under --quiet shows each problem once, since a cron job has no other way to learn of one.

A private file in the output holds a digest of each problem that the last run had. If it is lost, they are shown again.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

from shrinkpack.digests import digest
from shrinkpack.errors import Problem, Skip, counted, some
from shrinkpack.findings import stops
from shrinkpack.results import Progress
from shrinkpack.store.storage import PRIVATE, Storage

_FILE = f"{PRIVATE}told.settled"

_NEVER_SHOWN = ("stretched",)  # The options ask for this.
_ALWAYS_SHOWN = ("new_class", "new_statistics")  # Each of these is an event, and so is new.


def show_new_warnings(storage: Storage, progress: Progress, skipped: Sequence[Skip], *, remember: bool = True) -> None:
    """Show what the last run did not have. Call this at the end of a run. Without --quiet, it only remembers."""
    shown: set[str] = set()
    with suppress(FileNotFoundError, ValueError, TypeError):
        shown = set(json.loads(storage.read(_FILE)))
    problems = [p for p in progress.warnings if p.kind not in _NEVER_SHOWN and not stops(p.kind)]
    if progress.quiet:
        for message in _new_messages(problems, skipped, shown):
            progress.show_warning(message)
    now = {_digest("skipped", skip.path) for skip in skipped}
    now |= {_digest(p.kind, path) for p in problems if p.kind not in _ALWAYS_SHOWN for path in _subjects(p)}
    if remember and now != shown:
        storage.write(_FILE, [json.dumps(sorted(now)).encode()], durable=False)


def _new_messages(problems: Sequence[Problem], skipped: Sequence[Skip], shown: set[str]) -> Iterator[str]:
    for problem in problems:
        new = [path for path in _subjects(problem) if _digest(problem.kind, path) not in shown]
        if len(new) == len(_subjects(problem)):
            yield problem.message
        elif new:
            yield f"{problem.message} New since the last run: {some(new)}."
    if skips := sorted(skip for skip in skipped if _digest("skipped", skip.path) not in shown):
        listed = some(f"{path} ({reason})" for path, reason in skips)
        yield f"Skipped {counted(len(skips), 'new bad sample')}: {listed}. Correct or remove them."


def _subjects(problem: Problem) -> Sequence[str]:
    """Return the files of a problem. One that has none is known by its kind alone."""
    return problem.paths or [""]


def _digest(kind: str, path: str) -> str:
    return digest(kind, path)[:16]
