import numpy as np
import pytest
from PIL import Image, ImageOps

from shrinkpack.imaging.decode import decode_mask
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.masks import convert_mask
from shrinkpack.imaging.spec import MaskSpec, PixelSpec
from tests.imaging.image_files import exif, noise, png_file, read, same, saved, tiff_file

IDS = np.array([0, 7, 20, 255], np.uint8)[noise(45, 71, top=3)]
COLOURS = (((0, 0, 0), 0), ((128, 64, 128), 7), ((0, 0, 192), 20), ((255, 255, 255), 255))


def ids_of(data, size=None, fit="stretch", **options):
    # None of the options for brightness may touch ids.
    spec = PixelSpec(size, fit, channels="3", dtype="float32", range=(0, 9), filter="bicubic")
    return decode_mask(data, spec, MaskSpec(**options)).pixels


def with_palette(ids):
    image, palette = Image.fromarray(ids), np.zeros((256, 3), np.uint8)
    for colour, number in COLOURS:
        palette[number] = colour
    image.putpalette(palette.tobytes())
    return image


@pytest.mark.parametrize("format", ["png", "bmp", "tiff", "gif"])
def test_gray_and_palette_masks_give_raw_ids(png_path, format):
    for image in (Image.fromarray(IDS), with_palette(IDS)):
        data = saved(image, format, optimize=False)
        assert ids_of(data).dtype == np.uint8
        same(ids_of(data), IDS)
        same(ids_of(data, (9, 13)), Image.fromarray(IDS).resize((13, 9), Image.NEAREST))


def test_a_palette_tiff_that_needs_the_extra_gives_raw_ids_too():
    palette = np.reshape(with_palette(IDS).getpalette(), (256, 3)).T.astype(np.uint16) * 257
    data = tiff_file(IDS, photometric="palette", colormap=palette, compression="zstd")
    same(ids_of(data), IDS)
    same(read(data), with_palette(IDS).convert("RGB"))


def test_transparency_and_equal_colour_bands_change_nothing():
    same(ids_of(saved(with_palette(IDS), transparency=7)), IDS)
    same(ids_of(saved(IDS, transparency=7)), IDS)
    same(ids_of(saved(Image.fromarray(IDS).convert("RGBA"))), IDS)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_narrow_ids_are_not_spread(bits):
    ids = noise(6, 11, 1, top=2**bits - 1)
    same(ids_of(png_file(ids, bits=bits)), ids)
    same(ids_of(saved(ids[..., 0] > 0, "tiff")), ids > 0)


@pytest.mark.parametrize(("dtype", "format"), [(np.uint16, "png"), (np.int32, "tiff")])
def test_wide_ids(dtype, format):
    ids = noise(30, 30, dtype=dtype)
    got = ids_of(saved(ids, format), (7, 7))
    assert got.dtype == dtype
    same(got, Image.fromarray(ids.astype(np.int32)).resize((7, 7), Image.NEAREST))


def test_cropping_and_padding():
    image = Image.fromarray(IDS)
    same(ids_of(saved(IDS), (12, 12), "crop"), ImageOps.fit(image, (12, 12), Image.NEAREST))
    same(ids_of(saved(IDS), (12, 12), "pad", ignore_index=99), ImageOps.pad(image, (12, 12), Image.NEAREST, 99))
    assert ids_of(saved(IDS), (12, 12), "pad", ignore_index=-100)[0, 0] == -100


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
def test_a_mask_stays_aligned_with_its_image(fit, orientation):
    shape = np.zeros((403, 611), np.uint8)
    shape[30:250, 200:420] = 255
    image = read(saved(shape, "jpeg", exif=exif(orientation)), (16, 16), fit=fit)[..., 0]
    ids = ids_of(saved(shape, exif=exif(orientation)), (16, 16), fit, ignore_index=0)
    assert (ids[image > 200] == 255).all() and (ids[image < 55] == 0).all() and (image > 200).any()


def test_colour_masks_need_a_table():
    colour = with_palette(IDS).convert("RGB")
    with pytest.raises(ImageError, match="--mask-colours"):
        ids_of(saved(colour))
    same(ids_of(saved(colour), colours=COLOURS), IDS)
    same(ids_of(saved(colour.quantize(4)), colours=COLOURS), IDS)  # its indices mean nothing
    with pytest.raises(ImageError, match=r"\(0,0,0; 128,64,128\)"):
        ids_of(saved(colour), colours=COLOURS[2:])


def test_arrays_of_ids():
    spec = PixelSpec((9, 13))
    for dtype in (np.int64, np.float32):
        same(convert_mask(IDS.astype(dtype), spec, MaskSpec()), ids_of(saved(IDS), (9, 13)))
    for ids, words in ((IDS / 2, "whole numbers"), (IDS.astype(np.int64) << 32, "32 bits")):
        with pytest.raises(ImageError, match=words):
            convert_mask(ids, spec, MaskSpec())


def test_a_mask_drawn_only_in_its_transparency_is_refused():
    image = Image.new("RGBA", IDS.shape[::-1])
    image.putalpha(Image.fromarray(IDS))
    with pytest.raises(ImageError, match="transparency alone"):
        ids_of(saved(image))
