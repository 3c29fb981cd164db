"""The scan as one self-contained HTML page. Every name goes through `_text`, so it can never be markup."""

import base64
import hashlib
import html
from collections.abc import Iterator, Sequence
from pathlib import Path

from shrinkpack.errors import Problem, counted
from shrinkpack.pipeline.audit.gallery import PATHS_SHOWN, PROBLEMS_SHOWN
from shrinkpack.pipeline.audit.output import write_output
from shrinkpack.pipeline.audit.result import KINDS, Gallery, ScanResult, group_by_kind
from shrinkpack.report.charts import brightness_chart, size_chart
from shrinkpack.report.page_assets import SCRIPT, STYLE
from shrinkpack.report.safe import printable
from shrinkpack.report.scan_facts import extent, facts, verdict

_CLASSES_SHOWN = 5_000
_MANY_CLASSES = 20  # above this, a search box appears
_IN_JSON = "scan --json lists them all."


def write_page(result: ScanResult, path: Path) -> None:
    """Write the page. It has pictures if the scan was run with `html` set."""
    write_output(path, "\n".join(_page(result)).encode())


def _text(text: str) -> str:
    return html.escape(printable(text))


def _page(result: ScanResult) -> Iterator[str]:
    sections = {
        "Problems": list(_problems(result)),
        "Counts": list(_counts(result)),
        "Charts": list(_charts(result)),
        "Samples": list(_samples(result)),
    }
    sections = {title: parts for title, parts in sections.items() if parts}
    script = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{script}'"
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
    yield f"<title>Scan of {_text(result.source)}</title><style>{STYLE}</style>"
    yield '<nav><a href="#">Overview</a>' + "".join(f'<a href="#{title}">{title}</a>' for title in sections) + "</nav>"
    yield f"<h1>Scan of {_text(result.source)}</h1><dl>"
    yield from (f"<dt>{name}</dt><dd>{_text(value)}</dd>" for name, value in facts(result))
    yield f"</dl><pre>{_text(result.command)}</pre>"
    for title, parts in sections.items():
        yield f'<h2 id="{title}">{title}</h2>'
        yield from parts
    yield f"<script>{SCRIPT}</script></html>"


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
        yield from (f"<article>{_text(warning.message)}</article>" for warning in result.warnings[:PROBLEMS_SHOWN])
        yield "</details>"


def _problem(problem: Problem, gallery: Gallery) -> Iterator[str]:
    shown = problem.paths[:PATHS_SHOWN]
    yield f'<article><p>{_text(problem.message)}</p><div class="strip">'
    yield from (_figure(id, gallery, paired=False) for id in shown if id in gallery.pictures)
    yield "</div>"
    items = [
        f"<li>{_text(id)}</li>"
        for id in shown
        if id not in gallery.pictures and not problem.message.startswith(f"{id}:")
    ]
    if len(problem.paths) > len(shown):
        items.append(f'<li class="soft">and {len(problem.paths) - len(shown):,} more. {_IN_JSON}</li>')
    yield f"<ul>{''.join(items)}</ul></article>" if items else "</article>"


def _figure(id: str, gallery: Gallery, *, paired: bool) -> str:
    picture, entry = gallery.pictures[id], gallery.entries[id]
    path = _text(id).replace("/", "/<wbr>")
    label = [] if paired or entry.label is None else [entry.label]
    caption = ", ".join([f"{entry.header.height}x{entry.header.width}", entry.split, *label])
    images = _image(picture.before, "as it is") + (_image(picture.after, "shrunk") if paired and picture.after else "")
    return (
        f'<figure class="{"pair" if paired else "one"}"><div>{images}</div>'
        f"<figcaption><bdi>{path}</bdi><br>{_text(caption)}</figcaption></figure>"
    )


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
    heads = "".join(f"<th>{_text(split)}</th>" for split in result.splits)
    yield f'<div class="scroll"><table><thead><tr><th>Class</th>{heads}<th>All</th><th></th></tr></thead><tbody>'
    for name, total in list(result.classes.items())[:_CLASSES_SHOWN]:
        cells = _cells([*(result.class_splits[name].get(split, 0) for split in result.splits), total])
        yield f'<tr><td>{_text(name)}</td>{cells}<td><i style="width:{total / most:.1%}"></i></td></tr>'
    totals = _cells([*result.splits.values(), result.samples])
    yield f"</tbody><tfoot><tr><th>All samples</th>{totals}<td></td></tr></tfoot></table></div>"
    if len(result.classes) > _CLASSES_SHOWN:
        yield f'<p class="soft">And {len(result.classes) - _CLASSES_SHOWN:,} more classes. {_IN_JSON}</p>'


def _cells(counts: Sequence[int]) -> str:
    return "".join(f"<td>{count:,}</td>" if count else '<td class="none">0</td>' for count in counts)


def _charts(result: ScanResult) -> Iterator[str]:
    if not result.sizes:
        return
    yield f'<div class="charts"><div><h3>Sizes</h3>{size_chart(result.sizes)}</div>'
    if measured := sum(result.brightness):
        scope = "" if result.deep else f" of the {counted(measured, 'image')} on this page"
        yield f"<div><h3>Brightness{scope}</h3>{brightness_chart(result.brightness)}</div>"
    yield "</div>"


def _samples(result: ScanResult) -> Iterator[str]:
    gallery = result.gallery
    if not gallery.examples:
        return
    some_only = len(gallery.examples) < sum(map(bool, result.classes.values()))
    scope = f" {len(gallery.examples):,} of the classes are shown." if some_only else ""
    yield f'<p class="soft">Each image as it is, and beside it as the command above would shrink it.{scope}</p>'
    yield from _search(result, ".cards article")
    yield '<div class="cards">'
    for name, ids in gallery.examples.items():
        figures = "".join(_figure(id, gallery, paired=True) for id in ids)
        yield f'<article><h3>{_text(name)}</h3><div class="strip">{figures}</div></article>'
    yield "</div>"
