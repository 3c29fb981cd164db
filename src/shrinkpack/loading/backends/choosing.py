"""A Loader takes the kernel for its device wherever that can do the work, and torch otherwise."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch

from shrinkpack import kernels
from shrinkpack.errors import ShrinkpackWarning
from shrinkpack.fields import Field
from shrinkpack.kernels.cuda.compiling import KernelError
from shrinkpack.kernels.cuda.launching import Module, load_module
from shrinkpack.loading.backends import cuda
from shrinkpack.loading.backends.backend import Backend, Target
from shrinkpack.loading.backends.cpu import CpuBackend
from shrinkpack.loading.backends.outputs import NoKernelError, require_readable
from shrinkpack.loading.backends.self_check import check_kernel
from shrinkpack.loading.backends.torch import TorchBackend
from shrinkpack.loading.common.comparing import MismatchError
from shrinkpack.loading.drawing.views import Views

_TORCH_ONLY = ContextVar("torch_only", default=False)
# A kernel is loaded and checked once for each device, and whatever came of that is kept by its name and the device.
_CHECKED: dict[tuple[str, torch.device], "Module | NoKernelError"] = {}


class _FailedCheckError(NoKernelError):
    """The kernel was loaded, but gave wrong values or could not run."""


class BackendChoice(NamedTuple):
    backend: Backend
    reason: str


@contextmanager
def torch_only() -> Iterator[None]:
    """Make every Loader that chooses its back end meanwhile take torch's, so that one process can compare them."""
    token = _TORCH_ONLY.set(True)
    try:
        yield
    finally:
        _TORCH_ONLY.reset(token)


def choose_backend(target: Target, stored: Mapping[str, Field], views: Views) -> BackendChoice:
    """Choose the back end that makes `target` of these views, or of the `stored` fields if nothing is augmented."""
    try:
        return _kernel_backend(target, stored, views)
    except NoKernelError as error:
        return BackendChoice(TorchBackend(target), str(error))


def _kernel_backend(target: Target, stored: Mapping[str, Field], views: Views) -> BackendChoice:
    device = target.device
    if _TORCH_ONLY.get():
        raise NoKernelError("it was asked for")
    for fields in [view.batch.fields for view in views.each] or [stored]:
        require_readable(fields, target.casts)
    if device.type == "cpu" and kernels.setting() != "cuda-on-cpu":
        if not kernels.enabled:
            raise NoKernelError(f"the kernels are {kernels.description}")
        backend = CpuBackend(target, is_thread_safe=all(view.compose.is_built_in for view in views.each))
        return BackendChoice(backend, f"the CPU kernel is built, for {kernels.description}")
    require_cuda(device)
    where = "the CPU, by SHRINKPACK_KERNELS" if device.type == "cpu" else str(device)
    reason = f"the CUDA kernel has passed its check on {where}"
    return BackendChoice(cuda.CudaBackend(target, cuda_kernel(device)), reason)


def require_cuda(device: torch.device) -> None:
    """Raise NoKernelError unless the CUDA kernels are worth trying on this device."""
    if _TORCH_ONLY.get():
        raise NoKernelError("torch was asked for")
    if kernels.setting() == "off":
        raise NoKernelError("the kernels are off, by SHRINKPACK_KERNELS")
    if device.type == "cuda" and torch.version.hip:
        raise NoKernelError("there is no kernel for ROCm")
    is_simulated = device.type == "cpu" and kernels.setting() == "cuda-on-cpu"
    if device.type != "cuda" and not is_simulated:
        raise NoKernelError(f"the device is {device.type}")


def cuda_kernel(device: torch.device) -> Module:
    return checked_module(cuda.SOURCE, device, check_kernel, "kernel")


def checked_module(
    source: str, device: torch.device, check: Callable[[Module, torch.device], None], name: str
) -> Module:
    """Return a source's kernels once they have passed `check`. Otherwise warn, once, and raise NoKernelError."""
    if (name, device) not in _CHECKED:
        try:
            _CHECKED[name, device] = _load(source, device, check, name)
        except NoKernelError as error:
            _CHECKED[name, device] = type(error)(str(error))  # without the traceback, which holds tensors
            message = (
                f"The CUDA {name} is not used on {device}: {error.__cause__}. You get the same batches, more slowly. "
                "SHRINKPACK_KERNELS=0 turns this warning off."
            )
            warnings.warn(message, ShrinkpackWarning, stacklevel=2)
    if isinstance(outcome := _CHECKED[name, device], NoKernelError):
        raise NoKernelError(str(outcome))
    return outcome


def _load(source: str, device: torch.device, check: Callable[[Module, torch.device], None], name: str) -> Module:
    try:
        module = load_module(source, device)
    except KernelError as error:
        raise NoKernelError(f"the CUDA {name} cannot be used: {error}") from error
    try:
        check(module, device)
    except (KernelError, MismatchError) as error:
        raise _FailedCheckError(f"the CUDA {name} fails its check: {error}") from error
    return module


def check_kernels_anew() -> None:
    """Have each CUDA kernel check itself again at its next use."""
    _CHECKED.clear()


def failed_checks() -> list[str]:
    """Say what is wrong with each CUDA kernel that was loaded and failed its check."""
    return [str(outcome) for outcome in _CHECKED.values() if isinstance(outcome, _FailedCheckError)]
