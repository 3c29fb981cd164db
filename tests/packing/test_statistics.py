import numpy as np
import pytest
from PIL import Image

from tests.support import manifest_of, pack

pytestmark = pytest.mark.usefixtures("inline")


@pytest.mark.parametrize("side", [32, 256, 300])
def test_the_statistics_of_bright_images_are_exact(side, src, out):
    pixels = np.random.default_rng(0).integers(254, 256, (70, side, side), np.uint8)[: 70 if side == 32 else 2]
    src.mkdir(exist_ok=True)
    for number, values in enumerate(pixels):
        Image.fromarray(values).save(src / f"{number}.png")
    pack(src, out)
    manifest = manifest_of(out)
    np.testing.assert_allclose([*manifest["mean"], *manifest["std"]], [pixels.mean() / 255, pixels.std() / 255], 1e-6)
