"""A dataset's `target_transform` is called for each label, as the dataset itself would call it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import default_collate

from shrinkpack.augment.slow.seeding import seeded
from shrinkpack.errors import UsageError
from shrinkpack.loading.backends.backend import Made
from shrinkpack.loading.common.devices import CPU
from shrinkpack.loading.common.seeds import derive_seed
from shrinkpack.loading.rows.mapped import MappedSplit


class TargetTransform:
    """The labels are read on the host, so that no step waits for the device."""

    def __init__(self, function: Callable[[Any], Any], mapped: MappedSplit) -> None:
        self._function = function
        self._labels = mapped.column("label")

    def __call__(self, made: Made) -> Made:
        """Replace a block's labels. The global generators are seeded for each batch, whatever the block's length."""
        results: list[Any] = []
        for batch in made.span.split(made.span.draw.batch_size):
            labels = self._labels[batch.rows]
            is_index = labels.ndim == 1 and labels.dtype.kind == "i"
            with seeded(derive_seed(made.span.draw.seed, batch.rows.tobytes()), CPU):
                results += map(self._function, labels.tolist() if is_index else torch.from_numpy(labels))
        if not isinstance(collated := default_collate(results), torch.Tensor):
            raise UsageError(f"For a Loader, target_transform must give numbers or tensors, not {results[0]!r:.80}.")
        collated = collated.to(made.span.draw.device, non_blocking=True)
        return made._replace(views=[{**view, "label": collated} for view in made.views])
