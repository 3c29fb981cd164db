"""Baked copies, and a pack that is packed again while it is read."""

import numpy as np
import pytest

from shrinkpack import GenerationGoneError, Loader, PackDataset, ShrinkpackWarning
from tests.loading.handmade import PLACEMENTS, joined, labelled, write_pack

placements = pytest.mark.parametrize("placement", PLACEMENTS)


def holds(batches, arrays):
    return np.array_equal(joined(batches)[0], arrays["image"])


@placements
def test_each_epoch_takes_the_next_baked_copy(tmp_path, placement):
    copies = [labelled(seed=seed) for seed in range(3)]
    loader = Loader(write_pack(tmp_path, *copies), batch_size=16, dtype=None, placement=placement)
    write_pack(tmp_path, labelled(9), keep=1)  # the later copies must have been mapped already
    assert all(holds(loader, copies[epoch % 3]) for epoch in range(5))
    loader.dataset.set_epoch(4)
    assert holds([loader.dataset.tensors()], copies[1])


@placements
def test_a_pass_finishes_on_its_pruned_generation(pack, arrays, placement, small_steps):
    loader, newer = Loader(pack, batch_size=4, dtype=None, placement=placement), labelled(20, seed=1)
    assert not loader.refresh()
    running = iter(loader)
    first = next(running)
    write_pack(pack, newer, keep=1)
    assert holds(loader, arrays)  # it never moves unasked
    assert loader.refresh()
    assert holds([first, *running], arrays)
    assert (loader.generation, len(loader), len(loader.dataset.ids)) == (2, 5, 20)
    assert holds(loader, newer)


def test_follow_moves_between_epochs(pack, arrays):
    loader, newer = Loader(pack, batch_size=16, dtype=None, follow=True), labelled(20, seed=1)
    assert holds(loader, arrays)
    write_pack(pack, newer, keep=1)
    assert holds(loader, newer)


def test_follow_finishes_a_resumed_epoch_first(pack):
    loader = Loader(pack, batch_size=16, follow=True)
    next(iter(loader))
    write_pack(pack, labelled(20, seed=1))
    resumed = Loader(pack, batch_size=16, follow=True, generation=1)
    resumed.load_state_dict(loader.state_dict())
    assert [len(joined(resumed)[0]) for _ in range(2)] == [34, 20]


def test_a_given_generation(pack, arrays):
    write_pack(pack, labelled(20, seed=1))
    assert holds(Loader(pack, dtype=None, generation=1), arrays)
    write_pack(pack, labelled(20, seed=2), keep=2)
    with pytest.raises(GenerationGoneError, match="generation 1 is gone"):
        Loader(pack, generation=1)


def test_a_subset_moves_only_while_the_rows_are_the_same(pack):
    loader = Loader(pack, indices=[1, 2])
    write_pack(pack, labelled(seed=1))
    assert loader.refresh()
    write_pack(pack, labelled(51))
    with pytest.warns(ShrinkpackWarning, match="Staying on generation 2"):
        assert not loader.refresh()
    assert loader.generation == 2


def test_a_new_class_is_announced(pack):
    loader = Loader(pack)
    write_pack(pack, labelled(seed=1), classes="abcd")
    with pytest.warns(ShrinkpackWarning, match="other classes"):
        loader.refresh()
    assert loader.classes == list("abcd")


@pytest.mark.parametrize("classes", ["bac", "0abc", "axc"])
def test_a_follower_stays_if_labels_would_mean_other_classes(pack, classes):
    loader = Loader(pack, follow=True)
    write_pack(pack, labelled(seed=1), classes=classes)
    with pytest.warns(ShrinkpackWarning, match="Staying on generation 1.*now stands for"):
        next(iter(loader))
    assert (loader.generation, loader.classes) == (1, list("abc"))


def test_a_url_is_read_through_the_cache(pack, arrays, tmp_path):
    filesystem = pytest.importorskip("fsspec").filesystem("memory")
    filesystem.put(str(pack), f"/{tmp_path.name}", recursive=True)
    url, cache = f"memory://{tmp_path.name}", tmp_path / "cache"
    assert holds(Loader(url, batch_size=16, dtype=None, cache_dir=cache), arrays)
    assert len(list(cache.glob("files/*"))) == 6
    with pytest.raises(OSError, match="limit is 100"):
        PackDataset(url, cache_dir=cache, cache_size=100)
