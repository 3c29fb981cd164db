import random
import tracemalloc
from collections import Counter
from functools import partial
from itertools import groupby, product
from math import ceil

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler, RandomSampler

from shrinkpack import Loader, PackDataset, UsageError
from shrinkpack.loading.sampling.order import Order
from tests.loading.handmade import joined, labelled, visited, write_pack


def test_ranks_share_an_epoch():
    rng = random.Random(0)
    for seed in range(300):
        offsets = np.cumsum([0, *(rng.randint(1, 9) for _ in range(rng.randint(1, 5)))])
        count, world_size, pad = int(offsets[-1]), rng.randint(1, 7), rng.random() < 0.5
        shuffle = rng.choice([False, True, "shards"])
        indices = rng.choice([None, np.array(rng.sample(range(count), rng.randint(1, count)))])
        rows = list(range(count)) if indices is None else sorted(indices)
        orders = [
            Order(offsets, shuffle, indices, rank=rank, world_size=world_size, pad_ranks=pad)
            for rank in range(world_size)
        ]
        parts = [order.rows(seed).tolist() for order in orders]
        assert [len(part) for part in parts] == [len(order) for order in orders]
        seen = sorted(row for part in parts for row in part)
        if pad:
            assert {len(part) for part in parts} == {-(-len(rows) // world_size)}
            assert sorted(set(seen)) == rows
        else:
            assert seen == rows


@pytest.mark.parametrize("world_size", [3, 7, 64])
def test_padding_is_distributed_samplers(pack, world_size):
    for rank in (0, world_size - 1):
        loader = Loader(pack, batch_size=4, rank=rank, world_size=world_size, fields="index")
        assert visited(loader) == list(DistributedSampler(range(50), world_size, rank, shuffle=False))


def test_a_rank_may_have_nothing_to_evaluate(pack):
    loader = Loader(pack, rank=60, world_size=64, pad_ranks=False)
    assert (len(loader), list(loader)) == (0, [])


@pytest.mark.parametrize("options", [{"shuffle": True}, {"shuffle": "shards"}, {"sampler": RandomSampler(range(50))}])
def test_unconnected_ranks_see_every_sample_though_torch_is_seeded_by_rank(pack, options):
    seen = []
    for rank in range(2):
        torch.manual_seed(rank)
        seen += visited(Loader(pack, fields="index", rank=rank, world_size=2, **options))
    assert sorted(seen) == list(range(50))


def passes_of(pack, split, batch_size, ranks, **options):
    loaders = [
        Loader(pack, split, batch_size, fields="index", rank=r, world_size=ranks, **options) for r in range(ranks)
    ]
    passes = [[index.tolist() for (index,) in loader] for loader in loaders]
    assert list(map(len, passes)) == list(map(len, loaders))
    return passes


@pytest.mark.parametrize("order", [{}, {"shuffle": True}, {"shuffle": "shards"}, {"sampler": range(10)}])
def test_ranks_score_each_held_out_sample_once_in_as_many_batches(tmp_path, order):
    pack = write_pack(tmp_path, labelled(10), splits=["val"])
    for ranks, size in product((2, 3, 4, 7, 12), (1, 2, 3, 4, 16)):
        passes = passes_of(pack, "val", size, ranks, **order)
        assert sorted(row for each in passes for batch in each for row in batch) == list(range(10))
        assert all(len(batch) <= size for each in passes for batch in each)
        can_be_equal = 10 // ranks >= ceil(ceil(10 / ranks) / size)
        assert len(set(map(len, passes))) == 1 or not can_be_equal


def test_only_held_out_samples_go_unpadded(tmp_path):
    pack = write_pack(tmp_path, labelled(10), splits=["train", "val"])

    def count(split, **options):
        return sum(len(batch) for each in passes_of(pack, split, 3, 3, **options) for batch in each)

    train, held_out = PackDataset(pack).folds(5)[0]
    assert (count("train"), count("val", pad_ranks=True), count("val", drop_last=True)) == (12, 12, 9)
    assert (count("train", indices=train), count("train", indices=held_out)) == (9, 2)


def test_a_halved_batch_resumes(tmp_path):
    make = partial(Loader, write_pack(tmp_path, labelled(10), splits=["val"]), "val", 3, fields="index", world_size=3)
    first, second = make(rank=0), make(rank=1)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert visited(second) == [7]


@pytest.mark.parametrize("options", [{"per_class": 1}, {"shares": [1]}])
def test_an_epoch_takes_no_more_memory_than_the_limit_allows_for(pack, options):
    with pytest.raises(UsageError, match="32,000,000,000,000 bytes"):
        Loader(pack, batch_size=3, num_samples=10**12, **options)
    sampler = Loader(pack, batch_size=3, num_samples=10**6, **options)._sampler()
    tracemalloc.start()
    try:
        next(sampler.runs(0, 0))
        assert tracemalloc.get_traced_memory()[1] < 32.5e6
    finally:
        tracemalloc.stop()


def test_flags_as_numbers_are_not_taken_for_rows(pack):
    with pytest.raises(UsageError, match="pass it as bool"):
        Loader(pack, indices=np.arange(50) % 2)


def test_shard_shuffle_enters_each_shard_once(tmp_path):
    loader = Loader(write_pack(tmp_path, labelled(80), shards=8), "train", 16, shuffle="shards", seed=0, fields="index")
    rows = visited(loader)
    shards = [shard for shard, _ in groupby(row // 10 for row in rows)]
    assert sorted(shards) == list(range(8)) != shards
    assert sorted(rows) == list(range(80))
    assert rows[:10] != sorted(rows[:10])


@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_subsets_keep_their_order_and_their_row_numbers(pack, arrays, form):
    loader = Loader(pack, batch_size=2, indices=form([40, 3, 17]), dtype=None, fields=("image", "index"))
    images, index = joined(loader)
    assert (len(loader), index.tolist()) == (2, [40, 3, 17])
    assert np.array_equal(images, arrays["image"][[40, 3, 17]])


def test_a_mask_as_a_subset(pack):
    assert sorted(visited(Loader(pack, shuffle=True, indices=np.arange(50) % 20 == 1, fields="index"))) == [1, 21, 41]


def test_balanced_sampling_counts_only_the_subset(tmp_path):
    pack = write_pack(tmp_path, {**labelled(100), "label": np.repeat([0, 1, 2], [70, 5, 25])})
    options = {"batch_size": 1000, "seed": 0, "weights": "balanced", "num_samples": 6000, "fields": "label"}
    assert list(Counter(visited(Loader(pack, **options))).values()) == pytest.approx([2000] * 3, rel=0.08)
    counts = Counter(visited(Loader(pack, indices=range(60, 75), **options)))
    assert counts == pytest.approx({0: 3000, 1: 3000}, rel=0.08)


def test_weights(pack):
    weights = torch.zeros(50)
    weights[[1, 48]] = torch.tensor([1.0, 3.0])
    assert len(Loader(pack, weights=weights)) == 50
    loader = Loader(pack, batch_size=500, seed=0, weights=weights, num_samples=4000, fields="index")
    assert Counter(visited(loader)) == pytest.approx({1: 1000, 48: 3000}, rel=0.1)
