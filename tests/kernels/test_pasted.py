"""Each kernel runs the translation of Albumentations as torch does, which tests/augment holds against the library."""

import pytest

from shrinkpack.augment.ops.reframe import Reframing
from shrinkpack.augment.ops.steps import Steps
from shrinkpack.augment.transform import Operation
from tests.augment.pasted import CHANGING, MOVING, RANDOM, arrays, made
from tests.kernels.pipelines import on_torch
from tests.loading.handmade import write_pack

IN_KERNELS = [text for text in (*MOVING, *CHANGING, *RANDOM) if not text.startswith("RandomRotate90(), Transpose")]
LONG = (
    "RandomResizedCrop((130, 150)), HorizontalFlip(p=0.5), CLAHE(p=0.7), Affine((0.7, 1.3), rotate=(-30, 30)), "
    "VerticalFlip(p=0.5), CLAHE(tile_grid_size=(3, 5), p=0.7), ColorJitter(p=0.7), HueSaturationValue(p=0.7), "
    "RandomGamma(p=0.5), GaussianBlur(p=0.5), GaussNoise(p=0.3), CoarseDropout(fill_mask=0), Normalize()"
)


@pytest.fixture(scope="module", params=[1, 3])
def packed(request, tmp_path_factory):
    given = arrays(request.param, count=6)
    given["other"] = given["image"][::-1].copy()
    return write_pack(tmp_path_factory.mktemp("pasted"), given), {}


def both(on_kernel, monkeypatch, packed, text):
    pack, by_torch = packed
    options = {"batch_size": 6, "seed": 0, "augment": made(text, additional_targets={"other": "image"})}
    if text not in by_torch:
        by_torch[text] = on_torch(pack, **options)
    on_kernel(pack)  # At its first use, the CUDA kernel checks itself against torch.
    with monkeypatch.context() as patch:
        for kind in (Operation, Reframing, Steps):
            patch.setattr(kind, "__call__", None)
        return zip(on_kernel(pack, **options), by_torch[text], strict=True)


def test_each_step_agrees_with_torch(on_kernel, monkeypatch, packed):
    for text in IN_KERNELS:
        for got, expected in both(on_kernel, monkeypatch, packed, text):
            assert got.shape == expected.shape and got.dtype == expected.dtype, text
            # The last bit of a place can change a pixel. torch resizes boxes of small samples without levels.
            limit = 1.1 / 255 if "Crop((" in text else 1e-4
            assert ((got - expected).abs() > limit).float().mean() < (0.05 if "CLAHE" in text else 0.001), text


def test_a_long_pipeline_agrees_with_torch(on_kernel, monkeypatch, tmp_path):
    pack = write_pack(tmp_path, arrays(3, (140, 170), count=6))
    for got, expected in both(on_kernel, monkeypatch, (pack, {}), LONG):
        assert (got - expected).abs().float().mean() < 0.005
