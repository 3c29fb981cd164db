"""Masks, pairs, arrays, and windows of large images."""

import warnings

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import shrinkpack
from shrinkpack import Loader
from shrinkpack.fields import ITEM_BYTES
from shrinkpack.loading.rows.transfer import Transfer
from tests.loading.handmade import PLACEMENTS, joined, labelled, same, write_pack

placements = pytest.mark.parametrize("placement", PLACEMENTS)


@placements
def test_masks_are_ids_and_pairs_have_their_own_statistics(tmp_path, arrays, placement):
    image = arrays["image"]
    fields = {"image": image, "mask": image[:, 0] % 4, "dim": image // 8, "label": np.float32(image[:, 0, 0, :3])}
    loader = Loader(write_pack(tmp_path, fields), batch_size=16, normalize=True, placement=placement)
    _, masks, dim, labels = joined(loader)
    assert (masks.dtype, labels.dtype) == (torch.int64, torch.float32)
    assert np.array_equal(masks, fields["mask"])
    assert np.array_equal(labels, fields["label"])
    assert (float(dim.mean()), float(dim.std())) == pytest.approx((0, 1), abs=1e-3)


@pytest.mark.parametrize("dtype", ITEM_BYTES)
def test_any_array_comes_back_exactly(tmp_path, dtype):
    for shape in [(), (5,), (2, 3, 4), (2, 2, 3, 2), (4200,)]:
        values = (np.random.default_rng(0).random((9, *shape)) * 120).astype(dtype)
        pack = write_pack(tmp_path, {"image": values})
        for placement in PLACEMENTS:
            loader = Loader(
                pack, batch_size=4, shuffle=True, dtype=None, placement=placement, fields=("image", "index")
            )
            got, index = joined(loader)
            assert got.numpy().dtype == values.dtype
            assert np.array_equal(got, values[index])
        assert np.array_equal(loader.dataset[8][0], values[8])


@pytest.mark.parametrize(("dtype", "peak"), [("uint8", 255), ("uint16", 65535), ("int16", 1), ("float64", 1)])
def test_only_unsigned_pixels_are_scaled(tmp_path, dtype, peak):
    values = np.arange(60).reshape(6, 10).astype(dtype)
    pack = write_pack(tmp_path, {"image": values})
    (plain,), (normalised,) = joined(Loader(pack)), joined(Loader(pack, normalize=True))
    assert plain.dtype == normalised.dtype == torch.float32
    np.testing.assert_allclose(plain, values / peak, rtol=1e-6)
    np.testing.assert_allclose(normalised, (values - values.mean()) / values.std(), atol=1e-5)


@pytest.fixture
def large(tmp_path):
    """Each pixel of `where` tells its own row, line and column."""
    fields = labelled(10, (3, 130, 170))
    where = np.indices((10, 130, 170)).swapaxes(0, 1).astype(np.uint16)
    fields = {"image": fields["image"], "mask": fields["image"][:, 0] % 7, "where": where, "label": fields["label"]}
    return write_pack(tmp_path, fields), fields


@placements
def test_windows_are_aligned_crops(large, placement):
    pack, fields = large
    loader = Loader(
        pack, batch_size=4, shuffle=True, seed=0, augment="RandomCrop((20, 30))", dtype=None, placement=placement
    )
    corners = set()
    for image, mask, where, label in zip(*joined(loader), strict=True):
        row, top, left = where[:, 0, 0].tolist()
        corners.add((top, left))
        assert np.array_equal(image, fields["image"][row, :, top : top + 20, left : left + 30])
        assert np.array_equal(mask, fields["mask"][row, top : top + 20, left : left + 30])
        assert label == row % 3
    assert len(corners) == 10


@pytest.mark.parametrize("augment", ["RandomHorizontalFlip(), RandomCrop(24), RandomVerticalFlip()", "CenterCrop(24)"])
def test_only_the_windows_are_read_and_placements_agree(large, augment, monkeypatch, no_kernels):
    pack, _ = large
    options = {"batch_size": 4, "shuffle": True, "seed": 0, "augment": augment}
    sizes, send = set(), Transfer.send

    def watched(self, block):
        sizes.update(tuple(tensor.shape[-2:]) for name, tensor in block.items() if name != "label")
        return send(self, block)

    monkeypatch.setattr(Transfer, "send", watched)
    automatic = Loader(pack, **options)
    expected = list(automatic)
    assert (automatic.placement, sizes) == ("disk", {(24, 24)})
    assert all(same(Loader(pack, placement=placement, **options), expected) for placement in ("device", "host"))


def test_a_datasets_transforms_move_the_mask_too_and_its_transform_may_not(tmp_path):
    images, masks = np.arange(48, dtype=np.uint8).reshape(2, 1, 4, 6), np.arange(48).reshape(2, 4, 6) % 5
    shrinkpack.pack(images, tmp_path / "masked", mask=masks, quiet=True)
    flip = v2.Compose([v2.RandomHorizontalFlip(1), v2.ToDtype(torch.float32, scale=True)])
    with pytest.raises(shrinkpack.UsageError, match="transforms="):
        shrinkpack.PackDataset(tmp_path / "masked", transform=flip)
    with warnings.catch_warnings(action="error"):
        image, mask = shrinkpack.PackDataset(tmp_path / "masked", transforms=flip, transform=v2.Normalize([0], [2]))[1]
    assert np.allclose(image, images[1, ..., ::-1] / 510) and np.array_equal(mask, masks[1, :, ::-1])
