"""Which back end makes a Loader's batches."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

import torch

from shrinkpack import kernels
from shrinkpack.errors import ShrinkpackWarning
from shrinkpack.kernels.cuda.compiling import KernelError
from shrinkpack.kernels.cuda.launching import Module, load_module
from shrinkpack.loading.backends import cuda
from shrinkpack.loading.backends.backend import Backend, Target
from shrinkpack.loading.backends.cpu import CpuBackend
from shrinkpack.loading.backends.cuda_check import difference_from_torch
from shrinkpack.loading.backends.outputs import why_no_kernel
from shrinkpack.loading.backends.torch import TorchBackend
from shrinkpack.loading.drawing.views import Views

_TORCH_ONLY = ContextVar("torch_only", default=False)
_FAILED_CHECKS: list[str] = []


class BackendChoice(NamedTuple):
    backend: Backend
    reason: str


@contextmanager
def torch_only() -> Iterator[None]:
    """For comparing back ends in one process: a Loader that chooses its own meanwhile takes torch's."""
    token = _TORCH_ONLY.set(True)
    try:
        yield
    finally:
        _TORCH_ONLY.reset(token)


def check_kernels_anew() -> list[str]:
    """Have each CUDA kernel check itself again at its next use. The list that is returned gets each that fails."""
    checked_module.cache_clear()
    _FAILED_CHECKS.clear()
    return _FAILED_CHECKS


def choose_backend(target: Target, views: Views) -> BackendChoice:
    found = _kernel_backend(target, views)
    if isinstance(found, BackendChoice):
        return found
    is_plain = len(views.each) == 1 and not (views.each[0].compose.transforms or views.window)
    return BackendChoice(TorchBackend(target, is_plain=is_plain), found)


def _kernel_backend(target: Target, views: Views) -> BackendChoice | str:
    """Or else why there is none."""
    device = target.device
    if _TORCH_ONLY.get():
        return "it was asked for"
    for view in views.each:
        if lack := why_no_kernel(view.batch.fields, target.casts):
            return lack
    if device.type == "cpu" and kernels.setting() != "cuda-on-cpu":
        if not kernels.enabled:
            return f"the kernels are {kernels.description}"
        backend = CpuBackend(target, is_thread_safe=all(view.compose.is_built_in for view in views.each))
        return BackendChoice(backend, f"the CPU kernel is built, for {kernels.description}")
    module = why_no_cuda(device) or cuda_kernel(device)
    if isinstance(module, str):
        return module
    where = "the CPU, by SHRINKPACK_KERNELS" if device.type == "cpu" else str(device)
    return BackendChoice(cuda.CudaBackend(target, module), f"the CUDA kernel has passed its check on {where}")


def why_no_cuda(device: torch.device) -> str | None:
    """None if the CUDA kernels are worth trying on this device."""
    if _TORCH_ONLY.get():
        return "torch was asked for"
    if kernels.setting() == "off":
        return "the kernels are off, by SHRINKPACK_KERNELS"
    if device.type == "cuda":
        return "there is no kernel for ROCm" if torch.version.hip else None
    return None if device.type == "cpu" and kernels.setting() == "cuda-on-cpu" else f"the device is {device.type}"


def cuda_kernel(device: torch.device) -> Module | str:
    return checked_module(cuda.SOURCE, device, difference_from_torch, "kernel")


@cache
def checked_module(
    source: str, device: torch.device, check: Callable[[Module, torch.device], str | None], name: str
) -> Module | str:
    """Or else what is wrong with it, which is said once."""
    module = None
    try:
        module = load_module(source, device)
        fault = check(module, device)
    except KernelError as error:
        fault = str(error)
    if module is not None:
        if fault is None:
            return module
        _FAILED_CHECKS.append(f"the CUDA {name} fails its check: {fault}")
    remedy = "You get the same batches, more slowly. SHRINKPACK_KERNELS=0 turns this warning off"
    warnings.warn(f"The CUDA {name} is not used on {device}: {fault}. {remedy}.", ShrinkpackWarning, stacklevel=2)
    return f"the CUDA {name} cannot be used: {fault}"
