"""`augment` and `variants` become the pipelines through which a sample reaches the function."""

from collections import Counter
from itertools import chain
from typing import NamedTuple

import torch

from shrinkpack.augment import Compose, as_compose
from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.samples import Samples
from shrinkpack.augment.slow.step import SlowStep, held_by
from shrinkpack.digests import digest
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field
from shrinkpack.loading.common.devices import CPU
from shrinkpack.options import Options
from shrinkpack.precomputing.identity import describe

_DEPTH = 16  # how far into nested transforms their digest looks
_TRIALS = 32  # runs on one image, in which a pipeline that draws random numbers must always give the same result
_ROOM = 16  # pixels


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
        self.are_reusable = True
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
        steps = compose.spec
        if steps is None or not compose.is_built_in:
            steps = digest(describe(compose.transforms, _DEPTH))
        draws = ""
        if _is_random(compose, self._image):
            self._seen[steps] += 1
            draws = digest(self._options.seed, steps, self._seen[steps])
        is_known = compose.is_built_in or self._options.version is not None
        self.are_reusable &= is_known
        return Variant(compose, words, draws, digest(self._function, steps, draws, "" if is_known else self._run))


def _as_pipeline(transforms: object) -> Compose:
    is_none = transforms is None or (isinstance(transforms, str) and transforms.strip().lower() in ("", "none"))
    return as_compose([] if is_none else transforms)


def _words(compose: Compose) -> str:
    return ", ".join(map(repr, compose.transforms)) or "none"


def _is_random(compose: Compose, image: Field) -> bool:
    """Say whether it treats one image in several ways. A flip with p=1 does not."""
    foreign = (each for step in compose.walk() if isinstance(step, SlowStep) for each in step.code)
    chances = (getattr(step, "p", None) for step in chain(compose.walk(), *map(held_by, foreign)))
    if any(isinstance(chance, float) and 0 < chance < 1 for chance in chances):
        return True
    if not compose.transforms:
        return False
    if compose.is_built_in and image.has_size:  # a random crop may have no room in this image, and some in another
        image = image.resized((image.size[0] + _ROOM, image.size[1] + _ROOM))
    generator = torch.Generator().manual_seed(0)
    noise = torch.rand(image.shape, generator=generator, device=CPU).mul(image.white).to(getattr(torch, image.dtype))
    batch, state = BatchSpec({"image": image}, 1, CPU), generator.get_state()

    def result() -> torch.Tensor:
        return compose.run(Samples.of({"image": [noise.clone()]}, batch), generator).block["image"][0]

    first = result()
    has_drawn = not torch.equal(state, generator.get_state())
    return has_drawn and not all(torch.equal(first, result()) for _ in range(_TRIALS))
