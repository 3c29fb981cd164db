import pickle
import random
import threading

import numpy as np
import pytest
import torch
from torchvision.transforms import functional

import shrinkpack
from shrinkpack import Loader, UsageError
from tests.loading.handmade import (
    AUGMENT,
    PLACEMENTS,
    joined,
    labelled,
    same,
    set_blocks,
    stats_of,
    visited,
    write_pack,
)

placements = pytest.mark.parametrize("placement", PLACEMENTS)


@placements
def test_unshuffled_is_source_order_scaled_as_to_tensor(pack, arrays, placement, small_steps):
    loader = Loader(pack, batch_size=4, placement=placement)
    batches = list(loader)
    assert [len(images) for images, _ in batches] == [4] * 12 + [2]
    assert (len(loader), type(batches[0]), loader.placement) == (13, tuple, placement)
    images, labels = joined(batches)
    assert torch.equal(images, torch.stack([functional.to_tensor(a.transpose(1, 2, 0)) for a in arrays["image"]]))
    assert np.array_equal(labels, arrays["label"])


@placements
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 8, 8), (3, 5, 7), (3, 80, 90)])
def test_normalises_as_torchvision(tmp_path, placement, shape):
    arrays = labelled(20, shape)
    options = {"batch_size": 8, "shuffle": True, "normalize": True, "fields": ("image", "label", "index")}
    images, labels, index = joined(Loader(write_pack(tmp_path, arrays), placement=placement, **options))
    expected = functional.normalize(torch.from_numpy(arrays["image"])[index] / 255, *stats_of(arrays["image"]))
    torch.testing.assert_close(images, expected, atol=2e-6, rtol=0)
    assert np.array_equal(labels, arrays["label"][index])


def test_a_constant_channel_normalises_to_zero(tmp_path):
    (images,) = joined(Loader(write_pack(tmp_path, {"image": np.full((6, 1, 4, 4), 255, np.uint8)}), normalize=True))
    assert images.abs().max() < 1e-6


@pytest.mark.parametrize("augment", [None, AUGMENT, "RandomRotation(30), GaussianNoise(), MixUp()"])
@pytest.mark.parametrize("shuffle", [True, "shards"])
def test_placements_and_block_sizes_give_the_same_batches(pack, augment, shuffle, small_steps, monkeypatch):
    options = {"batch_size": 4, "shuffle": shuffle, "seed": 3, "normalize": True, "augment": augment}
    expected = list(Loader(pack, placement="device", **options))
    assert all(same(Loader(pack, placement=placement, **options), expected) for placement in ("host", "disk"))
    set_blocks(monkeypatch, 1 << 20)
    assert same(Loader(pack, **options), expected)


def test_batches_depend_on_seed_and_epoch_alone(pack, tmp_path, arrays):
    def make(seed, where=pack):
        return Loader(where, batch_size=8, shuffle=True, seed=seed, augment=AUGMENT)

    loader = make(0)
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    first, second = list(loader), list(loader)
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])
    assert before[2] == random.getstate()
    assert not same(first, second)
    assert not same(make(1), second)
    elsewhere = make(0, write_pack(tmp_path / "copy", arrays))
    elsewhere.set_epoch(1)
    assert same(elsewhere, second)


def test_other_data_draws_independently(pack, tmp_path):
    other = write_pack(tmp_path / "other", labelled(seed=1))
    orders = [visited(Loader(where, shuffle=True, seed=0, fields="index")) for where in (pack, other)]
    assert orders[0] != orders[1]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(50))


def test_the_default_seed_is_torchs(pack):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(41)
        assert same(Loader(pack, shuffle=True), Loader(pack, shuffle=True, seed=41))


def test_each_sample_gets_its_own_draw(tmp_path, small_steps):
    image = labelled(1)["image"]
    loader = Loader(write_pack(tmp_path, {"image": image.repeat(48, 0)}), batch_size=4, augment=AUGMENT)
    (images,) = joined([*loader, *loader])
    assert len(images.flatten(1).unique(dim=0)) == 96


def test_only_a_pass_that_starts_uses_an_epoch(pack):
    loader = Loader(pack, batch_size=8, shuffle=True, fields="index")
    iter(loader)
    assert loader.epoch == 0
    assert not any(torch.equal(a, b) for (a,), (b,) in list(zip(loader, loader, strict=True))[:-1])


@placements
@pytest.mark.parametrize("options", [{"dtype": None}, {"normalize": True}, {"augment": AUGMENT}])
def test_batches_can_be_kept_and_edited(tmp_path, arrays, placement, options, small_steps):
    pack = write_pack(tmp_path, arrays, shards=1)
    loader = Loader(pack, batch_size=4, placement=placement, fields=("image", "label", "index"), **options)
    copies = []
    for batch in loader:
        copies.append([tensor.clone() for tensor in batch])
        for tensor in batch:
            tensor.zero_()
    loader.set_epoch(0)
    kept = list(loader)
    list(loader)
    assert same(kept, copies)


@placements
def test_editing_a_batch_does_not_invalidate_the_graph_of_another(pack, placement):
    first, second, *_ = Loader(pack, batch_size=4, normalize=True, placement=placement)
    weight = torch.ones((), requires_grad=True)
    loss = (first[0] * weight).sum()
    second[0].mul_(2)
    loss.backward()
    assert weight.grad == first[0].sum()


@pytest.mark.parametrize("placement", ["host", "disk"])
def test_leaving_early_leaks_no_thread(pack, placement, small_steps):
    before = set(threading.enumerate())
    loader = Loader(pack, batch_size=4, placement=placement)
    for _ in loader:
        break
    assert set(threading.enumerate()) <= before
    kept = iter(loader)
    next(kept)
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


def test_an_error_in_the_reading_thread_reaches_the_loop(pack, monkeypatch, no_kernels):
    monkeypatch.setattr("shrinkpack.fields.Field.gather", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        list(Loader(pack, placement="disk"))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("normalize", [False, True])
def test_dtypes_and_channels_last(pack, dtype, normalize):
    expected, _ = next(iter(Loader(pack, batch_size=8, normalize=normalize)))
    images, _ = next(iter(Loader(pack, batch_size=8, normalize=normalize, dtype=dtype, channels_last=True)))
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert (images.dtype, torch.equal(images, expected.to(dtype))) == (dtype, True)


def test_raw_pixels_are_rounded_back_after_augmenting(pack):
    floats, _ = joined(Loader(pack, batch_size=8, seed=0, augment=AUGMENT))
    raw, _ = joined(Loader(pack, batch_size=8, seed=0, augment=AUGMENT, dtype=torch.uint8))
    assert raw.dtype == torch.uint8
    assert (raw - floats * 255).abs().max() <= 0.5001


def test_fields_and_dicts(pack):
    options = {"batch_size": 8, "shuffle": True, "seed": 0, "augment": AUGMENT}
    images, labels = next(iter(Loader(pack, **options)))
    batch = next(iter(Loader(pack, fields=("index", "image"), as_dict=True, **options)))
    assert list(batch) == ["index", "image"]
    assert torch.equal(batch["image"], images)
    assert torch.equal(batch["index"] % 3, labels)


def test_drop_last(pack):
    loader = Loader(pack, batch_size=8, drop_last=True)
    assert [len(labels) for _, labels in loader] == [8] * len(loader) == [8] * 6
    assert list(Loader(pack, batch_size=51, drop_last=True)) == []


def test_a_callable_sees_each_batch(pack, arrays):
    sizes = []

    def invert(images):
        sizes.append(len(images))
        return 1 - images

    images, _ = joined(Loader(pack, batch_size=16, augment=invert))
    assert sizes == [16, 16, 16, 2]
    torch.testing.assert_close(images, 1 - torch.from_numpy(arrays["image"]) / 255)


def test_pickles_without_its_data(tmp_path):
    loader = Loader(write_pack(tmp_path, labelled(2000)), batch_size=500, shuffle=True, augment=AUGMENT)
    list(loader)
    pickled = pickle.dumps(loader)
    assert len(pickled) < 20_000
    assert same(pickle.loads(pickled), loader)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"batch_size": 2.5}, "batch_size must be"),
        ({"shuffle": "yes"}, "shuffle must be"),
        ({"placement": "dsk"}, "Did you mean 'disk'"),
        ({"device": "gpu"}, "not a device"),
        ({"device": "cuda"}, "finds none"),
        ({"dtype": "float16"}, "torch dtype"),
        ({"dtype": torch.int32}, "stored as uint8"),
        ({"dtype": None, "normalize": True}, "floating-point"),
        ({"dtype": None, "augment": "Normalize([0.5], [0.5])"}, "floating-point"),
        ({"normalize": True, "augment": "Normalize([0.5], [0.5])"}, "twice"),
        ({"normalize": ([0.5], [0])}, "std above 0"),
        ({"fields": ("image", "labels")}, "Did you mean 'label'"),
        ({"fields": ()}, "at least one"),
        ({"fields": 0}, "list of names"),
        ({"fields": [0]}, "no field 0"),
        ({"rank": 2, "world_size": 2}, "rank=2"),
        ({"world_size": 2}, "needs a rank"),
        ({"indices": [0, 50]}, "holds 50"),
        ({"indices": []}, "no row"),
        ({"indices": [0.5]}, "row numbers"),
        ({"indices": [[0], [1, 2]]}, "flat sequence"),
        ({"indices": [True, False]}, "mask of shape"),
        ({"weights": "even"}, "'balanced'"),
        ({"weights": [1, 2]}, "50 rows"),
        ({"weights": [0] * 50}, "more than 0"),
        ({"weights": [float("nan")] * 50}, "finite"),
        ({"weights": "balanced", "shuffle": "shards"}, "cannot go with"),
        ({"num_samples": 5}, "Pass weights"),
    ],
)
def test_wrong_arguments_are_refused_at_once(pack, options, message):
    with pytest.raises(UsageError, match=message):
        Loader(pack, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])  # by the kernel, and by torch
def test_random_erasing_is_standard_normal_in_a_normalised_batch(tmp_path, dtype):
    images = np.random.default_rng(0).integers(0, [[[20]], [[60]], [[250]]], (64, 3, 32, 32)).astype(np.uint8)
    shrinkpack.pack(images, tmp_path / "narrow", quiet=True)
    options = {"batch_size": 64, "normalize": True, "dtype": dtype, "seed": 0, "device": "cpu"}
    ((plain,),) = Loader(tmp_path / "narrow", **options)
    ((erased,),) = Loader(tmp_path / "narrow", augment="RandomErasing(1, value='random')", **options)
    for channel in range(3):
        noise = erased[:, channel][(erased - plain)[:, channel].abs() > 1e-4]
        assert abs(noise.mean()) < 0.05 and abs(noise.std() - 1) < 0.05
