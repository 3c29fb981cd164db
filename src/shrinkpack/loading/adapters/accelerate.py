"""Accelerate must know when a pass ends and how many of its last samples are repeats."""

import sys
import warnings
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from math import prod
from typing import TypeVar

import torch

from shrinkpack.errors import ShrinkpackWarning, UsageError
from shrinkpack.loading.sampling.sampler import Run

Batch = TypeVar("Batch")


def check_bare_loader(world_size: int) -> None:
    """Object if an Accelerator is at work, since its `prepare` passes over all but DataLoaders in silence.

    With several processes, scores would be wrong. With one, the batches are right, so a warning will do.
    """
    state = sys.modules.get("accelerate.state")
    if not (state and state.AcceleratorState._shared_state):
        return
    repeats = "gather_for_metrics would score repeats, and " if world_size > 1 else ""
    message = (
        f"Accelerate knows nothing of a bare Loader, so {repeats}save_state would lose its position. "
        "Iterate over accelerator.prepare(loader.as_dataloader()). To use it without Accelerate's help, "
        "pass rank=accelerator.process_index and world_size=accelerator.num_processes."
    )
    if world_size > 1:
        raise UsageError(message)
    warnings.warn(message, ShrinkpackWarning, stacklevel=3)


def device_of_process() -> torch.device:
    from accelerate.state import PartialState

    return PartialState().device


def ranks_per_model() -> int:
    """Return the number of processes that hold one model between them, by tensor or context parallelism."""
    from accelerate.state import AcceleratorState

    shared = AcceleratorState._shared_state
    mesh = shared.get("ds_device_mesh") or shared.get("device_mesh")
    names = (mesh and mesh.mesh_dim_names) or ()
    return prod(mesh.size(names.index(name)) for name in ("tp", "cp") if name in names)


class AcceleratePass:
    """`gather_for_metrics` and `accumulate` read these two attributes of the DataLoader that is under way."""

    remainder = 0
    end_of_dataloader = False

    def watch(self, runs: Iterable[Run]) -> Iterator[Run]:
        for run in runs:
            self.remainder = run.remainder
            yield run

    def track(self, batches: Generator[tuple[Batch, bool], None, None]) -> Generator[tuple[Batch, bool], None, None]:
        """Pass on the batches, each of which comes with whether it is the last, as the active DataLoader."""
        from accelerate.state import GradientState

        state = GradientState()
        state._add_dataloader(self)
        try:
            with closing(batches):
                for batch, self.end_of_dataloader in batches:
                    yield batch, self.end_of_dataloader
        finally:
            state._remove_dataloader(self)
