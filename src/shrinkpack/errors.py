"""An error names the file, the cause and the remedy."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral
from types import ModuleType
from typing import NamedTuple


class WithRemedy(str):
    """This reason for leaving a sample out goes on to name the option that would save it."""


def with_prefix(prefix: str, reason: object) -> str:
    """Return a reason, or an error's, after some words. One that was `WithRemedy` stays so."""
    text = f"{prefix}{reason}".rstrip(".")
    first = reason.args[0] if isinstance(reason, Exception) and reason.args else reason
    return WithRemedy(text) if isinstance(first, WithRemedy) else text


class Skip(NamedTuple):
    """This names a sample that was left out, and says why."""

    path: str
    reason: str


class Failure(NamedTuple):
    """This stands for the result of a sample that could not be read or decoded, or whose worker was lost."""

    cause: str
    may_pass: bool = False  # another run could succeed with the very same file


class Problem(NamedTuple):
    """This is a finding about some files. The message says what is wrong and what to do."""

    kind: str
    paths: tuple[str, ...]
    message: str


class ShrinkpackWarning(UserWarning):
    """The run went on, and has something to say of its result."""


class ShrinkpackError(Exception):
    """This is the base of every error that shrinkpack raises on purpose."""


class UsageError(ShrinkpackError, ValueError):
    """An option, an argument or a config file is wrong."""


class DataError(ShrinkpackError):
    """The source has a problem. `skipped` lists every sample at fault, and `doubts` what else stopped the run."""

    def __init__(self, message: str, skipped: Sequence[Skip] = (), doubts: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.doubts = list(doubts)
        self.skipped = list(skipped)


class PackError(ShrinkpackError):
    """A pack is missing, damaged, foreign or too new."""


class GenerationGoneError(PackError):
    """The generation that a reader asked for has been pruned."""


class StorageError(ShrinkpackError, OSError):
    """Reading or writing failed: a full disk, a read-only folder, an unreachable server."""


class LockedError(ShrinkpackError):
    """Another run is writing to the same place."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{purpose} needs the '{extra}' extra. Install shrinkpack[{extra}]: in a clone, pip install '.[{extra}]'."
        ) from error


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that names the nearest known word, or "" if none is near."""
    nearest = get_close_matches(word, list(known), n=1, cutoff=0.5)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def some(names: Iterable[object], limit: int = 5) -> str:
    """Return the first few of many names, for a message."""
    names = list(names)
    shown = ", ".join(map(str, names[:limit])).replace("\n", "\\n")
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def counted(count: int, noun: str) -> str:
    """Return a count and its noun, for a message."""
    plural = "classes" if noun == "class" else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def whole_number(name: str, value: object, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def is_out_of_memory(error: BaseException) -> bool:
    """Say whether memory ran out. Only CUDA has an exception for that, and the CPU and MPS raise RuntimeError."""
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or any(
            words in str(error)
            for words in ("out of memory", "allocate memory", "not enough memory", "Invalid buffer size")
        )
    )
