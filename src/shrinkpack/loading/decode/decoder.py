"""A decoder turns encoded rows into pixels of the batch's size."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from shrinkpack.augment.batch_spec import Block
from shrinkpack.loading.common.draws import Span
from shrinkpack.loading.rows.source import Read, Reads, Tensors


class Decoder(Protocol):
    def decode(self, reads: Iterable[Read], size: int) -> Reads:
        """Yield blocks of at most `size` samples.

        Each view has `Tensors` that are gathered and cropped, but not cast.
        """


def decoded(span: Span, blocks: Sequence[Block]) -> Read:
    """Return the Read of a block for each view, with the fields in their stored order."""
    each = []
    for cropper, block in zip(span.draw.croppers, blocks, strict=True):
        each.append(Tensors(cropper.fields, {name: block[name] for name in cropper.fields if name in block}))
    return Read(span, tuple(each))
