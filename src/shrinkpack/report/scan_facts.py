"""A scan in words, as the terminal and the page both give it. Plain text: the callers make it safe."""

from collections.abc import Mapping, Sequence

from rich.filesize import decimal

from shrinkpack.errors import Problem, counted, some
from shrinkpack.pipeline.audit.result import ScanResult


def facts(result: ScanResult) -> list[tuple[str, str]]:
    """Named lines. Those with nothing to say are left out."""
    gray = result.gray_in_colour
    lines = {
        "Layout": result.layout,
        "Samples": f"{result.samples:,}",
        "Classes": f"{len(result.classes):,}" if result.classes else "",
        "Splits": _shares(result.splits),
        "Sizes": _sizes(result.sizes),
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
    if result.deep:
        return found
    return f"{found} Only headers were checked: --deep also finds damaged data, duplicates and leaks."


def extent(problems: Sequence[Problem]) -> str:
    """How much there is of one kind of problem."""
    if problems[0].kind in ("imbalance", "shortcut"):  # their paths are only examples
        return counted(len(problems), "finding")
    files = counted(len({path for problem in problems for path in problem.paths}), "file")
    return f"{counted(len(problems), 'set')}, {files}" if len(problems) > 1 and len(problems[0].paths) > 1 else files


def _shares(counts: Mapping[str, int], limit: int = 6) -> str:
    return some((f"{name} ({count:,})" for name, count in counts.items()), limit)


def _sizes(sizes: Mapping[tuple[int, int], int]) -> str:
    commonest = _shares({f"{height}x{width}": count for (height, width), count in sizes.items()}, 3)
    if len(sizes) <= 3:
        return commonest
    heights, widths = zip(*sizes, strict=True)
    return f"{commonest}; heights {min(heights)} to {max(heights)}, widths {min(widths)} to {max(widths)}"


def _packed(result: ScanResult) -> str:
    if result.packed_shape is None:
        return ""
    return f"{decimal(result.packed_bytes)}, at {'x'.join(map(str, result.packed_shape))}"
