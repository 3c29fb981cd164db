"""The `scan` command finds what a source holds, what is wrong with it, and what packing it would take."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shrinkpack.errors import DataError, Problem, UsageError, WithRemedy
from shrinkpack.fields import Kind
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import Inventory, split_order
from shrinkpack.options import Options
from shrinkpack.packing.settings import with_encoding_defaults
from shrinkpack.packing.spec import pixel_spec
from shrinkpack.results import Progress
from shrinkpack.safeguards.doubts import open_doubts
from shrinkpack.scanning import checks
from shrinkpack.scanning.advice import advise
from shrinkpack.scanning.census import Census, gray_files, take_census
from shrinkpack.scanning.duplicates import copy_problems, find_copies, surplus
from shrinkpack.scanning.exclude_list import write_exclude_list
from shrinkpack.scanning.gallery import draw_gallery
from shrinkpack.scanning.outputs import check_outputs
from shrinkpack.scanning.page import without_paths, write_page
from shrinkpack.scanning.remedies import foresee, review_names, settle_masks
from shrinkpack.scanning.result import (
    BOX_SIZES,
    BRIGHTNESS_BINS,
    Entry,
    Gallery,
    ScanResult,
    describe_mode,
    group_by_kind,
)
from shrinkpack.scanning.table import write_table
from shrinkpack.sources import build_inventory, open_source
from shrinkpack.sources.source import Source
from shrinkpack.sources.splits import review_shares
from shrinkpack.sources.tree.detection import find_detection
from shrinkpack.store.locations import redact
from shrinkpack.text import printable
from shrinkpack.workers import open_executor


def scan(options: Options, progress: Progress) -> ScanResult:
    """Audit SRC, and write the files that --table, --findings and --html name."""
    check_outputs(options)
    names = [redact(source) if isinstance(source, str) else type(source).__name__ for source in options.src]
    options, source, box_options = _open(options)
    inventory = _read_inventory(options, source)
    options = with_encoding_defaults(options, {})
    spec = pixel_spec(options, inventory)
    has_images = inventory.kinds["image"] is Kind.IMAGE
    read = [*progress.warnings, *inventory.warnings, *review_shares(inventory, options), *review_names(inventory)]
    inventory.warnings = []  # From here on, it collects what only looking at every file can show.

    with open_executor(options) as executor:
        # Look at the samples.
        read += settle_masks(inventory, options, executor)
        census = take_census(inventory, options, spec, executor, progress)
        entries, measures = census.entries, census.measures
        copies = find_copies(entries, measures) if measures is not None else []
        gray = gray_files(census, inventory, options, spec, executor) if has_images else None
        found = [*_header_problems(census, spec), *copy_problems(copies)]
        found += checks.colour_problems(entries, gray or (), spec)
        if measures is not None and has_images:
            found += checks.exposure_problems(entries, measures)
        by_kind = group_by_kind(found)

        # Work out how to pack them.
        warnings, remedies = foresee(inventory, census, read, options, executor)
        advice = advise(remedies | box_options, by_kind, census, inventory, options, executor)
        gallery = Gallery()
        if options.html and has_images:
            gallery = draw_gallery(census, by_kind, inventory, advice.options, advice.spec, executor, progress)

    if options.findings:
        held_out = {sample.id: sample.split for sample in inventory.samples if sample.split != "train"}
        warnings += write_exclude_list(Path(options.findings), by_kind, surplus(copies), held_out)
    progress.warn(*warnings)
    doubts = open_doubts(progress, options)
    class_splits = _class_splits(entries, inventory)
    splits = Counter(entry.split for entry in entries)
    result = ScanResult(
        source=", ".join(names),
        layout=inventory.layout,
        deep=options.deep,
        ok=not (options.strict and (found or doubts)),
        samples=len(entries),
        classes={name: sum(counts.values()) for name, counts in class_splits.items()},
        splits={name: splits[name] for name in sorted(splits, key=split_order)},
        source_bytes=sum(file.size for sample in inventory.samples for file in sample.files),
        packed_bytes=advice.packed_bytes,
        packed_shape=advice.packed_shape,
        command=advice.command,
        problems=[problem for problems in by_kind.values() for problem in problems],
        warnings=progress.warnings,
        doubts=doubts,
        unreadable=census.unreadable,
        ignored=dict(+inventory.ignored),
        class_splits=class_splits,
        sizes=dict(Counter((entry.header.height, entry.header.width) for entry in entries).most_common()),
        box_sizes=_box_sizes(census),
        modes=dict(Counter(describe_mode(entry.header) for entry in entries).most_common()),
        formats=dict(Counter(entry.header.format for entry in entries).most_common()),
        gray_in_colour=None if gray is None else len(gray),
        brightness=_brightness(measures if has_images else None, gallery),
        gallery=gallery,
        encoded_command=advice.encoded_command,
        encoded_bytes=advice.encoded_bytes,
    )
    if options.html:
        # The page is passed on, and where the data lies is no business of its readers.
        short_names = {name: os.path.basename(name.rstrip("/")) for name in names}
        write_page(without_paths(result, short_names), Path(options.html))
    return result


def _open(options: Options) -> tuple[Options, Source, dict[str, Any]]:
    """Open the source, with its boxes if it has the layout of a detection set. Also return the options for those."""
    source = open_source(options)
    if not (source.side.tree and (found := find_detection(source.side.tree, options))):
        return options, source, {}
    options = found.applied_to(options)
    return options, open_source(options), found.options


def _read_inventory(options: Options, source: Source) -> Inventory:
    """Build the inventory. The table of --table is written even if that fails, since it is the way out."""
    try:
        inventory = build_inventory(options, source)
    except (DataError, UsageError) as error:
        if options.table and any(source.tables()):
            write_table(Path(options.table), source.tables(), is_settled=False)
            error.args = (f"{error}\nWhat was understood is in {options.table}.",)
        raise
    if options.table:
        write_table(Path(options.table), source.tables(), is_settled=True)
    return inventory


def _header_problems(census: Census, spec: PixelSpec) -> Iterator[Problem]:
    for path, reason in census.unreadable:
        remedy = "" if isinstance(reason, WithRemedy) else " Put it right, or pass --on-error skip."
        yield Problem("unreadable", (path,), printable(f"{path}: {reason}.{remedy}"))
    yield from checks.shortcut_problems(census.entries)
    yield from checks.imbalance_problems(census.entries)
    yield from checks.shape_problems(census.entries, spec)


def _class_splits(entries: Sequence[Entry], inventory: Inventory) -> dict[str, dict[str, int]]:
    """Count the samples or the boxes of each class, by split."""
    members = inventory.samples if inventory.boxes else entries
    counts = Counter((name, member.split) for member in members for name in member.classes)
    table: dict[str, dict[str, int]] = {name: {} for name in inventory.classes if inventory.target != "numeric"}
    for (name, split), count in counts.items():
        table[name][split] = count
    return table


def _box_sizes(census: Census) -> dict[str, int] | None:
    """Count the boxes of each of COCO's sizes."""
    if census.boxes is None:
        return None
    counts, _ = np.histogram(census.boxes.boxes.sides.prod(1), [*BOX_SIZES.values(), np.inf])
    return dict(zip(BOX_SIZES, counts.tolist(), strict=True))


def _brightness(measures: np.ndarray | None, gallery: Gallery) -> list[int]:
    """Return a histogram of all the images that were decoded, which without --deep are those on the page."""
    shown = [picture.brightness for picture in gallery.pictures.values() if picture.brightness is not None]
    means = shown if measures is None else measures["mean"][measures["absolute"]]
    return np.histogram(means, BRIGHTNESS_BINS, (0, 256))[0].tolist()
