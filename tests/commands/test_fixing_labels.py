"""Finding wrong labels and correcting them: --ids, --relabel and what info tells."""

import json

import numpy as np
import pytest
from PIL import Image

import shrinkpack
from shrinkpack import DataError, UsageError
from tests.support import call, classed, column, kinds, pack, photos, run

pytestmark = pytest.mark.usefixtures("inline")


@pytest.mark.parametrize(
    "text",
    [
        "file,label\ncat/cat1.png,dog\ndog4,cat\n",
        "\ufeffImage;Label;New label\r\ncat1.png;cat;dog\r\ndog\\dog4.png;dog;cat\r\n",
        "cat/cat1.png dog\ndog/dog4.png cat\n",
        "cat/cat1.png\ttrain\tdog\t\ndog/dog4.png\tval\tcat\t\n",
        '{"id": "cat/cat1.png", "split": "train", "label": "dog"}\n{"id": "dog/dog4.png", "label": "cat"}\n',
    ],
)
def test_corrections_decode_nothing_move_nothing_and_are_remembered(src, out, tmp_path, text):
    pack(classed(src), out, split="val=0.3", stratify=True)
    before, splits = column(out, "class"), column(out, "split")
    (fixes := tmp_path / "fixes.txt").write_bytes(text.encode())
    assert pack(src, out, relabel=fixes).decoded == 0
    assert column(out, "class") == before | {"cat/cat1.png": "dog", "dog/dog4.png": "cat"}
    assert column(out, "split") == splits and not pack(src, out).changed
    fixes.write_text("file,label\n")
    assert pack(src, out).decoded == 0 and column(out, "class") == before


def test_any_source_and_any_kind_of_label_can_be_corrected(src, out, tmp_path):
    fixes, images = tmp_path / "fixes.csv", np.zeros((4, 8, 8), np.uint8)
    fixes.write_text("id,label\n2,0\n")
    pack(images, out, labels=[0, 1, 1, 1], relabel=fixes)
    assert column(out, "class") == {"0": "0", "1": "1", "2": "0", "3": "1"}
    fixes.write_text("id,label\n2,0.25\n")
    pack(images, tmp_path / "numbers", labels=np.arange(4.0), relabel=fixes)
    assert list(column(tmp_path / "numbers", "label").values()) == [0, 1, 0.25, 3]
    (classed(src, 1) / "tags.csv").write_text("file,tags\ncat0,a|b\ndog0,c\n")
    fixes.write_text("file,label\ndog0,b|c\n")
    pack(src, tmp_path / "tags", labels="tags.csv", target="multilabel", relabel=fixes)
    assert column(tmp_path / "tags", "label")["dog/dog0.png"].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("cat9.png,dog", "line 2 of fixes.csv names no file"),
        ("cat1.png,", "on line 2 of fixes.csv, its label is blank"),
        ("cat1.png,1", "the number 1, where the classes have names"),
        ("cat1.png,dog\ncat1,cat", "cat/cat1.png: line 2 of fixes.csv and line 3 of fixes.csv give it different"),
    ],
)
def test_a_correction_that_cannot_be_followed_is_named(src, out, tmp_path, rows, message):
    (fixes := tmp_path / "fixes.csv").write_text(f"file,label\n{rows}\n")
    with pytest.raises(DataError, match=message):
        pack(classed(src), out, relabel=fixes)


@pytest.mark.parametrize(("label", "kind"), [("dgo", "new_class"), ("cat", "no_corrections")])
def test_a_typo_or_a_table_without_effect_is_told(src, out, tmp_path, label, kind):
    (fixes := tmp_path / "fixes.csv").write_text(f"file,label\ncat1.png,{label}\n")
    assert kind in kinds(pack(classed(src), out, relabel=fixes).warnings)
    assert column(out, "class")["cat/cat1.png"] == label


def test_ids_choose_samples_in_their_order(src, out, tmp_path, small_shards):
    pack(classed(src), out, split="val=0.4")
    ids = ["dog/dog5.png", "cat/cat0.png", "dog/dog1.png", "cat/cat4.png", "cat/cat2.png"]
    assert len({column(out, "split")[id] for id in ids}) == 2
    listed = run("ls", out, "--ids", "-", input="\r\n".join(ids)).stdout
    assert [line.split("\t")[0] for line in listed.splitlines()] == ids
    (worst := tmp_path / "worst.txt").write_text(listed)
    assert shrinkpack.export(out, tmp_path / "some", ids=worst, quiet=True).samples == 5
    assert [json.loads(line)["file_name"] for line in (tmp_path / "some/metadata.jsonl").open()] == ids

    assert shrinkpack.preview(out, tmp_path / "sheet.png", ids=ids).samples == 5
    sheet = np.asarray(Image.open(tmp_path / "sheet.png").convert("L")).tobytes()
    first_rows = [np.asarray(Image.open(src / id))[0].repeat(6).tobytes() for id in ids]
    assert sheet.index(first_rows[0]) > 0 and sorted(first_rows, key=sheet.index) == first_rows
    with pytest.raises(UsageError, match=r"no sample 'dog/dog55.png'. Did you mean 'dog/dog5.png'"):
        shrinkpack.ls(out, ids=["dog/dog55.png"])


@pytest.mark.parametrize("options", [{"size": 16}, {"encode": "png"}])
def test_info_names_the_source_and_counts_the_ids_in_masks(src, tmp_path, options):
    pack(photos(src, masks=tmp_path / "masks"), tmp_path / "data", mask=tmp_path / "masks", **options)
    masks = [mask for _, mask, _ in shrinkpack.PackDataset(tmp_path / "data")]
    info = shrinkpack.info(tmp_path / "data")
    assert info.source == [str(src)]
    assert info.splits["train"]["mask_ids"] == {
        str(id): {"pixels": sum(int((m == id).sum()) for m in masks), "masks": sum(id in m for m in masks)}
        for id in range(4)
    }
    assert f"Source: {src}" in (text := call("info", tmp_path / "data").stdout) and "train pixels" in text
