"""With the `device` placement, the rows live on the device, in one tensor for each field."""

from collections.abc import Generator, Iterable, Mapping

import torch
from torch import Tensor

from shrinkpack.augment.pixels import to_device
from shrinkpack.fields import Field, as_tensor
from shrinkpack.loading.common.draws import Draw, Indices, Span
from shrinkpack.loading.rows.host import joined, pieces
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.source import Read, Reads, Tensors, renumbered
from shrinkpack.loading.rows.transfer import fill


class ResidentRows:
    """This holds only the `kept` rows, if any are named."""

    def __init__(
        self, mapped: MappedSplit, copy: int, fields: Mapping[str, Field], device: torch.device, kept: Indices | None
    ) -> None:
        self._fields = fields
        self._kept = kept
        self._columns = {name: upload(mapped, copy, name, device, kept) for name in fields}

    def parts(self, spans: Iterable[Span], size: int) -> Generator[Reads, None, None]:
        yield (Read(span, (Tensors(self._fields, self._columns, self._numbers(span.draw)),)) for span in spans)

    def _numbers(self, draw: Draw) -> Tensor:
        if self._kept is None:
            return draw.rows_on_device
        return to_device(torch.from_numpy(renumbered(draw.rows, self._kept)), draw.device)


def upload(mapped: MappedSplit, copy: int, name: str, device: torch.device, kept: Indices | None = None) -> Tensor:
    """Return one dense field in a new tensor. It goes shard by shard, so the host never holds a second copy."""
    if device.type == "cpu":
        return as_tensor(joined(mapped, copy, name, kept))
    field, count = mapped.split.largest_fields[name], len(mapped if kept is None else kept)
    column = torch.empty((count, *field.shape), dtype=getattr(torch, field.dtype), device=device)
    fill(column, pieces(mapped, copy, name, kept))
    return column
