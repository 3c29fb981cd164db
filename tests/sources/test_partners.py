import numpy as np
import pytest
import torch
from PIL import Image

import shrinkpack
from shrinkpack import DataError
from shrinkpack.labels.colours import read_colours
from tests.support import doubts, draw, expected, kinds, pack, read, shards_of

pytestmark = pytest.mark.usefixtures("inline")


def mask(path, value, size=(12, 16), palette=False):
    """Left half `value`, right half the ignore id."""
    ids = np.full(size, 255, np.uint8)
    ids[:, : size[1] // 2] = value
    image = Image.fromarray(ids)
    if palette:
        image.putpalette(list(range(255, -1, -1)) * 3)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def mask_values(out):
    return {id: int(sample["mask"][0, 0]) for id, sample in read(out).items()}


@pytest.mark.parametrize("suffix", ["", "_mask", "_L", "-gt.v2"])
def test_partners_pair_by_the_whole_stem(src, out, tmp_path, suffix):
    numbers = (1, 10, 11, 2)
    draw(src, *(f"img{n}.jpg" for n in numbers))
    for n in numbers:
        mask(tmp_path / f"masks/img{n}{suffix}.png", n, palette=n > 9)
    pack(src, out, mask=tmp_path / "masks", size=5)
    assert mask_values(out) == {f"img{n}.jpg": n for n in numbers}
    assert all(len(np.unique(sample["mask"])) == 2 and sample["mask"].shape == (5, 5) for sample in read(out).values())


@pytest.mark.parametrize(
    ("image", "partner", "option"),
    [
        ("{split}/1.png", "{split}annot/1.png", "{split}annot"),
        ("{split}_images/1.png", "{split}_masks/1_mask.png", "{split}_masks"),
        ("{split}/images/1.png", "{split}/masks/1.png", "{split}/masks"),
        ("images/{split}/1.png", "masks/{split}/1.png", "masks"),
        ("{split}/1.png", "{split}/1_mask.png", "SRC"),
        ("{split}/A/day/1.png", "{split}/B/day/1.png", "{split}/B"),
        ("rgb/{split}/1.png", "gt/{split}/1.png", "gt"),
        ("{split}2017/1.png", "../gt/{split}/1.png", "SRC/../gt"),
        ("{split}/1_sat.png", "{split}/1_mask.png", "SRC"),
        ("{split}/1x2.png", "{split}annot/1.png", "{split}annot"),
        ("{split}/1.png.jpg", "{split}annot/1.png.png", "{split}annot"),
        ("{split}/1_{split}.tif", "{split}annot/1_manual.png", "{split}annot"),
        ("{split}/a_leftImg8bit.png", "../gt/{split}/a_gtFine_labelIds.png", "SRC/../gt"),
    ],
)
def test_usual_places_for_masks(src, out, image, partner, option):
    for value, split in enumerate(("train", "val"), 1):
        draw(src, image.format(split=split))
        mask(src / partner.format(split=split), value)
    result = pack(src, out, mask=option.replace("SRC", str(src)))
    assert sorted((s["split"], s["mask"][0, 0]) for s in read(out).values()) == [("train", 1), ("val", 2)]
    assert result.classes == [] and not result.warnings and not pack(src, out).changed


def test_orphans_and_unequal_sizes_are_listed(src, out, tmp_path):
    draw(src, "good.png", "alone.png", "odd.png")
    for name, size in (("good", (12, 16)), ("odd", (16, 12)), ("spare", (12, 16))):
        mask(tmp_path / f"masks/{name}.png", 1, size)
    with pytest.raises(
        DataError, match=r"(?s)alone\.png: it has no partner.*odd\.png: .* 16x12, but the image is 12x16"
    ):
        pack(src, out, mask=tmp_path / "masks", size=8)
    result = pack(src, out, mask=tmp_path / "masks", size=8, on_error="skip")
    assert result.samples == 1 and kinds(result.warnings) == {"orphan"} and result.warnings[0].paths == ("spare.png",)


def test_several_kinds_of_partner_need_a_choice(src, out, tmp_path):
    draw(src, "a.png")
    mask(tmp_path / "gt/a_ids.png", 1)
    mask(tmp_path / "gt/a_instances.png", 2)
    with pytest.raises(DataError, match="_ids, _instances"):
        pack(src, out, mask=tmp_path / "gt")
    pack(src, out, mask=tmp_path / "gt", exclude="*_ids.*")
    assert mask_values(out) == {"a.png": 2}


@pytest.mark.parametrize(
    "colours",
    [
        "0 0 0\tVoid\n128 0 0\tCar\n",
        "name,r,g,b\nvoid,0,0,0\ncar,128,0,0",
        "1,#800000\n0,#000000",
        "r;g;b;id\n128;0;0;1\n0;0;0;0",
        "b,g,r,class\n0,0,128,1\n0,0,0,0",
        "r,g,b,id\n128.0,0.0,0.0,1.0\n0.0,0.0,0.0,0.0",
        "#800000,1\n#000000,0",
        "void;0;0;0\ngrade 2;128;0;0",
        "128 0 0 class 1\n0 0 0 class 0",
        "name,r,g,b\n10 euro,0,0,0\nlane 7,128,0,0",
        "name,id,catId,r,g,b,a\ncar,1,7,128,0,0,255\nvoid,0,3,0,0,0,255",
        "name b g r\nnot labelled 0 0 0\nred car 0 0 128",
        "name,(r,g,b)\nvoid,(0,0,0)\ncar,(128,0,0)",
        '[{"id": 1, "red": 128, "green": 0, "blue": 0}, {"id": 0, "red": 0, "green": 0, "blue": 0}]',
    ],
)
def test_colour_masks_need_a_table(src, out, tmp_path, colours):
    draw(src, "a.png")
    (tmp_path / "masks").mkdir()
    painted = np.zeros((12, 16, 3), np.uint8)
    painted[:6] = 128, 0, 0
    Image.fromarray(painted).save(tmp_path / "masks/a.png")
    with pytest.raises(DataError, match="--mask-colours"):
        pack(src, out, mask=tmp_path / "masks")
    (tmp_path / "colours.txt").write_text(colours)
    pack(src, out, mask=tmp_path / "masks", mask_colours=tmp_path / "colours.txt")
    np.testing.assert_array_equal(read(out)["a.png"]["mask"], painted[..., 0] // 128)


@pytest.mark.parametrize(
    ("table", "cause"),
    [("r,g,b,id\n9,0,0,2\n0,9,0,1\n9,9,0,\n", "line 4"), ("r,g,b,x,y\n9,0,0,2,3\n0,9,0,1,4\n", "'x', 'y'")],
)
def test_a_colour_table_whose_ids_are_unclear_is_refused(table, cause):
    with pytest.raises(DataError, match=cause):
        read_colours(table.encode(), "t")


def test_padding_uses_the_ignore_index(src, out, tmp_path):
    draw(src, "a.png")
    mask(tmp_path / "masks/a.png", 3)
    pack(src, out, mask=tmp_path / "masks", size=16, fit="pad", ignore_index=-100)
    assert read(out)["a.png"]["mask"][:, 0].tolist() == [-100] * 2 + [3] * 12 + [-100] * 2


def test_pairs_work_with_edits_baking_verify_preview_and_the_loader(src, out, tmp_path):
    names = [f"{i}.png" for i in range(6)]
    draw(src, *names)
    draw(tmp_path / "clean", *names, mode="RGB")
    for i in range(6):
        mask(tmp_path / f"masks/{i}.png", i)
    options = {"mask": tmp_path / "masks", "pair": {"target": tmp_path / "clean"}, "augment": "RandomHorizontalFlip()"}
    pack(src, out, **options)
    draw(tmp_path / "clean", "2.png", mode="RGB", seed=1)
    assert shrinkpack.verify(out, source=src).stale and pack(src, out).decoded == 1
    pack(src, tmp_path / "fresh", **options)
    assert shards_of(out) == shards_of(tmp_path / "fresh") and shrinkpack.verify(out, source=src).ok
    flipped = 0
    for id, sample in read(out).items():
        step = -1 if sample["mask"][0, 0] == 255 else 1
        flipped += step < 0
        np.testing.assert_array_equal(sample["image"], expected(src / id)[..., ::step])
        np.testing.assert_array_equal(sample["target"], expected(tmp_path / "clean" / id, mode="RGB")[..., ::step])
    assert 0 < flipped < 6
    assert shrinkpack.preview(out, tmp_path / "sheet.png", augment="RandomCrop(8)").samples == 6
    for placement in ("device", "host", "disk"):
        ((image, masks, target),) = shrinkpack.Loader(out, batch_size=6, placement=placement, device="cpu")
        assert (image.shape[1], masks.dtype, target.shape[1]) == (1, torch.int64, 3)


def test_no_mask_is_taken_from_another_folder_or_from_the_image_itself(src, out, tmp_path):
    draw(src, "cat/1.png")
    mask(tmp_path / "masks/dog/1.png", 1)
    with pytest.raises(DataError, match="no partner"):
        pack(src, out, mask=tmp_path / "masks")
    with pytest.raises(DataError, match="this very file"):
        pack(src / "cat", out, mask=src)


def test_masks_that_shrink_has_blended_are_refused(src, out, tmp_path):
    mask(draw(src, "images/1.png") / "masks/1.png", 7)
    shrinkpack.shrink(src, tmp_path / "small", size=5, quiet=True, allow="not_classes")
    with pytest.raises(DataError, match="blended"):
        pack(tmp_path / "small", out, mask="masks")


def test_doubtful_partners_stop_the_run(src, out, tmp_path):
    draw(src, "a.png")
    mask(tmp_path / "lossy/a.jpg", 3)
    mask(tmp_path / "binary/a.png", 0)
    Image.fromarray(np.full((12, 16), 3000, np.uint16)).save(draw(tmp_path / "depth", "a.png") / "a.png")
    assert doubts(src, out, mask=tmp_path / "lossy").keys() == {"lossy_mask"}
    assert kinds(pack(src, tmp_path / "2", mask=tmp_path / "binary").warnings) == {"binary_masks"}
    assert doubts(src, out, pair={"depth": tmp_path / "depth"}).keys() == {"deep_pair"}
