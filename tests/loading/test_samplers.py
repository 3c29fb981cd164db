"""Who is in a batch: what holds for every sampler, and then for each."""

import itertools
import pickle
import random
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler, WeightedRandomSampler

from shrinkpack import Loader, PackDataset, UsageError
from tests.loading.handmade import AUGMENT, PLACEMENTS, labelled, same, visited, write_pack

UNEVEN = [[4], [9, 2, 7], [1, 1, 30], [49, 0], *([row, row + 1, 3, 20, 8] for row in range(9)), [5, 6]]


class Unsized:
    def __iter__(self):
        return iter(random.sample(range(50), 41))


SAMPLERS = {
    "sampler": {"sampler": RandomSampler(range(50)), "batch_size": 4},
    "unsized": {"sampler": Unsized(), "batch_size": 4},
    "batch_sampler": {"batch_sampler": UNEVEN},
    "per_class": {"per_class": 3, "batch_size": 6},
    "buckets": {"buckets": [(8, 9)], "batch_size": 4, "shuffle": True},
    "shares": {"shares": [1], "batch_size": 4},
}
each_sampler = pytest.mark.parametrize("options", SAMPLERS.values(), ids=SAMPLERS)


def rows_of(loader):
    return [batch[-1].tolist() for batch in loader]


def indexed(pack, **options):
    return Loader(pack, fields=["image", "label", "index"], **{"seed": 1, **options})


@each_sampler
def test_batches_are_the_same_in_every_placement_and_new_in_every_epoch(pack, options, small_steps):
    state = torch.get_rng_state(), random.getstate()
    first, *others = (indexed(pack, placement=each, augment=AUGMENT + ", MixUp()", **options) for each in PLACEMENTS)
    epoch = list(first)
    assert all(same(epoch, other) for other in others)
    assert not same(epoch, first)
    assert torch.equal(state[0], torch.get_rng_state()) and state[1] == random.getstate()


@each_sampler
@pytest.mark.parametrize("world_size", [1, 3])
def test_resuming_is_exact_at_every_batch(pack, options, world_size, small_steps):
    options = {"augment": AUGMENT, "rank": world_size - 1, "world_size": world_size, **options}
    loader, batches, states = indexed(pack, **options), [], []
    for batch in itertools.chain(loader, loader):
        batches.append(batch)
        states.append(pickle.loads(pickle.dumps(loader.state_dict())))
    for done, state in enumerate(states[: len(batches) // 2], 1):
        resumed = indexed(pack, **options)
        resumed.load_state_dict(state)
        rest = list(resumed)
        assert same(rest, batches[done : len(batches) // (1 + (done < len(batches) // 2))])
    with pytest.raises(UsageError, match="sampling is"):
        indexed(pack, batch_size=options.get("batch_size", 1)).load_state_dict(states[0])


@each_sampler
@pytest.mark.parametrize("world_size", [2, 5])
def test_every_rank_has_as_many_batches(pack, options, world_size):
    loaders = [indexed(pack, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    (count,) = {len(rows_of(loader)) for loader in loaders}
    assert isinstance(options.get("sampler"), Unsized) or count == len(loaders[-1])


@pytest.mark.parametrize("backend", ["cpu", "cuda_on_cpu", "no_kernels"])
def test_uneven_batches_hold_their_own_rows_and_mix_among_themselves(pack, arrays, backend, request, small_steps):
    if backend != "cpu":
        request.getfixturevalue(backend)
    expected = DataLoader(PackDataset(pack), batch_sampler=UNEVEN)
    assert same(Loader(pack, batch_sampler=UNEVEN, dtype=None), expected)
    for (_, mixed), rows in zip(Loader(pack, batch_sampler=UNEVEN, augment="MixUp()"), UNEVEN, strict=True):
        assert set(mixed.nonzero()[:, 1].tolist()) == set(arrays["label"][rows])


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: WeightedRandomSampler(range(1, 51), 23, generator=torch.Generator().manual_seed(0)),
        lambda: torch.arange(49, 0, -2),
        lambda: [np.int64(3), 3, 7, 1, 0],
    ],
)
def test_a_sampler_gives_a_dataloaders_batches(pack, make, drop_last):
    loader = Loader(pack, batch_size=4, sampler=make(), drop_last=drop_last, dtype=None)
    expected = DataLoader(PackDataset(pack), 4, sampler=make(), drop_last=drop_last)
    assert len(loader) == len(expected) and same(loader, expected)


@pytest.mark.parametrize("pad_ranks", [False, True])
def test_ranks_take_whole_batches_in_turn(pack, pad_ranks, monkeypatch):
    monkeypatch.setattr("shrinkpack.loading.sampling.user_sampler._AHEAD", 3)
    dealt = [rows_of(indexed(pack, batch_sampler=UNEVEN, rank=r, world_size=4, pad_ranks=pad_ranks)) for r in range(4)]
    every = UNEVEN + UNEVEN[:2] * pad_ranks
    assert dealt == [every[rank::4] for rank in range(4)]
    drawn = [visited(indexed(pack, **SAMPLERS["sampler"], rank=rank, world_size=2, pad_ranks=False)) for rank in (0, 1)]
    assert sorted(drawn[0] + drawn[1]) == list(range(50))


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_sampler_that_divides_the_data_itself_hears_the_epoch(pack, wrapped):
    ours, theirs = (DistributedSampler(range(50), 2, 1) for _ in range(2))
    options = {"batch_sampler": BatchSampler(ours, 5, False)} if wrapped else {"sampler": ours, "batch_size": 5}
    theirs.set_epoch(7)
    for ranks in ({"world_size": 1}, {"rank": 1, "world_size": 2}):
        loader = indexed(pack, **ranks, **options)
        ours.set_epoch(0)
        loader.set_epoch(7)
        assert visited(loader) == list(theirs) and len(loader) == 5 and len(loader.sampler) == 25


def test_ranks_that_cannot_talk_refuse_a_sampler_that_may_be_divided(pack):
    with pytest.raises(UsageError, match=r"one rank's share of the 50 rows.* world_size=1"):
        indexed(pack, sampler=range(1, 50, 2), rank=1, world_size=2)


class Reseeded:
    """It keeps its epoch under another name."""

    shift = 0

    def set_epoch(self, epoch):
        self.shift = epoch

    def __iter__(self):
        return iter(np.roll(np.arange(50), self.shift))


class WithGenerator(RandomSampler):
    def __init__(self):
        super().__init__(range(50), generator=torch.Generator())

    def set_epoch(self, epoch):
        self.generator.manual_seed(epoch)


@pytest.mark.parametrize("make", [lambda: DistributedSampler(range(50), 1, 0), Reseeded, WithGenerator])
@pytest.mark.parametrize("epochs", [[5, 6], [0, 1, 1, 9], [None, None, 7, 7]])
def test_the_epoch_that_a_script_gives_its_sampler_holds(pack, make, epochs):
    ours, theirs = make(), make()
    loader = indexed(pack, sampler=ours, batch_size=8)
    for number, epoch in enumerate(epochs):
        if epoch is not None:
            ours.set_epoch(epoch)
        theirs.set_epoch(number if epoch is None else epoch)
        assert visited(loader) == list(theirs)


def test_the_augmentation_follows_the_epoch_of_a_scripts_sampler(pack):
    ours, theirs = (DistributedSampler(range(50), 1, 0) for _ in range(2))
    ours.set_epoch(5)
    told = indexed(pack, sampler=theirs, batch_size=8, augment=AUGMENT)
    told.batch_sampler.set_epoch(5)
    assert same(indexed(pack, sampler=ours, batch_size=8, augment=AUGMENT), told)


@pytest.mark.parametrize("options", [{"batch_size": 4}, *(x for name, x in SAMPLERS.items() if name != "unsized")])
@pytest.mark.parametrize(("rank", "world_size"), [(0, 1), (0, 3), (2, 3)])
def test_the_length_of_the_sampler_is_this_ranks_samples(pack, options, rank, world_size):
    loader = indexed(pack, rank=rank, world_size=world_size, **options)
    assert len(loader.sampler) == len(visited(loader))


def test_a_sampler_may_never_end(pack):
    loader = indexed(pack, sampler=itertools.cycle(range(50)), batch_size=1000)
    assert visited(itertools.islice(loader, 40)) == list(range(50)) * 800
    with pytest.raises(TypeError, match="no length"):
        len(loader)


def test_an_iterator_that_is_used_up_says_so(pack):
    loader = indexed(pack, sampler=iter([1, 2]))
    assert visited(loader) == [1, 2]
    with pytest.raises(UsageError, match="used up"):
        list(loader)


@pytest.mark.parametrize("world_size", [1, 2])
def test_per_class_gives_p_by_k_on_every_rank(tmp_path, world_size):
    labels = np.repeat([0, 2, 3, 5, 6, 7, 8], [2, 5, 9, 9, 30, 25, 16])
    pack = write_pack(tmp_path, labelled(96) | {"label": labels}, classes=list("abcdefghi"))
    chosen, seen = np.arange(1, 90), Counter()
    for rank in range(world_size):
        options = {"rank": rank, "world_size": world_size, "indices": chosen, "num_samples": 16 * 70}
        for _, classes, rows in indexed(pack, batch_size=16, per_class=4, **options):
            assert classes.tolist() == labels[rows].tolist()
            assert len(classes.unique()) == 4 and (classes.view(4, 4) == classes[::4, None]).all()
            assert all(len(set(own)) == 4 or labels[own[0]] == 0 for own in rows.view(4, 4).tolist())
            seen.update(rows.tolist())
    assert sorted(seen) == chosen.tolist() and seen.total() == 16 * 70
    for label in set(labels):
        counts = [seen[row] for row in chosen[labels[chosen] == label]]
        assert max(counts) - min(counts) <= 1 and 100 < sum(counts) < 220


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [1, 50]}, "sampler gave 50, but the split's rows are 0 to 49"),
        ({"batch_sampler": [[0], [-1]]}, "batch_sampler gave -1"),
        ({"sampler": [1, 2.0]}, "whole row numbers, and gave 2.0"),
        ({"sampler": np.ones(50, bool)}, "whole row numbers, and gave True"),
        ({"sampler": UNEVEN}, "Pass it as batch_sampler"),
        ({"batch_sampler": [1, 2]}, "must give lists"),
        ({"batch_sampler": [[1], []]}, "at least one row"),
        ({"sampler": 5}, "must be an iterable"),
        ({"sampler": [1], "shuffle": True}, "leave out shuffle"),
        ({"sampler": [1], "indices": [1]}, "count within the chosen rows, which are 0 to 0"),
        ({"batch_sampler": UNEVEN, "batch_size": 2}, "leave out batch_size"),
        ({"per_class": 2, "weights": "balanced"}, "per_class and weights each decide"),
        ({"per_class": 2, "shuffle": "shards"}, "cannot go with shuffle='shards'"),
        ({"per_class": 4, "batch_size": 6}, "no multiple of per_class=4. Use 8"),
        ({"per_class": 2, "batch_size": 8}, "needs 4 classes, and the rows have 3"),
        ({"buckets": [8, 8]}, r"list of \(height, width\)"),
        ({"buckets": [(8, 8), (4, 8)]}, r"bucket \(4, 8\) would be empty.*--encode"),
        ({"buckets": [(8, 8)], "batch_size": 64, "drop_last": True}, "would always drop all its 50"),
    ],
)
def test_mistakes_are_named(pack, options, message):
    with pytest.raises(UsageError, match=message):
        list(Loader(pack, **options))
