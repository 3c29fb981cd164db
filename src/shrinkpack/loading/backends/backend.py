"""A back end takes rows as they lie, and makes finished batches of them."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from shrinkpack.augment.batch_spec import Block
from shrinkpack.fields import Field
from shrinkpack.loading.casting import Cast
from shrinkpack.loading.common.draws import Span
from shrinkpack.loading.rows.source import Read

BackendName = Literal["cuda", "cpu", "torch"]


class Target(NamedTuple):
    """This says what a batch is to hold, and on which device."""

    names: Sequence[str]
    casts: Mapping[str, Cast]
    device: torch.device

    def finish(self, block: Block, fields: Mapping[str, Field]) -> Block:
        """Return the wanted fields of an augmented block, cast by torch. The block may be overwritten."""
        return {name: self._finished(name, fields[name], x) for name, x in block.items() if name in self.names}

    def _finished(self, name: str, field: Field, x: Tensor) -> Tensor:
        return self.casts[name](x) if name in self.casts else field.collate(x)


class Made(NamedTuple):
    """These are the finished samples of a span, in new tensors on the device, with a block for each view."""

    span: Span
    views: Sequence[Block]


class Backend(Protocol):
    name: BackendName
    block_values: int  # the size of a block that suits it. Results do not depend on that
    draws_ahead: int  # how many draws are worth making ahead, on other threads

    def make(self, reads: Iterable[Read], size: int) -> Generator[Made, None, None]:
        """Gather, augment and cast, in blocks of at most `size` samples."""
