"""Looking at every sample, in the workers: at its headers, or at its pixels."""

from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from shrinkpack.imaging.decode import probe
from shrinkpack.imaging.spec import Header, Notes, PixelSpec
from shrinkpack.options import Options
from shrinkpack.pipeline.audit.measure import THUMBNAIL, digest, measure
from shrinkpack.pipeline.decoding import SampleJob, array_header
from shrinkpack.pipeline.executors import Executor, Job, Watch, chunked
from shrinkpack.pipeline.failures import Failure
from shrinkpack.sources.model import File, Inventory

Item = tuple[int, tuple[File, ...]]  # a sample's position in the inventory, and its files

_MEASURED_AT_ONCE = 64


class Look(NamedTuple):
    """A readable sample."""

    headers: tuple[Header, ...]  # one for each field
    notes: Notes = Notes()
    measure: bytes = b""  # one MEASURE record, after decoding


class HeaderJob(SampleJob):
    def __init__(self, inventory: Inventory, options: Options) -> None:
        super().__init__(inventory, options)
        self._row_headers: dict[tuple[str, int], Header | Failure] = {}

    def run(self, items: Sequence[Item], watch: Watch) -> list[Look | Failure]:
        looks = []
        for at, (_, files) in enumerate(items):
            watch.at(at)
            looks.append(self._look(files))
        return looks

    def _look(self, files: Sequence[File]) -> Look | Failure:
        headers: list[Header] = []
        for (name, reader), file in zip(self.readers.items(), files, strict=True):
            if not reader.gives_arrays:
                header = self._checked(self.header(name, file), next(iter(headers), None))
            elif (header := self._row_headers.get((name, file.size))) is None:  # type: ignore[assignment]
                # The rows of an array are alike, so one speaks for all and the rest need not be read.
                header = self._row_headers[name, file.size] = self.header(name, file)
            if isinstance(header, Failure):
                return Failure(f"its {name} {file.path}: {header.cause}") if headers else header
            headers.append(header)
        return Look(tuple(headers))

    def _checked(self, header: Header | Failure, image: Header | None) -> Header | Failure:
        """The refusals of a pack that a header is enough to foresee."""
        if isinstance(header, Failure):
            return header
        size = f"{header.height}x{header.width}"
        if header.height * header.width > self.max_pixels:
            return Failure(f"the image is {size}, over the limit of {self.max_pixels:,} pixels. Raise --max-pixels")
        if image and (header.height, header.width) != (image.height, image.width):
            return Failure(f"it is {size}, but the image is {image.height}x{image.width}")
        return header


class DeepJob(SampleJob):
    """Decodes as a pack would, so that the same files fail, but to a thumbnail."""

    def __init__(self, inventory: Inventory, options: Options, spec: PixelSpec) -> None:
        super().__init__(inventory, options)
        self._spec = plain_spec(spec, THUMBNAIL)

    def run(self, items: Sequence[Item], watch: Watch) -> list[Look | Failure]:
        looks: list[Any] = []
        waiting: list[tuple[int, np.ndarray, bytes]] = []
        samples = [files for _, files in items]
        for files, contents in zip(samples, self.contents(samples, watch), strict=True):
            picture = self.picture(files, contents, self._spec, watch)
            if isinstance(picture, Failure):
                looks.append(picture)
                continue
            is_image = self.kinds["image"] == "image"
            thumbnail = picture.arrays["image"] if is_image else np.zeros((1, *THUMBNAIL), np.uint8)
            first = contents[0]
            waiting.append((len(looks), thumbnail, digest(first if isinstance(first, bytes) else first.tobytes())))
            looks.append(Look((picture.header, *map(header_of, contents[1:])), picture.notes))
            if len(waiting) == _MEASURED_AT_ONCE:
                _add_measures(looks, waiting)
        _add_measures(looks, waiting)
        return looks


def plain_spec(spec: PixelSpec, size: tuple[int, int]) -> PixelSpec:
    """For the whole picture in its own colours, the quick way, with values treated as `spec` treats them."""
    channels = "auto" if spec.channels == "1" else spec.channels
    return spec._replace(size=size, fit="stretch", channels=channels, filter="bilinear", exact=False)


def header_of(content: bytes | np.ndarray) -> Header:
    return probe(BytesIO(content)) if isinstance(content, bytes) else array_header(content)


def _add_measures(looks: list[Any], waiting: list[tuple[int, np.ndarray, bytes]]) -> None:
    if waiting:
        positions, thumbnails, digests = zip(*waiting, strict=True)
        for at, record in zip(positions, measure(thumbnails, digests), strict=True):
            looks[at] = looks[at]._replace(measure=record.tobytes())
        waiting.clear()


def run_on(
    executor: Executor, job: Job, inventory: Inventory, positions: Sequence[int], advance: Callable[[int], object]
) -> Iterator[tuple[int, Any]]:
    """The position of each sample with the job's result, or with a Failure or a Lost, as they finish."""
    items = ((at, inventory.samples[at].files) for at in positions)
    chunks = chunked(items, len(positions), executor.workers, lambda item: sum(file.size for file in item[1]))
    for (at, _), result in executor.map(job, chunks):
        advance(1)
        yield at, result
