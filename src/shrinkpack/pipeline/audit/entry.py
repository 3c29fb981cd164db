"""What the checks know of a sample without its pixels."""

from typing import NamedTuple

from shrinkpack.errors import counted
from shrinkpack.imaging.spec import Header


class Entry(NamedTuple):
    """A readable sample. `label` is its label as text, and `classes` are the classes that it belongs to."""

    id: str
    split: str
    label: str | None
    classes: tuple[str, ...]
    header: Header


def describe_mode(header: Header) -> str:
    if header.format == "array":
        return f"{header.mode}, {counted(header.bands, 'channel')}"
    return f"{header.bits}-bit {header.mode}"
