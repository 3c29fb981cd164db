"""The Loader on encoded packs, against torchvision on the files that Pillow decodes."""

import io
import pickle
import shutil
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import shrinkpack
from shrinkpack import Loader, PackDataset, PackError, UsageError, kernels
from shrinkpack.loading.rows.transfer import Transfer
from tests.loading.handmade import joined, same, visited
from tests.support import manifest_of, pack, photos, read, wait_until

TRAIN = {"augment": "RandomResizedCrop(24), RandomHorizontalFlip(), RandAugment()", "shuffle": True, "seed": 3}


def make(root, encode):
    photos(root / "raw", 18, masks=root / "masks")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shrinkpack.packing.sharding.SHARD_ROWS", 16)
        pack(root / "raw", root / "data", size=36, fit="short", encode=encode, mask=root / "masks")
    return root / "data"


@pytest.fixture(scope="module")
def jpegs(tmp_path_factory):
    return make(tmp_path_factory.mktemp("jpeg"), "jpeg")


@pytest.fixture(scope="module")
def pngs(tmp_path_factory):
    return make(tmp_path_factory.mktemp("png"), "png")


@pytest.fixture(params=["kernel", "torch"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(kernels, "enabled", kernels.enabled and request.param == "kernel")


def loader(data, **options):
    return Loader(data, **{"batch_size": 5, "device": "cpu", **options})


def by_pillow(data):
    for sample in read(data).values():
        image, mask = (F.pil_to_tensor(Image.open(io.BytesIO(sample[name]))) for name in ("image", "mask"))
        yield image, tv_tensors.Mask(mask[0]), int(sample["label"])


@pytest.mark.parametrize("stored", ["jpegs", "pngs"])
def test_the_dataset_gives_pillows_pixels(stored, request):
    data = request.getfixturevalue(stored)
    for (image, mask, label), expected in zip(
        pickle.loads(pickle.dumps(PackDataset(data))), by_pillow(data), strict=True
    ):
        assert torch.equal(image, expected[0]) and torch.equal(mask, expected[1].long()) and label == expected[2]


@pytest.mark.parametrize("stored", ["jpegs", "pngs"])
@pytest.mark.parametrize(
    "steps",
    [
        [v2.Resize(28), v2.CenterCrop(24)],
        [v2.Resize((17, 50), v2.InterpolationMode.BICUBIC)],
        [v2.CenterCrop(18), v2.Resize(9)],
        [v2.RandomHorizontalFlip(1), v2.Resize((20, 20))],
        [v2.Pad(3, padding_mode="reflect"), v2.CenterCrop(24)],
        [v2.Grayscale(), v2.Resize((20, 20))],
    ],
)
def test_fixed_transforms_give_torchvisions_result(either_way, stored, steps, request):
    data, theirs = request.getfixturevalue(stored), v2.Compose(steps)
    images, masks, labels = joined(loader(data, augment=theirs))
    for row, (image, mask, label) in enumerate(by_pillow(data)):
        assert (images[row] * 255 - theirs(image)).abs().max() <= 2.01 and labels[row] == label
        nearest = [
            v2.Resize(step.size, v2.InterpolationMode.NEAREST_EXACT) if isinstance(step, v2.Resize) else step
            for step in steps
            if not isinstance(step, v2.Grayscale)
        ]
        assert (masks[row] != v2.Compose(nearest)(mask.as_subclass(torch.Tensor)[None])[0]).float().mean() < 0.03


def test_padding_is_black_and_its_mask_is_ignored(either_way, jpegs):
    images, masks, _ = joined(loader(jpegs, augment="CenterCrop(41)", dtype=None))
    for row, (image, mask, _) in enumerate(by_pillow(jpegs)):
        assert torch.equal(images[row], F.center_crop(image, 41))
        assert torch.equal(masks[row], (F.center_crop(mask.long() + 1, 41) - 1) % 256)


def test_a_random_crop_is_of_the_whole_picture_and_drawn_as_torchvision_draws(either_way, tmp_path):
    """Each pixel holds its own place, so a crop shows its box."""
    (tmp_path / "raw/a").mkdir(parents=True)
    for height, width in ((60, 200), (150, 100)):
        y, x = np.mgrid[:height, :width].astype(np.uint8)
        Image.fromarray(np.dstack([y, x, y * 0 + height])).save(tmp_path / f"raw/a/{height}.png")
    pack(tmp_path / "raw", tmp_path / "data", encode="png")
    options = {"indices": [0, 1] * 400, "dtype": None, "batch_size": 64, "seed": 0}
    torch.manual_seed(0)
    for theirs in (v2.RandomResizedCrop(32), v2.RandomCrop(50)):
        images = joined(loader(tmp_path / "data", augment=theirs, **options))[0]
        for row, (image, _) in enumerate(PackDataset(tmp_path / "data")):
            expected = torch.stack([theirs(image) for _ in range(400)])
            ours, expected = (x[:, :2, [0, -1], [0, -1]].flatten(1).float() for x in (images[row::2], expected))
            assert ((ours.mean(0) - expected.mean(0)).abs() < 0.25 * expected.std(0)).all()
            torch.testing.assert_close(ours.std(0), expected.std(0), rtol=0.2, atol=0)


def test_batches_depend_on_neither_the_threads_nor_the_placement(jpegs):
    first = list(loader(jpegs, **TRAIN, workers=1))
    assert same(first, loader(jpegs, **TRAIN, workers=5)) and same(first, loader(jpegs, **TRAIN, placement="host"))
    assert not same(first, loader(jpegs, **TRAIN | {"seed": 4}))


def test_an_accelerator_is_sent_small_integers_and_does_the_rest(jpegs, monkeypatch):
    sent, send = [], Transfer.send
    monkeypatch.setattr(Transfer, "send", lambda self, block: sent.extend(block.values()) or send(self, block))
    images, masks, labels = next(iter(loader(jpegs, **TRAIN, normalize=True, device="meta")))
    assert {x.dtype for x in sent if x.ndim > 1} == {torch.uint8}
    assert images.is_meta and masks.is_meta and labels.is_meta
    assert (images.dtype, images.shape, masks.dtype) == (torch.float32, (5, 3, 24, 24), torch.int64)


def test_the_kernel_agrees_with_torch(jpegs, monkeypatch):
    options = TRAIN | {"augment": "RandomHorizontalFlip(), RandomResizedCrop(24), ColorJitter(0.3)", "normalize": True}
    images, *others = joined(loader(jpegs, **options))
    monkeypatch.setattr(kernels, "enabled", False)
    expected, *expected_others = joined(loader(jpegs, **options))
    assert (images - expected).abs().max() < 0.06 and same([others], [expected_others])


def test_resume_ranks_and_weights(jpegs):
    whole, stopped, resumed = (loader(jpegs, **TRAIN) for _ in range(3))
    expected = [*whole, *whole]
    next(zip(*[iter(stopped)] * 3, strict=True))
    resumed.load_state_dict(stopped.state_dict())
    assert same([*resumed, *resumed], expected[3:])
    options = TRAIN | {"fields": ["image", "index"]}
    parts = [visited(loader(jpegs, **options, rank=rank, world_size=3)) for rank in range(3)]
    assert sorted(row for part in parts for row in part) == list(range(36))
    assert visited(loader(jpegs, **options, weights=[0] * 35 + [1], num_samples=7)) == [35] * 7
    assert sorted(visited(loader(jpegs, **options | {"shuffle": "shards"}))) == list(range(36))


def test_labels_alone_need_no_transform(jpegs):
    assert joined(loader(jpegs, fields=["label"]))[0].tolist() == [label for *_, label in by_pillow(jpegs)]


@pytest.mark.parametrize("augment", [None, "RandomHorizontalFlip()", "Resize(20)", [lambda x: x, "Resize((8, 8))"]])
def test_different_shapes_say_what_to_add(jpegs, augment):
    with pytest.raises(UsageError, match=r"different sizes.*Add RandomResizedCrop"):
        loader(jpegs, augment=augment)


@pytest.mark.parametrize("stored", ["jpegs", "pngs"])
def test_a_damaged_row_is_named(either_way, unchecked, stored, request, tmp_path):
    data = shutil.copytree(request.getfixturevalue(stored), tmp_path / "data")
    id, sample = next(iter(read(data).items()))
    path, file = data / manifest_of(data)["splits"]["train"]["shards"][0]["path"], sample["image"]
    path.chmod(0o644)
    path.write_bytes(path.read_bytes().replace(file, file[: len(file) - 150] + bytes(150)))
    with pytest.raises(PackError, match=id):
        list(loader(data, **TRAIN))
    with pytest.raises(PackError, match=id):
        PackDataset(data)[0]


def test_no_thread_outlives_an_abandoned_pass(jpegs):
    def decoders():
        return [thread for thread in threading.enumerate() if thread.name.startswith("shrinkpack-decode")]

    batches = iter(loader(jpegs, **TRAIN, indices=list(range(36)) * 500))
    next(batches)
    assert decoders()
    del batches
    assert wait_until(lambda: not decoders())


def test_preprocess_gives_the_loaders_very_tensor(jpegs):
    options = {"augment": "Resize(28), CenterCrop(24)", "normalize": ((0.4, 0.5, 0.6), 0.25)}
    data, prepare = loader(jpegs, **options), pickle.loads(pickle.dumps(shrinkpack.preprocess(jpegs, **options)))
    expected = torch.stack([prepare(jpegs.parent / "raw" / id) for id in data.dataset.ids])
    torch.testing.assert_close(joined(data)[0], expected, rtol=0, atol=1.01 / 255 / 0.25)
