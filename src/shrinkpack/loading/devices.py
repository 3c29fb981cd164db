"""Which device the batches go to."""

import os

import torch

from shrinkpack.errors import UsageError

CPU = torch.device("cpu")


def resolve_device(device: str | int | torch.device) -> torch.device:
    """A usable device, with its index if it is a GPU. "auto" prefers CUDA, then MPS. This may start CUDA."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    chosen = _parsed(device)
    backend = {"cuda": torch.cuda, "mps": torch.backends.mps}.get(chosen.type)
    if backend is not None and not backend.is_available():
        raise UsageError(f"device={device!r} was asked for, but torch finds none here. Ask for 'auto' or 'cpu'.")
    if chosen.type == "cuda" and chosen.index is None:
        # Under torchrun or srun, a script that has not called set_device would put every rank's data on GPU 0.
        ranks = (os.environ.get(name, "") for name in ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK"))
        local_rank = int(next(filter(str.isdecimal, ranks), "0"))
        return torch.device("cuda", torch.cuda.current_device() or local_rank % torch.cuda.device_count())
    return {"cpu": CPU, "mps": torch.device("mps", 0)}.get(chosen.type, chosen)


def may_be_cuda(device: str | int | torch.device) -> bool:
    """Counting the GPUs does not start CUDA, after which no process could be forked."""
    is_asked_for = device == "auto" or isinstance(device, int) or _parsed(device).type == "cuda"
    return is_asked_for and torch.cuda.device_count() > 0


def _parsed(device: str | int | torch.device) -> torch.device:
    try:
        return torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"device={device!r} is not a device. Use 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'.") from error
