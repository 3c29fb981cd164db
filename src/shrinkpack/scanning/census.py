"""The census looks at every sample in the workers: at its headers or, with --deep, at its pixels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from shrinkpack.errors import Failure, Problem, Skip
from shrinkpack.fields import Kind
from shrinkpack.imaging.spec import Header, Notes, PixelSpec
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.oddities.images import DecodeWarnings, find_oddities
from shrinkpack.options import Options
from shrinkpack.packing.boxes import Original, PlacedBoxes, place_boxes
from shrinkpack.packing.duplicates import same_images
from shrinkpack.results import Progress
from shrinkpack.scanning.checks import gray_in_colour
from shrinkpack.scanning.measure import MEASURE, THUMBNAIL, content_hash, measure
from shrinkpack.scanning.result import Entry
from shrinkpack.sources.splits import draw_splits
from shrinkpack.workers.executor import Executor, Heartbeat, Job, chunked
from shrinkpack.workers.jobs import HeaderJob, Item, SampleJob

_MEASURED_AT_ONCE = 64
_MOST_GRAY = 5000  # A plain scan decodes up to so many colour files, to be sure that none has colour.

HeaderGroup = tuple[str, tuple[Header, ...]]  # a sample's split, and the header of each of its fields


class Inspection(NamedTuple):
    """An inspection is what the workers find of a readable sample."""

    headers: tuple[Header, ...]  # one for each field
    notes: Notes = Notes()
    measure: bytes = b""  # one MEASURE record, after decoding
    of_partners: tuple[str, ...] = ()


class DeepJob(SampleJob):
    """This job decodes as a pack would, so that the same files fail, but only to a thumbnail."""

    def __init__(self, inventory: Inventory, options: Options, spec: PixelSpec) -> None:
        super().__init__(inventory, options)
        self._spec = plain_spec(spec, THUMBNAIL)

    def run(self, items: Sequence[Item], heartbeat: Heartbeat) -> list[Inspection | Failure]:
        results: list[Any] = []
        waiting: list[tuple[int, np.ndarray, bytes]] = []
        is_image = self.kinds["image"] is Kind.IMAGE
        for contents, decoded in self.decoded_samples([files for _, files in items], self._spec, heartbeat):
            if isinstance(decoded, Failure):
                results.append(decoded)
                continue
            thumbnail = decoded.arrays["image"] if is_image else np.zeros((1, *THUMBNAIL), np.uint8)
            data = contents[0] if isinstance(contents[0], bytes) else contents[0].tobytes()
            waiting.append((len(results), thumbnail, content_hash(data)))
            results.append(Inspection(decoded.headers, decoded.notes, of_partners=decoded.of_partners))
            if len(waiting) == _MEASURED_AT_ONCE:
                _add_measures(results, waiting)
        _add_measures(results, waiting)
        return results


def plain_spec(spec: PixelSpec, size: tuple[int, int]) -> PixelSpec:
    """Return a quick spec for the whole picture in its own colours, which treats values as `spec` does."""
    channels = "auto" if spec.channels == "1" else spec.channels
    return spec._replace(size=size, fit="stretch", channels=channels, filter="bilinear", exact=False)


def _add_measures(results: list[Any], waiting: list[tuple[int, np.ndarray, bytes]]) -> None:
    if waiting:
        positions, thumbnails, digests = zip(*waiting, strict=True)
        for at, record in zip(positions, measure(thumbnails, digests), strict=True):
            results[at] = results[at]._replace(measure=record.tobytes())
        waiting.clear()


def run_on(executor: Executor, job: Job, inventory: Inventory, positions: Sequence[int]) -> Iterator[tuple[int, Any]]:
    """Run a job on the samples at these positions, and yield each position with its result or a Failure."""
    items = ((at, inventory.samples[at].files) for at in positions)
    chunks = chunked(items, len(positions), executor.workers, lambda item: sum(file.size for file in item[1]))
    return ((at, result) for (at, _), result in executor.map(job, chunks))


@dataclass(frozen=True)
class Census:
    """A census holds the readable samples in the inventory's order, and lists the others."""

    entries: list[Entry]
    measures: np.ndarray | None  # one for each entry, after decoding
    shapes: Counter[HeaderGroup]
    unreadable: list[Skip]
    warnings: list[Problem]
    boxes: PlacedBoxes | None = None  # in the pixels of the upright originals


def take_census(
    inventory: Inventory, options: Options, spec: PixelSpec, executor: Executor, progress: Progress
) -> Census:
    """Read the headers of every sample or, with --deep, decode and measure it."""
    samples = inventory.samples
    job = DeepJob(inventory, options, spec) if options.deep else HeaderJob(inventory, options)
    found: list[tuple[Header, ...] | None] = [None] * len(samples)
    distinct: dict[tuple[Header, ...], tuple[Header, ...]] = {}  # This lets equal headers be held once.
    records = bytearray(len(samples) * MEASURE.itemsize if options.deep else 0)
    unreadable = list(inventory.skipped)
    warnings = DecodeWarnings(inventory)
    results = run_on(executor, job, inventory, range(len(samples)))
    for at, result in progress.track("Decoding" if options.deep else "Reading headers", len(samples), results):
        if isinstance(result, Failure):
            unreadable.append(Skip(samples[at].id, result.cause))
            continue
        headers, notes, measured, of_partners = result if options.deep else Inspection(tuple(result))
        found[at] = distinct.setdefault(headers, headers)
        records[at * len(measured) : (at + 1) * len(measured)] = measured
        warnings.add(samples[at].id, find_oddities(headers[0], notes, spec, of_partners))
    readable = [(sample, headers) for sample, headers in zip(samples, found, strict=True) if headers]
    census = Census(
        [_entry(sample, headers[0], inventory.target) for sample, headers in readable],
        np.frombuffer(records, MEASURE)[np.array([bool(h) for h in found], bool)] if options.deep else None,
        Counter((sample.split, headers) for sample, headers in readable),
        sorted(unreadable),
        warnings.problems(),
    )
    if inventory.boxes:
        census = _with_boxes(census, inventory, spec, options)
    if options.deep and options.split:
        census = _with_duplicates_together(census, inventory, options)
    return census


def _entry(sample: Sample, header: Header, target: str) -> Entry:
    label = sample.label
    if not isinstance(label, tuple):
        return Entry(sample.id, sample.split, label, () if label is None else (label,), header)
    if target == "numeric":
        return Entry(sample.id, sample.split, "|".join(map(str, label)), (), header)
    classes = tuple(sorted(map(str, label)))
    return Entry(sample.id, sample.split, "|".join(classes) or "none", classes, header)


def _with_boxes(census: Census, inventory: Inventory, spec: PixelSpec, options: Options) -> Census:
    """Add the boxes, and count the samples whose boxes do not fit them as unreadable."""
    originals = {e.id: Original(e.header.height, e.header.width, e.header.orientation) for e in census.entries}
    known = len(inventory.skipped)
    boxes = place_boxes(inventory, originals, inventory.classes, spec, options)
    if spec.size:  # That gave the warnings of a pack of this size. The report is about the originals.
        boxes = place_boxes(replace(inventory, warnings=[]), originals, inventory.classes, PixelSpec(), options)
    bad = {skip.path for skip in inventory.skipped[known:]}
    is_good = np.array([entry.id not in bad for entry in census.entries], bool)
    return replace(
        census,
        boxes=boxes,
        entries=list(compress(census.entries, is_good)),
        measures=None if census.measures is None else census.measures[is_good],
        unreadable=sorted(census.unreadable + inventory.skipped[known:]),
    )


def _with_duplicates_together(census: Census, inventory: Inventory, options: Options) -> Census:
    """Draw the splits again as `pack` would, once it has seen which files are the same."""
    assert census.measures is not None
    by_id = {sample.id: sample for sample in inventory.samples}
    samples = [by_id[entry.id] for entry in census.entries]
    draw_splits(inventory, options, {}, same_images(samples, census.measures["digest"].tolist()))
    return replace(census, entries=[entry._replace(split=by_id[entry.id].split) for entry in census.entries])


def gray_files(
    census: Census, inventory: Inventory, options: Options, spec: PixelSpec, executor: Executor
) -> tuple[str, ...] | None:
    """Return the colour files that hold only gray. A plain scan looks only for as long as all of them do."""
    if census.measures is not None:
        return gray_in_colour(census.entries, census.measures)
    ids = {entry.id for entry in census.entries if not entry.header.gray}
    places = [at for at, sample in enumerate(inventory.samples) if sample.id in ids]
    if not 0 < len(places) <= _MOST_GRAY or spec.channels != "auto":
        return None
    for few in (places[:4], places[4:]):
        results = (result for _, result in run_on(executor, DeepJob(inventory, options, spec), inventory, few))
        if not all(isinstance(r, Inspection) and np.frombuffer(r.measure, MEASURE)["colourless"] for r in results):
            return None
    return tuple(inventory.samples[at].id for at in places)
