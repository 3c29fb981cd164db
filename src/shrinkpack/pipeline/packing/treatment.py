"""What is done to the samples of each split: the pixel options, and the augmentation that is baked in.

Baking normally works on the clean rows as shards are assembled. When those are not kept, it works on each image as
it is decoded, and then the sources may differ in size.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shrinkpack.digests import digest
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field, Kind
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.options import Options

Size = tuple[int, int]


@dataclass(frozen=True)
class Baking:
    augment: Any  # a SPEC, or what only this process has
    identity: str  # a Python callable has none, so it gets a random one and is never reused
    copies: int = 1
    seed: int = 0
    size: Size | None = None  # to resize to afterwards
    ignore_index: int = 255

    @cached_property
    def _compose(self) -> Any:
        from shrinkpack.augment.baking import for_baking

        return for_baking(self.augment)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compose"}

    @property
    def key(self) -> str:
        return digest(self.identity, self.copies, self.seed, self.size, self.ignore_index)

    def output_size(self, size: Size) -> Size | None:
        return self.size or self._compose.output_size(size)

    def bake(
        self, rows: Mapping[str, np.ndarray], kinds: Mapping[str, Kind], copy: int, name: str
    ) -> dict[str, np.ndarray]:
        """One copy of some rows. `name` stands for the rows in the seed, so that each lot draws differently."""
        from shrinkpack.augment.baking import bake

        fields = {field: Field(kinds[field], a.dtype.name, a.shape[1:]) for field, a in rows.items()}
        seed = int(digest(self.seed, copy, name), 16)
        return bake(self._compose, dict(rows), fields, seed=seed, ignore_index=self.ignore_index, size=self.size)


@dataclass(frozen=True)
class Treatment:
    spec: PixelSpec
    early: Baking | None = None  # on each image, as it is decoded
    late: Baking | None = None  # on the clean rows of a shard

    @property
    def decoded_copies(self) -> int:
        return self.early.copies if self.early else 1

    @property
    def stored_copies(self) -> int:
        """How many files hold each row."""
        return self.late.copies + 1 if self.late else self.decoded_copies

    @property
    def in_process(self) -> bool:
        return any(baking and not isinstance(baking.augment, str) for baking in (self.early, self.late))


@dataclass(frozen=True)
class Treatments:
    train: Treatment
    others: Treatment

    def of(self, split: str) -> Treatment:
        return self.train if split == "train" else self.others


def choose_treatments(options: Options, spec: PixelSpec, ignore_index: int) -> Treatments:
    clean = Treatment(spec)
    if options.augment is None:
        return Treatments(clean, clean)
    from shrinkpack.augment.baking import for_baking

    identity = for_baking(options.augment).spec or os.urandom(16).hex()
    size = spec.size if options.clean_size else None
    baking = Baking(options.augment, identity, options.copies, int(options.seed), size, ignore_index)
    train_spec = spec._replace(size=options.clean_size or spec.size)
    if train_spec.size:
        replace(baking, size=None).output_size(train_spec.size)  # raises now if a transform does not fit
    crop = None if spec.size else _fixed_output(baking)
    keep_clean = options.keep_clean
    if keep_clean is None:
        # A crop with padding only shifts an image of its own size. Any other is there to cut up large ones.
        keep_clean = not crop or re.search(r"\bpadding=(?!None)|\bPad\(", identity) is not None
    if keep_clean:
        return Treatments(Treatment(train_spec, late=baking), clean)
    if crop and "Resize" in identity:
        clean = Treatment(spec._replace(size=crop, fit="crop" if "Crop" in identity else spec.fit))
    elif crop:  # the other splits must fit the same network, and stay at the same scale
        centre = f"CenterCrop({crop})"
        clean = Treatment(spec, early=replace(baking, augment=centre, identity=centre, copies=1, seed=0))
    return Treatments(Treatment(train_spec, early=baking), clean)


def _fixed_output(baking: Baking) -> Size | None:
    """The size that the augmentation gives whatever it is given, if there is one."""
    try:
        first, second = (baking.output_size(size) for size in ((50_000, 60_000), (60_000, 50_000)))
    except UsageError:
        return None
    return first if first == second else None
