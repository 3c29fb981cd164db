"""The charts of the scan page, as inline SVG. Their colours come from the page's style sheet."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import ceil, floor, log2, sqrt

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 440, 14, 214
_CELLS = 48  # sizes are merged on a grid this fine, so the chart stays small for any number of files


def brightness_chart(counts: Sequence[int]) -> str:
    """A histogram over 0..255."""
    most, step, levels = max(*counts, 1), (_RIGHT - _LEFT) / len(counts), 256 // len(counts)
    marks = []
    for at, count in enumerate(counts):
        if count:
            height = max(1.5, (_BOTTOM - _TOP) * count / most)  # a lone outlier must stay visible
            marks.append(
                f'<rect x="{_LEFT + at * step:.1f}" y="{_BOTTOM - height:.1f}" width="{step - 1:.1f}" '
                f'height="{height:.1f}"><title>{at * levels} to {(at + 1) * levels - 1}: {count:,}</title></rect>'
            )
    across = {level / 256: str(level) for level in (0, 64, 128, 192, 255)}
    up = {count / most: f"{count:,}" for count in (0, most // 2, most)}
    return _chart(marks, across, up, "mean brightness", "images")


def size_chart(sizes: Mapping[tuple[int, int], int]) -> str:
    """Width against height on log scales. A dot's area grows with its number of images."""
    low = floor(log2(min(min(size) for size in sizes)) - 0.2)
    span = ceil(log2(max(max(size) for size in sizes)) + 0.2) - low
    cells: Counter[tuple[int, ...]] = Counter()
    members: dict[tuple[int, ...], list[tuple[int, int]]] = {}
    for size, count in sizes.items():
        cell = tuple(round((log2(side) - low) / span * _CELLS) for side in size)
        cells[cell] += count
        members.setdefault(cell, []).append(size)
    most, marks = max(cells.values()), []
    for cell, count in cells.most_common():
        height, width = members[cell][0]
        x, y = _x((log2(width) - low) / span), _y((log2(height) - low) / span)
        about = "about " if len(members[cell]) > 1 else ""
        marks.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{2.5 + 7 * sqrt(count / most):.1f}">'
            f"<title>{about}{height}x{width}: {count:,}</title></circle>"
        )
    ticks = {(power - low) / span: f"{2**power:,}" for power in range(max(low, 0), low + span + 1, ceil(span / 7))}
    return _chart(marks, ticks, ticks, "width", "height")


def _x(share: float) -> float:
    return _LEFT + share * (_RIGHT - _LEFT)


def _y(share: float) -> float:
    return _BOTTOM - share * (_BOTTOM - _TOP)


def _chart(marks: Sequence[str], across: Mapping[float, str], up: Mapping[float, str], x_name: str, y_name: str) -> str:
    axes = [f'<text x="{_x(share):.1f}" y="{_BOTTOM + 16}">{text}</text>' for share, text in across.items()]
    axes += [
        f'<path d="M{_LEFT} {_y(share):.1f}H{_RIGHT}"/>'
        f'<text class="up" x="{_LEFT - 6}" y="{_y(share) + 4:.1f}">{text}</text>'
        for share, text in up.items()
    ]
    return (
        f'<svg viewBox="0 0 464 254" role="img" aria-label="{y_name} by {x_name}">{"".join([*axes, *marks])}'
        f'<text x="{_x(0.5)}" y="{_BOTTOM + 34}">{x_name}</text>'
        f'<text transform="translate(10 {_y(0.5)}) rotate(-90)">{y_name}</text></svg>'
    )
