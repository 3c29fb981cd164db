"""Masks are ids: what is stored comes out, and what cannot be meant gets a warning whose advice works."""

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

import shrinkpack
from tests.imaging.image_files import dicom_file, exif, noise, photo, tiff_file
from tests.support import column, doubts, draw, kinds, pack

pytestmark = pytest.mark.usefixtures("inline")

SQUARE = np.pad(np.ones((6, 8), np.uint8), ((3, 3), (4, 4)))
CLASSES = SQUARE + np.eye(12, 16, dtype=np.uint8)


def paletted(ids, *colours):
    image = Image.fromarray(ids.astype(np.uint8)).convert("P")
    image.putpalette([part for colour in colours for part in colour])
    return image


@pytest.fixture
def packed(src, out, tmp_path):
    def with_masks(*masks, **options):
        (folder := tmp_path / "masks").mkdir(exist_ok=True)
        for number, mask in enumerate(masks):
            if not (src / f"{number}.png").exists():
                draw(src, f"{number}.png")
                if isinstance(mask, bytes):
                    (folder / f"{number}.tif").write_bytes(mask)
                else:
                    (Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask).save(folder / f"{number}.png")
        return pack(src, out, mask=folder, **options)

    return with_masks


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16])
def test_white_is_zero_does_not_invert_ids(packed, out, dtype):
    ids = CLASSES.astype(dtype)
    packed(tiff_file(ids, photometric="miniswhite"), dicom_file(CLASSES, "MONOCHROME1", 8))
    assert np.array_equal(column(out, "mask")["0.png"], ids) and np.array_equal(column(out, "mask")["1.png"], CLASSES)


BLACK, WHITE = (0, 0, 0), (255, 255, 255)


@pytest.mark.parametrize(
    "masks",
    [
        [SQUARE > 0, SQUARE > 0, SQUARE * 255],
        [SQUARE, SQUARE, SQUARE * 255],
        [SQUARE * 255, SQUARE * 255, SQUARE > 0],
        [SQUARE * 255, SQUARE * 255, SQUARE.astype(np.uint16) * 65535],
        [*[paletted(SQUARE, BLACK, WHITE)] * 2, paletted(1 - SQUARE, WHITE, BLACK)],
    ],
)
def test_the_odd_mask_is_named_and_a_table_mends_it(packed, out, tmp_path, masks):
    with pytest.raises(shrinkpack.DataError) as stopped:
        packed(*masks)
    (warning,) = stopped.value.doubts
    assert warning.paths == ("2.png",) and "--mask-colours" in warning.message
    (tmp_path / "table.txt").write_text("0 0 0\n255 255 255\n1 1 1 1\n")
    assert not packed(mask_colours=tmp_path / "table.txt").warnings
    assert all(np.array_equal(mask, SQUARE) for mask in column(out, "mask").values())


def test_an_odd_mask_is_noticed_when_it_comes_later(packed):
    assert not packed(SQUARE, SQUARE, SQUARE * 0).warnings
    with pytest.raises(shrinkpack.DataError) as stopped:
        packed(*[None] * 3, SQUARE * 255)
    assert [doubt.paths for doubt in stopped.value.doubts] == [("3.png",)]


@pytest.mark.parametrize(
    ("masks", "options", "kind"),
    [
        (
            [Image.fromarray(SQUARE * 255).resize((32, 24)).filter(ImageFilter.BoxBlur(0.4)).resize((16, 12))],
            {},
            "blended_mask",
        ),
        ([CLASSES * 100], {}, "mask_ids"),
        ([CLASSES + 1], {"classes": ["pet", "outside", "border"]}, "mask_ids"),
        ([SQUARE * 0, SQUARE * 0], {}, "empty_mask"),
    ],
)
def test_ids_that_cannot_be_meant(packed, masks, options, kind):
    with pytest.raises(shrinkpack.DataError) as stopped:
        packed(*masks, **options)
    assert kinds(stopped.value.doubts) == {kind}


@pytest.mark.parametrize("options", [{}, {"size": 20, "fit": "pad"}])
def test_ordinary_masks_get_no_warning(packed, options):
    bordered = np.where(CLASSES == 2, 255, SQUARE * 15).astype(np.uint8)
    masks = [CLASSES, bordered, bordered, SQUARE * 255, SQUARE * 0, noise(12, 16, top=150), CLASSES.astype(np.uint16)]
    assert not packed(*masks, **options).warnings


@pytest.mark.parametrize("orientation", [2, 3, 6, 7])
def test_masks_may_follow_the_pixels_as_stored(src, out, tmp_path, orientation):
    src.mkdir(), (masks := tmp_path / "masks").mkdir()
    photo(12, 16).save(src / "a.jpg", exif=exif(orientation))
    Image.fromarray(ids := noise(12, 16, top=5)).save(masks / "a.png")
    if orientation > 4:
        with pytest.raises(shrinkpack.DataError, match=f"EXIF orientation {orientation}.*--mask-orientation stored"):
            pack(src, out, mask=masks)
    else:
        assert doubts(src, out, mask=masks).keys() == {"turned_image"}
        assert not pack(src, tmp_path / "other", mask=masks, mask_orientation="upright").warnings
    assert not pack(src, out, mask=masks, pair={"depth": masks}, mask_orientation="stored").warnings
    (reference := Image.fromarray(ids)).info["exif"] = exif(orientation)
    for field in ("mask", "depth"):
        assert np.array_equal(column(out, field)["a.jpg"].squeeze(), ImageOps.exif_transpose(reference))
    assert not shrinkpack.scan(src, mask=masks, mask_orientation="stored", quiet=True).unreadable
