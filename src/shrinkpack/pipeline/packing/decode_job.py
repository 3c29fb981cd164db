"""The job that decodes samples into the spool."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shrinkpack.errors import UsageError
from shrinkpack.options import Options
from shrinkpack.pipeline.decoding import Picture, SampleJob
from shrinkpack.pipeline.executors import Watch
from shrinkpack.pipeline.failures import Failure
from shrinkpack.pipeline.packing import spool
from shrinkpack.pipeline.packing.treatment import Treatment, Treatments
from shrinkpack.pipeline.remarks import Remark, remark_on
from shrinkpack.sources.model import Inventory, Sample
from shrinkpack.store.place import Place
from shrinkpack.store.work import Beacon

Copies = list[list[np.ndarray]]  # for each copy of a sample, the array of each field


class DecodeJob(SampleJob):
    """For each sample: where its row now is and any remark, or a Failure."""

    def __init__(self, inventory: Inventory, options: Options, treatments: Treatments, beacon: Beacon) -> None:
        super().__init__(inventory, options)
        self._treatments = treatments
        self._beacon = beacon
        self._place: Place = beacon.place

    @property
    def in_process(self) -> bool:
        return super().in_process or bool(self._treatments.train.early and self._treatments.train.in_process)

    def __getstate__(self) -> dict[str, Any]:
        # What is baked later is no business of this job, and may be a callable that cannot be pickled.
        early = [Treatment(treatment.spec, treatment.early) for treatment in vars(self._treatments).values()]
        return {**vars(self), "_treatments": Treatments(*early)}

    def unreachable(self) -> str | None:
        return super().unreachable() or self._beacon.unreachable()

    def run(self, items: Sequence[Sample], watch: Watch) -> list[Any]:
        name = spool.new_name()
        with self._place.stream(name) as file:
            writer = spool.SpoolWriter(file)
            results: list[Any] = []
            for sample, copies, remark in self.decode(items, watch):
                if isinstance(copies, Failure):
                    results.append(copies)
                else:
                    results.append(((name, *writer.add(sample.key, copies, remark)), remark))
        if all(isinstance(result, Failure) for result in results):
            self._place.delete([name])
        return results

    def decode(
        self, samples: Sequence[Sample], watch: Watch
    ) -> Iterator[tuple[Sample, Copies | Failure, Remark | None]]:
        if self._treatments.train.early:
            import shrinkpack.augment.baking  # noqa: F401  # torch loads slowly, which is no fault of the first file
        for index, contents in enumerate(self.contents([sample.files for sample in samples], watch)):
            sample = samples[index]
            treatment = self._treatments.of(sample.split)
            picture = self.picture(sample.files, contents, treatment.spec, watch)
            if isinstance(picture, Failure):
                yield sample, picture, None
            else:
                remark = remark_on(picture.header, picture.notes, treatment.spec, picture.of_partners)
                yield sample, self._copies(sample, picture, treatment), remark

    def _copies(self, sample: Sample, picture: Picture, treatment: Treatment) -> Copies | Failure:
        baking = treatment.early
        if not baking:
            return [list(picture.arrays.values())]
        rows = {name: array[None] for name, array in picture.arrays.items()}
        try:
            baked = [baking.bake(rows, self.kinds, copy, sample.order_key) for copy in range(baking.copies)]
        except UsageError as error:  # it does not fit this image, which may be smaller than the crop
            return Failure(str(error).rstrip("."))
        if len({copy["image"].shape for copy in baked}) > 1:
            raise UsageError("The augmentation gives samples of several sizes. End it with a fixed size.")
        return [[copy[name][0] for name in rows] for copy in baked]
