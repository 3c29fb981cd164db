"""A call that was written for a DataLoader either works for a Loader, or is told what to write."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch.utils.data import default_collate

from shrinkpack.errors import UsageError, suggest

# These steer worker processes and copies to the GPU, which a Loader either lacks or manages by itself.
_WITHOUT_EFFECT = (
    "in_order",
    "multiprocessing_context",
    "persistent_workers",
    "pin_memory",
    "pin_memory_device",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
)
_REMEDIES = {
    "collate_fn": "A Loader makes whole batches. Choose their form with fields=, as_dict= or targets=, and put MixUp "
    "or CutMix in augment=.",
    "dataset": "Pass it as the first argument.",
    "target_transform": "Give it to a PackDataset, and give that to the Loader.",
    "transform": "Write augment= instead.",
    "transforms": "Write augment= instead.",
}


class _UnknownKeywordError(UsageError, TypeError):
    """This is also a TypeError, as an unknown keyword is everywhere in Python."""


def workers_and_seed(
    keywords: Mapping[str, Any], workers: int | None, seed: int | None, known: Iterable[str]
) -> tuple[int | None, int | None]:
    """Return the Loader's `workers` and `seed` as a DataLoader's keywords set them. `known` are the Loader's own."""
    for name, value in keywords.items():
        if name == "num_workers":
            workers = value if workers is None else workers
        elif name == "generator":
            seed = value.initial_seed() if value is not None and seed is None else seed
        elif name in _REMEDIES:
            if value is not None and value is not default_collate:
                raise _UnknownKeywordError(f"A Loader takes no {name}=. {_REMEDIES[name]}")
        elif name not in _WITHOUT_EFFECT:
            raise _UnknownKeywordError(f"A Loader takes no {name}=.{suggest(name, known)}")
    return workers, seed
