"""What the checks know of a sample without its pixels."""

from typing import NamedTuple

from shrinkpack.imaging.spec import Header


class Entry(NamedTuple):
    """A readable sample. `label` is its label as text, and `classes` are the classes that it belongs to."""

    id: str
    split: str
    label: str | None
    classes: tuple[str, ...]
    group: str | None
    header: Header


def counted(count: int, noun: str) -> str:
    """A count and its noun, for a message."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
