"""Samples that keep their shapes: buckets, batches of one, and scales that vary."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2 import functional

from shrinkpack import Loader, PackDataset, UsageError
from shrinkpack.loading.backends.choosing import torch_only
from tests.loading.handmade import PLACEMENTS, same
from tests.support import pack, photos

BUCKETS = [(24, 24), (16, 32), (36, 24)]


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for path in photos(root / "raw", 11, masks=root / "masks").rglob("*.jpg"):
        path.with_suffix(".txt").write_text(f"a {path.parent.name}, number {path.stem}")
    return root / "raw"


@pytest.fixture(scope="module")
def data(raw):
    pack(raw, raw.parent / "data", encode="jpeg", mask=raw.parent / "masks", column="txt")
    return raw.parent / "data"


@pytest.fixture(params=["cpu", "cuda_on_cpu", "no_kernels"])
def backend(request):
    if request.param != "cpu":
        request.getfixturevalue(request.param)


def test_sizes_are_known_without_decoding(raw, data, monkeypatch):
    monkeypatch.setattr("shrinkpack.encoded.EncodedField.decode", None)
    dataset = PackDataset(data)
    assert dataset.sizes.tolist() == [list(Image.open(raw / id).size[::-1]) for id in dataset.ids]
    assert (dataset.sizes.dtype, dataset.ignore_index) == (torch.int64, 255)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_each_sample_covers_its_nearest_bucket_with_its_caption(raw, data, placement, backend):
    options = {"fields": ["image", "mask", "txt", "index"], "dtype": None, "placement": placement}
    loader, seen = Loader(data, batch_size=4, buckets=BUCKETS, **options), []
    for images, masks, captions, rows in loader:
        for image, mask, caption, row in zip(images, masks, captions, rows.tolist(), strict=True):
            path = raw / loader.dataset.ids[row]
            original = functional.pil_to_tensor(Image.open(path))
            height, width = original.shape[1:]
            bucket = min(BUCKETS, key=lambda size: abs(np.log(size[0] / size[1] * width / height)))
            scale = max(bucket[0] / height, bucket[1] / width)
            expected = functional.resize(original, [round(height * scale), round(width * scale)])
            assert (image.int() - functional.center_crop(expected, bucket)).abs().max() <= 1
            assert mask.shape == bucket and caption == path.with_suffix(".txt").read_text()
            seen.append(row)
    assert sorted(seen) == list(range(22))


@pytest.mark.parametrize("world_size", [1, 2, 3, 5, 30])
@pytest.mark.parametrize("drop_last", [False, True])
def test_buckets_give_every_sample_once_and_every_rank_as_many_batches(data, world_size, drop_last):
    options = {"buckets": BUCKETS, "shuffle": True, "seed": 3, "fields": ["index"], "drop_last": drop_last}
    loaders = [Loader(data, batch_size=3, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    batches = [[rows.tolist() for (rows,) in loader] for loader in loaders]
    assert {len(own) for own in batches} == {len(loaders[0])}
    rows = [row for own in batches for batch in own for row in batch]
    if drop_last:
        assert len(set(rows)) == len(rows) == 3 * world_size * len(loaders[0])
    else:
        assert set(rows) == set(range(22)) and len(rows) == max(22, world_size)


def test_shuffled_buckets_crop_at_random_and_resume(data):
    options = {"batch_size": 2, "buckets": BUCKETS, "shuffle": True, "seed": 0, "fields": ["image", "index"]}
    loader, crops = Loader(data, **options), set()
    for _ in range(6):
        crops |= {x.numpy().tobytes() for images, _ in loader for x in images}
    assert len(crops) > 50
    batches = iter(loader)
    next(batches), next(batches)
    resumed = Loader(data, **options)
    resumed.load_state_dict(loader.state_dict())
    assert same(resumed, batches)


@pytest.mark.parametrize("augment", [None, "Resize(30), RandomHorizontalFlip(1)"])
def test_a_batch_of_one_takes_any_size(raw, data, augment, backend):
    loader = Loader(data, augment=augment, shuffle=True, dtype=None, fields=["image", "mask", "index"])
    for image, mask, row in loader:
        expected = functional.pil_to_tensor(Image.open(raw / loader.dataset.ids[row]))[None]
        expected = functional.resize(expected, [30]).flip(3) if augment else expected
        assert (image.int() - expected).abs().max() <= bool(augment) and mask.shape[1:] == image.shape[2:]
    with pytest.raises(UsageError, match=r"different sizes .* buckets=\[...\] or batch_size=1"):
        Loader(data, batch_size=2, augment=augment)


@pytest.mark.parametrize(
    "augment",
    [
        "ScaleJitter((40, 40), (0.3, 2)), RandomHorizontalFlip(), RandomCrop(32, pad_if_needed=True)",
        "RandomZoomOut(90), RandomShortestSize([20, 30]), Letterbox((24, 40))",
        "RandomPhotometricDistort(), RandomResize(20, 50), CenterCrop(30)",
        "RandomResizedCrop(24, interpolation='random')",
    ],
)
def test_photos_of_any_size_take_the_same_scales_everywhere(data, augment, backend, monkeypatch):
    options = {"batch_size": 8, "seed": 0, "augment": augment, "dtype": None}
    found = list(Loader(data, **options))
    monkeypatch.setattr("shrinkpack.kernels.enabled", False)
    with torch_only():
        for (images, masks, _), expected in zip(found, Loader(data, **options), strict=True):
            assert (images.int() - expected[0]).abs().max() <= 1 and torch.equal(masks, expected[1])
            agrees = (images[:, 0] // 64 == masks)[masks != 255]
            assert "Photometric" in augment or agrees.float().mean() > 0.5


@pytest.mark.parametrize("shared", ["RandomResizedCrop(20), RandomHorizontalFlip()", "RandomHorizontalFlip()"])
def test_views_go_on_from_one_draw_of_augment(data, shared, backend):
    views = ["Resize((20, 20))", "Resize((20, 20)), RandomInvert(1)", *["Resize((20, 20)), ColorJitter(0.5)"] * 2]
    loader = Loader(data, batch_size=22, augment=shared, views=views)
    ((weak, inverted, first, second), masks, _), ((again, *_), *_) = *loader, *loader
    torch.testing.assert_close(1 - inverted, weak)
    assert all(torch.equal(mask, masks[0]) for mask in masks)
    assert not torch.equal(first, second) and not torch.equal(weak, again)
