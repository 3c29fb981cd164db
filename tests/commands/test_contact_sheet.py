import numpy as np
import pytest
from PIL import Image

import shrinkpack
from shrinkpack.commands.contact_sheet import Cell, draw_sheet
from shrinkpack.errors import StorageError, UsageError
from tests.support import pack

MARGIN = 10


@pytest.fixture
def drawn(tmp_path):
    def draw(*cells):
        draw_sheet(cells, tmp_path / "sheet.png")
        return np.asarray(Image.open(tmp_path / "sheet.png"))[MARGIN:, MARGIN:]

    return draw


def test_small_images_are_enlarged_pixel_for_pixel(drawn):
    image = np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8)
    expected = image.transpose(1, 2, 0).repeat(3, 0).repeat(3, 1)
    assert np.array_equal(drawn(Cell("cat", [image]))[:96, :96], expected)


def test_large_images_are_reduced_and_masks_gain_no_colour(drawn):
    mask = np.random.default_rng(0).choice([0, 1, 2, 255], (520, 1040))
    sheet = drawn(Cell("", [np.zeros((1, 520, 1040), np.uint8)], [mask]))
    assert sheet.shape[1] == 256 + 2 + 256 + MARGIN
    assert len(np.unique(sheet[:128, 258:514].reshape(-1, 3), axis=0)) == 4


@pytest.mark.parametrize("channels", [1, 2, 3, 13])
@pytest.mark.parametrize(("dtype", "low", "high"), [("uint16", 0, 4095), ("float32", -2, 3), ("float32", 0, 1)])
def test_any_range_is_drawn_from_black_to_white(drawn, channels, dtype, low, high):
    image = np.full((channels, 96, 96), low, dtype)
    image[:, 48:] = high
    if dtype == "float32":
        image[:, 1, :2] = np.nan, np.inf
    sheet = drawn(Cell("", [image]))
    assert (sheet[0, 0].tolist(), sheet[95, 0].tolist()) == ([0] * 3, [255] * 3)


def test_captions_differ_and_stay_in_their_cell(drawn):
    image = np.zeros((1, 96, 96), np.uint8)
    captions = ["cat", "猫", "犬", "caf\udce9", "x" * 500 + "1", "x" * 500 + "2"]
    strips = [drawn(Cell(caption, [image]))[98:] for caption in captions]
    assert len({strip.tobytes() for strip in strips}) == len(captions)
    assert all(np.ptp(strip[:, 98:, 0]) == 0 for strip in strips)


def test_the_extension_chooses_the_format(tmp_path):
    cells = [Cell("a\nb", [np.zeros((1, 4, 4), np.uint8)])] * 5
    draw_sheet(cells, tmp_path / "new" / "sheet.JPG")
    assert Image.open(tmp_path / "new" / "sheet.JPG").format == "JPEG"
    with pytest.raises(UsageError, match=r"\.png"):
        draw_sheet(cells, tmp_path / "sheet.txt")
    with pytest.raises(StorageError, match="cannot be written"):
        draw_sheet(cells, tmp_path / "new" / "sheet.JPG" / "sheet.png")


def test_preview_refuses_a_transform_for_another_range_of_values(out, tmp_path, inline):
    pack(np.random.default_rng(0).random((4, 3, 8, 8), np.float32) * 255, out, layout="chw")
    with pytest.raises(UsageError, match="cuts values off at 0 and 1"):
        shrinkpack.preview(out, tmp_path / "sheet.png", augment="ColorJitter(0.3)")
    assert shrinkpack.preview(out, tmp_path / "sheet.png", augment="Normalize(0, 255), ColorJitter(0.3)").samples == 4
