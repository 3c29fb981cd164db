"""`scan --html` writes one self-contained page. Every name goes through `_escaped`, so it can never be markup."""

import base64
import hashlib
import html
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import ceil, floor, log2, sqrt
from pathlib import Path

from shrinkpack.errors import Problem, counted
from shrinkpack.imaging.spec import Header
from shrinkpack.scanning.gallery import PATHS_SHOWN, PROBLEMS_SHOWN
from shrinkpack.scanning.outputs import write_output
from shrinkpack.scanning.result import KINDS, Gallery, Outline, ScanResult, group_by_kind
from shrinkpack.scanning.summary import encoding_advice, extent, facts, verdict
from shrinkpack.text import printable

_CLASSES_SHOWN = 5_000
_MANY_CLASSES = 20  # Above this, a search box appears.
_IN_JSON = "scan --json lists them all."

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 440, 14, 214
_CELLS = 48  # Sizes are merged on a grid this fine, so that a chart stays small for any number of files.


def without_paths(result: ScanResult, names: Mapping[str, str]) -> ScanResult:
    """Return the result with these names in place of the sources' paths, and no home folder in any other path."""
    folders = {os.path.dirname(os.path.abspath(path)) for path in names} | {os.getcwd(), os.path.expanduser("~")}
    shorter = {**{f"{folder}/": "" for folder in folders if folder.count("/") > 1}, **names}
    pattern = re.compile("|".join(map(re.escape, sorted(shorter, key=len, reverse=True))))

    def short(text: str) -> str:
        return pattern.sub(lambda match: shorter[match[0]], text)

    return replace(
        result,
        source=short(result.source),
        command=short(result.command),
        encoded_command=result.encoded_command and short(result.encoded_command),
        problems=[problem._replace(message=short(problem.message)) for problem in result.problems],
        warnings=[problem._replace(message=short(problem.message)) for problem in result.warnings],
    )


def write_page(result: ScanResult, path: Path) -> None:
    """Write the page. It has pictures if the scan was run with `html` set."""
    write_output(path, "\n".join(_page(result)).encode())


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _page(result: ScanResult) -> Iterator[str]:
    sections = {
        "Problems": list(_problems(result)),
        "Counts": list(_counts(result)),
        "Charts": list(_charts(result)),
        "Samples": list(_samples(result)),
    }
    sections = {title: parts for title, parts in sections.items() if parts}
    script = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{script}'"
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
    yield f"<title>Scan of {_escaped(result.source)}</title><style>{_STYLE}</style>"
    yield '<nav><a href="#">Overview</a>' + "".join(f'<a href="#{title}">{title}</a>' for title in sections) + "</nav>"
    yield f"<h1>Scan of {_escaped(result.source)}</h1><dl>"
    yield from (f"<dt>{name}</dt><dd>{_escaped(value)}</dd>" for name, value in facts(result))
    yield f"</dl><pre>{_escaped(result.command)}</pre>"
    if result.encoded_command:
        yield f"<p>{_escaped(encoding_advice(result))}</p><pre>{_escaped(result.encoded_command)}</pre>"
    for title, parts in sections.items():
        yield f'<h2 id="{title}">{title}</h2>'
        yield from parts
    yield f"<script>{_SCRIPT}</script></html>"


def _problems(result: ScanResult) -> Iterator[str]:
    yield f'<p class="soft">{verdict(result)}</p>'
    for kind, problems in group_by_kind(result.problems).items():
        yield f"<details{' open' if len(problems) <= 5 else ''}>"
        yield f"<summary>{KINDS[kind]}<span>{extent(problems)}</span></summary>"
        yield '<div class="findings">'
        for problem in problems[:PROBLEMS_SHOWN]:
            yield from _problem(problem, result.gallery)
        yield "</div>"
        if len(problems) > PROBLEMS_SHOWN:
            yield f'<p class="soft">And {len(problems) - PROBLEMS_SHOWN:,} more. {_IN_JSON}</p>'
        yield "</details>"
    if result.warnings:
        yield f"<details open><summary>Warnings<span>{len(result.warnings):,}</span></summary>"
        yield from (f"<article>{_escaped(warning.message)}</article>" for warning in result.warnings[:PROBLEMS_SHOWN])
        yield "</details>"


def _problem(problem: Problem, gallery: Gallery) -> Iterator[str]:
    shown = problem.paths[:PATHS_SHOWN]
    yield f'<article><p>{_escaped(problem.message)}</p><div class="strip">'
    yield from (_figure(id, gallery) for id in shown if id in gallery.pictures)
    yield "</div>"
    is_named = problem.kind == "unreadable"  # Its message begins with its one path.
    items = [] if is_named else [f"<li>{_escaped(id)}</li>" for id in shown if id not in gallery.pictures]
    if len(problem.paths) > len(shown):
        items.append(f'<li class="soft">and {len(problem.paths) - len(shown):,} more. {_IN_JSON}</li>')
    yield f"<ul>{''.join(items)}</ul></article>" if items else "</article>"


def _figure(id: str, gallery: Gallery, *, stands_for: str | None = None) -> str:
    """Return a sample's picture and caption. One that `stands_for` a class is also shown shrunk, or with its boxes."""
    picture, entry = gallery.pictures[id], gallery.entries[id]
    facts = [f"{entry.header.height}x{entry.header.width}", entry.split]
    style, images = "one", _image(picture.before, "as it is")
    if id in gallery.outlines:
        style, images = "boxed", images + _overlay(entry.header, gallery.outlines[id], stands_for)
    elif stands_for is not None and picture.after:
        style, images = "pair", images + _image(picture.after, "shrunk")
    elif entry.label is not None:
        facts.append(entry.label)
    path = _escaped(id).replace("/", "/<wbr>")
    caption = f"<figcaption><bdi>{path}</bdi><br>{_escaped(', '.join(facts))}</figcaption>"
    return f'<figure class="{style}"><div>{images}</div>{caption}</figure>'


def _overlay(header: Header, outlines: Sequence[Outline], stressed: str | None) -> str:
    """Return the boxes as a drawing to lay over the picture. Those of other classes than the `stressed` are faint."""
    marks = []
    for name, label, (left, top, right, bottom), keypoints, is_ignored in outlines:
        styles = [style for style, is_on in (("faint", stressed not in (None, name)), ("ignored", is_ignored)) if is_on]
        points = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in keypoints)
        marks.append(
            f'<g class="{" ".join(styles)}" stroke="hsl({label * 137.5 % 360:.0f} 100% 55%)">'
            f"<title>{_escaped(name)}, {bottom - top:.0f}x{right - left:.0f}</title>"
            f'<rect x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" height="{bottom - top:.1f}"/>'
            f'<path d="{points}"/></g>'
        )
    return f'<svg viewBox="0 0 {header.width} {header.height}">{"".join(marks)}</svg>'


def _image(data: bytes, description: str) -> str:
    # Small images come as PNG and are shown pixel for pixel. Reduced ones come as JPEG.
    format, style = ("png", "sharp") if data.startswith(b"\x89PNG") else ("jpeg", "smooth")
    source = f"data:image/{format};base64,{base64.b64encode(data).decode()}"
    return f'<img class="{style}" loading="lazy" alt="{description}" src="{source}">'


def _search(result: ScanResult, selector: str) -> Iterator[str]:
    if len(result.classes) > _MANY_CLASSES:
        yield f'<input hidden placeholder="Find a class" aria-label="Find a class" data-filters="{selector}">'


def _counts(result: ScanResult) -> Iterator[str]:
    if not result.classes:
        return
    most = max(*result.classes.values(), 1)
    yield from _search(result, "tbody tr")
    heads = "".join(f"<th>{_escaped(split)}</th>" for split in result.splits)
    yield f'<div class="scroll"><table><thead><tr><th>Class</th>{heads}<th>All</th><th></th></tr></thead><tbody>'
    for name, total in list(result.classes.items())[:_CLASSES_SHOWN]:
        cells = _cells([*(result.class_splits[name].get(split, 0) for split in result.splits), total])
        yield f'<tr><td>{_escaped(name)}</td>{cells}<td><i style="width:{total / most:.1%}"></i></td></tr>'
    totals = _cells([*result.splits.values(), result.samples])
    yield f"</tbody><tfoot><tr><th>All samples</th>{totals}<td></td></tr></tfoot></table></div>"
    if len(result.classes) > _CLASSES_SHOWN:
        yield f'<p class="soft">And {len(result.classes) - _CLASSES_SHOWN:,} more classes. {_IN_JSON}</p>'


def _cells(counts: Sequence[int]) -> str:
    return "".join(f"<td>{count:,}</td>" if count else '<td class="none">0</td>' for count in counts)


def _charts(result: ScanResult) -> Iterator[str]:
    if not result.sizes:
        return
    yield f'<div class="charts"><div><h3>Sizes</h3>{_size_chart(result.sizes)}</div>'
    if result.gallery.box_sizes:
        yield f"<div><h3>Sizes of boxes</h3>{_size_chart(result.gallery.box_sizes)}</div>"
    if measured := sum(result.brightness):
        scope = "" if result.deep else f" of the {counted(measured, 'image')} on this page"
        yield f"<div><h3>Brightness{scope}</h3>{_brightness_chart(result.brightness)}</div>"
    yield "</div>"


def _samples(result: ScanResult) -> Iterator[str]:
    gallery = result.gallery
    if not gallery.examples:
        return
    some_only = len(gallery.examples) < sum(map(bool, result.classes.values()))
    scope = f" {len(gallery.examples):,} of the classes are shown." if some_only else ""
    legend = "Each image is shown as it is, and beside that as the command above would shrink it."
    if gallery.outlines:
        legend = "Boxes of other classes are faint, and ignored ones are dashed. Point at a box for its class and size."
    yield f'<p class="soft">{legend}{scope}</p>'
    yield from _search(result, ".cards article")
    yield '<div class="cards">'
    for name, ids in gallery.examples.items():
        figures = "".join(_figure(id, gallery, stands_for=name) for id in ids)
        yield f'<article><h3>{_escaped(name)}</h3><div class="strip">{figures}</div></article>'
    yield "</div>"


def _brightness_chart(counts: Sequence[int]) -> str:
    """Draw a histogram over the levels from 0 to 255."""
    most = max(*counts, 1)
    step = (_RIGHT - _LEFT) / len(counts)
    levels = 256 // len(counts)
    marks = []
    for at, count in enumerate(counts):
        if count:
            height = max(1.5, (_BOTTOM - _TOP) * count / most)  # A lone outlier must stay visible.
            marks.append(
                f'<rect x="{_LEFT + at * step:.1f}" y="{_BOTTOM - height:.1f}" width="{step - 1:.1f}" '
                f'height="{height:.1f}"><title>{at * levels} to {(at + 1) * levels - 1}: {count:,}</title></rect>'
            )
    across = {level / 256: str(level) for level in (0, 64, 128, 192, 255)}
    up = {count / most: f"{count:,}" for count in (0, most // 2, most)}
    return _chart(marks, across, up, "mean brightness", "images")


def _size_chart(sizes: Mapping[tuple[int, int], int]) -> str:
    """Draw height against width on log scales. A dot's area grows with its count."""
    low = floor(log2(min(min(size) for size in sizes)) - 0.2)
    span = ceil(log2(max(max(size) for size in sizes)) + 0.2) - low
    cells: Counter[tuple[int, ...]] = Counter()
    members: dict[tuple[int, ...], list[tuple[int, int]]] = {}
    for size, count in sizes.items():
        cell = tuple(round((log2(side) - low) / span * _CELLS) for side in size)
        cells[cell] += count
        members.setdefault(cell, []).append(size)
    most = max(cells.values())
    marks = []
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
    """Put axes round the marks. `across` and `up` give the text of each tick by its share of the axis."""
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


_STYLE = """
:root { color-scheme: light dark; --ink: #1d2329; --soft: #5d6873; --paper: #fff; --well: #f3f5f7; --line: #dce1e6;
  --accent: #2469b3; --bad: #b3372b; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ec; --soft: #9ba6b1; --paper: #15191d; --well: #20262c;
  --line: #343d46; --accent: #6cb0f5; --bad: #ff9184; } }
* { box-sizing: border-box; }
[hidden] { display: none !important; }
body { margin: 0 auto; max-width: 1180px; padding: 0 20px 60px; font: 15px/1.45 system-ui, sans-serif;
  color: var(--ink); background: var(--paper); overflow-wrap: anywhere; }
nav { position: sticky; top: 0; z-index: 2; display: flex; flex-wrap: wrap; gap: 4px 20px; padding: 10px 0;
  background: var(--paper); border-bottom: 1px solid var(--line); }
a { color: var(--accent); text-decoration: none; }
h1 { font-size: 24px; } h2 { font-size: 19px; margin: 36px 0 10px; scroll-margin-top: 56px; }
h3 { font-size: 15px; margin: 0 0 6px; }
.soft, dt, figcaption { color: var(--soft); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 3px 20px; } dd { margin: 0; }
pre { padding: 10px 14px; border-radius: 6px; background: var(--well); white-space: pre-wrap; user-select: all; }
input { width: 100%; max-width: 340px; margin-bottom: 10px; padding: 6px 10px; font: inherit; }
details { border-top: 1px solid var(--line); } summary { padding: 9px 0; font-weight: 600; cursor: pointer; }
summary span { margin-left: 8px; font-weight: 400; color: var(--bad); }
article { margin-bottom: 8px; padding: 10px 12px; border-radius: 6px; background: var(--well);
  content-visibility: auto; contain-intrinsic-size: auto 170px; }
article p { margin: 0 0 6px; } article ul { margin: 6px 0 0; padding-left: 18px; font-size: 13px; }
.strip { display: flex; flex-wrap: wrap; gap: 10px 14px; }
figure { margin: 0; width: 132px; font-size: 12px; } figure.pair { width: 196px; }
figure div { display: flex; gap: 4px; }
img { width: 128px; height: 128px; object-fit: contain; background: var(--line); image-rendering: pixelated; }
.pair img { width: 96px; height: 96px; } img.smooth { image-rendering: auto; }
.findings article { flex: 1 1 340px; } .findings article:has(figure:nth-child(3)) { flex-basis: 100%; }
.cards, .findings { display: flex; flex-wrap: wrap; gap: 0 8px; }
.cards article { max-width: 100%; contain-intrinsic-size: auto 220px auto 190px; }
.cards h3 { width: 0; min-width: 100%; }
.scroll { max-height: 70vh; overflow: auto; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 10px; border-bottom: 1px solid var(--line); text-align: right; white-space: nowrap; }
th:first-child, td:first-child { min-width: 120px; text-align: left; white-space: normal; }
thead th { position: sticky; top: 0; background: var(--paper); } td.none { color: var(--bad); }
td:last-child { width: 35%; } td i { display: block; height: 10px; min-width: 1px; background: var(--accent); }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(340px, 100%), 1fr)); gap: 24px; }
.charts svg { width: 100%; max-width: 560px; } .charts path { stroke: var(--line); }
svg text { font-size: 11px; fill: var(--soft); text-anchor: middle; } svg .up { text-anchor: end; }
.charts rect, .charts circle { fill: var(--accent); } .charts circle { fill-opacity: .55; }
figure.boxed { width: 210px; } .boxed div { position: relative; } .boxed img { width: 210px; height: 210px; }
.boxed svg { position: absolute; width: 210px; height: 210px; fill: transparent; stroke-width: 2; }
.boxed svg * { vector-effect: non-scaling-stroke; } .boxed path { stroke-width: 5; stroke-linecap: round; }
.faint { opacity: .55; stroke-width: 1; } .ignored rect { stroke-dasharray: 4; }
"""

_SCRIPT = """
for (const box of document.querySelectorAll("input[data-filters]")) {
  box.hidden = false;
  box.addEventListener("input", () => {
    const wanted = box.value.toLowerCase();
    for (const item of document.querySelectorAll(box.dataset.filters))
      item.hidden = !item.firstElementChild.textContent.toLowerCase().includes(wanted);
  });
}
"""
