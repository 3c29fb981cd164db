"""Batches pass to and from forked workers through files in memory, which is many times quicker than through a pipe.

Unlike shared tensors, these files do not count against /dev/shm, of which a container may have only 64 MB.
"""

import os
import pickle
from typing import Any, NamedTuple

import numpy as np


class Receipt(NamedTuple):
    """This is an object without the contents of its arrays, and the length of each of those."""

    pickled: bytes
    lengths: list[int]


class Mailbox:
    """Hold the arrays of one object at a time. A process that is forked later can use it too."""

    def __init__(self) -> None:
        self._descriptor = os.memfd_create("shrinkpack-batch")

    def put(self, item: object) -> Receipt:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(item, 5, buffer_callback=buffers.append)
        with open(self._descriptor, "r+b", closefd=False) as file:
            file.seek(0)
            return Receipt(pickled, [file.write(buffer.raw()) for buffer in buffers])

    def take(self, receipt: Receipt) -> Any:
        buffers = [np.empty(length, np.uint8).data for length in receipt.lengths]
        with open(self._descriptor, "rb", closefd=False) as file:
            file.seek(0)
            for buffer in buffers:
                file.readinto(buffer)
        return pickle.loads(receipt.pickled, buffers=buffers)

    def close(self) -> None:
        os.close(self._descriptor)
