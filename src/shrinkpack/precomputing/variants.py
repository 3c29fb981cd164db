"""`augment` and `variants` become the pipelines through which a sample reaches the function."""

from collections import Counter
from typing import NamedTuple

import torch

from shrinkpack.augment import Compose, as_compose
from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.digests import digest
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field
from shrinkpack.loading.common.devices import CPU
from shrinkpack.options import Options
from shrinkpack.precomputing.identity import describe

_DRAWS = 4096  # samples for which built-in transforms draw, so that even a rare change shows
_TRIALS = 24  # calls of the user's own code


class Variant(NamedTuple):
    """This is one way in which samples are shown to the function."""

    compose: Compose
    words: str  # for people
    draws: str  # tells a random variant from its like, and holds the seed. It is empty for the others.
    key: str  # a digest of the function and of all that is done before it


class Variants:
    """`plain` is `augment` alone, which held-out samples get. `train` goes on from it with each of `variants`.

    Args:
        options: The run's options, with a number for the seed.
        image: An image as `augment` gets it, on which the transforms are tried.
        function: A digest of the function and of how images are normalised for it.
        run: Stands for any Python code in a pipeline that no `version` vouches for.
    """

    def __init__(self, options: Options, image: Field, function: str, run: str) -> None:
        self._options, self._image, self._function, self._run = options, image, function, run
        self._seen = Counter[str]()
        augment = _as_pipeline(options.augment)
        self.plain = self._variant(augment, _words(augment))
        if self.plain.draws:
            raise UsageError(
                f"augment is random ({self.plain.words}), so one draw would be frozen into every split, and held-out "
                "samples would be scored augmented. Give the random transforms as variants, which only train gets."
            )
        # Colours must change before they are normalised.
        steps = augment.transforms
        end = next((at for at, step in enumerate(steps) if step.normalizes), len(steps))
        self.train = [
            self._variant(Compose([*steps[:end], own, *steps[end:]]), _words(own))
            for own in map(_as_pipeline, options.variants)
        ] or [self.plain]

    def of(self, split: str) -> list[Variant]:
        return self.train if split == "train" else [self.plain]

    def _variant(self, compose: Compose, words: str) -> Variant:
        if mixing := [step for step in compose.walk() if step.mixes]:
            raise UsageError(f"{mixing[0]!r} mixes samples, whose labels would then be wrong. Leave it out.")
        steps = compose.spec if compose.is_built_in else digest(describe(compose.transforms, 8))
        draws = ""
        if _is_random(compose, self._image):
            self._seen[str(steps)] += 1
            draws = digest(self._options.seed, steps, self._seen[str(steps)])
        is_known = compose.is_built_in or self._options.version is not None
        return Variant(compose, words, draws, digest(self._function, steps, draws, "" if is_known else self._run))


def _as_pipeline(transforms: object) -> Compose:
    is_none = transforms is None or (isinstance(transforms, str) and transforms.strip().lower() in ("", "none"))
    return as_compose([] if is_none else transforms)


def _words(compose: Compose) -> str:
    return ", ".join(map(repr, compose.transforms)) or "none"


def _is_random(compose: Compose, image: Field) -> bool:
    """Say whether it treats one image in several ways. A flip with p=1 does not."""
    generator = torch.Generator().manual_seed(0)
    if compose.is_built_in:
        operations = compose.prepare(_DRAWS, BatchSpec({"image": image}, _DRAWS, CPU), generator).walk()
        return any(bool((drawn != drawn[:1]).any()) for each in operations for drawn in each.params.values())
    noise = torch.rand((1, *image.shape), generator=generator, device=CPU)
    noise = (noise * image.white).to(getattr(torch, image.dtype))
    batch = BatchSpec({"image": image}, 1, CPU)
    first, *others = (
        compose.prepare(1, batch, generator)({"image": noise.clone()}, 0)["image"] for _ in range(_TRIALS)
    )
    return not all(torch.equal(first, other) for other in others)
