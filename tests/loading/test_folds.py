"""No held-out sample reaches train: not through a new generation, a copy, a new label or baking."""

import copy
import gc
import pickle
import shutil
import warnings
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, SubsetRandomSampler

from shrinkpack import Loader, PackDataset, ShrinkpackWarning, UsageError
from tests.golden.cases import RECORDED
from tests.loading.handmade import joined, labelled, write_pack
from tests.support import classed, draw, expected, pack

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def nightly(src, out):
    """Pack ten patients. Each call adds another, which changes what most row numbers mean."""
    patients = iter(range(99))

    def add(count=1, **options):
        for patient in [next(patients) for _ in range(count)]:
            draw(src, *(f"{name}/p{patient}_{at}.png" for name in ("cat", "dog") for at in range(2)))
        pack(src, out, group_from=r"(p\d+)_", **options)

    add(10)
    return add


def ids_of(loader):
    return sorted(loader.dataset.ids[row] for (index,) in loader for row in index.tolist())


def saved(rows, folder):
    torch.save(rows, folder / "rows.pt")
    return torch.load(folder / "rows.pt", weights_only=True)


FORMS = {
    "as given": lambda rows, _: {"indices": rows},
    "a list": lambda rows, _: {"indices": rows.tolist()},
    "an array": lambda rows, _: {"indices": rows.numpy()},
    "a copy": lambda rows, _: {"indices": copy.deepcopy(rows)},
    "reordered": lambda rows, _: {"indices": rows[torch.randperm(len(rows))]},
    "saved": lambda rows, folder: {"indices": saved(rows, folder)},
    "a sampler": lambda rows, _: {"sampler": SubsetRandomSampler(rows)},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_loader_opens_the_generation_of_its_fold(out, nightly, form, tmp_path):
    data = PackDataset(out)
    folds, ids = data.folds(2), data.ids
    del data
    nightly()
    newer = PackDataset(out)
    for rows in folds[0]:
        loader = Loader(out, batch_size=7, fields="index", **FORMS[form](rows, tmp_path))
        assert ids_of(loader) == sorted(ids[row] for row in rows) and (loader.generation, newer.generation) == (1, 2)


def test_a_saved_fold_knows_its_generation_in_another_process(out, nightly, tmp_path, monkeypatch):
    rows = pickle.loads(pickle.dumps(saved(PackDataset(out).folds(5)[0][0], tmp_path)))
    monkeypatch.setattr("shrinkpack.loading.rows.numbers._folds_given", {})
    nightly()
    assert type(rows) is torch.Tensor and Loader(out, indices=rows).generation == 1


def test_plain_numbers_count_in_the_dataset_that_is_open(out, nightly):
    data = PackDataset(out)
    nightly()
    assert [Loader(out, **each).generation for each in ({"indices": [3]}, {"weights": [1] * 40}, {})] == [1, 1, 2]
    newer = PackDataset(out)
    with pytest.raises(UsageError, match=r"generations 1 and 2 are both open.*generation="):
        Loader(out, indices=[3])
    assert Loader(out, indices=[3], generation=newer.generation).generation == 2
    del data
    assert Loader(out, indices=[3]).generation == 2


def test_a_pruned_generation_serves_while_its_dataset_lives(out, nightly):
    data = PackDataset(out)
    _, held_out = data.folds(5)[0]
    nightly(keep=1)
    assert ids_of(Loader(out, indices=held_out, fields="index")) == sorted(data.ids[row] for row in held_out)
    del data
    gc.collect()
    with pytest.raises(UsageError, match="Theirs is gone"):
        Loader(out, indices=held_out)


def test_a_fold_is_refused_where_it_would_mean_other_samples(out, nightly, src, tmp_path):
    train, held_out = PackDataset(out).folds(5)[0]
    pack(src, tmp_path / "small", size=4)
    assert len(Loader(tmp_path / "small", indices=held_out)) == 8  # the same samples
    nightly()
    pack(src, tmp_path / "small")
    sent = pickle.loads(ForkingPickler.dumps(train))
    for misuse in (
        lambda: Loader(out, indices=train, generation=2),
        lambda: Loader(tmp_path / "small", indices=train),
        lambda: setattr(Loader(out), "indices", train),
        lambda: Subset(PackDataset(out), train)[0],
        lambda: Subset(PackDataset(out), sent)[0],
    ):
        with pytest.raises(UsageError, match="would mean other samples"):
            misuse()


def test_a_follower_stays_with_its_fold(out, nightly):
    loader = Loader(out, indices=PackDataset(out).folds(5)[0][0], fields="index", follow=True)
    before = ids_of(loader)
    nightly()
    with pytest.warns(ShrinkpackWarning, match="Staying on generation 1"):
        assert ids_of(pickle.loads(pickle.dumps(loader))) == before


def test_a_trainer_does_not_resume_on_other_folds(out, nightly):
    state = Loader(out, indices=PackDataset(out).folds(5)[0][0]).state_dict()
    nightly()
    with pytest.raises(UsageError, match=r"held out now.*generation=1"):
        Loader(out, indices=PackDataset(out).folds(5)[0][0]).as_dataloader().load_state_dict(state)


def test_arrays_of_one_length_are_not_taken_for_the_same_rows(out):
    images = labelled(31)["image"]
    pack(images[:30], out)
    folds = PackDataset(out).folds(3, stable=True)
    pack(images[1:], out)
    assert Loader(out, indices=folds[0][0]).generation == 1
    for (_, before), (_, after) in zip(folds, PackDataset(out).folds(3, stable=True), strict=True):
        assert set(before.tolist()) - {0} == set((after + 1).tolist()) - {30}


def fold_of_each(data, k=3, **options):
    return {data.ids[row]: at for at, (_, held_out) in enumerate(data.folds(k, **options)) for row in held_out}


@pytest.mark.parametrize("options", [{}, {"stratify": True}, {"stable": True}])
@pytest.mark.parametrize("packing", [{}, {"encode": "jpeg"}, {"augment": "GaussianNoise()"}])
def test_identical_images_share_a_fold(src, out, small_shards, options, packing):
    classed(src, 15)
    for at in range(15):
        shutil.copy(src / f"cat/cat{at}.png", src / f"dog/copy of {at}.png")
    pack(src, out, **packing)
    folds = fold_of_each(PackDataset(out), **options)
    assert all(folds[f"cat/cat{at}.png"] == folds[f"dog/copy of {at}.png"] for at in range(15))


@pytest.mark.parametrize(("release", "name"), [("1.0.0", "colour"), ("1.1.0", "jpeg"), ("1.2.0", "boxes")])
def test_copies_are_found_in_packs_of_every_format(release, name, tmp_path):
    shutil.unpack_archive(RECORDED / f"{release}.tar.gz", tmp_path)
    data = PackDataset([tmp_path / name] * 2)
    data.ids = list(map(str, range(len(data))))  # so that only the pixels tell
    half = len(data) // 2
    for _, held_out in data.folds(3):
        assert {row % half for row in held_out.tolist()} == {row for row in held_out.tolist() if row < half}


@pytest.mark.parametrize("stable", [False, True])
def test_copies_join_groups_but_a_blank_that_all_have_does_not(tmp_path, stable):
    arrays, groups = labelled(120), [f"p{row // 4}" for row in range(120)]
    arrays["image"][3::4] = 0
    for patient in range(5):  # a chain through the first six
        arrays["image"][4 * patient + 1] = arrays["image"][4 * patient + 4]
    folds = fold_of_each(PackDataset(write_pack(tmp_path, arrays, groups=groups)), stable=stable)
    assert len({folds[f"{row}.png"] for row in range(24)}) == 1 and len(set(folds.values())) == 3


def test_stable_folds_survive_new_labels_copies_and_sizes(src, out):
    pack(classed(src, 20), out)
    before = {id[4:]: fold for id, fold in fold_of_each(PackDataset(out), stable=True).items()}
    (src / "eel").mkdir()
    for at in range(10):
        (src / f"cat/cat{at}.png").rename(src / f"{'dog' if at % 2 else 'eel'}/cat{at}.png")
        shutil.copy(src / f"dog/dog{at}.png", src / f"dog/dog{at} (copy).png")
    with warnings.catch_warnings(action="ignore"):
        pack(src, out, size=8)
    assert before.items() < {id[4:]: fold for id, fold in fold_of_each(PackDataset(out), stable=True).items()}.items()


def test_a_held_out_fold_of_a_baked_pack_is_clean(src, out):
    pack(classed(src), out, augment="RandomInvert(1)", copies=2)
    data = PackDataset(out)
    data.set_epoch(1)
    train, held_out = data.folds(3)[0]

    def clean(rows):
        return torch.from_numpy(np.stack([expected(src / data.ids[row]) for row in rows]))

    loader = Loader(out, batch_size=3, indices=held_out.tolist(), dtype=None)
    assert all(torch.equal(joined(loader)[0], clean(held_out)) for _ in range(2))
    assert torch.equal(joined(Loader([out], indices=held_out, dtype=None))[0], clean(held_out))
    assert torch.equal(torch.stack([image for image, _ in Subset(data, held_out)]), clean(held_out))
    loader.indices = train
    assert torch.equal(joined(loader)[0], 255 - clean(train))
    loader.indices = held_out
    assert torch.equal(joined(pickle.loads(pickle.dumps(loader)))[0], clean(held_out))


def test_a_subset_of_a_baked_pack_is_clean_if_it_is_read_in_order(src, out):
    pack(classed(src), out, augment="RandomInvert(1)", copies=2)
    data = PackDataset(out)
    part, _ = torch.utils.data.random_split(data, [0.5, 0.5])
    clean = torch.from_numpy(np.stack([expected(src / data.ids[row]) for row in part.indices]))
    in_order = torch.utils.data.DistributedSampler(part, 1, 0, shuffle=False)
    for loader in (Loader(part, dtype=None), Loader(part, sampler=in_order, dtype=None)):
        assert torch.equal(joined(loader)[0], clean)
    images, index = joined(Loader(part, shuffle=True, dtype=None, fields=["image", "index"]))
    assert torch.equal(images, 255 - clean[[part.indices.index(row) for row in index.tolist()]])


def test_a_baked_pack_that_cannot_give_clean_rows_of_its_size_says_so(src, out, tmp_path):
    pack(classed(src), out, size=8, clean_size=10, augment="RandomCrop(8)")
    _, held_out = PackDataset(out).folds(3)[0]
    with pytest.raises(UsageError, match=r"augment='Resize\(\(8, 8\)\)'"):
        Loader(out, indices=held_out)
    assert joined(Loader(out, indices=held_out, augment="Resize((8, 8))"))[0].shape == (4, 1, 8, 8)
    pack(src, tmp_path / "crops", augment="RandomCrop(8)")
    with pytest.raises(UsageError, match="--keep-clean"):
        PackDataset(tmp_path / "crops").folds(3)
    pack(src, tmp_path / "crops", keep_clean=True)
    assert len(PackDataset(tmp_path / "crops").folds(3)) == 3


def test_a_fold_works_as_any_tensor_does(out, nightly):
    data = PackDataset(out)
    train, held_out = data.folds(5)[0]
    assert type(data.targets[train]) is type(torch.cat([train, held_out])) is torch.Tensor
    assert (repr(train[:2]), f"{train[0]:03}") == (repr(train[:2].clone()), f"{int(train[0]):03}")
    assert np.arange(40)[held_out].tolist() == [int(row) for row in held_out] == held_out.tolist()
