"""Each kernel runs the translation of Albumentations as torch does, which tests/augment holds against the library."""

import pytest

from shrinkpack.augment.ops.reframe import Reframing
from shrinkpack.augment.ops.steps import Steps
from shrinkpack.augment.transform import Operation
from tests.augment.pasted import CHANGING, MOVING, RANDOM, arrays, made
from tests.kernels.pipelines import ODD_SHAPES, check_pasted, on_torch
from tests.loading.handmade import write_pack

IN_KERNELS = [text for text in (*MOVING, *CHANGING, *RANDOM) if not text.startswith("RandomRotate90(), Transpose")]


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


@pytest.mark.parametrize("shape", ODD_SHAPES)
def test_steps_in_a_row_agree_with_torch_at_any_size(on_kernel, tmp_path, shape):
    check_pasted(on_kernel, tmp_path, shape)
