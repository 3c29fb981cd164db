"""The pictures on the page: choosing a bounded number, and drawing them in the workers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from shrinkpack.errors import Problem
from shrinkpack.imaging.failure import ImageError
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.options import Options
from shrinkpack.pipeline.audit.entry import Entry
from shrinkpack.pipeline.audit.jobs import Item, header_of, plain_spec
from shrinkpack.pipeline.audit.measure import to_levels
from shrinkpack.pipeline.audit.result import Thumbnails
from shrinkpack.pipeline.decoding import SampleJob
from shrinkpack.pipeline.executors import Watch
from shrinkpack.pipeline.failures import Failure
from shrinkpack.sources.model import File, Inventory, ReadFailure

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

    def run(self, items: Sequence[Item], watch: Watch) -> list[Thumbnails | Failure]:
        contents = self.contents([files for _, files in items], watch)
        return [self._draw(at, files, content, watch) for (at, files), content in zip(items, contents, strict=True)]

    def _draw(self, at: int, files: Sequence[File], contents: Sequence[Any], watch: Watch) -> Thumbnails | Failure:
        if isinstance(contents[0], ReadFailure):
            return Failure(contents[0].cause)
        try:
            header = header_of(contents[0])
        except ImageError as error:
            return Failure(str(error))
        scale = min(1, _SIDE / max(header.height, header.width))
        small = max(1, round(header.height * scale)), max(1, round(header.width * scale))
        specs = [plain_spec(self._spec, small)]
        if at in self._examples:
            specs.append(self._spec._replace(size=self._spec.size or small))
        drawn = []
        for spec in specs:
            picture = self.picture(files, contents, spec, watch)
            if isinstance(picture, Failure):
                return picture
            drawn.append(to_levels(picture.arrays["image"]))
        (before, absolute), *after = drawn
        brightness = float(np.asarray(_as_image(before).convert("L")).mean()) if absolute else None
        return Thumbnails(_encode(before), _encode(after[0][0]) if after else None, brightness)


def _as_image(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0))


def _encode(levels: np.ndarray) -> bytes:
    image, file = _as_image(levels), BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "PNG" if max(image.size) <= _LOSSLESS_SIDE else "JPEG")
    return file.getvalue()
