"""Columns in batches, several splits as one, folds, and holding only the rows of one."""

import numpy as np
import pytest
import torch

from shrinkpack import Loader, PackDataset, UsageError, kernels
from shrinkpack.loading.rows import placement, resident
from tests.loading.handmade import AUGMENT, PLACEMENTS, joined, labelled, same, write_pack
from tests.support import classed, draw, pack, photos, shards_of

pytestmark = pytest.mark.usefixtures("inline")


def write_table(src, tmp_path, caption="A"):
    names = [f"{name}/{name}{i}.png" for name in ("cat", "dog") for i in range(6)]
    rows = [f"{name},{caption} {name},{at},00{at}" for at, name in enumerate(names)]
    (tmp_path / "t.csv").write_text("\n".join(["file,caption,age,code", *rows]))
    return names


@pytest.mark.parametrize("options", [{}, {"encode": "png"}])
def test_columns_stay_with_their_samples(src, out, tmp_path, small_shards, options):
    names = write_table(classed(src), tmp_path)
    result = pack(src, out, labels=tmp_path / "t.csv", column=["caption", "age", "code"], **options)
    assert (result.classes, result.warnings) == (["cat", "dog"], [])
    fields = "caption", "image", "age", "code", "index"
    loader = Loader(out, batch_size=5, shuffle=True, fields=fields, augment="RandomCrop(8)", device="cpu")
    for captions, images, ages, codes, rows in loader:
        ids = [loader.dataset.ids[row] for row in rows]
        assert captions == [f"A {id}" for id in ids] and len(images) == len(ids)
        assert ages.tolist() == list(map(names.index, ids)) and codes == [f"00{age}" for age in ages]
    assert len(next(iter(Loader(out, device="cpu")))) == 2


def test_editing_a_column_rewrites_no_pixel_and_a_follower_sees_it(src, out, tmp_path):
    write_table(classed(src), tmp_path)
    pack(src, out, labels=tmp_path / "t.csv", column="caption")
    before, loader = shards_of(out), Loader(out, fields=["caption"], follow=True, device="cpu")
    write_table(src, tmp_path, "The")
    result = pack(src, out)
    assert (result.decoded, shards_of(out), result.reasons[0][:21]) == (0, before, "12 with other columns")
    assert all(captions[0].startswith("The") for (captions,) in loader)
    pack(src, out, labels="none")
    assert PackDataset(out).columns == {}


def test_several_captions_of_one_file_are_all_kept(src, out, tmp_path):
    (tmp_path / "t.csv").write_text("image,caption\na.png,One\na.png,Two\n")
    pack(draw(src, "a.png"), out, labels=tmp_path / "t.csv", column="caption")
    assert PackDataset(out).columns == {"caption": ["One\nTwo"]}
    with pytest.raises(UsageError, match="no table"):
        pack(src, tmp_path / "other", column="caption")


def test_several_splits_follow_one_another(src, out):
    pack(classed(src, 10), out, split="val=0.3,test=0.2", augment="RandomHorizontalFlip(1)", copies=2)
    both, parts = PackDataset(out, ["train", "val"]), [PackDataset(out, name) for name in ("train", "val")]
    assert both.ids == parts[0].ids + parts[1].ids
    loader = Loader(out, ("train", "val"), 4, dtype=None, device="cpu")
    for _ in range(2):
        assert same([joined(loader)], [joined(part.tensors() for part in parts)])
    pack(src, out, size=8, augment="RandomCrop(4)")
    with pytest.raises(UsageError, match="cannot be read as one"):
        PackDataset(out, ["train", "val"])


def test_encoded_splits_of_other_sizes_join(out, tmp_path):
    pack([photos(tmp_path / "train", 2), photos(tmp_path / "val", 1)], out, encode="jpeg", allow="train_copies")
    assert joined(Loader(out, ["val", "train"], 4, augment="CenterCrop(9)", device="cpu"))[0].shape == (6, 3, 9, 9)


@pytest.mark.parametrize("stratify", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_folds_part_no_group_and_hold_out_each_row_once(tmp_path, stratify, seed):
    rng = np.random.default_rng(seed)
    groups = [None if rng.random() < 0.2 else f"p{int(rng.random() ** 2 * 90)}" for _ in range(400)]
    labels = rng.choice(3, 400, p=[0.7, 0.2, 0.1])
    data = PackDataset(write_pack(tmp_path, {**labelled(400), "label": labels}, groups=groups))
    folds = data.folds(5, stratify, seed)
    assert sorted(torch.cat([held for _, held in folds]).tolist()) == list(range(400))
    for train, held in folds:
        assert sorted([*train.tolist(), *held.tolist()]) == list(range(400)) and 72 <= len(held) <= 88
        assert not {groups[row] for row in train} & {groups[row] for row in held} - {None}
        assert not stratify or np.abs(np.bincount(labels[held]) - np.bincount(labels) / 5).max() <= 2
    assert same(folds, data.folds(5, stratify, seed)) and not torch.equal(
        folds[0][1][:20], data.folds(5, stratify, 9)[0][1][:20]
    )


def test_folds_that_cannot_be_are_refused(tmp_path):
    data = PackDataset(write_pack(tmp_path, {"image": labelled(6)["image"]}, groups=list("aabbbb"), classes=()))
    for arguments, message in (((3,), "as many groups"), ((1,), "k must"), ((2, True), "class labels")):
        with pytest.raises(UsageError, match=message):
            data.folds(*arguments)


@pytest.mark.parametrize("use_kernels", [True, False])
@pytest.mark.parametrize("augment", [None, AUGMENT])
def test_a_subset_gives_the_same_batches_in_every_placement(tmp_path, augment, use_kernels, monkeypatch):
    monkeypatch.setattr(kernels, "enabled", kernels.enabled and use_kernels)
    monkeypatch.setattr("shrinkpack.loading.drawing.drawer._DRAW", 4)
    data, indices = write_pack(tmp_path, labelled()), [49, 3, 3, 40, 7, 44, 1]
    options = {"indices": indices, "shuffle": True, "seed": 0, "augment": augment, "normalize": True, "device": "cpu"}
    options |= {"batch_size": 2, "fields": ["image", "label", "index"]}
    *others, on_disk = (list(Loader(data, placement=each, **options)) for each in PLACEMENTS)
    assert all(same(batches, on_disk) for batches in others) and sorted(joined(on_disk)[2].tolist()) == sorted(indices)


def test_only_the_chosen_rows_go_to_the_device(tmp_path, monkeypatch):
    uploaded, upload = [], resident.upload
    monkeypatch.setattr(resident, "upload", lambda *arguments: uploaded.append(upload(*arguments)) or uploaded[-1])
    monkeypatch.setattr(placement, "free_on_device", lambda device: 5000)  # too little for all 50
    loader = Loader(write_pack(tmp_path, labelled()), indices=[40, 2, 2, 17], device="meta")
    assert (len(list(loader)), loader.placement, [len(x) for x in uploaded]) == (4, "device", [3, 3])


@pytest.mark.parametrize("group_from", [None, r"(\d)\.png"])
def test_stable_folds_keep_a_sample_when_others_go(group_from, src, out):
    def fold_of_each():
        data = PackDataset(out)
        return {data.ids[row]: at for at, (_, held) in enumerate(data.folds(3, stable=True)) for row in held}

    pack(classed(src, 30), out, group_from=group_from)
    before = fold_of_each()
    pack(src, out, exclude=["*t1?.png"])
    after = fold_of_each()
    assert (len(before), len(after)) == (60, 50) and after.items() < before.items()
    assert not group_from or len({(id[-5], fold) for id, fold in before.items()}) == 10
    with pytest.raises(UsageError, match="both stable and stratified"):
        PackDataset(out).folds(3, stratify=True, stable=True)
    with pytest.raises(UsageError, match="would be empty"):
        PackDataset(out).folds(49, stable=True)
