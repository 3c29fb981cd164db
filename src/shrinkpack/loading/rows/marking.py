"""JPEG files are marked on the GPU, so that any part of one can be decoded.

A file's notes are its header and its marks. Marking reads every code of a file in order, which costs more than all the
decoding that follows, so the host keeps the notes of the files that will be sent again.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.kernels.cuda.launching import Module
from shrinkpack.kernels.cuda.program import BYTES_FOR_A_MARK, MARKED_AT_ONCE, MARKING_SHARED_BYTES, PHOTO_BYTES, THREADS
from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.common.memory import free_on_host
from shrinkpack.loading.rows.transfer import upload_array

MARGIN = 32  # bytes after the last file, into which a bit reader may look ahead
_MARKED_IN_A_LAUNCH = 1 << 15  # files. A GPU that drives a screen ends any launch that takes seconds
_SHARE = 4  # kept notes may take one part in this many of the host's free memory
_ARRAY_BYTES = 128  # that numpy and malloc add to each file's notes


class Photos(NamedTuple):
    """These files are on a device. Marking rewrites them, so only the kernels can read them."""

    data: Tensor
    notes: Tensor
    places: Indices  # of each file's notes. This and the next are on the host
    is_taken: NDArray[np.bool_]  # The other files are of another kind, or damaged


def room_for(lengths: Indices) -> int:
    """Return the bytes of the tensor that holds files of these lengths."""
    return int(lengths.sum()) + MARGIN


def note_words(lengths: Indices) -> Indices:
    """Return the 64-bit words that the notes of files of these lengths take."""
    return PHOTO_BYTES // 8 + lengths // BYTES_FOR_A_MARK


def mark_files(
    module: Module, data: Tensor, lengths: Indices, sizes: NDArray[np.int32], channels: int, kept: Tensor | None = None
) -> Photos:
    """Mark the files that lie end to end in `data`, and wait for the current stream.

    `kept` has the notes that they were given before, or zeros. A file that has not changed since is not marked again.
    """
    count, device, words = len(lengths), data.device, note_words(lengths)
    places = np.cumsum(words) - words
    files = upload_array(
        np.column_stack([np.cumsum(lengths) - lengths, lengths, places, sizes]).astype(np.int64), device
    )
    notes = torch.empty(int(words.sum()), dtype=torch.int64, device=device) if kept is None else kept
    is_taken = torch.zeros(count, dtype=torch.bool, device=device)
    if kept is not None:
        module.launch("restore", count, 4 * THREADS, data, files, notes, is_taken)
    for first in range(0, count, _MARKED_IN_A_LAUNCH):
        end = min(first + _MARKED_IN_A_LAUNCH, count)
        blocks = -(-(end - first) // MARKED_AT_ONCE)
        module.launch("mark", blocks, MARKING_SHARED_BYTES, data, files, first, end, channels, notes, is_taken)
    return Photos(data, notes, places, is_taken.cpu().numpy())


class KeptNotes:
    """The host keeps the notes of a split's files here, by field and row, as far as its share of the memory allows."""

    def __init__(self, row_count: int) -> None:
        self._row_count = row_count
        self._by_field: dict[str, NDArray[np.object_]] = {}  # an array for each row, so that threads need no lock
        self.nbytes = 0

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return KeptNotes, (self._row_count,)

    def write(self, name: str, rows: Indices, lengths: Indices, out: NDArray[np.int64]) -> None:
        """Write the notes of these files end to end, with zeros for those that have none."""
        words = note_words(lengths)
        zeros = np.zeros(words.max(), np.int64)
        pairs = zip(self._of(name)[rows].tolist(), words.tolist(), strict=True)
        np.concatenate([own if own is not None and len(own) == n else zeros[:n] for own, n in pairs], out=out)

    def keep(self, name: str, rows: Indices, photos: Photos) -> None:
        """Keep the notes of those of these rows that have none yet."""
        kept = self._of(name)
        new = np.flatnonzero([own is None for own in kept[rows].tolist()])
        ends = np.append(photos.places[1:], len(photos.notes))
        totals = self.nbytes + np.cumsum(8 * (ends - photos.places)[new] + _ARRAY_BYTES)
        if not (count := totals.searchsorted(self._most_bytes, side="right")):
            return
        self.nbytes, notes = int(totals[count - 1]), photos.notes.cpu().numpy()
        for at in new[:count].tolist():
            kept[rows[at]] = notes[photos.places[at] : ends[at]].copy()

    @cached_property
    def _most_bytes(self) -> int:
        return free_on_host() // _SHARE

    def _of(self, name: str) -> NDArray[np.object_]:
        if name not in self._by_field:
            self._by_field.setdefault(name, np.full(self._row_count, None))
        return self._by_field[name]
