"""Which split each Parquet file or tar goes to, against the `datasets` library."""

import random
import shutil

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import shrinkpack
from shrinkpack import DataError
from shrinkpack.options import resolve
from shrinkpack.sources.context import Context
from shrinkpack.sources.records.splits import record_files
from tests.sources.records import hub_dataset, to_parquet, to_tar
from tests.support import classed, column, doubts, draw, encoded, kinds, pack

pytestmark = pytest.mark.usefixtures("inline")

KEYWORDS = (
    ("train", "training"),
    ("validation", "valid", "dev", "val"),
    ("test", "testing", "eval", "evaluation"),
)
SPELLINGS = ("{}", "{}2017", "imagenet_{}", "my-{}.v2", "{} set", "0{}", "{}-00000-of-00001")


def write(root, counts, seed=None):
    """Parquet files or tars, by their paths, with as many pictures each. They all differ, unless `seed` is given."""
    for name, count in counts.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        images = [encoded((seed or path.parent, path.name, at)) for at in range(count)]
        if name.endswith(".tar"):
            to_tar([{"__key__": f"{at}", "png": image, "cls": at % 2} for at, image in enumerate(images)], path)
        else:
            pq.write_table(pa.table({"image": images, "label": [at % 2 for at in range(count)]}), path)
    return root


def card(root, **front):
    (root / "README.md").write_text(f"---\n{yaml.safe_dump(front)}---\n# A card\n")


def random_layout(rng, root):
    words = [rng.choice(choices) for choices in rng.sample(KEYWORDS, rng.randint(1, 3))]
    spelling = rng.choice(SPELLINGS)
    way = rng.choice(["numbered", "folder", "name", "nothing", "card"])
    names = {
        "numbered": [f"data/{word}-{at:05}-of-00002" for word in (*words, "unsupervised") for at in range(2)],
        "folder": [
            f"{rng.choice(['', 'default/'])}{spelling.format(word)}/{name}"
            for word in words
            for name in rng.choice([["0000", "0001"], ["train-00000-of-00001"], ["images-00000-of-00001"]])
        ],
        "name": [rng.choice(["", "files/"]) + spelling.format(word) for word in words],
        "nothing": ["a", "contest", "more/retrained"],
        "card": ["one/a", "one/b", "holdout", "deep/down/train", "test"],
    }[way]
    names += rng.sample(["extra", "old/part-0", "__trash/train", ".cache/test"], rng.randint(0, 2))
    write(root, {f"{name}.parquet": 1 for name in names})
    if way == "card":
        globs = rng.sample(["one/*", "holdout.parquet", "deep/**", ["te[a-z]t.par?uet"]], len(words))
        entries = [{"split": word, "path": glob} for word, glob in zip(words, globs, strict=True)]
        card(root, configs=[{"config_name": "default", "data_files": entries}])
    return root


@pytest.mark.parametrize("seed", range(60))
def test_each_split_that_datasets_finds_has_the_same_files(seed, tmp_path):
    root = random_layout(random.Random(seed), tmp_path / "hub")
    module = datasets.load.LocalDatasetModuleFactory(str(root)).get_module()
    theirs = module.builder_configs_parameters.builder_configs[0].data_files
    theirs = theirs.resolve(str(root)) if hasattr(theirs, "resolve") else theirs
    found = record_files(resolve("scan", {"src": root}), Context())
    usual = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}
    for split, files in theirs.items():
        assert {file.label for file in found.files if file.split == usual.get(split, str(split))} == set(files)
    packed_or_named = " ".join([*(file.label for file in found.files), *(" ".join(w.paths) for w in found.warnings)])
    assert all(path.name in packed_or_named for path in root.rglob("*.parquet") if path.parent.name[0] not in "._")


@pytest.mark.parametrize("ending", ["parquet", "tar"])
@pytest.mark.parametrize(
    ("first", "second", "splits"),
    [
        ("train2017/part-0", "val2017/part-0", {"train": 6, "val": 4}),
        ("imagenet_train/0", "imagenet_val/0", {"train": 6, "val": 4}),
        ("train/train-00000-of-00001", "test/train-00000-of-00001", {"train": 6, "test": 4}),
        ("train/images-00000-of-00001", "test/images-00000-of-00001", {"train": 6, "test": 4}),
        ("dev", "test", {"val": 6, "test": 4}),
        ("training_data/train", "training_data/test", {"train": 6, "test": 4}),
        ("Train/0", "Test/0", {"train": 6, "test": 4}),
        # As timm, CLIP's benchmarks and the hub's own conversion write them.
        ("imagenet1k-train-0000", "imagenet1k-validation-00", {"train": 6, "val": 4}),
        ("wds/train/0", "wds/test/0", {"train": 6, "test": 4}),
        ("default/partial-train/0000", "default/partial-test/0000", {"train": 6, "test": 4}),
    ],
)
def test_one_source_or_two_give_the_same_splits(first, second, splits, ending, tmp_path):
    root = write(tmp_path / "hub", {f"{first}.{ending}": 6, f"{second}.{ending}": 4})
    files = [root / f"{name}.{ending}" for name in (first, second)]
    folders = sorted({file.parent for file in files})
    for at, source in enumerate([root, files, folders]):
        assert pack(source, tmp_path / f"out{at}").splits == splits


def test_trees_with_keywords_in_their_folders_are_splits_too(src, tmp_path):
    classed(src / "imagenet_train", 3), classed(src / "imagenet_val", 2, seed=1)
    for at, source in enumerate([src, sorted(src.iterdir())]):
        result = pack(source, tmp_path / f"out{at}")
        assert (result.splits, result.classes) == ({"train": 6, "val": 4}, ["cat", "dog"])
    classed(src / "more", 1, seed=2)
    assert pack(sorted(src.iterdir()), tmp_path / "three").splits == {"train": 6, "val": 4, "more": 2}
    coco = draw(tmp_path / "coco", "train2017/1.jpg", "train2017/2.jpg", "val2017/3.jpg")
    assert pack(coco, tmp_path / "flat", target="none").splits == {"train": 2, "val": 1}


def test_classes_with_keywords_stay_classes(src, out):
    assert len(pack(classed(src, 1, ("train_station", "test_tube", "harbour")), out).classes) == 3


@pytest.mark.parametrize("saved", ["utf-8", "windows"])
def test_the_card_names_splits_and_classes(saved, src, out, tmp_path):
    files, hub = sorted(classed(src, 2).glob("*/*")), tmp_path / "hub"
    to_parquet(hub_dataset(files[:3], ["0", "1"], label=[0, 0, 1]), hub / "data/main.parquet")
    to_parquet(hub_dataset(files[3:], ["0", "1"], label=[1]), hub / "data/holdout.parquet")
    entries = [{"split": "train", "path": "data/main*"}, {"split": "test", "path": "data/holdout.parquet"}]
    label = {"name": "label", "dtype": {"class_label": {"names": {"0": "cat", "1": "dog"}}}}
    card(hub, configs=[{"config_name": "default", "data_files": entries}], dataset_info={"features": [label]})
    if saved == "windows":
        (hub / "README.md").write_text((hub / "README.md").read_text(), "utf-8-sig", newline="\r\n")
    for at, source in enumerate([hub, hub / "data", f"{hub}/data/*.parquet"]):
        result = pack(source, out / str(at))
        assert (result.splits, result.warnings) == ({"train": 3, "test": 1}, [])
        assert all(id.rpartition("/")[2].startswith(name) for id, name in column(out / str(at), "class").items())
    label["dtype"]["class_label"]["names"]["1"] = "wolf"
    card(hub, configs=[{"config_name": "default", "data_files": entries}], dataset_info={"features": [label]})
    assert pack(hub, out / "0", fresh=True).classes == ["cat", "wolf"]


def test_a_card_that_cannot_be_read_is_named(out, tmp_path):
    (write(tmp_path / "hub", {"a.parquet": 2}) / "README.md").write_text("---\nconfigs: [\n---\n")
    with pytest.raises(DataError, match=r"README\.md: the YAML .* Correct it"):
        pack(tmp_path / "hub", out)


def test_configurations_are_chosen_or_refused(out, tmp_path):
    names = {f"{name}/{split}.parquet": 2 for name in ("species", "colour") for split in ("train", "test")}
    hub = write(tmp_path / "hub", names, seed="the same pictures")
    with pytest.raises(DataError, match=r"several configurations.*colour, species"):
        pack(hub, out)
    configs = [{"config_name": name, "data_dir": name} for name in ("species", "colour")]
    card(hub, configs=configs)
    with pytest.raises(DataError, match=r"several configurations.*species, colour"):
        pack(hub, out)
    card(hub, configs=[configs[0], configs[1] | {"default": True}])
    result = pack(hub, out)
    assert result.splits == {"train": 2, "test": 2} and kinds(result.warnings) == {"configurations"}
    assert all(id.startswith("colour/") for id in column(out, "split"))
    result = pack(write(tmp_path / "other pictures", names), tmp_path / "merged", allow="merged_configurations")
    assert result.splits == {"train": 4, "test": 4} and kinds(result.warnings) == {"merged_configurations"}


@pytest.mark.parametrize("ending", ["parquet", "tar"])
def test_a_picture_beside_records_is_not_the_data_set(ending, out, tmp_path):
    hub = draw(write(tmp_path / "hub", {f"train.{ending}": 6, f"test.{ending}": 4}), "teaser.png")
    result = pack(hub, out)
    assert result.splits == {"train": 6, "test": 4} and "teaser.png" in result.warnings[0].message
    draw(hub, *(f"{at}.png" for at in range(30)))
    assert "unused_records" in doubts(hub, tmp_path / "gallery")


def test_a_table_or_a_backup_in_a_small_tree_leaves_it_a_tree(src, out, tmp_path):
    shutil.move(shutil.make_archive(tmp_path / "backup", "tar", classed(src, 2)), src)
    assert pack(src, out).classes == ["cat", "dog"]
    pq.write_table(pa.table({"file": ["cat0.png"], "note": ["x"]}), src / "notes.parquet")
    assert pack(src, out).samples == 4


def test_files_of_an_older_upload_are_pointed_out(out, tmp_path):
    names = ["train-00000-of-00001", "train-00000-of-00002", "train-00001-of-00002"]
    hub = write(tmp_path / "hub", {f"data/{name}.parquet": 2 for name in names})
    (warning,) = pack(hub, out, allow="stale_files").warnings
    assert "of-00001" in warning.message and "of-00002" in warning.message
    assert shrinkpack.scan(hub, quiet=True).doubts == [warning]


def test_sparks_unfinished_work_is_no_data_and_its_null_is_no_class(out, tmp_path):
    for name in ("label=cat", "label=__HIVE_DEFAULT_PARTITION__", "_temporary/0/label=cat"):
        (tmp_path / "hive" / name).mkdir(parents=True)
        pq.write_table(pa.table({"image": [encoded(name)]}), tmp_path / f"hive/{name}/part-0.parquet")
    result = pack(tmp_path / "hive", out, on_error="skip")
    assert (result.samples, result.classes) == (1, ["cat"]) and result.skipped[0].reason == "its label is blank"
