"""--append: an update writes little, and the pack holds what a fresh one would."""

import numpy as np
import pytest

import shrinkpack
from shrinkpack.inventory import Sample
from shrinkpack.packing.appending import appended_runs
from tests.loading.handmade import visited
from tests.support import classed, draw, leftovers, manifest_of, pack, read, shards_of

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def sixty(monkeypatch):
    monkeypatch.setattr("shrinkpack.packing.sharding.SHARD_ROWS", 60)


def files(out):
    shards = (shard for split in manifest_of(out)["splits"].values() for shard in split["shards"])
    return {file["path"]: file["bytes"] for shard in shards for file in (shard, shard["rows"])}


def written_share(out, update):
    before = files(out)
    update()
    return sum(size for path, size in files(out).items() if path not in before) / sum(files(out).values())


@pytest.mark.parametrize("options", [{}, {"encode": "png"}, {"augment": "RandomHorizontalFlip()", "copies": 2}])
def test_one_percent_more_writes_under_five(src, out, sixty, options):
    pack(classed(src, 200), out, append=True, split="val=0.2", **options)
    draw(src, *(f"cat/new{i}.png" for i in range(4)))
    assert 0 < written_share(out, lambda: pack(src, out)) < 0.05
    assert shrinkpack.verify(out, source=src, quiet=True).ok and not pack(src, out).changed


def test_edits_and_deletions_rewrite_only_their_shards_and_no_append_gives_fresh_bytes(src, out, tmp_path, sixty):
    pack(classed(src, 200), out, split="val=0.2")
    assert pack(src, out, append=True).shards_written == 0
    pack(draw(src, "ant/a.png", "cat/new.png"), out)
    (src / "dog/dog3.png").unlink()
    assert pack(src, out).shards_written == 1
    result = pack(draw(src, "cat/cat7.png", seed=1), out)
    assert (result.decoded, result.shards_written, result.classes) == (1, 1, ["cat", "dog", "ant"])
    pack(src, tmp_path / "fresh", split="val=0.2", classes=result.classes)
    np.testing.assert_equal(read(out), read(tmp_path / "fresh"))
    assert shards_of(out) != shards_of(tmp_path / "fresh")
    assert pack(src, out, append=False).decoded == 0
    assert shards_of(out) == shards_of(tmp_path / "fresh") and not manifest_of(out)["recipe"]["append"]
    assert not leftovers(out)


def test_arrays_keep_their_order(out, tmp_path, sixty):
    rows = np.arange(400, dtype=np.float32).reshape(-1, 1)
    for count in (100, *range(103, 160, 3)):
        np.save(tmp_path / "x.npy", rows[:count])
        pack(tmp_path / "x.npy", out, append=True)
    assert shrinkpack.PackDataset(out).tensors()[0].flatten().tolist() == list(range(157))
    assert len(manifest_of(out)["splits"]["train"]["shards"]) < 18


@pytest.mark.parametrize("keeps_order", [False, True])
@pytest.mark.parametrize(("first", "nightly", "capacity"), [(5000, 50, 1000), (100, 1, 8192), (3000, 1, 8192)])
def test_a_year_of_nights_leaves_few_shards_and_writes_little(first, nightly, capacity, keeps_order):
    def divide(run):
        return [run[at : at + capacity] for at in range(0, len(run), capacity)]

    samples = [Sample(str(number), ()) for number in range(first + 365 * nightly)]
    runs, shares = divide(samples[:first]), []
    for count in range(first + nightly, len(samples) + 1, nightly):
        places = {sample.id: (number, row) for number, run in enumerate(runs) for row, sample in enumerate(run)}
        old = {(run[0].id, len(run)) for run in runs}
        runs = appended_runs(samples[:count], places, capacity, divide, keeps_order=keeps_order)
        shares.append(sum(len(run) for run in runs if (run[0].id, len(run)) not in old) / count)
    ids = [int(sample.id) for run in runs for sample in run]
    assert (ids if keeps_order else sorted(ids)) == list(range(len(samples)))
    assert len(runs) <= 17 + 2 * (len(samples) // capacity) and np.mean(shares) < 0.05 and max(shares[:30]) < 0.05


def test_shuffling_by_shards_spreads_a_class_that_came_at_once(src, out, sixty):
    pack(classed(src, 200), out, append=True)
    pack(draw(src, *(f"eel/{i}.png" for i in range(20))), out)
    pack(draw(src, *(f"fox/{i}.png" for i in range(55))), out)
    loader = shrinkpack.Loader(out, batch_size=25, shuffle="shards", fields=["index"], seed=0, device="cpu")
    for _ in range(5):
        rows = visited(loader)
        labels = loader.dataset.targets[rows].view(-1, 25)
        assert sorted(rows) == list(range(475)) and (labels == 2).sum(1).max() <= 6 and (labels == 3).sum(1).max() <= 13
