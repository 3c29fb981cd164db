"""Telling a run under --quiet of each problem once. A cron job has no other way to learn of one.

A private file in the output holds a digest of each problem that the last run had. If it is lost, they are told again.
"""

import json
from collections.abc import Sequence
from contextlib import suppress

from shrinkpack.digests import digest
from shrinkpack.errors import Problem, Skip, counted, some
from shrinkpack.findings import stops
from shrinkpack.results import Progress
from shrinkpack.store.storage import PRIVATE, Storage

_FILE = f"{PRIVATE}told.settled"

_ADVICE = ("stretched",)  # what the options ask for, and no problem
_EVENTS = ("new_class", "new_statistics")  # each is a new one


def tell_news(storage: Storage, progress: Progress, skipped: Sequence[Skip], *, remember: bool = True) -> None:
    """At the end of a run. One without --quiet has shown everything already."""
    told: set[str] = set()
    with suppress(FileNotFoundError, ValueError, TypeError):
        told = set(json.loads(storage.read(_FILE)))
    problems = [problem for problem in progress.warnings if problem.kind not in _ADVICE and not stops(problem.kind)]
    new_skips = sorted(skip for skip in skipped if _mark("skipped", skip.path) not in told)
    if progress.quiet:
        for message in filter(None, [*(_news_of(problem, told) for problem in problems), _of_skips(new_skips)]):
            progress.show_warning(message)
    marks = {_mark("skipped", skip.path) for skip in skipped}
    marks |= {mark for problem in problems if problem.kind not in _EVENTS for mark in _marks(problem)}
    if remember and marks != told:
        storage.write(_FILE, [json.dumps(sorted(marks)).encode()], durable=False)


def _mark(kind: str, subject: str) -> str:
    return digest(kind, subject)[:16]


def _marks(problem: Problem) -> dict[str, str]:
    """With the file that each stands for. A problem of no file is known by its kind alone."""
    return {_mark(problem.kind, subject): subject for subject in problem.paths or [""]}


def _news_of(problem: Problem, told: set[str]) -> str:
    marks = _marks(problem)
    new = [subject for mark, subject in marks.items() if mark not in told]
    if len(new) == len(marks):
        return problem.message
    return f"{problem.message} New since the last run: {some(new)}." if new else ""


def _of_skips(skips: Sequence[Skip]) -> str:
    listed = some(f"{path} ({reason})" for path, reason in skips)
    return f"Skipped {counted(len(skips), 'new bad sample')}: {listed}. Correct or remove them." if skips else ""
