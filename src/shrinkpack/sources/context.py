"""This module holds what a source needs to know of the other sources of its run."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    """A lone SRC has no names. Among several, each one's ids begin with its name."""

    names: tuple[str, ...] = ()  # There is one for each entry of `Options.src`.
    are_splits: bool = False  # The names are the keys of a dict of splits.
    part: str = ""  # A source that is read as one of several has this name.
    _results: dict[Hashable, Any] = field(default_factory=dict)

    def of_part(self, name: str) -> "Context":
        return Context(part=name, _results=self._results)

    def once(self, key: Hashable, read: Callable[[], T]) -> T:
        """Return what `read` gives, and call it only the first time that any source of the run asks with this key."""
        if key not in self._results:
            self._results[key] = read()
        return self._results[key]
