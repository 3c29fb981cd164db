"""Each command's result is described here for a person.

Rich loads on use, so that a pack with nothing to do is quick.
"""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import singledispatch
from itertools import product
from typing import Any

from rich.filesize import decimal

from shrinkpack.errors import Skip, counted, some
from shrinkpack.fields import box_fields
from shrinkpack.labels.cells import escape
from shrinkpack.options.recipe import as_flags
from shrinkpack.results import (
    ExportResult,
    InfoResult,
    LsResult,
    PackResult,
    PinResult,
    PrecomputeResult,
    PreviewResult,
    Result,
    ShrinkResult,
    VerifyResult,
)
from shrinkpack.scanning.result import ScanResult
from shrinkpack.sources.file_lists import as_line
from shrinkpack.text import printable

_MOST_LISTED = 20


@singledispatch
def summarise(result: Result) -> Iterable[Any]:
    """Describe a result in lines of text, lists of cells and objects that Rich can print."""
    raise TypeError(f"{type(result).__name__} has no summary.")


@summarise.register
def _of_scan(result: ScanResult) -> Iterable[Any]:
    from shrinkpack.scanning.summary import for_terminal

    return for_terminal(result)


@summarise.register
def _of_pack(result: PackResult) -> Iterator[str]:
    holds = f"{counted(result.samples, 'sample')} ({_counts(result.splits)})"
    holds += f", {counted(len(result.classes), 'class')}" if result.classes else ""
    work = f"decode {result.decoded:,}, reuse {result.reused:,}, write {counted(result.shards_written, 'shard')}"
    if not result.changed:
        yield f"{result.out} is up to date: generation {result.generation}, {holds}."
    elif result.dry_run:
        yield f"{result.out} would become generation {result.generation}: {holds}, about {decimal(result.bytes)}."
        yield f"Would {work}."
    else:
        yield f"Packed {result.out}: generation {result.generation}, {holds}, {decimal(result.bytes)}."
        yield f"Decoded {result.decoded:,}, reused {result.reused:,}, wrote {counted(result.shards_written, 'shard')}."
    if result.dry_run or result.generation > 1:
        yield from (f"Why: {printable(reason)}" for reason in result.reasons)
    yield f"Recipe: {_recipe(result.recipe, result.out)}"
    yield from _left_out(result.ignored, result.skipped)


@summarise.register
def _of_precompute(result: PrecomputeResult) -> Iterator[str]:
    holds = f"generation {result.generation}, {counted(result.samples, 'sample')} ({_counts(result.splits)})"
    if not result.changed:
        yield f"{result.out} is up to date: {holds}."
        return
    yield f"Wrote {result.out}: {holds}, {decimal(result.bytes)}."
    yield f"Computed {counted(result.computed, 'output')}, and reused {counted(result.reused, 'sample')}."
    if result.generation > 1:
        yield from (f"Why: {printable(reason)}" for reason in result.reasons)


@summarise.register
def _of_shrink(result: ShrinkResult) -> Iterator[str]:
    if result.changed:
        yield f"Shrunk into {result.out}: {counted(result.samples, 'image')}, {decimal(result.bytes)}."
        yield f"Decoded {result.decoded:,}, reused {result.reused:,}, removed {result.removed:,}."
    else:
        yield f"{result.out} is up to date: {counted(result.samples, 'image')}."
    yield from _left_out(result.ignored, result.skipped)


@summarise.register
def _of_verify(result: VerifyResult) -> Iterator[str]:
    for check in result.device_checks:
        outcome = "differ" if check.get("fault") else "match"
        if "skipped" in check:
            outcome = f"not tried. {check['skipped']}"
        speed = f", {check['samples_per_second']:,} samples a second" if "samples_per_second" in check else ""
        case = f"placement {check['placement']}, batches {check['batches']}"
        case += f", back end {check['backend']}" if "backend" in check else ""
        yield f"{result.device}, {case}: {outcome}{speed}"
    if first := next((check for check in result.device_checks if "backend" in check), None):
        yield f"A Loader there takes the {first['backend']} back end, because {first['backend_reason']}."
    yield from (problem.message for problem in result.problems)
    if not result.ok:
        yield f"{result.pack} has {counted(len(result.problems), 'problem')}."
        return
    holds = f"{counted(result.samples, 'sample')} in {counted(result.files, 'file')}"
    yield f"{result.pack} is sound: generation {result.generation}, {holds}."
    if result.stale is not None:
        matching = f", and {result.compared:,} samples decoded again match" if result.compared else ""
        yield f"It is up to date with its source{matching}."
    yield from _left_out(result.ignored, result.skipped)


@summarise.register
def _of_info(result: InfoResult) -> Iterator[Any]:
    yield f"{result.pack}: generation {result.generation}, {counted(result.samples, 'sample')}, {decimal(result.bytes)}"
    yield f"Format version {result.format_version}, written by shrinkpack {result.tool_version}"
    if result.source:
        yield printable(f"Source: {some(result.source)}")
    if result.precomputed:
        given = [f"{name}={value!r}" for name, value in result.precomputed.items() if value not in (None, "none", [])]
        yield printable(f"Precomputed with: {', '.join(given)}")
    else:
        yield f"Recipe: {_recipe(result.recipe, result.pack)}"
        yield f"Mean: {some((f'{value:.4f}' for value in result.mean), 8)}"
        yield f"Std:  {some((f'{value:.4f}' for value in result.std), 8)}"
    if result.columns:
        yield f"Columns: {', '.join(f'{name} ({kind})' for name, kind in result.columns.items())}"
    rows = [
        (name, split["count"], split["shards"], split["copies"], ", ".join(map(_field, split["fields"].items())))
        for name, split in result.splits.items()
    ]
    yield _table(("Split", "Samples", "Shards", "Copies", "Fields"), rows)
    if result.boxes and result.boxes["keypoints"]:
        yield printable(f"Keypoints: {some(result.boxes['keypoints'], _MOST_LISTED)}")
    if result.classes:
        counts = [split["classes"] for split in result.splits.values()]
        classes = [
            (i, name, *(c.get(name, "") for c in counts)) for i, name in enumerate(result.classes[:_MOST_LISTED])
        ]
        headings = [f"{name} boxes" if result.boxes else name for name in result.splits]
        yield _table(("Index", "Class", *headings), classes)
        yield from _more(len(result.classes))
    yield from _mask_ids(result)
    generations = [
        (
            entry["generation"],
            entry["created"],
            entry["samples"],
            "" if entry["seed"] is None else str(entry["seed"]),
            ", ".join(mark for mark in ("current", "pinned") if entry[mark]),
        )
        for entry in result.generations
    ]
    yield _table(("Generation", "Created", "Samples", "Seed", ""), generations)
    yield from _left_out({}, result.skipped)


def _mask_ids(result: InfoResult) -> Iterator[Any]:
    splits = {name: split for name, split in result.splits.items() if "mask_ids" in split}
    ids = sorted({id for split in splits.values() for id in split["mask_ids"]}, key=int)
    if not ids:
        return
    totals = {name: sum(each["pixels"] for each in split["mask_ids"].values()) for name, split in splits.items()}
    shown = ids if len(ids) <= _MOST_LISTED else [*ids[:_MOST_LISTED], ids[-1]]  # The last is often the ignored id.
    rows: list[list[Any]] = [[int(id)] for id in shown]
    for row, (name, split) in product(rows, splits.items()):
        counts = split["mask_ids"].get(str(row[0]), {"pixels": 0, "masks": 0})
        row += [counts["masks"], f"{counts['pixels'] / totals[name]:.2%}"]
    yield _table(("Mask id", *(f"{name} {unit}" for name in splits for unit in ("masks", "pixels"))), rows)
    yield from _more(len(ids) - 1)
    for name, split in splits.items():
        if split["masks_counted"] < split["count"]:
            yield f"The ids of {name} were counted in {split['masks_counted']:,} of its masks."


@summarise.register
def _of_preview(result: PreviewResult) -> Iterator[str]:
    yield f"Wrote {result.file}: {counted(result.samples, 'sample')} of {result.split}."


@summarise.register
def _of_ls(result: LsResult) -> Iterator[list[str]]:
    for sample in result.samples:
        facts = map(escape, (sample["split"], sample["label"], sample["group"]))
        columns = (
            _list_cell(value) if isinstance(value, list) else escape(value) for value in sample["columns"].values()
        )
        yield [as_line(sample["id"]), *facts, *columns]


def _list_cell(items: list[Any]) -> str:
    text = json.dumps(items, ensure_ascii=False)
    return text if printable(text) == text else json.dumps(items)


@summarise.register
def _of_export(result: ExportResult) -> Iterator[str]:
    labels = f"boxes in {result.boxes}" if result.boxes else "labels in metadata.jsonl"
    yield f"Exported {counted(result.samples, 'sample')} to {result.out}, with their {labels}."
    yield f"To pack them again: {shlex.join(['shrinkpack', 'pack', result.out, 'NEW'])}"


@summarise.register
def _of_pin(result: PinResult) -> Iterator[str]:
    yield f"Generation {result.generation} of {result.pack} is {'' if result.pinned else 'not '}pinned."


def _left_out(ignored: Mapping[str, int], skipped: Sequence[Skip]) -> Iterator[str]:
    if ignored:
        yield f"Ignored: {_counts(ignored)}."
    if skipped:
        yield f"Skipped {len(skipped):,}:"
        yield from (printable(f"  {path}: {reason}.") for path, reason in skipped[:_MOST_LISTED])
        yield from _more(len(skipped))


def _more(count: int) -> Iterator[str]:
    if count > _MOST_LISTED:
        yield f"  ... and {count - _MOST_LISTED:,} more, which --json lists."


def _recipe(recipe: Mapping[str, Any], pack: str) -> str:
    return as_flags(recipe, pack) or "the defaults"


def _table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> Any:
    from rich.padding import Padding
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading, cell in zip(headings, rows[0], strict=True):
        table.add_column(
            Text(printable(heading)), justify="right" if isinstance(cell, int) else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else printable(str(cell))) for cell in row))
    return Padding(table, (1, 0, 0, 0), expand=False)


def _field(entry: tuple[str, Mapping[str, Any]]) -> str:
    name, field = entry
    if name in box_fields(1):
        return name
    sides = field["shape"]
    if sides[-2:] == [0, 0]:  # Each encoded image has a size of its own.
        sides = [*sides[:-2], "H", "W"]
    shape = "x".join(str(side or "N") for side in sides)  # Features may differ along any axis.
    return " ".join(filter(None, (name, field["dtype"], shape, field.get("encoding"))))


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())
