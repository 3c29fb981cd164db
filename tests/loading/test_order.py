import random
from collections import Counter
from itertools import groupby

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler

from shrinkpack import Loader, ShrinkpackWarning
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


def test_unconnected_ranks_are_told_to_share_a_seed(pack):
    with pytest.warns(ShrinkpackWarning, match="same seed"):
        Loader(pack, shuffle=True, rank=0, world_size=2)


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
