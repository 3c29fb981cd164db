"""Keeping a cold disk busy while files are decoded."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_LOOK_EVERY = 16  # files


def prefetching(items: Sequence[T], paths: Sequence[str]) -> Iterator[T]:
    """Yields the items. Once reading them is seen to reach the disk, the kernel is asked for all the rest.

    Asking always would slow tiny files that are already cached.
    """
    if sys.platform != "linux":
        yield from items
        return
    import resource

    blocks: int | None = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
    for index, item in enumerate(items):
        is_due = blocks is not None and index % _LOOK_EVERY == 1
        if is_due and resource.getrusage(resource.RUSAGE_THREAD).ru_inblock != blocks:
            threading.Thread(target=_request, args=(paths[index + 1 :],), daemon=True).start()
            blocks = None
        yield item


def _request(paths: Sequence[str]) -> None:
    """In a thread, so that a file that hangs on opening is blamed only when its own turn comes."""
    for path in paths:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            if sys.platform == "linux":
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
