"""A scan is put into words here, and laid out for the terminal. Rich gets names only as Text, and never as markup."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import RenderableType
from rich.filesize import decimal
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from shrinkpack.errors import Problem, counted, some
from shrinkpack.scanning.result import KINDS, ScanResult, group_by_kind
from shrinkpack.text import printable

_CLASSES_SHOWN, _PROBLEMS_SHOWN, _PATHS_SHOWN = 20, 3, 4


def facts(result: ScanResult) -> list[tuple[str, str]]:
    """Return the lines of the overview with their names, leaving out those with nothing to say."""
    gray = result.gray_in_colour
    lines = {
        "Layout": result.layout,
        "Samples": f"{result.samples:,}",
        "Classes": f"{len(result.classes):,}" if result.classes else "",
        "Splits": _shares(result.splits),
        "Sizes": _sizes(result.sizes),
        "Boxes": _shares(result.box_sizes or {}),
        "Modes": _shares(result.modes) + (f"; only gray in {counted(gray, 'colour file')}" if gray else ""),
        "Formats": _shares(result.formats),
        "Ignored": _shares(result.ignored),
        "Unreadable": counted(len(result.unreadable), "file") if result.unreadable else "",
        "Now": decimal(result.source_bytes),
        "Packed": _packed(result),
    }
    return [(name, value) for name, value in lines.items() if value]


def verdict(result: ScanResult) -> str:
    found = f"{counted(len(result.problems), 'problem')} found." if result.problems else "No problems found."
    if result.doubts:
        found = f"{counted(len(result.doubts), 'doubt')} and {counted(len(result.problems), 'other problem')} found."
    if others := len(result.warnings) - len(result.doubts):
        found += f" See also the {counted(others, 'warning')}."
    if result.deep:
        return found
    return f"{found} Only headers and a few files were checked: --deep also finds damaged data, duplicates and leaks."


def extent(problems: Sequence[Problem]) -> str:
    """Say how much there is of one kind of problem."""
    if problems[0].kind in ("imbalance", "shortcut"):  # Their paths are only examples.
        return counted(len(problems), "finding")
    files = counted(len({path for problem in problems for path in problem.paths}), "file")
    return f"{counted(len(problems), 'set')}, {files}" if len(problems) > 1 and len(problems[0].paths) > 1 else files


def _shares(counts: Mapping[str, int], limit: int = 6) -> str:
    return some((f"{name} ({count:,})" for name, count in counts.items()), limit)


def _sizes(sizes: Mapping[tuple[int, int], int]) -> str:
    commonest = _shares({f"{height}x{width}": count for (height, width), count in sizes.items()}, 3)
    if len(sizes) <= 3:
        return commonest
    heights, widths = (
        f"{min(sides)} to {max(sides)}" if len(set(sides)) > 1 else f"all {sides[0]}"
        for sides in zip(*sizes, strict=True)
    )
    return f"{commonest}; heights {heights}, widths {widths}"


def _packed(result: ScanResult) -> str:
    if result.packed_shape is None:
        return ""
    return f"{decimal(result.packed_bytes)}, at {'x'.join(map(str, result.packed_shape))}"


def for_terminal(result: ScanResult) -> list[RenderableType]:
    """Return what to print, in order. Print each Text with `soft_wrap=True`, so that a command can be pasted."""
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
    if result.doubts:
        parts += ["", Text("Doubts, at which pack stops", "bold red")]
        parts += [_text(f"  {doubt.kind}: {doubt.message}") for doubt in result.doubts]
    parts += ["", Text(verdict(result)), ""]
    if result.encoded_command:
        parts += [Text(encoding_advice(result)), _text(result.encoded_command, "cyan"), ""]
    heading = "Next, once you have checked that it settles the doubts as you mean it:" if result.doubts else "Next:"
    return [*parts, Text(heading, "bold"), _text(result.command, "cyan")]


def encoding_advice(result: ScanResult) -> str:
    return (
        f"A dense pack would be larger than its source. An encoded one, which is decoded while training, "
        f"takes about {decimal(result.encoded_bytes or 0)}:"
    )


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
        if problem.kind != "unreadable":  # Its message begins with its one path.
            lines += [_text(f"  {path}", "dim") for path in problem.paths[:_PATHS_SHOWN]]
        if len(problem.paths) > _PATHS_SHOWN:
            lines.append(Text(f"  and {len(problem.paths) - _PATHS_SHOWN:,} more", "dim"))
        yield Padding(Text("\n").join(lines), (0, 0, 0, 2), expand=False)
    if len(problems) > len(shown):
        yield Text(f"  And {len(problems) - len(shown):,} more: see --html FILE or --json.")
