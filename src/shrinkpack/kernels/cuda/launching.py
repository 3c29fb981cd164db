"""The kernels of a CUDA source are launched on torch's current stream, or on the CPU in a GPU's place."""

import ctypes
import tempfile
from array import array
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from shrinkpack.kernels.cuda.compiling import checked, cpu_library, cubin
from shrinkpack.kernels.cuda.program import THREADS

Argument = Tensor | int | None


class Module(Protocol):
    """A module has the kernels of one source, loaded on one device."""

    def launch(self, kernel: str, blocks: int, shared_bytes: int, *arguments: Argument) -> None:
        """Start a kernel. A tensor is passed as its address, and None as a null pointer. A GPU only queues it."""


class Arguments:
    """This holds a launch's arguments as the driver takes them: an array of pointers to values of 64 bits."""

    def __init__(self, arguments: tuple[Argument, ...]) -> None:
        self._values = array("q", [x if isinstance(x, int) else 0 if x is None else x.data_ptr() for x in arguments])
        first, count = self._values.buffer_info()
        self._pointers = array("Q", range(first, first + 8 * count, 8))
        self.address = self._pointers.buffer_info()[0]


def stream_handle(device: torch.device) -> int:
    """Return the driver's handle of torch's current stream. torch's public call for it takes fifty times as long."""
    return torch._C._cuda_getCurrentRawStream(device.index)


class GpuModule:
    def __init__(self, source: str, device: torch.device) -> None:
        code = cubin(source, torch.cuda.get_device_capability(device))
        from cuda.bindings import driver

        self._driver = driver
        self._device = device
        checked(driver.cuInit(0))
        # The primary context is torch's own. A thread has none until it has used torch's, so each call sets it.
        self._context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(device.index))))
        self._module = self._call(driver.cuModuleLoadData, code)
        self._functions: dict[str, Any] = {}

    def launch(self, kernel: str, blocks: int, shared_bytes: int, *arguments: Argument) -> None:
        if kernel not in self._functions:
            self._functions[kernel] = self._call(self._driver.cuModuleGetFunction, self._module, kernel.encode())
        function, packed, stream = self._functions[kernel], Arguments(arguments), stream_handle(self._device)
        self._call(
            self._driver.cuLaunchKernel, function, blocks, 1, 1, THREADS, 1, 1, shared_bytes, stream, packed.address, 0
        )

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        checked(self._driver.cuCtxPushCurrent(self._context))
        try:
            return checked(function(*arguments))
        finally:
            self._driver.cuCtxPopCurrent()


class CpuModule:
    """This runs the kernels on the CPU. A block has one thread, and as many run at once as torch has threads."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._launch = library.launch
        self._launch.argtypes = ctypes.c_char_p, *[ctypes.c_uint] * 3, ctypes.c_size_t, ctypes.c_void_p
        self._launch.restype = None

    def launch(self, kernel: str, blocks: int, shared_bytes: int, *arguments: Argument) -> None:
        packed = Arguments(arguments)
        self._launch(kernel.encode(), blocks, 1, torch.get_num_threads(), shared_bytes, packed.address)


def load_module(source: str, device: torch.device) -> Module:
    if device.type != "cpu":
        return GpuModule(source, device)
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(cpu_library(source))
        file.flush()
        return CpuModule(ctypes.CDLL(file.name))
