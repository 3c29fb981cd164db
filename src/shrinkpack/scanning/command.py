"""The scan command: what a source holds, what is wrong with it, and what packing it would take."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shrinkpack.errors import Curable, DataError, Problem, UsageError
from shrinkpack.fields import Kind
from shrinkpack.imaging.spec import Encoding, PixelSpec
from shrinkpack.inventory import Inventory, split_order
from shrinkpack.options import Options
from shrinkpack.packing.settings import with_encoding_defaults
from shrinkpack.packing.spec import pixel_spec
from shrinkpack.results import Progress
from shrinkpack.safeguards.doubts import open_doubts
from shrinkpack.scanning.census import (
    Census,
    gray_files,
    take_census,
    with_boxes_checked,
    with_copies_together,
)
from shrinkpack.scanning.checks import (
    colour_problems,
    exposure_problems,
    imbalance_problems,
    shape_problems,
    shortcut_problems,
)
from shrinkpack.scanning.duplicates import copy_problems, find_copies, surplus
from shrinkpack.scanning.encoding import encoded_bytes, for_photos, suggest_encoding
from shrinkpack.scanning.files import check_outputs, write_findings
from shrinkpack.scanning.forecast import forecast, pack_command
from shrinkpack.scanning.gallery import draw_gallery
from shrinkpack.scanning.page import without_paths, write_page
from shrinkpack.scanning.remedies import foresee, review_names, settle_masks
from shrinkpack.scanning.result import BRIGHTNESS_BINS, Entry, Gallery, ScanResult, describe_mode, group_by_kind
from shrinkpack.scanning.table import write_table
from shrinkpack.sources import build_inventory, open_source
from shrinkpack.sources.source import Source
from shrinkpack.sources.splits import review_shares
from shrinkpack.sources.tree.detection import find_detection
from shrinkpack.store.locations import redact
from shrinkpack.text import printable
from shrinkpack.workers import open_executor

_FOR_DETECTION: dict[str, Any] = {"size": (640, 640), "fit": "long", "encode": "jpeg", "filter": "lanczos"}


def scan(options: Options, progress: Progress) -> ScanResult:
    check_outputs(options)
    names = [redact(source) if isinstance(source, str) else type(source).__name__ for source in options.src]
    options, source, reading = _with_any_boxes(options)
    inventory = _with_table_written(options, source)
    options = with_encoding_defaults(options, {})
    spec = pixel_spec(options, inventory)
    has_images = inventory.kinds["image"] is Kind.IMAGE
    read = [*progress.warnings, *inventory.warnings, *review_shares(inventory, options), *review_names(inventory)]
    inventory.warnings = []
    with open_executor(options) as executor:
        read += settle_masks(inventory, options, executor)
        census = take_census(inventory, options, spec, executor, progress)
        census = with_boxes_checked(census, inventory, spec, options) if inventory.boxes else census
        census = with_copies_together(census, inventory, options)
        entries, measures = census.entries, census.measures
        copies = find_copies(entries, measures) if measures is not None else []
        gray = gray_files(census, inventory, options, spec, executor) if has_images else None
        found = [*_plain_problems(census, spec), *copy_problems(copies), *colour_problems(entries, gray or (), spec)]
        if measures is not None and has_images:
            found += exposure_problems(entries, measures)
        by_kind = group_by_kind(found)

        warnings, advice = foresee(inventory, census, read, options, executor)
        excluding = replace(options, exclude=advice.get("exclude", options.exclude))
        advice |= reading | _advice(by_kind, inventory, excluding)
        options = replace(options, **{name: advice[name] for name in ("src", "dtype", "background") if name in advice})
        if not {"size", "encode", "fit"} & options.given:
            advice |= (best := _FOR_DETECTION if inventory.boxes else for_photos(census, inventory, options))
            options = replace(options, **best)
        spec = pixel_spec(options, inventory)
        spec = spec._replace(channels=advice.get("channels", spec.channels))
        packed = forecast(census.shapes, inventory, options, spec) if entries else None
        if packed and packed.size:
            spec, advice["size"] = spec._replace(size=packed.size), packed.size
        source_bytes = sum(file.size for sample in inventory.samples for file in sample.files)
        packed_bytes, suggestion, encoded = packed.nbytes if packed else 0, {}, 0
        if packed and (encoding := Encoding.of(options.encode, options.quality)):
            packed_bytes += int(packed.encoded * encoded_bytes(census, inventory, options, spec, encoding, executor))
        elif packed_bytes > source_bytes and (suggestion := suggest_encoding(census, inventory, options, spec)):
            smaller = spec._replace(
                **{name: suggestion[name] for name in ("size", "fit", "filter") if name in suggestion}
            )
            each = encoded_bytes(census, inventory, options, smaller, Encoding(suggestion["encode"]), executor)
            encoded = int(len(entries) * each)
        gallery = Gallery()
        if options.html and has_images:
            gallery = draw_gallery(entries, by_kind, inventory, options, spec, executor, progress)

    if options.findings:
        held_out = {sample.id: sample.split for sample in inventory.samples if sample.split != "train"}
        warnings += write_findings(Path(options.findings), by_kind, surplus(copies), held_out)
    progress.warn(*warnings)
    doubts = open_doubts(progress, options)
    class_splits = _class_splits(entries, inventory)
    result = ScanResult(
        source=", ".join(names),
        layout=inventory.layout,
        deep=options.deep,
        ok=not (options.strict and (found or doubts)),
        samples=len(entries),
        classes={name: sum(counts.values()) for name, counts in class_splits.items()},
        splits=dict(sorted(Counter(entry.split for entry in entries).items(), key=lambda item: split_order(item[0]))),
        source_bytes=source_bytes,
        packed_bytes=packed_bytes,
        packed_shape=packed.shape if packed else None,
        command=pack_command(options, **advice),
        problems=[problem for problems in by_kind.values() for problem in problems],
        warnings=progress.warnings,
        doubts=doubts,
        unreadable=census.unreadable,
        ignored=dict(+inventory.ignored),
        class_splits=class_splits,
        sizes=dict(Counter((entry.header.height, entry.header.width) for entry in entries).most_common()),
        modes=dict(Counter(describe_mode(entry.header) for entry in entries).most_common()),
        formats=dict(Counter(entry.header.format for entry in entries).most_common()),
        gray_in_colour=None if gray is None else len(gray),
        brightness=_brightness(measures if has_images else None, gallery),
        gallery=gallery,
        encoded_command=pack_command(options, **advice | suggestion) if 0 < encoded < packed_bytes else None,
        encoded_bytes=encoded if 0 < encoded < packed_bytes else None,
    )
    if options.html:
        # The page is passed on, and where the data lies is no business of its readers.
        unplaced = {name: os.path.basename(name.rstrip("/")) for name in names}
        write_page(without_paths(result, unplaced), Path(options.html))
    return result


def _with_table_written(options: Options, source: Source) -> Inventory:
    """The table is written in spite of doubts, since it is the way out of them."""
    try:
        inventory = build_inventory(options, source)
    except (DataError, UsageError) as doubt:
        if options.table and any(source.tables()):
            write_table(Path(options.table), source.tables(), is_settled=False)
            doubt.args = (f"{doubt}\nWhat was understood is in {options.table}.",)
        raise
    if options.table:
        write_table(Path(options.table), source.tables(), is_settled=True)
    return inventory


def _with_any_boxes(options: Options) -> tuple[Options, Source, dict[str, Any]]:
    """A tree in the layout of a detection set is scanned as one. The last result is the options that this adds."""
    source = open_source(options)
    if not (source.side.tree and (found := find_detection(source.side.tree, options))):
        return options, source, {}
    options = found.applied_to(options)
    return options, open_source(options), found.options


def _plain_problems(census: Census, spec: PixelSpec) -> Iterator[Problem]:
    """Those that need no pixels."""
    for path, reason in census.unreadable:
        remedy = "" if isinstance(reason, Curable) else " Put it right, or pass --on-error skip."
        yield Problem("unreadable", (path,), printable(f"{path}: {reason}.{remedy}"))
    yield from shortcut_problems(census.entries)
    yield from imbalance_problems(census.entries)
    yield from shape_problems(census.entries, spec)


def _advice(by_kind: dict[str, list[Problem]], inventory: Inventory, options: Options) -> dict[str, Any]:
    """What to add to the given options, so that the suggested pack goes through."""
    advice: dict[str, Any] = {}
    if options.findings:
        advice["exclude"] = tuple(dict.fromkeys((*options.exclude, options.findings)))
    # A row with no file is no sample, so it cannot be excluded.
    if any(isinstance(skip.reason, Curable) for skip in inventory.skipped):
        pass  # skipping would lose samples that an option can save
    elif inventory.skipped or ("unreadable" in by_kind and not options.findings):
        advice["on_error"] = "skip"
    if "gray_in_colour" in by_kind:
        advice["channels"] = "1"
    return advice


def _class_splits(entries: Sequence[Entry], inventory: Inventory) -> dict[str, dict[str, int]]:
    """Of each class: its samples, or its boxes."""
    counts = Counter((name, entry.split) for entry in entries for name in entry.classes)
    if inventory.boxes:
        counts = Counter((name, sample.split) for sample in inventory.samples for name in sample.classes)
    table: dict[str, dict[str, int]] = {name: {} for name in inventory.classes if inventory.target != "numeric"}
    for (name, split), count in counts.items():
        table[name][split] = count
    return table


def _brightness(measures: np.ndarray | None, gallery: Gallery) -> list[int]:
    shown = [picture.brightness for picture in gallery.pictures.values() if picture.brightness is not None]
    means = shown if measures is None else measures["mean"][measures["absolute"]]
    return np.histogram(means, BRIGHTNESS_BINS, (0, 256))[0].tolist()
