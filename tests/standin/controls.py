"""What a test can set on the stand-in GPUs, and what it can learn from them."""

import ctypes
import gc
from contextlib import contextmanager

import torch

GPUS = 2
MEMORY = 4 << 30
CAPTURE_MODES = ("global", "thread_local", "relaxed")  # in the order of cudaStreamCaptureMode


class Settings(ctypes.Structure):
    """This and `Counts` are the structs of cuda/state.h."""

    _fields_ = (
        ("memory", ctypes.c_long * GPUS),
        ("lag", ctypes.c_long),
        ("block_threads", ctypes.c_long),
        ("kernels_do_nothing", ctypes.c_long),
    )


class Counts(ctypes.Structure):
    _fields_ = (
        ("launches", ctypes.c_long),  # through the driver, so of our own kernels
        ("torch_operations", ctypes.c_long),
        ("waits", ctypes.c_long),  # calls in which a thread of the host waits for a GPU
        ("main_thread_waits", ctypes.c_long),
        ("pageable_copies", ctypes.c_long),  # to a GPU, from memory that is not pinned
        ("pageable_bytes", ctypes.c_long),
        ("peak_pinned_bytes", ctypes.c_long),  # 0 if none was allocated. It includes what torch has cached
    )


class Controls:
    def __init__(self, library):
        self._settings = Settings.in_dll(library, "standin_settings")
        self._counts = Counts.in_dll(library, "standin_counts")
        self._library = library
        library.standin_take_faults.restype = ctypes.c_char_p
        self.restore_settings()

    def restore_settings(self):
        for gpu in range(GPUS):
            self._settings.memory[gpu] = MEMORY
        self.set_lag(None)
        self.set_block_threads(1)
        self.break_kernels(False)

    def set_free_memory(self, size, gpu=0):
        """Give a GPU `size` bytes beyond what tensors hold now."""
        self.empty_caches()
        self._settings.memory[gpu] = torch.cuda.memory_reserved(gpu) + size

    def set_lag(self, launches):
        """Keep the default streams this many launches behind the host, and other streams only as far as they must be.

        With None, which is how a test starts, no stream finishes anything until the host waits for it.
        `torch.cuda._sleep` counts as one launch.
        """
        self._settings.lag = -1 if launches is None else launches

    def set_block_threads(self, count):
        """Run each block of a kernel with up to this many real threads. One is by far the quickest."""
        self._settings.block_threads = count

    def break_kernels(self, are_broken=True):
        """Have each launch of our own kernels succeed, and do nothing."""
        self._settings.kernels_do_nothing = are_broken

    def empty_caches(self):
        """Free the device's and the pinned memory that torch has cached, and make it forget its peaks."""
        torch.cuda.init()
        gc.collect()
        self.wait()
        torch.cuda.empty_cache()
        torch._C._host_emptyCache()
        for gpu in range(GPUS):
            torch.cuda.reset_peak_memory_stats(gpu)

    def wait(self):
        for gpu in range(GPUS):
            if torch.cuda.is_initialized() and torch._C._cuda_hasPrimaryContext(gpu):
                torch.cuda.synchronize(gpu)

    @contextmanager
    def counting(self):
        """Give the `Counts` of a block of code, which are filled in when it ends."""
        counts, size = Counts(), ctypes.sizeof(Counts)
        ctypes.memset(ctypes.byref(self._counts), 0, size)
        yield counts
        ctypes.memmove(ctypes.byref(counts), ctypes.byref(self._counts), size)

    @contextmanager
    def capturing(self, mode="global"):
        """Have this thread capture a side stream meanwhile, and raise if a forbidden call has spoilt the capture.

        `torch.cuda.graph` works too, but torch does not recover from a spoilt capture, so later tests would fail.
        """
        stream = ctypes.c_void_p(torch.cuda.Stream(priority=-1).cuda_stream)
        self._library.cudaStreamBeginCapture(stream, CAPTURE_MODES.index(mode))
        try:
            yield
        finally:
            is_spoilt = self._library.cudaStreamEndCapture(stream, None)
            self._library.cudaGetLastError()
        if is_spoilt:
            raise RuntimeError("A call that is forbidden during a capture has spoilt it.")

    def take_faults(self):
        """Return the races and mixed devices since the last call. Those that a test takes do not fail it."""
        self.wait()  # only then does it show that the host has changed pinned memory too early
        return self._library.standin_take_faults().decode().splitlines()
