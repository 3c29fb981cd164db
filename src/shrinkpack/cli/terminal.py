"""Results go to stdout. Progress, warnings and errors go to stderr, with bars and colour only on a terminal."""

import io
import json
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, TextIO, TypeVar

from shrinkpack.cli.summaries import summarise
from shrinkpack.errors import DataError, Problem, ShrinkpackError
from shrinkpack.options import Options
from shrinkpack.results import Progress, Result, plain
from shrinkpack.store.pipes import is_pipe
from shrinkpack.text import printable, printable_lines

T = TypeVar("T")

_LOG_SECONDS = 30  # between lines of progress in a log


class TerminalProgress(Progress):
    """Progress and warnings are written to stderr."""

    def __init__(self, quiet: bool) -> None:
        super().__init__(quiet)
        warnings.showwarning = lambda message, *where, **more: self.warn(Problem("warning", (), str(message)))

    def show_warning(self, message: str) -> None:
        _say(printable(f"Warning: {message}"), sys.stderr)

    def show_progress(self, title: str, total: int, results: Iterable[T]) -> Iterable[T]:
        return _with_bar(title, total, results) if sys.stderr.isatty() else _with_log(title, total, results)


def prepare_streams() -> None:
    """Escape what the terminal cannot encode, so that a file's name never stops the output."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def show(result: Result, options: Options) -> None:
    """Print a result as JSON or in words. Under --quiet, only a failure is described, and on stderr."""
    if options.json:
        for document in result.json_lines():
            _say_json(document)
    elif not options.quiet or not result.ok:
        stream = sys.stderr if options.quiet else sys.stdout
        for item in summarise(result):
            if isinstance(item, str):
                _say(item, stream)
            elif isinstance(item, list):  # These cells are escaped already.
                stream.write("\t".join(item) + "\n")
            else:
                from rich.console import Console
                from rich.text import Text

                console = Console(file=stream, markup=False, highlight=False, emoji=False)
                console.print(item, soft_wrap=isinstance(item, Text))  # A command must stay on one line.


def report_failure(arguments: list[str], error: ShrinkpackError, code: int) -> int:
    """Print an error and return its exit code. With --json, the object still has the keys that the command promises."""
    _say(f"Error: {error}", sys.stderr)
    if _wants_json(arguments):
        skipped, doubts = (error.skipped, error.doubts) if isinstance(error, DataError) else ([], [])
        problems = [Problem("error", tuple(skip.path for skip in skipped), str(error))]
        written = {"samples": 0, "decoded": 0, "reused": 0, "skipped": skipped, "doubts": doubts, "changed": False}
        keys: dict[str, dict[str, Any]] = {
            "pack": {**written, "generation": None},
            "shrink": written,
            "export": {"doubts": doubts},
            "scan": {"samples": 0, "classes": {}, "splits": {}, "problems": problems},
            "verify": {"problems": problems},
        }
        _say_json(plain({"ok": False, "error": str(error), "exit_code": code, **keys.get(arguments[0], {})}))
    return code


def _wants_json(arguments: list[str]) -> bool:
    """Look for --json in the raw arguments and their config file, since the failure may be that they do not parse."""
    words = [part for word in arguments for part in word.split("=", 1)]
    if "--json" in words:
        return True
    if "--config" not in words[:-1]:
        return False
    from shrinkpack.options.config import read_config

    path = words[words.index("--config") + 1]
    try:
        return not is_pipe(path) and read_config(path, arguments[0]).get("json") is True
    except ShrinkpackError:
        return False


def _say(text: str, stream: TextIO) -> None:
    stream.write(printable_lines(text) + "\n")


def _say_json(document: dict[str, Any]) -> None:
    try:
        text = json.dumps(document, allow_nan=False)
    except ValueError:  # JSON has no NaN
        text = json.dumps(json.loads(json.dumps(document), parse_constant=lambda _: None))
    sys.stdout.write(text + "\n")


def _with_log(title: str, total: int, results: Iterable[T]) -> Iterator[T]:
    start = logged = time.monotonic()
    for done, result in enumerate(results, 1):
        yield result
        if (now := time.monotonic()) - logged > _LOG_SECONDS:
            logged = now
            rate = done / (now - start)
            _say(f"{title}: {done:,} of {total:,}, {rate:,.0f}/s, {(total - done) / rate:,.0f} s left", sys.stderr)


def _with_bar(title: str, total: int, results: Iterable[T]) -> Iterator[T]:
    from rich import progress
    from rich.console import Console
    from rich.text import Text

    class Rate(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            return Text(f"{task.completed / max(task.elapsed or 0, 1e-3):,.0f}/s")

    columns = (
        title,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        Rate(),
        progress.TimeRemainingColumn(),
        "left",
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield from bar.track(results, total)
