"""The kernel's resize against Pillow's, to the bit."""

import numpy as np
import pytest
from PIL import Image

from shrinkpack.imaging import resize_kernel
from tests.support import encoded, picture


@pytest.mark.parametrize("seed", range(40))
def test_random_sizes(vectors, seed, monkeypatch):
    monkeypatch.setattr(resize_kernel, "_SIDES", range(1, 4097))
    rng = np.random.default_rng(seed)
    size, (height, width) = rng.integers(1, rng.choice([4, 70, 400]), (2, 2)).tolist()
    image, filter = picture(seed, size, rng.choice(["L", "RGB"])), ("bilinear", "bicubic", "lanczos")[seed % 3]
    expected = image.resize((width, height), Image.Resampling[filter.upper()])
    if (ours := resize_kernel.resize_by_kernel(image, height, width, filter)) is None:
        assert size[0] - height > 2 * (size[1] - width)
    else:
        np.testing.assert_array_equal(ours, np.atleast_3d(expected))


@pytest.mark.parametrize(
    ("size", "result"), [((70, 64), (4096, 64)), ((4000, 70), (3990, 65)), ((64, 4096), (900, 65))]
)
def test_the_longest_shapes(native, size, result):
    image = picture(0, size)
    expected = image.resize(result[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(resize_kernel.resize_by_kernel(image, *result, "bilinear")[..., 0], expected)


def test_packing_uses_it(native, monkeypatch):
    from shrinkpack.imaging.decode import decode
    from shrinkpack.imaging.spec import PixelSpec

    assert resize_kernel._agrees_with_pillow()
    monkeypatch.setattr(Image.Image, "resize", None)
    assert decode(encoded(0, "JPEG", size=(150, 200)), PixelSpec((96, 96), "short")).pixels.shape == (1, 96, 128)
