"""Several packs as one."""

import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from shrinkpack import Loader, PackDataset, ShrinkpackWarning, UsageError, combine
from tests.loading.handmade import PLACEMENTS, joined, labelled, same, stats_of, visited, write_pack
from tests.support import draw, photos
from tests.support import pack as make_pack


@pytest.fixture
def others():
    arrays = labelled(20, seed=1)
    return arrays | {"image": arrays["image"] // 3}


@pytest.fixture
def packs(pack, tmp_path, others):
    return [pack, write_pack(tmp_path / "other", others, classes=("c", "d", "a"))]


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_each_sample_comes_once_with_its_class_by_name_and_one_normalisation(packs, arrays, others, placement):
    fields = ["image", "label", "index"]
    loader = Loader(packs, batch_size=8, shuffle=True, normalize=True, placement=placement, fields=fields)
    images, labels, rows = joined(loader)
    names = ["abc"[label] for label in arrays["label"]] + ["cda"[label] for label in others["label"]]
    assert loader.classes == list("abcd") and sorted(rows.tolist()) == list(range(70))
    assert [loader.classes[label] for label in labels] == [names[row] for row in rows]
    every = np.concatenate([arrays["image"], others["image"]])
    mean, std = (torch.tensor(each).view(3, 1, 1) for each in stats_of(every))
    torch.testing.assert_close(images, (torch.from_numpy(every[rows]) / 255 - mean) / std)


def test_shares_are_exact_and_no_sample_repeats_before_its_turn(packs):
    options = {"batch_size": 10, "shares": [0.3, 0.7], "num_samples": 100, "seed": 0, "fields": ["index"]}
    counts = Counter(row for rank in (0, 1) for row in visited(Loader(packs, rank=rank, world_size=2, **options)))
    assert Counter(count for row, count in counts.items() if row < 50) == {1: 30}
    assert Counter(count for row, count in counts.items() if row >= 50) == {3: 10, 4: 10}
    assert sum(row >= 50 for row in visited(Loader(packs, num_samples=35, fields=["index"]))) == 10


def test_several_labels_are_merged_by_name_too(tmp_path):
    hot = np.eye(3, dtype=np.float32)[[0, 1, 2, 2]]
    packs = [write_pack(tmp_path / each, labelled(4) | {"label": hot}, classes=each) for each in ("abc", "dca")]
    assert joined(Loader(packs, batch_size=3))[1].nonzero()[:, 1].tolist() == [0, 1, 2, 2, 3, 2, 0, 0]


def test_encoded_packs_are_joined_whatever_their_sizes(tmp_path, inline):
    for name, size in (("a", None), ("b", "30x30")):
        make_pack(photos(tmp_path / "raw"), tmp_path / name, encode="jpeg", size=size)
    packs, options = [tmp_path / "a", tmp_path / "b"], {"batch_size": 6, "augment": "Resize(20), CenterCrop(16)"}
    assert same(Loader(packs, **options), [batch for each in packs for batch in Loader(each, **options)])


def test_they_resume_follow_and_pickle(packs, others):
    loader = Loader(packs, batch_size=8, shares=[0.5, 0.5], follow=True)
    batches = iter(loader)
    next(batches)
    resumed = Loader(packs, batch_size=8, shares=[0.5, 0.5], generation=loader.state_dict()["generation"])
    resumed.load_state_dict(loader.state_dict())
    assert same(resumed, batches)
    assert same(DataLoader(pickle.loads(pickle.dumps(loader.dataset)), 8), Loader(packs, batch_size=8, dtype=None))
    write_pack(packs[1], labelled(30), classes=("c", "d", "a"))
    assert len(joined(loader)[0]) == len(PackDataset(packs).ids) == 80 and loader.generation == [1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (labelled(9, (3, 8, 9)), r"'image' is uint8 of shape \(3, 8, 8\) in the first, and uint8 of shape \(3, 8, 9\)"),
        ({"image": labelled(9)["image"]}, "'label' is int64 .* in the first, and missing in the second"),
    ],
)
def test_packs_that_cannot_share_a_batch_are_told_apart(pack, tmp_path, change, message):
    with pytest.raises(UsageError, match=f"packs .*pack and .*odd cannot be read as one: {message}"):
        Loader([pack, write_pack(tmp_path / "odd", change)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shares": [1]}, "one number for each of the 2 packs"),
        ({"shares": [0.7, 0.7]}, "add up to 1"),
        ({"shares": [1.5, -0.5]}, "from 0 to 1"),
        ({"shares": "ab"}, "shares must be"),
        ({"shares": [0.5, 0.5], "indices": [1]}, "Pack 2 has a share of 0.5, but indices selects none"),
        ({"generation": 1}, "one number for each of the 2 packs"),
    ],
)
def test_shares_that_do_not_fit_are_refused(packs, options, message):
    with pytest.raises(UsageError, match=message):
        Loader(packs, **options)


def test_combine_refuses_labels_that_give_one_class_two_indices(packs, tmp_path):
    with pytest.raises(UsageError, match="label 0 is 'a' in 'real', and 'c' in 'fake'"):
        combine(real=Loader(packs[0]), fake=Loader(packs[1]))
    assert len(combine(real=Loader(packs[0]), fake=Loader(packs[1], fields=["image"]))) == 50
    with pytest.warns(ShrinkpackWarning, match="different classes"):
        combine(first=Loader(packs[0]), second=Loader(write_pack(tmp_path / "task", labelled(), classes="xyz")))


def test_numeric_columns_are_joined_by_name(src, tmp_path, inline):
    draw(src, "a.png", "b.png")
    (tmp_path / "t.csv").write_text("file,age,height,weight\na.png,1,10,100\nb.png,2,20,200\n")
    columns = {"one": ["age", "weight"], "other": ["weight", "age"], "third": ["age", "height"]}
    for name, own in columns.items():
        make_pack(src, tmp_path / name, labels=tmp_path / "t.csv", target="numeric", label_column=own)
    packs = [tmp_path / "one", tmp_path / "other"]
    expected = [{"a.png": [1, 100], "b.png": [2, 200]}[id] for id in PackDataset(packs).ids]
    assert PackDataset(packs).targets.tolist() == joined(Loader(packs, batch_size=3))[1].tolist() == expected
    with pytest.raises(UsageError, match="age, weight and the columns age, height"):
        Loader([tmp_path / "one", tmp_path / "third"])
