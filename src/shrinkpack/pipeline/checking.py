"""Jobs that look without changing anything: at headers, and at checksums."""

from collections.abc import Iterable, Sequence

from shrinkpack.imaging.spec import Header
from shrinkpack.pipeline.decoding import SampleJob
from shrinkpack.pipeline.executors import Executor, Inline, Job, Watch
from shrinkpack.pipeline.failures import Failure
from shrinkpack.sources.model import Sample
from shrinkpack.store.blobs import read_sound
from shrinkpack.store.manifest import Blob
from shrinkpack.store.place import Place

_WORTH_WORKERS = 1 << 30  # bytes to hash


class HeadersJob(SampleJob):
    """For each sample, the header of each of its files, or a Failure."""

    def run(self, items: Sequence[Sample], watch: Watch) -> list[list[Header] | Failure]:
        results: list[list[Header] | Failure] = []
        for index, sample in enumerate(items):
            watch.at(index)
            found = [self.header(name, file) for name, file in zip(self.kinds, sample.files, strict=True)]
            headers = [header for header in found if isinstance(header, Header)]
            results.append(next((failure for failure in found if isinstance(failure, Failure)), headers))
        return results


class ChecksumJob(Job):
    def __init__(self, place: Place) -> None:
        self._place = place

    def unreachable(self) -> str | None:
        return None if self._place.list("shards") else self._place.label

    def run(self, items: Sequence[Blob], watch: Watch) -> list[bool]:
        watch.at(0)
        return [read_sound(self._place, blob) is not None for blob in items]


def find_damaged(place: Place, blobs: Iterable[Blob], executor: Executor) -> set[Blob]:
    blobs = sorted(blobs)
    if executor.is_local and sum(blob.bytes for blob in blobs) < _WORTH_WORKERS:
        executor = Inline()
    return {blob for blob, sound in executor.map(ChecksumJob(place), ([b] for b in blobs)) if sound is not True}
