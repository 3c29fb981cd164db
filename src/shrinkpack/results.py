"""A command tells its caller of its progress and then returns a result, whose `to_json()` is what --json prints."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from shrinkpack.errors import Problem, Skip
from shrinkpack.findings import stops

T = TypeVar("T")


def plain(value: Any) -> Any:
    """Turn records into dicts and tuples into lists, all the way down."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


@dataclass(kw_only=True)
class Result:
    """Every command returns one of these. `ok` is false where the command line would exit with 1."""

    ok: bool = True

    def to_json(self) -> dict[str, Any]:
        """Return what --json prints, as dicts, lists and plain values."""
        return plain(vars(self))

    def json_lines(self) -> Iterable[dict[str, Any]]:
        """Return each object that --json prints on a line of its own."""
        return [self.to_json()]


@dataclass(kw_only=True)
class WriteResult(Result):
    """This says what a command wrote.

    Attributes:
        samples: How many samples the output holds.
        decoded: How many of them this run decoded.
        reused: How many were there already.
        skipped: The path and the reason of each bad sample that was left out.
        changed: Whether the output is other than it was.
        bytes: The size of the output.
        ignored: The counts of the files that are no samples, by reason.
        warnings: What the run found, each with its kind, paths and message.
    """

    out: str
    samples: int
    decoded: int
    reused: int
    skipped: list[Skip]
    changed: bool
    bytes: int
    ignored: dict[str, int] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)


@dataclass(kw_only=True)
class ShrinkResult(WriteResult):
    """This says what `shrink` wrote. `removed` counts the images whose sources are gone."""

    removed: int


@dataclass(kw_only=True)
class PackResult(WriteResult):
    """This says what `pack` wrote. In a dry run, the counts are of what would be done."""

    generation: int
    splits: dict[str, int]
    classes: list[str]
    recipe: dict[str, Any]  # the options in force, inherited ones included
    shards_written: int = 0
    reasons: list[str] = field(default_factory=list)  # why there was work
    dry_run: bool = False


@dataclass(kw_only=True)
class PrecomputeResult(PackResult):
    """`decoded` counts the samples that needed a new row, and `computed` the images that the function was given."""

    computed: int = 0


@dataclass(kw_only=True)
class VerifyResult(Result):
    """This says what `verify` found. Each of the `problems` has a kind, paths and a message."""

    pack: str
    generation: int
    samples: int
    files: int
    problems: list[Problem]
    stale: bool | None = None  # None without a source
    compared: int = 0  # samples that were decoded again
    skipped: list[Skip] = field(default_factory=list)  # bad samples that the pack leaves out
    ignored: dict[str, int] = field(default_factory=dict)  # with a source: its files that are no samples, by reason
    warnings: list[Problem] = field(default_factory=list)  # with a source: what `pack` would say of it
    device: str | None = None
    device_checks: list[dict[str, Any]] = field(default_factory=list)


@dataclass(kw_only=True)
class InfoResult(Result):
    """This describes one generation of a pack, and lists all those that are kept."""

    pack: str
    format_version: int
    tool_version: str
    generation: int
    created: str
    samples: int
    bytes: int
    classes: list[str]
    splits: dict[str, dict[str, Any]]
    mean: list[float]
    std: list[float]
    columns: dict[str, str] = field(default_factory=dict)
    boxes: dict[str, Any] | None = None  # category_ids, keypoints and flip_idx. A split's `classes` then counts boxes
    precomputed: dict[str, Any] | None = None  # the arguments of `precompute`, for a pack that it made
    source: list[str] = field(default_factory=list)  # empty if the pack does not know it
    recipe: dict[str, Any]
    skipped: list[Skip]
    generations: list[dict[str, Any]]


@dataclass(kw_only=True)
class PreviewResult(Result):
    """This says which file `preview` wrote, and how many samples of which split it shows."""

    file: str
    samples: int
    split: str


@dataclass(kw_only=True)
class PinResult(Result):
    """This says whether a generation is now pinned."""

    pack: str
    generation: int
    pinned: bool


@dataclass(kw_only=True)
class LsResult(Result):
    """This lists the samples of a pack."""

    pack: str
    generation: int
    samples: Iterable[dict[str, Any]]  # each with its id, split, label, group and columns

    def json_lines(self) -> Iterable[dict[str, Any]]:
        return self.samples


@dataclass(kw_only=True)
class ExportResult(Result):
    """This says how many samples and files `export` wrote."""

    out: str
    samples: int
    files: int
    warnings: list[Problem] = field(default_factory=list)
    boxes: str | None = None  # the COCO file in `out`, if there is one


class Progress:
    """This collects a run's findings, and shows nothing. The command line and the Python functions extend it."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.warnings: list[Problem] = []
        self.doubts: list[Problem] = []
        self._known: set[Problem] = set()

    def track(self, title: str, total: int, results: Iterable[T]) -> Iterable[T]:
        """Return the same results, which are counted as they arrive."""
        return results if self.quiet else self.show_progress(title, total, results)

    def warn(self, *problems: Problem) -> None:
        """Note findings, each once.

        Doubts wait for the run to stop, and the others are shown now unless it is quiet.
        """
        for problem in problems:
            if problem in self._known:
                continue
            self._known.add(problem)
            self.warnings.append(problem)
            if stops(problem.kind):
                self.doubts.append(problem)
            elif not self.quiet:
                self.show_warning(problem.message)

    def show_progress(self, title: str, total: int, results: Iterable[T]) -> Iterable[T]:
        return results

    def show_warning(self, message: str) -> None:
        pass
