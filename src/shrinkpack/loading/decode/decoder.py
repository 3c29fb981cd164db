"""What every decoder does."""

from collections.abc import Iterable
from typing import Literal, Protocol

from shrinkpack.loading.rows.source import Read, Reads

Decode = Literal["auto", "cpu", "gpu"]  # where JPEG rows are decoded


class Decoder(Protocol):
    def decode(self, reads: Iterable[Read], size: int) -> Reads:
        """Blocks of at most `size` samples, with `Tensors` for each view: gathered, cut, and in the stored dtypes."""
