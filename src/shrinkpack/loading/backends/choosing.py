"""Which back end makes a Loader's batches."""

import warnings
from collections.abc import Iterator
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
from shrinkpack.loading.views import Views

_TORCH_ONLY = ContextVar("torch_only", default=False)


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
        if lack := why_no_kernel(view.scene.fields, target.casts):
            return lack
    if device.type == "cpu" and kernels.setting() != "cuda-on-cpu":
        if not kernels.enabled:
            return f"the kernels are {kernels.description}"
        backend = CpuBackend(target, is_thread_safe=all(view.compose.is_built_in for view in views.each))
        return BackendChoice(backend, f"the CPU kernel is built, for {kernels.description}")
    if kernels.setting() == "off":
        return "the kernels are off, by SHRINKPACK_KERNELS"
    if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
        return f"there is no kernel for {'ROCm' if device.type == 'cuda' else device.type}"
    module = _checked_module(device)
    if isinstance(module, str):
        return module
    where = "the CPU, by SHRINKPACK_KERNELS" if device.type == "cpu" else str(device)
    return BackendChoice(cuda.CudaBackend(target, module), f"the CUDA kernel has passed its check on {where}")


@cache
def _checked_module(device: torch.device) -> Module | str:
    """Or else what is wrong with it, which is said once."""
    try:
        module = load_module(cuda.SOURCE, device)
        fault = difference_from_torch(module, device)
    except KernelError as error:
        fault = str(error)
    if fault is None:
        return module
    remedy = "torch makes the same batches, more slowly. SHRINKPACK_KERNELS=0 turns this warning off"
    warnings.warn(f"The CUDA kernel is not used on {device}: {fault}. {remedy}.", ShrinkpackWarning, stacklevel=2)
    return f"the CUDA kernel cannot be used: {fault}"
