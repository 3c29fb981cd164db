"""Each batch is handed out on the CUDA stream that is current, whichever stream it was made on."""

from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from typing import TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from shrinkpack.kernels.cuda.launching import stream_handle

Batch = TypeVar("Batch")

_HOMES: defaultdict[torch.device, set["torch.cuda.Stream"]] = defaultdict(set)  # of all passes so far


def on_one_stream(batches: Generator[Batch, None, None], device: torch.device) -> Generator[Batch, None, None]:
    """Make a whole pass on the stream that is current at its start, since its batches share memory and launches.

    A batch that is asked for on another stream is made to be ready there.
    """
    home = torch.cuda.current_stream(device)
    handle = home.cuda_stream
    _HOMES[device] |= {home, torch.cuda.default_stream(device)}
    try:
        with closing(batches):
            while batch := next(batches, None) if stream_handle(device) == handle else _from_home(batches, home):
                yield batch
    finally:
        # What a Loader keeps between passes belongs to one of these, which may reuse it as soon as it is freed.
        for stream in _HOMES[device] - {home}:
            stream.wait_stream(home)


def _from_home(batches: Generator[Batch, None, None], home: "torch.cuda.Stream") -> Batch | None:
    current = torch.cuda.current_stream(home.device)
    with torch.cuda.stream(home):
        batch = next(batches, None)
    current.wait_stream(home)
    for x in tree_leaves(batch):
        if isinstance(x, Tensor) and x.device == home.device:
            x.record_stream(current)
    return batch
