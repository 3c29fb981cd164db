"""A script's own class or function may wrap a pipeline for one image, as MoCo's TwoCropsTransform does."""

from contextlib import suppress
from types import FunctionType
from typing import Any

import numpy as np
import torch

from shrinkpack.augment.layouts import are_several, taken_apart
from shrinkpack.augment.libraries.pillow import TO_TENSOR
from shrinkpack.augment.pixels import as_pillow
from shrinkpack.augment.slow.seeding import names_in, reachable, seeded
from shrinkpack.augment.slow.step import held_by, name_of

_CONVERSIONS = frozenset([*TO_TENSOR, "to_tensor", "pil_to_tensor"])
_TRIAL_SHAPE = 3, 256, 256


def is_for_one_image(code: Any) -> bool:
    """Say whether a callable was written for one image. A function of a batch may hold the same transforms.

    It was if it takes a Pillow image and converts that, or if it holds transforms and returns several images.
    """
    held = [each for each in held_by(code) if each is not code]
    converts = _calls_a_library_of_arrays(code) or not _CONVERSIONS.isdisjoint([*map(name_of, held), *_names(code)])
    if not (held or converts):
        return False
    picture = torch.full(_TRIAL_SHAPE, 128, dtype=torch.uint8, device="cpu")
    with seeded(0, picture.device):
        with suppress(Exception):  # kornia converts a Pillow image if it gets one, but is meant for batches.
            if not held and isinstance(code(picture[None] / 255), torch.Tensor):
                return False
        try:
            return are_several(code(as_pillow(picture.numpy()))) or converts
        except (TypeError, AttributeError, IndexError):  # It takes no Pillow image.
            with suppress(Exception):
                return are_several(code(picture))
            return False
        except Exception:  # The picture may have another size or other channels than it needs.
            return converts


def needs_channels_last(code: Any) -> bool:
    """Say whether some code hands its image as it is to Albumentations or timm, which may misread a tensor in silence.

    Code that moves the channels itself fails on a Pillow image, or leaves them at neither end.
    """
    if not _calls_a_library_of_arrays(code):
        return False
    picture = torch.full(_TRIAL_SHAPE, 128, dtype=torch.uint8, device="cpu")
    for image in (as_pillow(picture.numpy()), picture):
        with seeded(0, picture.device), suppress(Exception):
            shapes = map(np.shape, taken_apart(code(image))[0])
            if not any(len(shape) == 3 and min(shape[0], shape[2]) > 4 for shape in shapes):
                return image is not picture
    return True


def _calls_a_library_of_arrays(code: object) -> bool:
    return any(str(type(each).__module__).startswith(("albumentations.", "timm.")) for each in held_by(code))


def _names(code: object) -> list[str]:
    """List what is named by its functions, but not by those of other modules, which may convert for any reason."""
    home = getattr(code, "__module__", None)
    own = (each for each in reachable(code) if type(each) is FunctionType and each.__module__ == home)
    return [name for function in own for name in names_in(function.__code__)]
