"""torch's own threads are kept asleep during the loader's small computations.

They wait for each other by spinning. Beside a busy process that costs milliseconds an operation, and afterwards they go
on spinning on the cores that the kernel's threads need.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit torch to one thread, in this thread alone. `torch.set_num_threads` would change the others too."""
    threads = torch.get_num_threads()
    set_threads = _setter()
    set_threads(1)
    try:
        yield
    finally:
        set_threads(threads)


@cache
def _setter() -> Callable[[int], object]:
    try:
        return ctypes.CDLL(torch._C.__file__).omp_set_num_threads  # found in the libraries that torch links to
    except (OSError, AttributeError):  # this torch has no OpenMP
        return lambda count: None
