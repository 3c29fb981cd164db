"""Baking applies --augment to rows before they are stored. torch is imported only once a transform is needed."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shrinkpack.digests import digest
from shrinkpack.encoded import EncodedRows
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field, Size
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.options import Options

SEVERAL_SIZES = "The augmentation gives samples of several sizes. End it with one, as RandomResizedCrop(224) does."

Arrays = dict[str, np.ndarray]  # by field


@dataclass(frozen=True)
class Baking:
    """This is an augmentation, with all else that decides the rows which it makes."""

    augment: Any  # a SPEC, or Python objects
    identity: str  # A Python callable gets a random one, so that its rows are never reused.
    copies: int = 1
    seed: int = 0
    size: Size | None = None  # to resize to afterwards
    ignore_index: int = 255

    @classmethod
    def of(cls, options: Options, pixels: PixelSpec, ignore_index: int) -> "Baking":
        """Return what the options ask for. Raise now if a transform cannot work on rows with these pixels."""
        from shrinkpack.augment.baking import for_baking

        compose = for_baking(options.augment)
        if pixels.size and not pixels.keeps_shape:
            compose.most_pixels(pixels.size)
        else:
            compose.most_pixels((1, 1), is_least=True)
        size = options.size if options.clean_size else None
        identity = compose.spec or os.urandom(16).hex()
        return cls(options.augment, identity, options.copies, int(options.seed), size, ignore_index)

    @cached_property
    def compose(self) -> Any:
        from shrinkpack.augment.baking import for_baking

        return for_baking(self.augment)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "compose"}

    @property
    def key(self) -> str:
        return digest(self.identity, self.copies, self.seed, self.size, self.ignore_index)

    def output_size(self, size: Size) -> Size | None:
        """Return the size that an image of this size becomes, or None if that is not known beforehand."""
        return self.size or self.compose.output_size(size)

    def fixed_size(self) -> Size | None:
        """Return the size that the augmentation gives whatever it is given, if there is one."""
        try:
            wide, tall = self.output_size((50_000, 60_000)), self.output_size((60_000, 50_000))
        except UsageError:
            return None
        return wide if wide == tall else None

    def centre_crop(self, size: Size) -> "Baking":
        """Return the baking that gives held-out images the size of these crops."""
        spec = f"CenterCrop({size})"
        return replace(self, augment=spec, identity=spec, copies=1, seed=0)

    def bake(self, rows: Mapping[str, np.ndarray], kinds: Mapping[str, str], copy: int, name: str) -> Arrays:
        """Return one copy of some rows. `name` enters the seed, so that each call draws differently."""
        from shrinkpack.augment.baking import bake

        fields = {field: Field.of(kinds[field], array) for field, array in rows.items()}
        seed = int(digest(self.seed, copy, name), 16)
        return bake(self.compose, dict(rows), fields, seed=seed, ignore_index=self.ignore_index, size=self.size)

    def bake_encoded(
        self,
        rows: Mapping[str, EncodedRows],
        kinds: Mapping[str, str],
        copy: int,
        ids: Sequence[str],
        beat: Callable[[], None],
    ) -> Arrays:
        """Return one copy of encoded rows. They are baked one by one, since each has its own size."""
        baked: Arrays = {}
        for row, id in enumerate(ids):
            beat()
            try:
                sample = self.bake({name: files[row][None] for name, files in rows.items()}, kinds, copy, id)
            except UsageError as error:
                raise UsageError(f"{id}: {error}") from None
            for name, array in sample.items():
                if row == 0:
                    baked[name] = np.empty((len(ids), *array.shape[1:]), array.dtype)
                if array.shape[1:] != baked[name].shape[1:]:
                    raise UsageError(SEVERAL_SIZES)
                baked[name][row] = array[0]
        return baked
