"""What holds for every kind of source: the same pictures give the same pixels, and a table can label them."""

import numpy as np
import pytest
import torch

import shrinkpack
from shrinkpack.options import resolve
from shrinkpack.sources import SOURCE_KINDS
from shrinkpack.sources.context import Context
from tests.sources.records import hub_dataset, to_parquet, to_tar
from tests.support import column, draw, expected, pack, read

pytestmark = pytest.mark.usefixtures("inline")

NAMES = [f"{number}.png" for number in range(4)]


def pixels(folder):
    return np.stack([expected(folder / name) for name in NAMES])


def as_arrays(folder):
    np.save(folder.with_suffix(".npy"), pixels(folder))
    return folder.with_suffix(".npy")


def as_pack(folder):
    pack(folder, folder.with_name("first"))
    return folder.with_name("first")


# For each kind, what makes it from a folder that holds NAMES. Its ids must be those names, or else their stems.
MAKERS = {
    "a Hugging Face Dataset": lambda folder: hub_dataset([folder / name for name in NAMES]),
    "Parquet": lambda folder: to_parquet(
        hub_dataset([folder / name for name in NAMES]), folder.with_suffix(".parquet")
    ),
    "WebDataset": lambda folder: to_tar(
        [{"__key__": name[0], "png": (folder / name).read_bytes(), "cls": 0} for name in NAMES],
        folder.with_suffix(".tar"),
    ),
    "a Dataset": lambda folder: torch.utils.data.TensorDataset(torch.from_numpy(pixels(folder))),
    "arrays": as_arrays,
    "a pack": as_pack,
    "a tree": lambda folder: folder,
}


@pytest.fixture(params=SOURCE_KINDS, ids=lambda kind: kind.name)
def source(request, src):
    made = MAKERS[request.param.name](draw(src, *NAMES))
    options = resolve("scan", {"src": made})
    assert next(kind for kind in SOURCE_KINDS if kind.recognises(options.src[0], options, Context())) is request.param
    return made


def by_stem(values):
    return {id.removesuffix(".png"): value for id, value in values.items()}


def test_the_pixels_are_pillows(source, src, out):
    pack(source, out)
    images = by_stem(column(out, "image"))
    assert np.array_equal(np.stack([images[stem] for stem in "0123"]), pixels(src))


def test_a_table_gives_labels_splits_and_groups(source, out, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("file,label,split,patient\n3,dog,val,c\n0,cat,train,a\n2,eel,train,b\n1,dog,train,a\n")
    (tmp_path / "classes.txt").write_text("eel\ndog\ncat\n")
    result = pack(source, out, labels=table, group_by="patient", classes=tmp_path / "classes.txt", exclude="1*")
    found = {stem: (int(s["label"]), s["split"], s["group"]) for stem, s in by_stem(read(out)).items()}
    assert found == {"0": (2, "train", "a"), "2": (0, "train", "b"), "3": (1, "val", "c")}
    assert result.classes == ["eel", "dog", "cat"]


def test_a_table_adds_groups_to_a_packs_own_labels(src, out, tmp_path):
    pack(draw(src, "cat/a.png", "dog/b.png"), tmp_path / "first")
    with pytest.raises(shrinkpack.UsageError, match="there is no table"):
        pack(tmp_path / "first", out, group_by="patient")
    (tmp_path / "table.csv").write_text("file,patient,age\na.png,p,1\nb.png,q,2\n")
    pack(tmp_path / "first", out, labels=tmp_path / "table.csv", group_by="patient")
    assert {id: (s["class"], s["group"]) for id, s in read(out).items()} == {
        "cat/a.png": ("cat", "p"),
        "dog/b.png": ("dog", "q"),
    }


@pytest.mark.parametrize("as_table", [True, False])
def test_labels_stay_with_their_rows_when_a_dataset_loses_one(out, tmp_path, as_table):
    class Flawed:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return np.full((5, 5), 6 // (index - 1) % 7, np.uint8)

    (tmp_path / "table.csv").write_text("label\ncat\ndog\neel\n")
    pack(Flawed(), out, labels=tmp_path / "table.csv" if as_table else ["cat", "dog", "eel"], on_error="skip")
    assert column(out, "class") == {"0": "cat", "2": "eel"}
