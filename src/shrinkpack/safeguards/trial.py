"""A trial decodes a few samples, to learn early what only their pixels can show."""

from collections.abc import Sequence

from shrinkpack.errors import Failure, Problem
from shrinkpack.fields import Kind
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.oddities.images import DecodeWarnings, Oddities
from shrinkpack.options import Options
from shrinkpack.workers.executor import Executor, Heartbeat
from shrinkpack.workers.jobs import SampleJob

TRIED = 64
_MASKS_TRIED = (8, 512)  # More are tried where the first are all blank.

BINARY_MASKS = Problem(
    "binary_masks",
    (),
    "The masks hold only 0 and 255, which become the ids 0 and 1. To keep 255, pass --ignore-index 255.",
)


def try_samples(
    inventory: Inventory, samples: Sequence[Sample], options: Options, spec: PixelSpec, executor: Executor
) -> DecodeWarnings:
    """Return what is odd about these samples. Those that fail are left for the real decoding to report."""
    warnings = DecodeWarnings(inventory, is_partial=len(samples) < len(inventory.samples))
    if not samples:
        return warnings
    job = _TrialJob(inventory, options, spec)
    for sample, result in executor.map_items(job, samples, lambda sample: sample.files[0].size):
        if not isinstance(result, Failure):
            warnings.add(sample.id, result)
    return warnings


def has_binary_masks(inventory: Inventory, options: Options, spec: PixelSpec, executor: Executor) -> bool:
    """Say whether the masks hold only 0 and 255, and no option says what 255 is."""
    mask = inventory.mask_spec
    is_settled = mask.ignore_index != 255 or "ignore_index" in options.given or mask.colours or inventory.history
    if is_settled or Kind.MASK not in inventory.kinds.values():
        return False
    for count in _MASKS_TRIED:
        ids = try_samples(inventory, inventory.spread(inventory.samples, count), options, spec, executor).masks.ids
        if ids - {0} or count >= len(inventory.samples):
            return ids - {0} == {255}
    return False


class _TrialJob(SampleJob):
    def __init__(self, inventory: Inventory, options: Options, spec: PixelSpec) -> None:
        super().__init__(inventory, options)
        self._spec = spec

    def run(self, items: Sequence[Sample], heartbeat: Heartbeat) -> list[Oddities | Failure | None]:
        found = self.decoded_samples([sample.files for sample in items], self._spec, heartbeat)
        return [each if isinstance(each, Failure) else each.oddities(self._spec) for _, each in found]
