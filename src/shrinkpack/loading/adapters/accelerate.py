"""Accelerate must know when a pass ends and how many of its last samples are repeats."""

import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from math import prod
from typing import TypeVar

import torch

from shrinkpack.errors import UsageError
from shrinkpack.loading.sampling.sampler import Run

Batch = TypeVar("Batch")


def refuse_a_bare_loader() -> None:
    """Raise if an Accelerator is at work, since its `prepare` passes over all but DataLoaders in silence."""
    state = sys.modules.get("accelerate.state")
    if state and state.AcceleratorState._shared_state:
        raise UsageError(
            "Accelerate knows nothing of a bare Loader, so gather_for_metrics would score repeats, and save_state "
            "would lose its position. Iterate over accelerator.prepare(loader.as_dataloader()). To use it without "
            "Accelerate's help, pass rank=accelerator.process_index and world_size=accelerator.num_processes."
        )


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
