"""Results go to stdout. Progress, warnings and errors go to stderr, with bars and colour only on a terminal."""

import io
import json
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO, TypeVar

from shrinkpack.errors import Problem, ShrinkpackError
from shrinkpack.options import Options
from shrinkpack.results import Progress, plain
from shrinkpack.store.pipes import is_pipe
from shrinkpack.text import printable, printable_lines

T = TypeVar("T")

_LOG_SECONDS = 30  # between lines of progress in a log


class TerminalProgress(Progress):
    def __init__(self, quiet: bool) -> None:
        super().__init__(quiet)
        warnings.showwarning = lambda message, *where, **more: self.warn(Problem("warning", (), str(message)))

    def show_warning(self, message: str) -> None:
        _say(printable(f"Warning: {message}"), sys.stderr)

    def show_progress(self, title: str, total: int, results: Iterable[T]) -> Iterable[T]:
        return _with_bar(title, total, results) if sys.stderr.isatty() else _with_log(title, total, results)


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name must never be what stops the output


def show(result: Any, render: Callable[[Any], Iterable[Any]], options: Options) -> None:
    if options.json:
        for document in result.json_lines():
            _say_json(document)
    elif not options.quiet or not result.ok:
        stream = sys.stderr if options.quiet else sys.stdout
        for item in render(result):
            if isinstance(item, str):
                _say(item, stream)
            elif isinstance(item, list):  # cells, which are safe as they are
                stream.write("\t".join(item) + "\n")
            else:
                from rich.console import Console

                console = Console(file=stream, markup=False, highlight=False, emoji=False)
                console.print(item, soft_wrap=hasattr(item, "plain"))


def report_failure(arguments: list[str], error: ShrinkpackError, code: int) -> int:
    _say(f"Error: {error}", sys.stderr)
    if _wants_json(arguments):
        skipped = getattr(error, "skipped", [])
        problems = [Problem("error", tuple(skip.path for skip in skipped), str(error))]
        doubts = getattr(error, "doubts", [])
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
    """Judged from the raw arguments, since the failure may be that they could not be parsed."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
    if "--json" in words or "--config" not in words[:-1]:
        return "--json" in words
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
