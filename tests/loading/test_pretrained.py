"""Feeding a pretrained model: its own statistics and transforms, pasted as they are."""

import pytest
import timm
import torch
from PIL import Image
from torchvision import models
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import shrinkpack
from shrinkpack import Loader, PackDataset, UsageError
from tests.loading.handmade import joined, labelled, write_pack
from tests.support import pack, photos

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture
def lossless(src, out, inline):
    pack(photos(src, suffix="png"), out, encode="png")
    return out


def test_given_statistics_replace_the_packs(tmp_path):
    data, images = write_pack(tmp_path, labelled()), torch.from_numpy(labelled()["image"])
    expected = F.normalize(images / 255, MEAN, STD)
    torch.testing.assert_close(joined(Loader(data, batch_size=9, normalize=(MEAN, STD), device="cpu"))[0], expected)
    torch.testing.assert_close(joined(Loader(data, normalize=(0.5, 0.5), device="cpu"))[0], images / 127.5 - 1)


@pytest.mark.parametrize("normalize", [(MEAN,), (MEAN, 0), (MEAN[:2], STD[:2]), "imagenet", (MEAN, STD[:2])])
def test_statistics_that_cannot_serve_are_refused(tmp_path, normalize):
    with pytest.raises(UsageError, match="normalize"):
        list(Loader(write_pack(tmp_path, labelled()), normalize=normalize, device="cpu"))


@pytest.mark.parametrize(
    "theirs",
    [
        models.ResNet18_Weights.DEFAULT.transforms(crop_size=24, resize_size=28),
        models.EfficientNet_B0_Weights.DEFAULT.transforms(),
        timm.data.create_transform(24, interpolation="bicubic"),
        timm.data.create_transform(24, crop_mode="squash"),
    ],
    ids=["resnet", "efficientnet", "timm", "timm-squash"],
)
def test_evaluation_transforms_can_be_pasted(lossless, src, theirs):
    loader, prepare = Loader(lossless, batch_size=5, augment=theirs), shrinkpack.preprocess(lossless, augment=theirs)
    for id, image in zip(loader.dataset.ids, joined(loader)[0], strict=True):
        for ours in (image.cpu(), prepare(src / id)):
            torch.testing.assert_close(ours, theirs(Image.open(src / id)), rtol=0, atol=2.01 / 255 / min(STD))


def test_preprocess_refuses_what_is_no_image(lossless):
    with pytest.raises(UsageError, match="a Pillow image, an array or a tensor, not NoneType"):
        shrinkpack.preprocess(lossless)(None)


def test_what_cannot_be_translated_runs_on_pillow_images(lossless, src):
    theirs = timm.data.create_transform(24, is_training=True, auto_augment="original", re_prob=0.25)
    with pytest.warns(shrinkpack.ShrinkpackWarning, match="AutoAugment"):
        loader = Loader(lossless, batch_size=12, augment=theirs, workers=0)
    assert next(iter(loader))[0].shape == (12, 3, 24, 24)
    images, _ = next(iter(torch.utils.data.DataLoader(PackDataset(lossless, transform=theirs, pil=True), 12)))
    assert images.shape == (12, 3, 24, 24)
    data = PackDataset(lossless, pil=True)
    assert data[3][0].tobytes() == Image.open(src / data.ids[3]).tobytes()


def test_pillow_images_and_masks_are_transformed_together(src, out, tmp_path, inline):
    pack(photos(src, masks=tmp_path / "masks"), out, encode="png", mask=tmp_path / "masks")
    image, mask, _ = PackDataset(out)[0]
    flipped, flipped_mask, _ = PackDataset(out, pil=True, transforms=v2.RandomHorizontalFlip(1))[0]
    assert torch.equal(F.pil_to_tensor(flipped), image.flip(-1)) and torch.equal(flipped_mask, mask.flip(-1))
