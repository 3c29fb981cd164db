"""The gallery chooses a bounded number of pictures for the page, and draws them in the workers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from io import BytesIO
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from shrinkpack.boxes import Boxes
from shrinkpack.errors import Failure, Problem
from shrinkpack.imaging.decode import probe
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.raster import planes_to_image
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import File, Inventory, Sample
from shrinkpack.options import Options
from shrinkpack.results import Progress
from shrinkpack.scanning.census import Census, plain_spec, run_on
from shrinkpack.scanning.measure import to_levels
from shrinkpack.scanning.result import Entry, Gallery, Outline, Thumbnails
from shrinkpack.workers.executor import Executor, Heartbeat
from shrinkpack.workers.jobs import Item, SampleJob, array_header

T = TypeVar("T")

PROBLEMS_SHOWN = 100  # of each kind
PATHS_SHOWN = 24  # of each problem

# These bound the number of pictures.
_FOR_A_KIND = 240
_FOR_CLASSES, _WITH_BOXES = 1_200, 320
_FOR_A_CLASS, _WITHOUT_CLASSES = 5, 40

_OUTLINES = 300  # on one picture
_SIDE, _SIDE_WITH_BOXES = 128, 256
_LOSSLESS_SIDE = 64


def choose_examples(
    samples: Iterable[Entry | Sample], classes: Sequence[str], most: int = _FOR_CLASSES
) -> dict[str, list[str]]:
    """Return the ids that stand for each class, of which there are at `most` so many in all."""
    members = defaultdict(list)
    for sample in samples:
        for name in set(sample.classes) or [""]:
            members[name].append(sample.id)
    if not (names := _spread([name for name in classes if name in members], most)):
        return {"": _spread(sorted(members[""]), _WITHOUT_CLASSES)} if members else {}
    each = min(_FOR_A_CLASS, most // len(names))
    return {name: _spread(sorted(members[name]), each) for name in names}


def choose_evidence(by_kind: Mapping[str, Sequence[Problem]]) -> set[str]:
    """Return the ids of the samples to show beside the problems."""
    chosen: set[str] = set()
    for problems in by_kind.values():
        shown = problems[:PROBLEMS_SHOWN]
        each = min(PATHS_SHOWN, max(6, _FOR_A_KIND // len(shown)))
        chosen.update(islice((path for problem in shown for path in problem.paths[:each]), _FOR_A_KIND))
    return chosen


def _spread(items: Sequence[T], count: int) -> list[T]:
    """Pick items evenly from all, since the first few files are often of one kind."""
    count = min(count, len(items))
    return [items[at * len(items) // count] for at in range(count)]


class GalleryJob(SampleJob):
    """This job draws samples as they are, and those at the positions in `shrunk` also as they would be packed."""

    def __init__(
        self, inventory: Inventory, options: Options, spec: PixelSpec, shrunk: Iterable[int], side: int
    ) -> None:
        super().__init__(inventory, options)
        self._spec = spec
        self._shrunk = frozenset(shrunk)
        self._side = side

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
        scale = min(1, self._side / max(header.height, header.width))
        small = max(1, round(header.height * scale)), max(1, round(header.width * scale))
        specs = [plain_spec(self._spec, small)]
        if at in self._shrunk:
            specs.append(self._spec._replace(size=self._spec.size or small))
        drawn = []
        for spec in specs:
            picture = self.decoded_sample(files, contents, spec, heartbeat)
            if isinstance(picture, Failure):
                return picture
            drawn.append(to_levels(picture.arrays["image"]))
        (before, absolute), *after = drawn
        brightness = float(np.asarray(planes_to_image(before).convert("L")).mean()) if absolute else None
        return Thumbnails(self._encode(before), self._encode(after[0][0]) if after else None, brightness)

    def _encode(self, levels: np.ndarray) -> bytes:
        image = planes_to_image(levels)
        file = BytesIO()
        image.thumbnail((self._side, self._side))
        image.save(file, "PNG" if max(image.size) <= _LOSSLESS_SIDE else "JPEG")
        return file.getvalue()


def draw_gallery(
    census: Census,
    by_kind: Mapping[str, Sequence[Problem]],
    inventory: Inventory,
    options: Options,
    spec: PixelSpec,
    executor: Executor,
    progress: Progress,
) -> Gallery:
    """Decode the samples that the page shows, and no others."""
    classes = inventory.classes if inventory.target != "numeric" else []
    if census.boxes:
        readable = {entry.id for entry in census.entries}
        examples = choose_examples((s for s in inventory.samples if s.id in readable), classes, _WITH_BOXES)
    else:
        examples = choose_examples(census.entries, classes)
    example_ids = {id for ids in examples.values() for id in ids}
    chosen = example_ids | choose_evidence(by_kind)
    entries = {entry.id: entry for entry in census.entries if entry.id in chosen}
    ids = {at: sample.id for at, sample in enumerate(inventory.samples) if sample.id in entries}
    # An image with boxes is shown only as it is, and larger.
    shrunk = [] if census.boxes else [at for at, id in ids.items() if id in example_ids]
    job = GalleryJob(inventory, options, spec, shrunk, _SIDE_WITH_BOXES if census.boxes else _SIDE)
    drawn = dict(progress.track("Drawing thumbnails", len(ids), run_on(executor, job, inventory, list(ids))))
    pictures = {id: drawn[at] for at, id in ids.items() if isinstance(drawn[at], Thumbnails)}
    kept = {name: [id for id in members if id in pictures] for name, members in examples.items()}
    gallery = Gallery(pictures, {id: entries[id] for id in pictures}, {name: kept[name] for name in kept if kept[name]})
    if not (placed := census.boxes):
        return gallery
    outlines = {id: _outlines(placed.boxes, placed.rows[id], classes) for id in pictures if id in placed.rows}
    sizes = placed.boxes.sides[:, ::-1].round().clip(1).astype(int).tolist()
    return replace(gallery, outlines=outlines, box_sizes=Counter((height, width) for height, width in sizes))


def _outlines(boxes: Boxes, sample: int, classes: Sequence[str]) -> list[Outline]:
    own = boxes.of_samples(np.array([sample]))
    parts = zip(own.labels.tolist(), own.corners.tolist(), own.keypoints, own.ignored.tolist(), strict=True)
    return [
        Outline(classes[label], label, corners, points[points[:, 2] > 0, :2].tolist(), is_ignored)
        for label, corners, points, is_ignored in islice(parts, _OUTLINES)
    ]
