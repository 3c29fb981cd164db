"""This module reads labels and groups from the names of files, by --label-from and --group-from."""

from collections.abc import Iterator, Sequence

import regex

from shrinkpack.errors import UsageError, WithRemedy
from shrinkpack.inventory import Sample, base_name, nfc
from shrinkpack.labels.facts import GROUP, LABEL, Facts, Fault, Rank
from shrinkpack.sources.readers.reading import Reading

_MATCH_SECONDS = 1  # One name may take this long.

_NO_LABEL = "its name does not match --label-from"
_NO_GROUP = WithRemedy(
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
    pattern, found = regex.compile(nfc(expression)), []
    is_about_path = "/" in expression.replace("[^/]", "")
    for sample in samples:
        path, text = nfc(sample.origin or sample.id), None
        # The name alone usually comes first, so that "^" means its start.
        for name in (path, base_name(path)) if is_about_path else (base_name(path), path):
            try:
                match = pattern.search(name, timeout=_MATCH_SECONDS)
            except TimeoutError:
                raise UsageError(
                    f"{flag} takes over {_MATCH_SECONDS} s on the name {path}. A repeat inside a repeat, as in (a+)+, "
                    "tries every way to divide a name that does not fit. Write it with one, such as '^(.+)_\\d+'."
                ) from None
            if match and (text := next(filter(None, match.groups()), "") if pattern.groups else match[0]):
                break
        found.append(fault if text is None else text)
    return found
