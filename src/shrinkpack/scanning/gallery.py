"""The pictures on the page: choosing a bounded number, and drawing them in the workers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from shrinkpack.errors import Failure, Problem
from shrinkpack.imaging.decode import probe
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.raster import planes_to_image
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import File, Inventory
from shrinkpack.options import Options
from shrinkpack.results import Progress
from shrinkpack.scanning.census import plain_spec, run_on
from shrinkpack.scanning.measure import to_levels
from shrinkpack.scanning.result import Entry, Gallery, Thumbnails
from shrinkpack.workers.executor import Executor, Heartbeat
from shrinkpack.workers.jobs import Item, SampleJob, array_header

T = TypeVar("T")

PROBLEMS_SHOWN = 100  # of each kind
PATHS_SHOWN = 24  # of each problem

_FOR_A_KIND = 240  # pictures
_FOR_CLASSES = 1_200
_FOR_A_CLASS, _WITHOUT_CLASSES = 5, 40
_SIDE = 128
_LOSSLESS_SIDE = 64


def choose_examples(entries: Sequence[Entry], classes: Sequence[str]) -> dict[str, list[str]]:
    members = defaultdict(list)
    for entry in entries:
        for name in entry.classes or [""]:
            members[name].append(entry.id)
    names = _spread([name for name in classes or [""] if name in members], _FOR_CLASSES)
    each = min(_FOR_A_CLASS, _FOR_CLASSES // max(len(names), 1)) if classes else _WITHOUT_CLASSES
    return {name: _spread(sorted(members[name]), each) for name in names}


def choose_evidence(by_kind: Mapping[str, Sequence[Problem]]) -> set[str]:
    chosen: set[str] = set()
    for problems in by_kind.values():
        shown = problems[:PROBLEMS_SHOWN]
        each = min(PATHS_SHOWN, max(6, _FOR_A_KIND // len(shown)))
        chosen.update(islice((path for problem in shown for path in problem.paths[:each]), _FOR_A_KIND))
    return chosen


def _spread(items: Sequence[T], count: int) -> list[T]:
    """Evenly over all, since the first few files are often of one kind."""
    count = min(count, len(items))
    return [items[at * len(items) // count] for at in range(count)]


class GalleryJob(SampleJob):
    """Draws samples as they are, and those in `examples` (positions in the inventory) also as they would be packed."""

    def __init__(self, inventory: Inventory, options: Options, spec: PixelSpec, examples: Iterable[int]) -> None:
        super().__init__(inventory, options)
        self._spec = spec
        self._examples = frozenset(examples)

    def run(self, items: Sequence[Item], heartbeat: Heartbeat) -> list[Thumbnails | Failure]:
        contents = self.contents([files for _, files in items], heartbeat)
        return [self._draw(at, files, content, heartbeat) for (at, files), content in zip(items, contents, strict=True)]

    def _draw(
        self, at: int, files: Sequence[File], contents: Sequence[Any], heartbeat: Heartbeat
    ) -> Thumbnails | Failure:
        if isinstance(contents[0], Failure):
            return contents[0]
        try:
            header = probe(BytesIO(contents[0])) if isinstance(contents[0], bytes) else array_header(contents[0])
        except ImageError as error:
            return Failure(str(error))
        scale = min(1, _SIDE / max(header.height, header.width))
        small = max(1, round(header.height * scale)), max(1, round(header.width * scale))
        specs = [plain_spec(self._spec, small)]
        if at in self._examples:
            specs.append(self._spec._replace(size=self._spec.size or small))
        drawn = []
        for spec in specs:
            picture = self.decoded_sample(files, contents, spec, heartbeat)
            if isinstance(picture, Failure):
                return picture
            drawn.append(to_levels(picture.arrays["image"]))
        (before, absolute), *after = drawn
        brightness = float(np.asarray(planes_to_image(before).convert("L")).mean()) if absolute else None
        return Thumbnails(_encode(before), _encode(after[0][0]) if after else None, brightness)


def _encode(levels: np.ndarray) -> bytes:
    image = planes_to_image(levels)
    file = BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "PNG" if max(image.size) <= _LOSSLESS_SIDE else "JPEG")
    return file.getvalue()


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
    drawn = dict(progress.track("Drawing thumbnails", len(positions), run_on(executor, job, inventory, positions)))
    pictures = {inventory.samples[at].id: drawn[at] for at in positions if isinstance(drawn[at], Thumbnails)}
    kept = {name: [id for id in ids if id in pictures] for name, ids in examples.items()}
    return Gallery(pictures, {id: shown[id] for id in pictures}, {name: ids for name, ids in kept.items() if ids})
