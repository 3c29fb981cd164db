"""Under --stratify, an update moves no sample to another split."""

from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shrinkpack
from tests.support import classed, draw, encoded, pack, read

pytestmark = pytest.mark.usefixtures("inline")

STRATIFIED = {"split": "val=0.2,test=0.2", "stratify": True}


def splits_by_picture(out):
    return {sample["image"].tobytes(): sample["split"] for sample in read(out).values()}


def test_relabelled_renamed_new_and_removed_files_move_nothing(src, out):
    pack(classed(src, 20), out, **STRATIFIED)
    before = splits_by_picture(out)
    for at in range(7):
        (src / f"cat/cat{at}.png").rename(src / f"dog/cat{at}.png")
    (src / "dog").rename(src / "hound")
    (src / "cat/cat9.png").unlink()
    draw(src, *(f"eel/{at}.png" for at in range(10)))
    pack(src, out)
    after = splits_by_picture(out)
    assert len(before.items() & after.items()) == 39
    assert Counter(after[picture] for picture in after.keys() - before.keys()) == {"train": 6, "val": 2, "test": 2}
    assert shrinkpack.verify(out, source=src, quiet=True).ok

    pack(src, out, fresh=True, **STRATIFIED)
    assert {pair for pair in after.items() if pair[1] != "train"} <= splits_by_picture(out).items()


def test_another_seed_draws_anew_and_another_size_does_not(src, out):
    pack(classed(src, 20), out, **STRATIFIED)
    before = {id: sample["split"] for id, sample in read(out).items()}
    draw(src, "cat/new.png", "cat/newer.png", "cat/newest.png")
    pack(src, out, size=8)
    assert before.items() < {id: sample["split"] for id, sample in read(out).items()}.items()
    pack(src, out, split_seed=1)
    assert not before.items() < {id: sample["split"] for id, sample in read(out).items()}.items()


def test_rows_that_shift_keep_their_splits(out, tmp_path):
    def save(rows):
        pq.write_table(pa.table({"image": list(map(encoded, rows)), "label": [row % 2 for row in rows]}), file)

    file = tmp_path / "rows.parquet"
    save(range(5, 45))
    pack(file, out, **STRATIFIED)
    before = splits_by_picture(out)
    save(range(45))
    pack(file, out)
    assert before.items() < splits_by_picture(out).items()


def test_a_new_sample_joins_its_group(src, out):
    draw(src, *(f"{name}/p{who}_{at}.png" for name in ("cat", "dog") for who in range(10) for at in range(2)))
    pack(src, out, group_from=r"(p\d+)_", **STRATIFIED)
    before = {(sample["group"], sample["split"]) for sample in read(out).values()}
    draw(src, *(f"cat/p{who}_{at}.png" for who in range(3) for at in range(2, 12)))
    pack(src, out)
    assert {(sample["group"], sample["split"]) for sample in read(out).values()} == before
