"""Parquet, WebDataset and Datasets, as written by their own libraries, against the tree that they were made from."""

import functools
import http.server
import threading

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import webdataset
from PIL import Image

import shrinkpack
from shrinkpack import DataError, Loader, PackDataset, UsageError
from shrinkpack.cli.app import _run
from tests.sources.records import as_hub, as_records, hub_dataset, hub_snapshot, tar_shards, to_parquet, to_tar
from tests.support import classed, column, doubts, draw, expected, flip_a_bit, kinds, leftovers, pack, photos, read

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def files(src):
    return sorted(photos(src).glob("*/*"))


@pytest.fixture
def pngs(src):
    return sorted(classed(src).glob("*/*"))


def content(out):
    return sorted((sample["class"], bytes(sample["image"])) for sample in read(out).values())


def unique(files):
    return [file.rename(file.with_name(f"{file.parent.name}{file.name}")) for file in files]


def on_disk(files, folder):
    as_hub(files).save_to_disk(folder)
    return datasets.load_from_disk(folder)


WAYS = {
    "snapshot": hub_snapshot,
    "one file": lambda files, folder: to_parquet(as_hub(files), folder / "all.parquet"),
    "parquet glob": lambda files, folder: f"{hub_snapshot(files, folder)}/data/*.parquet",
    "folder of tars": tar_shards,
    "braces": lambda files, folder: f"{tar_shards(files, folder)}/shard-{{000..001}}.tar",
    "list of tars": lambda files, folder: sorted(tar_shards(files, folder).iterdir()),
    "one tar.gz": lambda files, folder: to_tar(as_records(files), folder / "all.tar.gz"),
    "dataset": lambda files, folder: as_hub(files),
    "dataset on disk": on_disk,
    "shuffled, as torch": lambda files, folder: as_hub(files).shuffle(1).with_format("torch"),
    "iterable": lambda files, folder: as_hub(files).to_iterable_dataset(),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_same_pictures_give_the_trees_pixels_and_labels(way, files, src, out, tmp_path):
    source = WAYS[way](unique(files), tmp_path / "records")
    result = pack(source, out, size=16)
    pack(src, tmp_path / "tree", size=16)
    assert content(out) == content(tmp_path / "tree") and not kinds(result.warnings) - {"empty_class", "stretched"}
    assert result.classes == (["cat", "dog"] if "tar" in way or way == "braces" else ["dog", "eel", "cat"])
    assert pack(source, out).decoded == 0 and not leftovers(out)
    assert shrinkpack.scan(source, quiet=True).samples == 12
    if way != "iterable":  # whose images are decoded as they come
        pack(source, tmp_path / "encoded", encode="jpeg")
        assert sorted(column(tmp_path / "encoded", "image").values()) == sorted(f.read_bytes() for f in src.glob("*/*"))


@pytest.mark.parametrize("way", ["snapshot", "braces", "dataset on disk"])
def test_workers_and_verify(way, files, out, tmp_path, monkeypatch):
    monkeypatch.undo()
    source = WAYS[way](unique(files), tmp_path / "records")
    assert pack(source, out, size=8, workers=2).decoded == 12
    if way != "dataset on disk":
        assert shrinkpack.verify(out, source=source, quiet=True).compared == 12


def test_splits_come_from_the_hubs_names_and_minus_one_is_no_label(pngs, out, tmp_path):
    hub = tmp_path / "hub"
    to_parquet(as_hub(pngs[:8]), hub / "data/train-00000-of-00001-0a1b.parquet")
    to_parquet(as_hub(pngs[8:10]), hub / "data/validation-00000-of-00001.parquet")
    to_parquet(hub_dataset(pngs[10:], ["dog", "eel", "cat"], label=[-1, -1]), hub / "data/test-00000-of-00001.parquet")
    draw(hub, "sample.png")
    assert pack(hub, out).splits == {"train": 8, "val": 2, "test": 2}
    assert [len(next(iter(Loader(out, split, device="cpu")))) for split in ("val", "test")] == [2, 1]
    assert (
        shrinkpack.verify(out, source=hub, quiet=True).ok and shrinkpack.scan(hub, deep=True, quiet=True).samples == 12
    )
    pack(out, tmp_path / "again")
    assert column(tmp_path / "again", "class") == column(out, "class")


def test_minus_one_among_labels_is_set_apart_but_may_be_a_class(pngs, out, tmp_path):
    mixed = to_parquet(hub_dataset(pngs[:3], ["a", "b"], label=[1, -1, 0]), tmp_path / "test.parquet")
    assert pack(mixed, out).splits == {"test": 2, "test_unlabelled": 1}
    signs = to_parquet(hub_dataset(pngs[:3], label=[1, -1, 1]), tmp_path / "signs.parquet")
    assert pack(signs, tmp_path / "signs").classes == ["-1", "1"]


def test_a_binary_column_with_groups_splits_and_columns(pngs, out, tmp_path):
    table = {"pixels": [f.read_bytes() for f in pngs], "kind": [f.parent.name for f in pngs], "zip": ["12"] * 12}
    table |= {"who": [at // 3 for at in range(12)], "part": ["train"] * 9 + ["valid"] * 3, "age": [0.5] * 11 + [None]}
    pq.write_table(pa.table(table), tmp_path / "t.parquet")
    options = {"label_column": "kind", "group_by": "who", "split_column": "part", "column": ["age", "zip"]}
    assert pack(tmp_path / "t.parquet", out, **options).splits == {"train": 9, "val": 3}
    for id, sample in read(out).items():
        assert (sample["class"], sample["group"]) == (pngs[int(id)].parent.name, str(int(id) // 3))
        np.testing.assert_array_equal(sample["image"], expected(pngs[int(id)]))
    columns = PackDataset(out, "val").columns
    assert columns["zip"] == ["12"] * 3 and sorted(columns["age"].nan_to_num(9).tolist()) == [0.5, 0.5, 9]


def test_lists_of_classes_numbers_and_masks(pngs, out, tmp_path):
    data = hub_dataset(pngs[:2], labels=[[2, 0], []], score=[0.25, 3.0], annotation=[Image.new("L", (16, 12), 3)] * 2)
    data = data.cast_column("labels", datasets.List(datasets.ClassLabel(names=["x, y", "b", "a"])))
    file = to_parquet(data, tmp_path / "t.parquet")
    assert kinds(pack(file, out).warnings) >= {"unused_images"}
    assert {id: label.tolist() for id, label in column(out, "label").items()} == {
        "cat0.png": [1, 0, 1],
        "cat1.png": [0, 0, 0],
    }
    for source in (file, data):
        pack(source, out, label_column="score", mask="annotation", fresh=True)
        assert sorted((float(s["label"]), s["mask"].min()) for s in read(out).values()) == [(0.25, 3), (3.0, 3)]


@pytest.mark.parametrize("write", ["parquet", "tar"])
def test_editing_a_caption_decodes_nothing_and_other_files_are_not_read(write, pngs, out, tmp_path, monkeypatch):
    def save(name, files, caption):
        if write == "parquet":
            to_parquet(as_hub(files, txt=[caption] * len(files)), tmp_path / f"records/{name}.parquet")
        else:
            to_tar([r | {"txt": caption} for r in as_records(files)], tmp_path / f"records/{name}.tar")

    save("a", pngs[:6], "old")
    save("b", pngs[6:], "old")
    pack(tmp_path / "records", out, column="txt", split="val=0.3")
    splits, indexed = column(out, "split"), []
    kind = shrinkpack.sources.open_source(shrinkpack.options.resolve("scan", {"src": tmp_path / "records"})).__class__
    index = kind._index
    monkeypatch.setattr(kind, "_index", lambda self, file: indexed.append(file.name[0]) or index(self, file))
    save("b", pngs[:5:-1], "new")
    result = pack(tmp_path / "records", out)
    assert (result.decoded, result.changed, indexed, column(out, "split")) == (0, True, ["b"], splits)
    assert {s["id"][0] + s["columns"]["txt"] for s in shrinkpack.ls(out).samples} == {"aold", "bnew"}
    assert len(list(out.glob(".shrinkpack.index*"))) == 2


def test_cls_members_keep_their_indices_and_a_record_without_an_image_is_listed(pngs, out, tmp_path):
    records = [
        {"__key__": f"n/{at}", "png": f.read_bytes(), "cls": at % 2 * 2, "pyd": object} for at, f in enumerate(pngs)
    ]
    tar = to_tar([*records, {"__key__": "lost", "cls": 1}], tmp_path / "imagenet-val-00.tar")
    with pytest.raises(DataError, match="lost: it has no image"):
        pack(tar, out)
    assert pack(tar, out, on_error="skip").splits == {"val": 12}
    assert column(out, "label") == {f"n/{at}.png": at % 2 * 2 for at in range(12)}


def test_a_tar_of_class_folders_with_notes_is_still_a_tree(pngs, out, tmp_path):
    records = [{"__key__": f"{f.parent.name}/{f.stem}", "png": f.read_bytes(), "txt": "0 0.5 0.5 1 1"} for f in pngs]
    assert pack(to_tar(records, tmp_path / "tree.tar"), out).classes == ["cat", "dog"]


def test_text_without_labels_is_pointed_out(pngs, out, tmp_path):
    tar = to_tar([{"__key__": f.stem, "png": f.read_bytes(), "txt": f.stem} for f in pngs], tmp_path / "t.tar")
    assert "--column" in pack(tar, out).warnings[0].message
    assert not pack(tar, out, column="txt").warnings
    data = PackDataset(out)
    assert [f"{text}.png" for text in data.columns["txt"]] == data.ids


def test_tars_from_a_plain_web_server(pngs, out, tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tar_shards(pngs, tmp_path / "www"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            pack(f"http://127.0.0.1:{server.server_port}/shard-{{000..001}}.tar", out)
        finally:
            server.shutdown()
    assert content(out) == sorted((f.parent.name, bytes(expected(f))) for f in pngs)


@pytest.mark.parametrize("write", [hub_snapshot, tar_shards])
@pytest.mark.parametrize("damage", ["cut", "empty", "pointer"])
def test_a_damaged_file_is_named_and_nothing_is_published(write, damage, pngs, out, tmp_path, capsys):
    folder = write(pngs, tmp_path / "records")
    file = sorted(folder.rglob("*.[pt]ar*"))[-1]
    file.write_bytes({"cut": file.read_bytes()[:2000], "empty": b"", "pointer": b"version https://git-lfs.x"}[damage])
    assert _run(["pack", str(folder), str(out), "--on-error", "skip"]) == 1
    message = capsys.readouterr().err
    assert file.name in message and not (out / "manifest.json").exists()
    assert "Fetch it again" in message or "git lfs pull" in message


def test_a_file_that_changes_under_the_run_gives_no_wrong_pixel(pngs, out, tmp_path, monkeypatch):
    from shrinkpack.packing import update

    tar, make = to_tar(as_records(pngs[:1]), tmp_path / "t.tar"), update.make_spec
    changed = tar.read_bytes().replace(pngs[0].read_bytes(), pngs[1].read_bytes())
    monkeypatch.setattr(update, "make_spec", lambda *arguments: tar.write_bytes(changed) and make(*arguments))
    with pytest.raises(DataError, match="changed while"):
        pack(tar, out)


def test_a_bad_image_is_listed_by_its_file_and_name(pngs, out, tmp_path):
    flip_a_bit(pngs[1])
    with pytest.raises(DataError, match=r"data/train-00001-of-00002/cat1\.png"):
        pack(hub_snapshot(pngs, tmp_path / "hub"), out)


@pytest.mark.parametrize("write", [hub_snapshot, tar_shards])
@pytest.mark.parametrize("option", ["label_column", "column", "group_by", "mask"])
def test_a_missing_column_is_named_with_those_that_there_are(write, option, pngs, out, tmp_path):
    with pytest.raises(UsageError, match=r"0+(-of-00002)?\.(tar|parquet) has no column .*'lable'.* are .*'"):
        pack(write(pngs, tmp_path / "records"), out, **{option: "lable"})


def test_configurations_are_not_merged_unasked_and_missing_files_are_noticed(pngs, out, tmp_path):
    for name in ("small", "large"):
        to_parquet(as_hub(pngs), tmp_path / f"hub/{name}/train-00000-of-00002.parquet")
    with pytest.raises(DataError, match=r"several configurations.*large, small"):
        pack(tmp_path / "hub", out)
    assert "missing_files" in doubts(tmp_path / "hub/small", out)


def test_parquet_as_a_table_of_labels(pngs, src, out):
    table = {"file": [f.name for f in pngs], "label": list(range(12)), "note": [None] * 11 + ["é"]}
    pq.write_table(pa.table(table), src / "labels.parquet")
    pack(src, out, labels=src / "labels.parquet", column="note")
    assert column(out, "label") == {f"{f.parent.name}/{f.name}": at for at, f in enumerate(pngs)}
    with pytest.raises(DataError, match="pass it as --labels"):
        pack(src / "labels.parquet", out)


def test_a_dict_of_splits_keeps_each_ones_order(pngs, out):
    hidden = hub_dataset(pngs[9:], ["dog", "eel", "cat"], label=[-1] * 3)
    result = pack(datasets.DatasetDict(train=as_hub(pngs[:7]), validation=as_hub(pngs[7:9]), test=hidden), out)
    assert (result.splits, result.classes) == ({"train": 7, "val": 2, "test": 3}, ["dog", "eel", "cat"])
    assert PackDataset(out).targets.tolist() == [2] * 6 + [0] and len(PackDataset(out, "test")[0]) == 1


def test_a_dict_of_any_datasets_and_iterables(out, pngs, tmp_path):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return ((Image.open(file), 1) for file in pngs[:2])

    pairs = [(Image.open(file), at) for at, file in enumerate(pngs[2:5])]
    pack({"train": pairs, "val": Stream(), "test": (pair for pair in pairs[:1])}, out, allow="train_copies")
    assert column(out, "label") == {"train/0": 0, "train/1": 1, "train/2": 2, "val/0": 1, "val/1": 1, "test/0": 0}
    np.testing.assert_array_equal(column(out, "image")["val/1"], expected(pngs[1]))
    tar = to_tar(
        [{"__key__": f.stem, "png": f.read_bytes(), "cls": 3, "txt": f.stem} for f in pngs], tmp_path / "t.tar"
    )
    pack(webdataset.WebDataset(str(tar), shardshuffle=False).decode("pil"), tmp_path / "stream", column="txt")
    data = PackDataset(tmp_path / "stream")
    assert data.targets.tolist() == [3] * 12 and data.columns["txt"] == [f.stem for f in pngs]


def test_an_iterable_that_raises_publishes_nothing(out):
    with pytest.raises(DataError, match="At item 1, the Dataset raised ZeroDivisionError"):
        pack((np.full((4, 4), 1 // (1 - at), np.uint8) for at in range(3)), out, on_error="skip")


def test_the_line_for_an_mnist_folder_works(tmp_path, monkeypatch):
    (raw := tmp_path / "sets/MNIST/raw").mkdir(parents=True)
    for name, count in (("train", 3), ("t10k", 2)):
        sizes = np.array([count, 28, 28], ">u4").tobytes()
        (raw / f"{name}-images-idx3-ubyte").write_bytes(b"\0\0\x08\x03" + sizes + bytes(784 * count))
        (raw / f"{name}-labels-idx1-ubyte").write_bytes(b"\0\0\x08\x01" + sizes[:4] + bytes([7] * count))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match="MNIST's format") as error:
        pack("sets", "data")
    exec(str(error.value).splitlines()[-1].strip())
    assert list(column("data", "class").values()) == ["7 - seven"] * 5


def splits_of(out):
    return {bytes(sample["image"]): sample["split"] for sample in read(out).values()}


def nameless(files, **columns):
    return pa.table({"image": [file.read_bytes() for file in files], **columns})


def write_table(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
    return path


def test_rows_without_names_keep_their_split_when_files_are_added_and_renamed(pngs, out, tmp_path):
    first = write_table(nameless(pngs[:8]), tmp_path / "hub/train-00000-of-00001.parquet")
    pack(tmp_path / "hub", out, split={"val": 0.5})
    before = splits_of(out)
    first.rename(first.with_name("train-00000-of-00002.parquet"))
    write_table(nameless(pngs[8:]), tmp_path / "hub/train-00001-of-00002.parquet")
    pack(tmp_path / "hub", out)
    assert set(before.values()) == {"train", "val"} and before.items() < splits_of(out).items()


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("train", "eval", "test"),
        ("train-0", "testA-0", "testa"),
        ("split=train/part-0", "split=test/part-0", "test"),
        ("default/train/0000", "default/extra/0000", "extra"),
        ("train", "more", "more"),
    ],
)
def test_files_that_may_be_held_out_never_join_train(train, other, split, pngs, out, tmp_path):
    write_table(nameless(pngs[:8], label=[0, 1] * 4), tmp_path / f"hub/{train}.parquet")
    write_table(nameless(pngs[8:10], label=[0, 1]), tmp_path / f"hub/{other}.parquet")
    result = pack(tmp_path / "hub", out)
    assert result.splits == {"train": 8, split: 2}
    assert ("own_split" in kinds(result.warnings)) == (split != "test")


def test_a_split_column_is_found_and_read_by_its_names(pngs, out, tmp_path):
    data = as_hub(pngs[:6], split=[0, 1] * 3).cast_column("split", datasets.ClassLabel(names=["train", "test"]))
    pack(to_parquet(data, tmp_path / "all.parquet"), out)
    assert len(PackDataset(out, "train")) == len(PackDataset(out, "test")) == 3


def test_a_partitions_folder_is_a_column(pngs, out, tmp_path):
    for name, file in zip(("sea%20lion", "cat"), pngs, strict=False):
        write_table(nameless([file]), tmp_path / f"hive/label={name}/part-0.parquet")
    assert pack(tmp_path / "hive", out).classes == ["cat", "sea lion"]


def test_each_name_in_a_list_is_one_label(pngs, out, tmp_path):
    table = nameless(pngs[:3], label=[["sea lion"], ["tench, Tinca"], []])
    assert pack(write_table(table, tmp_path / "a.parquet"), out, target="multilabel").classes == [
        "sea lion",
        "tench, Tinca",
    ]


def test_keeping_a_caption_keeps_the_splits_and_classes_of_a_tars_folders(pngs, out, tmp_path):
    keys = [f"{split}/{name}/0" for split in ("train", "test") for name in ("cat", "dog")]
    records = [
        {"__key__": key, "png": file.read_bytes(), "txt": "café".encode("latin-1")}
        for key, file in zip(keys, pngs, strict=False)
    ]
    pack(to_tar(records, tmp_path / "a.tar"), out, column="txt")
    test = PackDataset(out, "test")
    assert sorted(test.classes[label] for label in test.targets) == ["cat", "dog"]
    assert test.columns["txt"] == ["café"] * 2


def test_labels_that_a_tar_hides_are_pointed_out_with_a_way_to_them(pngs, out, tmp_path):
    images = [{"__key__": str(at), "png": pngs[0].read_bytes()} for at in range(14)]
    apart = to_tar([*images, *({"__key__": str(at), "cls": at % 2} for at in range(14))], tmp_path / "a.tar")
    assert "--label-column cls" in pack(apart, out).warnings[0].message
    assert pack(apart, tmp_path / "again", label_column="cls").classes == ["0", "1"]
    for name in ("cat", "dog"):
        to_tar(images[:2], tmp_path / f"each/{name}.tar")
    assert "--label-from '^([^/]+)/'" in pack(tmp_path / "each", tmp_path / "bare").warnings[0].message
    assert pack(tmp_path / "each", tmp_path / "named", label_from="^([^/]+)/").classes == ["cat", "dog"]


def test_timestamps_keep_their_digits(pngs, out, tmp_path):
    times = [1700000001.5, 1700000002.25]
    pack(write_table(nameless(pngs[:2], at=times), tmp_path / "a.parquet"), out, column="at")
    assert sorted(PackDataset(out).columns["at"].tolist()) == times


def test_a_dict_may_mix_kinds_of_dataset(pngs, out):
    data = as_hub(pngs)
    splits = {"train": data, "val": torch.utils.data.Subset(data, [0, 1]), "test": data.to_iterable_dataset()}
    pack(splits, out, allow="train_copies")
    train, test = PackDataset(out, "train"), PackDataset(out, "test")
    assert train.classes == ["dog", "eel", "cat"] and len(PackDataset(out, "val")) == 2
    assert all(torch.equal(a[0], b[0]) and a[1] == b[1] for a, b in zip(train, test, strict=True))


def test_a_class_with_a_stray_space_survives_export(pngs, out, tmp_path):
    pack(hub_dataset(pngs[:2], ["a ", "b"], label=[0, 1]), out)
    shrinkpack.export(out, tmp_path / "images")
    assert pack(tmp_path / "images", tmp_path / "again").classes == ["a ", "b"]
