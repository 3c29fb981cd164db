"""Several views of each sample, and changing the augmentation between passes."""

import pytest
import torch

from shrinkpack import Loader, UsageError, kernels
from tests.loading.handmade import AUGMENT, PLACEMENTS, joined, labelled, same, write_pack
from tests.support import pack, photos


@pytest.fixture
def dense(tmp_path):
    return write_pack(tmp_path / "dense", labelled())


def loader(data, **options):
    return Loader(data, **{"batch_size": 8, "device": "cpu", "seed": 0, **options})


@pytest.mark.parametrize("use_kernels", [True, False])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_each_view_has_its_own_transform_of_the_same_samples(dense, placement, use_kernels, monkeypatch):
    monkeypatch.setattr(kernels, "enabled", kernels.enabled and use_kernels)
    views = ["RandomHorizontalFlip(1), RandomInvert(1)", "CenterCrop(4)", []]
    data = loader(dense, views=views, shuffle=True, placement=placement, fields=["image", "label", "index"])
    images = torch.from_numpy(labelled()["image"]) / 255
    for (flipped, cropped, plain), labels, rows in data:
        expected = 1 - images[rows].flip(-1), images[rows, :, 2:6, 2:6], images[rows], rows % 3
        torch.testing.assert_close((flipped, cropped, plain, labels), expected)


def test_views_are_drawn_independently_and_resume(dense):
    whole, stopped, resumed = (loader(dense, views=2, augment="RandomHorizontalFlip()") for _ in range(3))
    batches = [views for views, _ in whole]
    first, second = joined(batches)
    assert 10 < (first == second).flatten(1).all(1).sum() < 40
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert same([views for views, _ in resumed], batches[1:])


def test_views_of_encoded_rows_share_one_decode_and_have_their_own_masks(src, out, tmp_path, monkeypatch):
    from shrinkpack.encoded import EncodedRows

    pack(photos(src, masks=tmp_path / "masks"), out, encode="jpeg", mask=tmp_path / "masks")
    reads, file = [], EncodedRows.file
    monkeypatch.setattr(EncodedRows, "file", lambda rows, row: reads.append(row) or file(rows, row))
    ((images, masks, labels),) = loader(out, batch_size=12, views=["RandomResizedCrop(16)"] * 2 + ["CenterCrop(8)"])
    assert [x.shape[-1] for x in images] == [x.shape[-1] for x in masks] == [16, 16, 8] and labels.shape == (12,)
    assert not torch.equal(images[0], images[1]) and len(reads) == 24


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": 2}, "augment with views=N"),
        ({"views": [AUGMENT, "MixUp()"], "augment": AUGMENT}, "other labels"),
        ({"views": 0, "augment": AUGMENT}, "views"),
        ({"views": 2, "augment": "MixUp()"}, "other labels"),
    ],
)
def test_refusals(dense, options, message):
    with pytest.raises(UsageError, match=message):
        loader(dense, **options)


def test_an_assigned_augment_starts_with_the_next_pass_and_keeps_the_epoch(dense):
    data, later = loader(dense, shuffle=True, augment="Resize(4)"), loader(dense, shuffle=True, augment=AUGMENT)
    for images, _ in data:
        data.augment = AUGMENT
        assert images.shape[-1] == 4
    later.set_epoch(1)
    assert same(data, later) and data.augment == later.augment
    with pytest.raises(UsageError):
        data.augment = "RandomCrop(99)"
    assert same(data, later)


@pytest.mark.parametrize("assigns_first", [True, False])
def test_a_script_that_resizes_progressively_resumes(dense, assigns_first):
    data, resumed = (loader(dense, shuffle=True, augment="Resize(4)") for _ in range(2))
    data.augment = AUGMENT
    batches = iter(data)
    next(batches)
    if assigns_first:
        resumed.augment = AUGMENT
    resumed.load_state_dict(data.state_dict())
    resumed.augment = AUGMENT
    assert same(resumed, batches)
    with pytest.raises(UsageError, match="augment"):
        loader(dense, shuffle=True, augment="Resize(6)").load_state_dict(data.state_dict())


def test_views_can_be_assigned(dense):
    data = loader(dense, views=["CenterCrop(6)", "CenterCrop(4)"])
    data.views = ["CenterCrop(5)", "CenterCrop(3)"]
    assert [view.shape[-1] for view in next(iter(data))[0]] == [5, 3]
