"""These functions choose the device for the batches, and prepare a thread to use CUDA."""

import ctypes
import os
from functools import cache

import torch

from shrinkpack.errors import UsageError

CPU = torch.device("cpu")

_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED


def resolve_device(device: str | int | torch.device) -> torch.device:
    """Return a usable device, with its index if it is a GPU. "auto" prefers CUDA, then MPS. This may start CUDA."""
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
    """Say whether this may mean a GPU, without starting CUDA, after which no process could be forked."""
    is_asked_for = device == "auto" or isinstance(device, int) or _parsed(device).type == "cuda"
    return is_asked_for and torch.cuda.device_count() > 0


def ignore_graph_captures() -> None:
    """Let this thread allocate and wait while the training thread captures a CUDA graph.

    By default, CUDA forbids those calls to every thread during a capture, and one such call spoils it. They are safe in
    a Loader's threads, which never use the captured stream. torch has no function for this.
    """
    if torch.cuda.is_initialized() and not torch.version.hip:
        _cuda_driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED)))


@cache
def _cuda_driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def _parsed(device: str | int | torch.device) -> torch.device:
    try:
        return torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"device={device!r} is not a device. Use 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'.") from error
