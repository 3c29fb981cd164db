import random
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageOps

from shrinkpack.errors import UsageError
from shrinkpack.imaging.encode import encode
from shrinkpack.imaging.spec import FILTERS
from tests.imaging.image_files import noise, photo, psnr, read, same, saved

REFERENCES = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("fit", REFERENCES)
def test_exact_is_pillow(fit, filter):
    draw = random.Random(fit + filter)
    for format in ("png", "jpeg", "bmp") * 4:
        data = saved(noise(draw.randint(30, 150), draw.randint(30, 150), 3), format)
        height, width = draw.randint(6, 40), draw.randint(6, 40)
        expected = REFERENCES[fit](Image.open(BytesIO(data)), (width, height), Image.Resampling[filter.upper()])
        same(read(data, (height, width), fit=fit, filter=filter, exact=True), expected)


@pytest.mark.parametrize("format", ["bmp", "jpeg"])
def test_the_default_is_close_to_pillow_whatever_the_sides(format):
    scores = []
    for height, width in ((1000, 1000), (1024, 1024), (1021, 769), (375, 500), (193, 1201)):
        data = saved(photo(height, width), format)
        image = Image.open(BytesIO(data))
        for side, fit in ((32, "stretch"), (16, "crop"), (28, "pad"), (100, "stretch")):
            scores.append(psnr(read(data, (side, side), fit=fit), REFERENCES[fit](image, (side, side), Image.BILINEAR)))
    assert min(scores) > 42 and np.median(scores) > 50


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("side", [331, 1009, 1021, 1031])
def test_a_thin_border_is_not_smeared_when_no_factor_divides_the_side(side, dtype):
    image = ImageOps.expand(Image.new("L", (side - 2, side - 2)), 1, 255)
    got = read(saved(image, "bmp"), (16, 16), dtype=dtype) * (255 if dtype == "float32" else 1)
    same(got, image.resize((16, 16), Image.BILINEAR), within=7)


def test_the_default_is_antialiased():
    stripes = np.tile(np.array([0, 255], np.uint8), (512, 256))
    same(read(saved(stripes), (16, 16)), np.full((16, 16), 127.5), within=3)


@pytest.mark.parametrize("fit", REFERENCES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 997), (997, 2)])
def test_slivers(shape, fit):
    got = read(saved(np.full(shape, 77, np.uint8), "jpeg"), (8, 8), fit=fit)
    assert got.shape == (8, 8, 1) and set(got.flat) - {0} == {77}


def test_overshoot_does_not_wrap_round():
    edge = np.repeat(np.array([[0, 65535]], np.uint16), 50, axis=1)
    got = read(saved(edge), (1, 30), dtype="uint16", filter="lanczos").ravel()
    assert got[:14].max() < 3000 and got[16:].min() > 62000


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_shrunk_png_decodes_to_itself(png_path, channels, dtype):
    pixels = noise(channels, 9, 14, dtype=dtype)
    for fit in REFERENCES:
        got = read(encode(pixels, "png"), (9, 14), fit=fit, dtype=dtype, filter="lanczos", background=(1, 2, 3))
        same(got, pixels.transpose(1, 2, 0))
    high_bytes = pixels >> 8 if (channels, dtype) == (3, "uint16") else pixels  # all that Pillow reads of those
    same(high_bytes.transpose(1, 2, 0), Image.open(BytesIO(encode(pixels, "png"))))


def test_jpeg_encoding_follows_the_quality():
    picture = photo(32, 32)
    pixels = np.asarray(picture).transpose(2, 0, 1)
    low, high = (psnr(np.asarray(Image.open(BytesIO(encode(pixels, "jpeg", q)))), picture) for q in (30, 95))
    assert low + 5 < high


@pytest.mark.parametrize(
    ("pixels", "format"), [(noise(4, 2, 2), "png"), (noise(1, 2, 2, dtype="u2"), "jpeg"), (np.ones((1, 2, 2)), "png")]
)
def test_what_a_file_cannot_hold_is_refused(pixels, format):
    with pytest.raises(UsageError, match="use pack"):
        encode(pixels, format)
