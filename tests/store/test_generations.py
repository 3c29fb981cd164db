import os
import threading
import time

import pytest
import torch

import shrinkpack
from shrinkpack import GenerationGoneError
from tests.support import classed, draw, manifest_of, pack

pytestmark = pytest.mark.usefixtures("inline")


def generations(out):
    return [entry["generation"] for entry in shrinkpack.info(out).generations]


def advance(src, out, times=1, **options):
    for _ in range(times):
        draw(src, "cat/cat0.png", seed=os.urandom(4).hex())
        pack(src, out, **options)


def test_keep_bounds_the_disk(src, out):
    pack(classed(src), out, keep=2)
    advance(src, out, 4)
    assert generations(out) == [5, 4]
    assert len(list(out.glob("shards/*.pt"))) == 2
    assert shrinkpack.verify(out, generation=4).ok
    with pytest.raises(GenerationGoneError, match="generation 3 is gone"):
        shrinkpack.PackDataset(out, generation=3)


def test_without_keep_recent_generations_get_a_grace_period(src, out):
    pack(classed(src), out)
    advance(src, out, 3)
    assert generations(out) == [4, 3, 2, 1]
    for record in out.glob("generations/*.json"):
        os.utime(record, (0, time.time() - 7200))
    advance(src, out)
    assert generations(out) == [5, 4]


def test_a_pin_outlasts_pruning_until_it_is_removed(src, out):
    pack(classed(src), out, keep=1)
    first = shrinkpack.PackDataset(out).tensors("cpu")[0].clone()
    assert shrinkpack.pin(out).generation == 1
    advance(src, out, 2)
    assert [(g["generation"], g["pinned"]) for g in shrinkpack.info(out).generations] == [(3, False), (1, True)]
    assert torch.equal(shrinkpack.PackDataset(out, generation=1).tensors("cpu")[0], first)
    shrinkpack.pin(out, 1, remove=True)
    advance(src, out)
    assert generations(out) == [4]
    with pytest.raises(GenerationGoneError):
        shrinkpack.pin(out, 1)


def test_other_files_in_the_pack_are_never_touched(src, out):
    theirs = [out / "notes.txt", out / "shards/model.pt", out / "shards/a.tmp", out / "generations/20240101.json"]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    pack(classed(src), out, keep=1)
    advance(src, out, 2)
    assert [path.read_text() for path in theirs] == ["mine"] * 4


def test_numbers_are_not_used_again_after_the_manifest_is_lost(src, out):
    pack(classed(src), out)
    advance(src, out, 2)
    (out / "manifest.json").unlink()
    assert pack(src, out).generation == 3 == manifest_of(out)["generation"]


def test_a_loader_finishes_its_epoch_on_a_pruned_generation(src, out):
    pack(classed(src), out, keep=1)
    loader = shrinkpack.Loader(out, batch_size=2, dtype=None, placement="disk", follow=True)
    old = shrinkpack.PackDataset(out).tensors("cpu")[0].clone()
    batches = iter(loader)
    seen = [next(batches)[0]]
    advance(src, out, 2)
    assert torch.equal(torch.cat([*seen, *(images for images, _ in batches)]), old)
    new = torch.cat([images for images, _ in loader])
    assert torch.equal(new, shrinkpack.PackDataset(out).tensors("cpu")[0]) and not torch.equal(new, old)


def test_opening_during_a_publish_always_works(src, out):
    pack(classed(src), out, keep=1)
    writer = threading.Thread(target=advance, args=(src, out, 25))
    writer.start()
    opened = 0
    while writer.is_alive():
        data = shrinkpack.PackDataset(out)
        assert len(data.ids) == len(data.tensors("cpu")[0]) == 12
        opened += 1
    assert opened and manifest_of(out)["generation"] == 26
