"""A scan for the terminal. Names are only ever given to Rich as Text, so they are never read as markup."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from shrinkpack.errors import Problem
from shrinkpack.pipeline.audit.result import KINDS, ScanResult, group_by_kind
from shrinkpack.report.safe import printable
from shrinkpack.report.scan_facts import extent, facts, verdict

_CLASSES_SHOWN, _PROBLEMS_SHOWN, _PATHS_SHOWN = 20, 3, 4


def summarise(result: ScanResult) -> list[RenderableType]:
    """What to print, in order. Print the last, the command, with `soft_wrap=True` so that it can be pasted."""
    overview = Table.grid(padding=(0, 2))
    overview.add_column(style="bold", no_wrap=True)
    overview.add_column(overflow="fold")
    for name, value in [("Source", result.source), *facts(result)]:
        overview.add_row(name, _text(value))
    parts: list[RenderableType] = [overview]
    if result.classes:
        parts += ["", *_classes(result)]
    for kind, problems in group_by_kind(result.problems).items():
        parts += ["", Text.assemble((KINDS[kind], "bold yellow"), f" ({extent(problems)})"), *_problems(problems)]
    return [*parts, "", Text(verdict(result)), "", Text("Next:", "bold"), _text(result.command, "cyan")]


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _classes(result: ScanResult) -> Iterator[RenderableType]:
    splits = list(result.splits) if len(result.splits) > 1 else []
    table = Table(box=None, pad_edge=False)
    table.add_column("Class", overflow="fold")
    for heading in [*splits, "All"]:
        table.add_column(_text(heading), justify="right")
    names = list(result.classes)
    if len(names) > _CLASSES_SHOWN:
        names.sort(key=lambda name: -result.classes[name])
        names = names[: _CLASSES_SHOWN // 2] + names[-_CLASSES_SHOWN // 2 :]
        yield Text(f"The largest and the smallest of {len(result.classes):,} classes:", "dim")
    for name in names:
        counts = [*(result.class_splits[name].get(split, 0) for split in splits), result.classes[name]]
        table.add_row(_text(name), *(f"{count:,}" for count in counts))
    yield table


def _problems(problems: Sequence[Problem]) -> Iterator[RenderableType]:
    # A pack stops at each of these, so all are listed.
    shown = problems if problems[0].kind == "unreadable" else problems[:_PROBLEMS_SHOWN]
    for problem in shown:
        lines = [_text(problem.message)]
        if not (len(problem.paths) == 1 and problem.message.startswith(problem.paths[0])):
            lines += [_text(f"  {path}", "dim") for path in problem.paths[:_PATHS_SHOWN]]
        if len(problem.paths) > _PATHS_SHOWN:
            lines.append(Text(f"  and {len(problem.paths) - _PATHS_SHOWN:,} more", "dim"))
        yield Padding(Text("\n").join(lines), (0, 0, 0, 2), expand=False)
    if len(problems) > len(shown):
        yield Text(f"  And {len(problems) - len(shown):,} more: see --html FILE or --json.")
