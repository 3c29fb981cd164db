"""A Loader takes a dataset, a Subset and a DataLoader's keywords. A stock DataLoader is the reference."""

import numpy as np
import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    RandomSampler,
    SequentialSampler,
    Subset,
    TensorDataset,
    WeightedRandomSampler,
    random_split,
)
from torchvision.transforms import v2

from shrinkpack import Loader, PackDataset, ShrinkpackWarning, UsageError
from tests.loading.handmade import joined, labelled, same, visited, write_pack

FLIPPED = v2.Compose([v2.RandomHorizontalFlip(1), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.4], [0.2])])


@pytest.fixture
def data(pack):
    return PackDataset(pack)


@pytest.fixture
def part(data):
    return random_split(data, [38, 12], torch.Generator().manual_seed(0))[0]


def assert_close(ours, theirs):
    torch.testing.assert_close(joined(ours), joined(theirs), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "narrow",
    [
        lambda data: data,
        lambda data: Subset(data, [7, -1, 7, 3]),
        lambda data: Subset(Subset(data, torch.arange(49, 9, -1)), range(5, 30, 2)),
    ],
)
def test_a_dataset_gives_a_dataloaders_batches(data, narrow):
    given = narrow(data)
    loader = Loader(given, 3, dtype=None)
    assert same(loader, DataLoader(given, 3)) and loader.dataset is given and len(loader.sampler) == len(given)


def test_the_datasets_transforms_are_used_even_if_assigned_later(data, part):
    loader = Loader(part, 5)
    data.transform, data.target_transform = FLIPPED, lambda label: torch.eye(3)[label]
    assert_close(loader, DataLoader(part, 5))
    data.transform = v2.Compose([v2.CenterCrop(4), FLIPPED])
    assert_close(loader, DataLoader(part, 5))


def test_augment_follows_the_datasets_transform(pack, arrays):
    loader = Loader(PackDataset(pack, transform=v2.CenterCrop(4)), 50, augment="RandomVerticalFlip(1)", dtype=None)
    assert np.array_equal(next(iter(loader))[0], arrays["image"][:, :, 5:1:-1, 2:6])


def test_a_dataset_keeps_its_generation(pack, data, part, arrays):
    write_pack(pack, labelled(60, seed=1))
    assert np.array_equal(joined(Loader(data, 8, dtype=None))[0], arrays["image"])
    with pytest.warns(ShrinkpackWarning, match="Staying on generation 1"):
        assert not Loader(part).refresh()
    following = Loader(data, 8, follow=True, fields="index")
    assert len(visited(following)) == len(following.dataset) == 60 and len(data) == 50


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("way", ["subset", "indices", "dataset", "pack"])
def test_a_sampler_made_for_a_part_counts_within_it(pack, data, part, way, batched):
    given = {"subset": part, "dataset": data}.get(way, pack)
    options = {"indices": part.indices} if way == "indices" else {}
    sampler = RandomSampler(part)
    options |= {"batch_sampler": BatchSampler(sampler, 4, False)} if batched else {"sampler": sampler}
    assert sorted(visited(Loader(given, fields="index", **options))) == sorted(part.indices)


def test_a_sampler_made_for_a_part_of_the_subset_stays_in_that(part):
    inner = Subset(part, range(30, 38))
    assert visited(Loader(part, sampler=SequentialSampler(inner), fields="index")) == part.indices[30:]
    with pytest.raises(UsageError, match="made for 8 samples, and the Loader has 30"):
        Loader(Subset(part, range(30)), sampler=SequentialSampler(inner))


def test_indices_and_weights_count_within_a_subset(pack, part):
    assert visited(Loader(part, indices=[4, 0], fields="index")) == [part.indices[4], part.indices[0]]
    weights = np.arange(38) == 6
    assert set(visited(Loader(part, weights=weights, fields="index"))) == {part.indices[6]}
    assert set(visited(Loader(part, sampler=WeightedRandomSampler(weights, 9), fields="index"))) == {part.indices[6]}
    with pytest.raises(UsageError, match="made for 38 samples, and the Loader has 50"):
        Loader(pack, sampler=WeightedRandomSampler(weights, 9))


def test_a_state_names_its_subset(data, part):
    first, second = (Loader(part, 4, shuffle=True, seed=0) for _ in range(2))
    rest = iter(first)
    next(rest)
    second.load_state_dict(state := first.state_dict())
    assert same(second, rest)
    with pytest.raises(UsageError, match="indices is"):
        Loader(Subset(data, range(38)), 4, shuffle=True, seed=0).load_state_dict(state)


def test_a_subset_that_is_read_in_order_is_scored_once(part):
    loaders = [Loader(part, 4, rank=rank, world_size=3, fields="index") for rank in range(3)]
    assert sorted(row for each in loaders for row in visited(each)) == sorted(part.indices)
    assert len(set(map(len, loaders))) == 1


def test_samples_are_in_the_loaders_order(data):
    loader = Loader(data, 7, fields=["label", "index"])
    assert data.samples == [
        (f"{row}.png", label) for label, row in zip(*map(torch.Tensor.tolist, joined(loader)), strict=True)
    ]


def test_a_dataloaders_keywords_are_taken(data):
    keywords = {"num_workers": 2, "pin_memory": True, "persistent_workers": True, "prefetch_factor": 4}
    loader = Loader(data, 4, shuffle=None, collate_fn=None, generator=torch.Generator().manual_seed(7), **keywords)
    assert (loader.workers, loader.seed) == (2, 7) and same(loader, Loader(data, 4, workers=0))


def test_a_new_batch_size_skips_no_sample_of_a_resumed_epoch(data):
    first, second = (Loader(data, 4, fields="index") for _ in range(2))
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(first.state_dict())
    second.batch_size = 8
    assert visited(second) == list(range(8, 50)) and len(second) == 7


class Doubled(PackDataset):
    def __getitem__(self, index):
        return 2 * super().__getitem__(index)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pack, data: Loader(Doubled(pack)), "Doubled has a __getitem__ of its own"),
        (lambda pack, data: Loader(ConcatDataset([data, data])), "a list of the packs"),
        (lambda pack, data: Loader(TensorDataset(torch.ones(3))), "this is a TensorDataset"),
        (lambda pack, data: Loader(Subset(data, [50])), "below 50"),
        (lambda pack, data: Loader(Subset(data, [])), "empty"),
        (lambda pack, data: Loader(data, "val"), "give split to PackDataset"),
        (lambda pack, data: Loader(data, sampler=SequentialSampler(Subset(range(9), [1]))), "made for 1 sample"),
        (lambda pack, data: Loader(pack, transform=FLIPPED), "Write augment= instead"),
        (lambda pack, data: Loader(pack, 32), "write batch_size=32"),
        (lambda pack, data: Loader(pack, collate_fn=list), "targets="),
        (lambda pack, data: Loader(pack, shufle=True), "shuffle"),
        (lambda pack, data: Loader(PackDataset(pack, target_transform=int), augment="MixUp()"), "new labels"),
    ],
)
def test_mistakes_say_what_to_write(pack, data, call, message):
    with pytest.raises(UsageError, match=message):
        call(pack, data)
