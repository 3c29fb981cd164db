"""--label-from and --group-from: labels and groups from the names of files."""

import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shrinkpack.errors import Skip, UsageError
from shrinkpack.inventory import Inventory, Sample, base_name, nfc
from shrinkpack.options import Options

_MATCH_SECONDS = 1  # for one name

_NO_LABEL = "its name does not match --label-from"
_NO_GROUP = "its name does not match --group-from. To leave such files ungrouped, add |$ to the end of the expression"


def read_names(inventory: Inventory, options: Options) -> None:
    if options.label_from is not None:
        for sample, found in _matches(inventory, "--label-from", options.label_from, _NO_LABEL):
            sample.cells = (found,)
    if options.group_from is not None:
        for sample, found in _matches(inventory, "--group-from", options.group_from, _NO_GROUP):
            sample.group = found or None


def _matches(inventory: Inventory, flag: str, expression: str, fault: str) -> list[tuple[Sample, str]]:
    """Each sample with the first group that its name gives, which may be empty. Those that do not match are skipped."""
    pattern, found, path = re.compile(nfc(expression)), [], ""
    # The name alone comes first, so that "^" means its start. With a slash, the expression is about the path.
    order = -1 if "/" in expression.replace("[^/]", "") else 1
    try:
        with _time_limit(lambda: path):
            for sample in inventory.samples:
                path, text = nfc(sample.origin or sample.id), None
                for match in filter(None, map(pattern.search, (base_name(path), path)[::order])):
                    if text := next(filter(None, match.groups()), "") if pattern.groups else match[0]:
                        break
                if text is None:
                    inventory.skipped.append(Skip(sample.id, fault))
                else:
                    found.append((sample, text))
    except TimeoutError:
        raise UsageError(
            f"{flag} takes over {_MATCH_SECONDS} s on the name {path}. A repeat inside a repeat, as in (a+)+, tries "
            "every way to divide a name that does not fit. Write it with one, such as '^(.+)_\\d+'."
        ) from None
    inventory.samples = [sample for sample, _ in found]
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
