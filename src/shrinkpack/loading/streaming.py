"""The `host` and `disk` placements: rows are gathered on the host and sent to the device, one read ahead."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing

import torch

from shrinkpack.fields import Field
from shrinkpack.loading.gathering import gather, gather_windows
from shrinkpack.loading.order import Rows
from shrinkpack.loading.paging import Pager
from shrinkpack.loading.read_ahead import read_ahead
from shrinkpack.loading.shards import Arrays
from shrinkpack.loading.span import Block, Blocks, Part, Source, Span
from shrinkpack.loading.transfer import transfer_to

_READ_BYTES = 8 << 20  # a read visits every shard, so it must take enough rows from each to be worth the visit


class StreamingSource(Source):
    """`fields` describes what is read of a sample, so it has the windows' size if there are windows."""

    def __init__(
        self,
        shards: Sequence[Arrays],
        offsets: Rows,
        fields: Mapping[str, Field],
        device: torch.device,
        pager: Pager | None = None,
    ) -> None:
        self._shards, self._offsets, self._fields, self._pager = shards, offsets, fields, pager
        self._transfer = transfer_to(device)

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        block_bytes = size * max(1, sum(field.nbytes for field in self._fields.values()))
        reads = (read for span in spans for read in span.parts(size * max(1, _READ_BYTES // block_bytes)))
        with closing(read_ahead(self._read, reads)) as results:
            for read, receive in results:
                pieces = {name: tensor.unsafe_split(size) for name, tensor in receive().items()}
                for number, part in enumerate(read.parts(size)):
                    yield part, {name: tensors[number] for name, tensors in pieces.items()}

    def _read(self, part: Part) -> tuple[Part, Callable[[], Block]]:
        rows, windows = part.span.rows[part.start : part.stop], part.span.windows
        block = {
            name: self._transfer.buffer((len(rows), *field.shape), getattr(torch, field.dtype))
            for name, field in self._fields.items()
        }
        whole = {name: tensor.numpy() for name, tensor in block.items()}
        if self._pager is not None:
            self._pager.request(rows)
        if windows is not None:
            cut = {name: whole.pop(name) for name in block if name != "label"}
            gather_windows(self._shards, self._offsets, rows, windows.corners[part.start : part.stop].numpy(), cut)
        gather(self._shards, self._offsets, rows, whole)
        return part, self._transfer.send(block)
