"""A step that returns several images, or that mixes a batch, gives what it gives with a DataLoader."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, default_collate
from torchvision import transforms as v1
from torchvision.transforms import v2

from shrinkpack import Loader, PackDataset, UsageError, preprocess
from tests.loading.handmade import labelled, write_pack
from tests.support import pack

pytestmark = pytest.mark.filterwarnings("ignore:There is no batched equivalent")

ROWS = labelled(6, (3, 12, 16))
PICTURES = [Image.fromarray(x.transpose(1, 2, 0)) for x in ROWS["image"]]
FLOATS = v1.Compose([v1.ToTensor(), v1.Normalize(0.5, 0.2)])
BY_CHANNEL = v1.Normalize([0.1, 0.2, 0.3], [0.2] * 3)
SCALED = v2.ToDtype(torch.float32, scale=True)


@pytest.fixture(scope="module", params=[None, "png"])
def plain(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("several")
    (root / "raw" / "a").mkdir(parents=True)
    for number, picture in enumerate(PICTURES):
        picture.save(root / "raw" / "a" / f"{number}.png")
    pack(root / "raw", root / "pack", encode=request.param)
    return root / "pack"


class TwoCrops:
    def __init__(self, base):
        self.base = base

    def __call__(self, image):
        return [self.base(image), self.base(image)]


class MultiCrop:
    def __init__(self):
        self.large, self.small = (v1.Compose([v1.CenterCrop(side), FLOATS]) for side in (10, 4))

    def __call__(self, image):
        return [self.large(image), self.large(ImageOps.mirror(image)), self.small(image)]


def in_a_dict(image):
    return {"global": [FLOATS(image)], "local": (FLOATS(image.crop((0, 0, 4, 4))),), "offsets": ()}


def with_flags(image):
    return FLOATS(image), (np.array(image)[::4, ::4, 0] > 99).astype(int), image.getpixel((0, 0))[0]


SEVERAL = {
    "two": TwoCrops(FLOATS),
    "sizes": MultiCrop(),
    "dict": in_a_dict,
    "flags": with_flags,
    "five": v2.Compose([v2.ToImage(), v2.FiveCrop(6), SCALED, v2.Normalize([0.5], [0.2]), v2.CenterCrop(4)]),
    "ten": v1.Compose([v1.ToTensor(), v1.TenCrop(6)]),
    "lambda": v1.Compose([v1.FiveCrop(6), lambda c: torch.stack([v1.ToTensor()(x) for x in c]), BY_CHANNEL]),
    "functional": lambda image: [v1.functional.to_tensor(each) for each in (image, image.rotate(180))],
    "stacked": v2.Compose([v2.ToImage(), v2.FiveCrop(6), SCALED, torch.stack]),
}


def in_order(pack_path):
    return [PICTURES[int(name[2])] for name in PackDataset(pack_path).ids]


@pytest.mark.parametrize("name", SEVERAL)
def test_the_batch_is_what_a_dataloader_collates(plain, name):
    step, pictures = SEVERAL[name], in_order(plain)
    expected = [default_collate(list(map(step, part))) for part in (pictures[:4], pictures[4:])]
    data = PackDataset(plain, transform=step)
    loaders = Loader(plain, batch_size=4, augment=step, workers=0), Loader(data, 4, workers=1), DataLoader(data, 4)
    for loader in loaders:
        torch.testing.assert_close([images for images, _ in loader], expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(preprocess(plain, augment=step)(pictures[:4]), expected[0], atol=1e-4, rtol=0)


def test_each_image_has_its_own_draw_and_a_state_resumes(plain):
    def make():
        step = TwoCrops(v2.Compose([v2.RandomCrop(4), SCALED]))
        return Loader(plain, batch_size=3, augment=step, seed=0, workers=0)

    first, second = make(), make()
    batches = iter(first)
    (one, other), _ = next(batches)
    second.load_state_dict(first.state_dict())
    assert not torch.equal(one, other)
    torch.testing.assert_close(list(second), list(batches))


def test_several_images_go_with_views_and_with_a_mask_that_stays(tmp_path):
    masks = ROWS["image"][:, 0] % 3
    path = write_pack(tmp_path, {"image": ROWS["image"], "mask": masks})
    images = torch.tensor(ROWS["image"]) / 255
    views = [TwoCrops(v1.ToTensor()), "RandomHorizontalFlip(1)"]
    found = next(iter(Loader(path, batch_size=6, views=views, workers=0)))
    masks = torch.tensor(masks).long()
    torch.testing.assert_close(found, (([images, images], images.flip(3)), (masks, masks.flip(2))))
    for moving in (v1.FiveCrop(4), lambda image: [FLOATS(image), FLOATS(image).flip(2)]):
        with pytest.raises(UsageError, match="mask would no longer line up"):
            list(Loader(path, augment=moving, workers=0))


def test_a_function_of_a_batch_may_still_hold_torchvisions_transforms(plain):
    normalize = v2.Normalize([0.5], [0.2])
    loader = Loader(plain, batch_size=6, augment=lambda batch: normalize(batch.permute(0, 1, 3, 2)))
    expected = torch.stack(list(map(FLOATS, in_order(plain)))).transpose(2, 3)
    torch.testing.assert_close(next(iter(loader))[0], expected)
    flip = v2.RandomHorizontalFlip(1)
    assert "one sample at a time" not in Loader(plain, augment=lambda batch: flip(batch)).backend_reason
    with pytest.raises(UsageError, match="normalise twice"):
        Loader(plain, augment=TwoCrops(FLOATS), normalize=True)


def test_views_may_be_those_of_a_datasets_transform(plain):
    views, _ = next(iter(Loader(PackDataset(plain, transform=FLOATS), 6, views=2)))
    torch.testing.assert_close(views, [torch.stack(list(map(FLOATS, in_order(plain))))] * 2)


def test_a_list_of_steps_in_a_dataset_may_return_several_images(plain):
    expected = SEVERAL["sizes"](in_order(plain)[0])
    torch.testing.assert_close(PackDataset(plain, transform=[MultiCrop()])[0][0], expected)


def test_a_datasets_function_that_calls_albumentations_gets_a_pillow_image(plain, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    flip = pytest.importorskip("albumentations").HorizontalFlip(p=1)
    data = PackDataset(plain, transform=lambda image: [flip(image=np.array(image))["image"] for _ in range(2)])
    expected = np.array(ImageOps.mirror(in_order(plain)[0]))
    assert np.array_equal(data[0][0][1], expected)
    (_, second), _ = next(iter(Loader(data, dtype=None, workers=0)))
    assert np.array_equal(second[0].permute(1, 2, 0), expected)
    data.transform = lambda x: flip(image=np.transpose(np.asarray(x), (1, 2, 0)))["image"]  # this one wants a tensor
    assert np.array_equal(data[0][0], expected)


def test_a_function_of_image_and_target_gets_the_mask_that_it_was_written_for(tmp_path):
    masks = ROWS["image"][:, 0] % 2 * 9
    path = write_pack(tmp_path, {"image": ROWS["image"], "mask": masks})
    resize = v2.Resize((24, 32))
    _, found = next(iter(Loader(path, batch_size=6, augment=lambda image, target: resize(image, target), workers=0)))
    assert np.array_equal(found, masks.repeat(2, 1).repeat(2, 2))
    data = PackDataset(path, transforms=lambda image, target: (image.rotate(180), np.array(target.rotate(180))))
    assert np.array_equal(data[0][1], masks[0, ::-1, ::-1])
    with pytest.raises(UsageError, match="mask would no longer line up"):
        PackDataset(path, transform=lambda image: image.rotate(180))


def test_kornias_container_still_gets_the_batch(plain):
    kornia = pytest.importorskip("kornia.augmentation")
    loader = Loader(plain, batch_size=6, augment=kornia.AugmentationSequential(kornia.RandomHorizontalFlip(p=1)))
    expected = torch.stack(list(map(v1.ToTensor(), in_order(plain)))).flip(3)
    torch.testing.assert_close(next(iter(loader))[0], expected)


class Quarter(v2.MixUp):
    def make_params(self, flat_inputs):
        return {"lam": 0.25}


class Corner(v2.CutMix):
    def make_params(self, flat_inputs):
        return {"box": (0, 0, 8, 6), "lam_adjusted": 0.75}


@pytest.mark.parametrize("kind", [Quarter, Corner])
@pytest.mark.parametrize("form", ["alone", "chosen", "slow"])
def test_a_subclass_of_mixup_gets_the_batch_and_its_labels(tmp_path, kind, form):
    mix = kind(num_classes=int(ROWS["label"].max()) + 1)
    steps = {"alone": [mix], "chosen": [v2.RandomChoice([mix, mix])], "slow": [v2.Lambda(torch.clone), mix]}[form]
    augment = v2.Compose([v2.ToImage(), SCALED, *steps, v2.Normalize([0.5], [0.2])])
    images, labels = torch.tensor(ROWS["image"]), torch.tensor(ROWS["label"])
    expected = [augment(x, y) for x, y in zip(images.split(4), labels.split(4), strict=True)]
    found = list(Loader(write_pack(tmp_path, ROWS), batch_size=4, augment=augment, workers=0))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("backend", ["cuda_on_cpu", "no_kernels", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_every_back_end_goes_on_from_several_images(tmp_path, backend, request):
    if backend != "gpu":
        request.getfixturevalue(backend)
    mix, device = Quarter(num_classes=int(ROWS["label"].max()) + 1), "cuda" if backend == "gpu" else "cpu"
    augment = [MultiCrop(), "RandomVerticalFlip(1)", mix]
    (found,) = Loader(write_pack(tmp_path, ROWS), batch_size=6, augment=augment, device=device, workers=0)
    views = default_collate(list(map(MultiCrop(), PICTURES)))
    images, labels = zip(*(mix(x.flip(2), torch.tensor(ROWS["label"])) for x in views), strict=True)
    torch.testing.assert_close(found, (images, labels[0]), check_device=False)
