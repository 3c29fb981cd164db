"""What every decoder does."""

from collections.abc import Iterable
from typing import Protocol

from shrinkpack.loading.rows.source import Read, Reads


class Decoder(Protocol):
    def decode(self, reads: Iterable[Read], size: int) -> Reads:
        """Blocks of at most `size` samples, with `Tensors` for each view: gathered, cut, and in the stored dtypes."""
