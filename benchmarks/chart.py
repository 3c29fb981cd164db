"""Draw the headline ratios from the results of the other benchmarks, as an SVG for the README.

The axis is logarithmic, so each ratio is a dot on a line from 1x and not a bar. The chart has no background, and its
colours are readable on white and on black. A figure that has not been measured is left out.
"""

import json
import math
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from benchmarks import photos
from benchmarks.harness.options import REPOSITORY, absolute, parser_for
from benchmarks.harness.report import OURS, number
from benchmarks.large import PILLOW
from benchmarks.loading import DALI, FFCV, KORNIA, TENSORDATASET, TORCHVISION
from benchmarks.packing import FASTEST, IMAGEFOLDER
from benchmarks.story import PACK_EPOCH

# For each group: the table, the row and the label of its figures.
_HEADLINES = {
    "Packing 1000x1000 to 32x32": [
        ("packing-gray", IMAGEFOLDER.title, "gray PNG, against ImageFolder"),
        ("packing-gray", FASTEST, "gray PNG, against the fastest peer"),
        ("packing-jpeg", IMAGEFOLDER.title, "JPEG, against ImageFolder"),
        ("packing-jpeg", FASTEST, "JPEG, against the fastest peer"),
    ],
    "Loading 3x32x32": [
        ("loading-plain-3-cpu", TENSORDATASET.title, "against TensorDataset"),
        ("loading-plain-3-cpu", FFCV.title, "against FFCV"),
        ("loading-augmented-3-cpu", KORNIA.title, "augmented, against kornia"),
        ("loading-augmented-3-cpu", FFCV.title, "augmented, against FFCV"),
        ("loading-augmented-3-cpu", TORCHVISION.title, "augmented, against torchvision"),
    ],
    "Loading photos at 224x224": [
        ("photos-loading", photos.IMAGEFOLDER.title, "against ImageFolder"),
        ("photos-loading", FFCV.title, "against FFCV"),
        ("photos-loading", DALI.title, "against DALI on the CPU"),
    ],
    "Against decoding in every epoch": [
        ("large-crops", PILLOW, "256x256 crops from 1040x1920 PNG"),
        ("story-training", PACK_EPOCH, "an epoch of a small network"),
    ],
}
_WIDTH, _LEFT, _RIGHT, _TOP, _STEP = 760, 290, 700, 52, 24
_TEXT, _ACCENT = "#767f89", "#2f81f7"


class _Figure(NamedTuple):
    group: str
    label: str
    ratio: float
    hardware: str


def _figures(results: Path) -> Iterator[_Figure]:
    for group, headlines in _HEADLINES.items():
        for key, name, label in headlines:
            if (path := results / f"{key}.json").exists():
                table = json.loads(path.read_text())
                ratios = (row["ratio"] for row in table["rows"] if row["name"] == name and row["ratio"])
                yield from (_Figure(group, label, ratio, table["hardware"]) for ratio in ratios)


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def _svg(figures: Sequence[_Figure]) -> str:
    low, high = min(1, *(figure.ratio for figure in figures)), max(10, *(figure.ratio for figure in figures))

    def place(ratio: float) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * math.log(ratio / low) / math.log(high / low))

    marks, y = [], _TOP
    for group, members in groupby(figures, key=lambda figure: figure.group):
        marks.append(_text(8, y + 5, group, 'font-weight="700"'))
        for figure in members:
            y += _STEP
            x = place(figure.ratio)
            marks += [
                _text(20, y + 5, figure.label),
                f'<path d="M{place(1)} {y}H{x}" stroke="{_ACCENT}" stroke-width="3"/>',
                f'<circle cx="{x}" cy="{y}" r="5.5" fill="{_ACCENT}"/>',
                _text(max(x, place(1)) + 11, y + 5, f"{number(figure.ratio)}x", f'font-weight="700" fill="{_ACCENT}"'),
            ]
        y += _STEP + 6
    axis = []
    for tick in (tick for tick in (1, 3, 10, 30, 100, 300, 1000) if tick <= high):
        opacity = 1 if tick == 1 else 0.25
        axis.append(f'<path d="M{place(tick)} {_TOP}V{y - 12}" stroke="{_TEXT}" opacity="{opacity}"/>')
        axis.append(_text(place(tick), y + 4, f"{tick}x", 'text-anchor="middle" font-size="12"'))
    title = f"How many times faster {OURS} is"
    footer = f"Logarithmic scale. {'; '.join(dict.fromkeys(figure.hardware for figure in figures))}."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 36}" width="{_WIDTH}" role="img"',
            f'     font-family="system-ui, Helvetica, Arial, sans-serif" font-size="14" fill="{_TEXT}">',
            f"<title>{title}</title>",
            _text(8, 22, title, 'font-size="18" font-weight="700"'),
            *axis,
            *marks,
            _text(8, y + 28, footer, 'font-size="12"'),
            "</svg>\n",
        ]
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__)
    parser.add_argument(
        "--out", type=absolute, default=REPOSITORY / "docs" / "headline.svg", help="(docs/headline.svg)"
    )
    args = parser.parse_args(argv)
    figures = list(_figures(args.work / "results"))
    if not figures:
        parser.error(f"{args.work / 'results'} holds no headline figure. Run the benchmarks first.")
    args.out.write_text(_svg(figures), encoding="utf-8")
    print(args.out)


if __name__ == "__main__":
    main()
