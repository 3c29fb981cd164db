"""Colour, value range and orientation."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageOps

from shrinkpack.imaging.convert import convert_array, convert_pillow
from shrinkpack.imaging.decode import decode, probe
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.spec import PixelSpec
from tests.imaging.image_files import exif, noise, over, photo, png_file, psnr, read, refusal, same, saved, tiff_file

PICTURE = photo(61, 83)
CLEAR = Image.merge("RGBA", (*PICTURE.split(), Image.fromarray(noise(61, 83))))
FILES = {mode: saved(CLEAR.convert(mode)) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")}
FILES["CMYK"] = saved(Image.frombytes("CMYK", CLEAR.size, CLEAR.tobytes()), "tiff")
FILES["gray GIF"] = saved(PICTURE.convert("L"), "gif", transparency=120, optimize=False)
FILES["WebP"] = saved(CLEAR, "webp", lossless=True)
ALL_LEVELS = np.arange(65536, dtype=np.uint16).reshape(256, 256)


@pytest.mark.parametrize("background", [(0, 0, 0), (90, 90, 90), (255, 128, 0)])
@pytest.mark.parametrize("name", FILES)
def test_every_mode_comes_to_the_channels_asked_for(name, background):
    expected = over(Image.open(BytesIO(FILES[name])), background)
    same(read(FILES[name], channels="3", background=background), expected)
    same(read(FILES[name], channels="1", background=background), expected.convert("L"))
    exact = read(FILES[name], (9, 7), channels="1", background=background, exact=True)
    same(exact, expected.convert("L").resize((7, 9), Image.BILINEAR))


@pytest.mark.parametrize("name", FILES)
def test_auto_is_gray_for_what_is_stored_as_gray(name):
    pixels, header, _ = decode(FILES[name], PixelSpec())
    assert header.gray == (name in ("1", "L", "LA", "gray GIF"))
    assert len(pixels) == (1 if header.gray else 3)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("background", [(90, 90, 90), (255, 128, 0)])
@pytest.mark.parametrize("name", ["L", "LA"])
def test_auto_repeated_equals_three_channels(name, background, dtype):
    for fit in ("stretch", "pad"):
        options = {"fit": fit, "background": background, "dtype": dtype}
        auto = np.broadcast_to(read(FILES[name], (8, 8), **options), (8, 8, 3))
        same(auto, read(FILES[name], (8, 8), channels="3", **options))


@pytest.mark.parametrize("channels", ["1", "3"])
@pytest.mark.parametrize("name", FILES)
def test_wider_dtypes_show_the_same_picture(name, channels):
    options = {"channels": channels, "background": (255, 128, 0), "fit": "pad"}
    narrow = read(FILES[name], (8, 8), **options)
    for dtype, white in (("uint16", 65535), ("float32", 1)):
        wide = read(FILES[name], (8, 8), dtype=dtype, **options)
        assert wide.dtype == dtype
        same(wide * (255 / white), narrow, within=2)


@pytest.mark.parametrize("order", ["<", ">", "png"])
def test_sixteen_bits(order):
    data = saved(ALL_LEVELS) if order == "png" else tiff_file(ALL_LEVELS, byteorder=order)
    narrow = np.rint(ALL_LEVELS / 257).astype(np.uint8)
    same(read(data), narrow)
    same(read(data, (9, 9), exact=True), Image.fromarray(narrow).resize((9, 9), Image.BILINEAR))
    same(read(data, dtype="uint16"), ALL_LEVELS)
    expected = Image.fromarray(ALL_LEVELS.astype(np.float32)).resize((9, 9), Image.BILINEAR)
    same(read(data, (9, 9), dtype="uint16", exact=True), expected, within=0.5)
    same(read(data, range=(1000, 5095)), np.rint((ALL_LEVELS.clip(1000, 5095) - 1000) / 4095 * 255))


def test_the_peak_of_a_dark_sixteen_bit_image_is_noted_until_a_range_is_given():
    data = saved(ALL_LEVELS // 16)
    assert decode(data, PixelSpec((4, 4))).notes.peak == 4095
    assert decode(data, PixelSpec((4, 4), range=(0, 4095))).notes.peak is None


def test_a_range_clips_before_resizing_and_spares_alpha():
    stripes = np.tile(np.array([0, 60000], np.uint16), (64, 32))
    same(read(saved(stripes), (2, 2), range=(0, 100)), np.full((2, 2), 127.5), within=6)
    same(read(png_file(np.array([[[100, 13107]]], np.uint16)), range=(0, 100)), [[51]])


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_other_numbers_are_kept_or_need_a_range(dtype):
    values = np.array([[-100, 0, 155, 300]], dtype)
    data = saved(values, "tiff")
    same(read(data, dtype="float32"), values)
    same(read(data, range=(-100, 155)), [[0, 100, 255, 255]])
    same(read(data, range=(-100, 300), dtype="float32"), (values + 100) / 400, within=1e-7)
    error = refusal(data)
    assert error.kind == "range" and "-100 to 300" in str(error) and "--range" in str(error)


def test_floats_within_one_are_scaled_and_nan_is_counted():
    data = saved(np.array([[0, 0.2, 1.000001, np.nan]], np.float32), "tiff")
    pixels, _, notes = decode(data, PixelSpec())
    assert (pixels.tolist(), notes.nans) == ([[[0, 51, 255, 0]]], 1)
    pixels, _, notes = decode(data, PixelSpec(dtype="float32"))
    assert np.isnan(pixels[0, 0, 3]) and notes.nans == 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["jpeg", "png", "tiff", "webp", "avif"])
def test_orientation_comes_before_resizing(format, orientation):
    data = saved(PICTURE, format, exif=exif(orientation), **({"speed": 10} if format == "avif" else {}))
    expected = ImageOps.exif_transpose(Image.open(BytesIO(data)))
    header = probe(BytesIO(data))
    assert (header.width, header.height) == expected.size == ((61, 83) if orientation > 4 else (83, 61))
    same(read(data), expected)
    same(read(data, (5, 7), exact=True), expected.resize((7, 5), Image.BILINEAR))
    same(convert_pillow(Image.open(BytesIO(data)), PixelSpec())[0].transpose(1, 2, 0), expected)
    for fit, reference in (("crop", ImageOps.fit), ("pad", ImageOps.pad)):
        assert psnr(read(data, (4, 7), fit=fit), reference(expected, (7, 4), Image.BILINEAR)) > 42


@pytest.mark.parametrize("orientation", range(1, 9))
def test_arrays_turn_as_images_do(orientation):
    data = saved(noise(5, 7, dtype=np.uint16), exif=exif(orientation))
    same(read(data, dtype="uint16"), ImageOps.exif_transpose(Image.open(BytesIO(data))))


@pytest.mark.parametrize("name", FILES)
def test_an_open_image_is_treated_as_its_file(name):
    spec, image = PixelSpec((6, 6), fit="pad", background=(1, 2, 3)), Image.open(BytesIO(FILES[name]))
    before = image.tobytes()
    same(convert_pillow(image, spec)[0], decode(FILES[name], spec).pixels)
    assert image.tobytes() == before


def test_an_array_is_treated_as_a_file():
    spec = PixelSpec((6, 9), fit="crop")
    same(convert_array(np.asarray(PICTURE).transpose(2, 0, 1), spec)[0], decode(FILES["RGB"], spec).pixels)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", ">u2", "int64", "uint64", "float16", "float64"])
def test_arrays_keep_their_channels_and_dtype(dtype):
    values = (noise(5, 1, 1, top=100) * np.ones((20, 30))).astype(dtype)
    for size in (None, (4, 4)):
        got, _ = convert_array(values, PixelSpec(size, dtype="keep"))
        assert got.dtype.name == values.dtype.name and not np.shares_memory(got, values)
        same(got, values[:, :4, :4] if size else values, within=1e-4)


def test_arrays_that_cannot_be_converted():
    with pytest.raises(ImageError, match="5 channels"):
        convert_array(noise(5, 4, 4), PixelSpec(channels="3"))
    with pytest.raises(ImageError, match="nearest"):
        convert_array(np.ones((1, 4, 4), complex), PixelSpec((2, 2), dtype="keep"))
