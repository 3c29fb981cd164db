"""Running the jobs over a source, and gathering what comes back."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shrinkpack.errors import Problem, Skip
from shrinkpack.imaging.spec import Header, PixelSpec
from shrinkpack.options import Options
from shrinkpack.pipeline.audit.entry import Entry
from shrinkpack.pipeline.audit.forecast import Shape
from shrinkpack.pipeline.audit.gallery import GalleryJob, choose_evidence, choose_examples
from shrinkpack.pipeline.audit.jobs import DeepJob, HeaderJob, Look, run_on
from shrinkpack.pipeline.audit.measure import MEASURE
from shrinkpack.pipeline.audit.result import Gallery, Thumbnails
from shrinkpack.pipeline.executors import Executor
from shrinkpack.pipeline.progress import Progress
from shrinkpack.pipeline.remarks import Remarks, remark_on
from shrinkpack.sources.model import Inventory, Sample


@dataclass(frozen=True)
class Census:
    """The readable samples in the inventory's order, whichever worker finished first, and the others."""

    entries: list[Entry]
    measures: np.ndarray | None  # one for each entry, after decoding
    shapes: Counter[Shape]
    unreadable: list[Skip]
    warnings: list[Problem]


def take_census(
    inventory: Inventory, options: Options, spec: PixelSpec, executor: Executor, progress: Progress
) -> Census:
    samples = inventory.samples
    job = DeepJob(inventory, options, spec) if options.deep else HeaderJob(inventory, options)
    found: list[tuple[Header, ...] | None] = [None] * len(samples)
    distinct: dict[tuple[Header, ...], tuple[Header, ...]] = {}  # so that equal headers are held once
    records = bytearray(len(samples) * MEASURE.itemsize * options.deep)
    unreadable, remarks = list(inventory.skipped), Remarks()
    with progress.stage("Decoding" if options.deep else "Reading headers", len(samples)) as advance:
        for at, look in run_on(executor, job, inventory, range(len(samples)), advance):
            if not isinstance(look, Look):
                unreadable.append(Skip(samples[at].id, look.cause))
                continue
            found[at] = distinct.setdefault(look.headers, look.headers)
            records[at * len(look.measure) : (at + 1) * len(look.measure)] = look.measure
            remarks.add(samples[at].id, remark_on(look.headers[0], look.notes, spec))
    readable = [(sample, headers) for sample, headers in zip(samples, found, strict=True) if headers]
    return Census(
        [_entry(sample, headers[0], inventory.target) for sample, headers in readable],
        np.frombuffer(records, MEASURE)[np.array([bool(h) for h in found], bool)] if options.deep else None,
        Counter((sample.split, headers) for sample, headers in readable),
        sorted(unreadable),
        remarks.problems(),
    )


def _entry(sample: Sample, header: Header, target: str) -> Entry:
    label = sample.label
    if not isinstance(label, tuple):
        return Entry(sample.id, sample.split, label, () if label is None else (label,), header)
    if target == "numeric":
        return Entry(sample.id, sample.split, "|".join(map(str, label)), (), header)
    classes = tuple(sorted(map(str, label)))
    return Entry(sample.id, sample.split, "|".join(classes) or "none", classes, header)


def draw_gallery(
    entries: Sequence[Entry],
    by_kind: Mapping[str, Sequence[Problem]],
    inventory: Inventory,
    options: Options,
    spec: PixelSpec,
    executor: Executor,
    progress: Progress,
) -> Gallery:
    """Decode the samples that the page shows, and no others."""
    classes = inventory.classes if inventory.target != "numeric" else []
    examples = choose_examples(entries, classes)
    paired = {id for ids in examples.values() for id in ids}
    chosen = paired | choose_evidence(by_kind)
    shown = {entry.id: entry for entry in entries if entry.id in chosen}
    positions = [at for at, sample in enumerate(inventory.samples) if sample.id in shown]
    job = GalleryJob(inventory, options, spec, (at for at in positions if inventory.samples[at].id in paired))
    with progress.stage("Drawing thumbnails", len(positions)) as advance:
        drawn = dict(run_on(executor, job, inventory, positions, advance))
    pictures = {inventory.samples[at].id: drawn[at] for at in positions if isinstance(drawn[at], Thumbnails)}
    kept = {name: [id for id in ids if id in pictures] for name, ids in examples.items()}
    return Gallery(pictures, {id: shown[id] for id in pictures}, {name: ids for name, ids in kept.items() if ids})
