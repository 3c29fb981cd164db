"""Thin images, pipelines that were written for Pillow, torch's own settings, and requests beyond reason."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import InterpolationMode

from shrinkpack import DataError, Loader, UsageError
from tests.loading.handmade import labelled, write_pack
from tests.support import classed, draw, pack, photos

pytestmark = pytest.mark.usefixtures("inline")


@pytest.mark.parametrize("size", [(1, 1400), (3001, 7)])
def test_only_the_window_of_a_thin_image_is_resized(size, src, out):
    draw(photos(src, 1, "png"), "cat/thin.png", size=size, mode="RGB")
    pack(src, out, encode="png")
    loader = Loader(out, batch_size=3, augment="Resize(256), CenterCrop(224)", dtype=None, device="cpu")
    ours = next(iter(loader))[0][loader.dataset.ids.index("cat/thin.png")].permute(1, 2, 0).numpy()
    resized = [int(256 * side / min(size)) for side in size[::-1]]
    (left, right), (top, bottom) = (
        [(round((whole - 224) / 2) + end) * side / whole for end in (0, 224)]
        for side, whole in zip(size[::-1], resized, strict=True)
    )
    theirs = Image.open(src / "cat/thin.png").resize((224, 224), Image.BILINEAR, (left, top, right, bottom))
    assert np.abs(ours.astype(int) - np.asarray(theirs)).max() <= 2


def test_a_sample_that_would_be_too_large_is_named(src, out):
    pack(draw(photos(src, 1, "png"), "cat/thin.png", size=(1, 1400), mode="RGB"), out, encode="png")
    with pytest.raises(UsageError, match=r"cat/thin\.png, of 1x1400"):
        Loader(out, augment="Resize(256), RandomRotation(5), CenterCrop(224)")


@pytest.mark.parametrize(
    ("arguments", "spelled"),
    [
        ({"interpolation": InterpolationMode.NEAREST}, "InterpolationMode.NEAREST"),
        ({"antialias": False}, "antialias=False"),
    ],
)
def test_what_comes_before_to_tensor_resizes_as_pillow_does(arguments, spelled, src, out):
    pack(classed(src, 2, size=(40, 40)), out)
    pipeline = transforms.Compose([transforms.Resize(13, **arguments), transforms.ToTensor()])
    for augment in (pipeline, f"Resize(13, {spelled}), ToTensor()"):
        loader = Loader(out, batch_size=4, augment=augment, device="cpu")
        theirs = torch.stack([pipeline(Image.open(src / id)) for id in loader.dataset.ids])
        torch.testing.assert_close(next(iter(loader))[0], theirs, rtol=0, atol=1.01 / 255)
    on_tensors = transforms.Compose(pipeline.transforms[::-1])
    theirs = torch.stack([on_tensors(Image.open(src / id)) for id in loader.dataset.ids])
    ours = next(iter(Loader(out, batch_size=4, augment=on_tensors, device="cpu")))[0]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1.01 / 255)


def test_batches_do_not_follow_the_precision_of_torchs_products(tmp_path, no_kernels):
    def batch():
        return next(iter(Loader(tmp_path, batch_size=50, augment="RandomResizedCrop(48)", seed=0, device="cpu")))[0]

    write_pack(tmp_path, labelled(shape=(3, 64, 64)))
    exact = batch()
    torch.set_float32_matmul_precision("medium")
    try:
        torch.testing.assert_close(batch(), exact, rtol=0, atol=1e-6)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_requests_beyond_reason_are_refused(src, out, tmp_path):
    with pytest.raises(UsageError, match="--size 30000x30000 is beyond"):
        pack(classed(src, 1), out, size=30000, fit="pad", encode="jpeg")
    with pytest.raises(DataError, match="Check the range"):
        pack(f"{tmp_path}/t-{{0..999999}}.tar", out)
    pack(src, out, fresh=True)
    for options in (
        {"views": 10**9, "augment": "Pad(1)"},
        {"augment": "Normalize(0, 1e-50)"},
        {"normalize": (0, 1e-50)},
    ):
        with pytest.raises(UsageError, match=r"limit|std"):
            Loader(out, **options)
