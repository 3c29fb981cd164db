"""Facts from the names of files, by --label-from and --group-from."""

import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from shrinkpack.errors import Curable, UsageError
from shrinkpack.inventory import Sample, base_name, nfc
from shrinkpack.labels.facts import GROUP, LABEL, Facts, Fault, Rank
from shrinkpack.sources.readers.reading import Reading

_MATCH_SECONDS = 1  # for one name

_NO_LABEL = "its name does not match --label-from"
_NO_GROUP = Curable(
    "its name does not match --group-from. To leave such files ungrouped, add |$ to the end of the expression"
)


def read_expressions(reading: Reading) -> Iterator[Facts]:
    options, samples = reading.options, reading.table.samples
    if options.label_from is not None and options.target != "none":
        found = _matches(samples, "--label-from", options.label_from, Fault(_NO_LABEL))
        labels = {text: text if isinstance(text, Fault) else (text,) for text in set(found)}
        yield Facts("file names", Rank.EXPRESSION, {LABEL: list(map(labels.get, found))})
    if options.group_from is not None:
        groups = _matches(samples, "--group-from", options.group_from, Fault(_NO_GROUP))
        yield Facts("file names", Rank.EXPRESSION, {GROUP: groups})


def _matches(samples: Sequence[Sample], flag: str, expression: str, fault: Fault) -> list[str]:
    """Return the first group that each name gives, which may be empty, or the fault if it does not match."""
    pattern, found, path = re.compile(nfc(expression)), [], ""
    # The name alone comes first, so that "^" means its start. With a slash, the expression is about the path.
    order = -1 if "/" in expression.replace("[^/]", "") else 1
    try:
        with _time_limit(lambda: path):
            for sample in samples:
                path, text = nfc(sample.origin or sample.id), None
                for match in filter(None, map(pattern.search, (base_name(path), path)[::order])):
                    if text := next(filter(None, match.groups()), "") if pattern.groups else match[0]:
                        break
                found.append(fault if text is None else text)
    except TimeoutError:
        raise UsageError(
            f"{flag} takes over {_MATCH_SECONDS} s on the name {path}. A repeat inside a repeat, as in (a+)+, tries "
            "every way to divide a name that does not fit. Write it with one, such as '^(.+)_\\d+'."
        ) from None
    return found


@contextmanager
def _time_limit(in_hand: Callable[[], object]) -> Iterator[None]:
    """Raises TimeoutError once one item has been in hand for too long. Only a signal can interrupt a match."""
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return
    item, since = None, 0.0

    def tick(*_: object) -> None:
        nonlocal item, since
        if in_hand() is not item:
            item, since = in_hand(), time.monotonic()
        elif time.monotonic() - since > _MATCH_SECONDS:
            raise TimeoutError

    handler = signal.signal(signal.SIGVTALRM, tick)
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, 0.2, 0.2)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
        signal.signal(signal.SIGVTALRM, handler)
