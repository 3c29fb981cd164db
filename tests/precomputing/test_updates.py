"""Only what has changed is computed again, and no stale row is ever kept."""

import os
import signal
import subprocess
import sys

import pytest
import torch

import shrinkpack
from shrinkpack import DataError, Loader, LockedError, ShrinkpackWarning
from shrinkpack.store import open_storage
from tests.loading.scripts import launch_afresh, torchrun
from tests.precomputing.functions import MIRROR, Counting, Net, pixels, precompute, stored
from tests.support import ROOT, draw, flip_a_bit, leftovers, manifest_of, pack, shards_of, snapshot

pytestmark = pytest.mark.usefixtures("inline")


def test_only_new_and_changed_samples_reach_the_function(src, data, features, tmp_path, small_shards):
    def update():
        pack(src, data, force=True, allow="held_out_moved")
        is_stale = shrinkpack.verify(features, source=data).stale
        result = precompute(net := Net(), data, features)
        assert is_stale == result.changed and shrinkpack.verify(features, source=data).ok
        assert shrinkpack.ls(features).samples == shrinkpack.ls(data).samples
        return net.seen, result.changed

    precompute(Net(), data, features)
    before = snapshot(features / "manifest.json")
    assert update() == (0, False) and snapshot(features / "manifest.json") == before
    os.utime(src / "train/cat/cat0.png", (1, 1))
    assert update() == (0, False)
    draw(src, "train/cat/new.png", "val/dog/dog0.png", seed="other")
    assert update() == (2, True)
    (src / "train/cat/cat1.png").rename(src / "train/dog/renamed.png")
    (src / "train/cat/cat2.png").rename(src / "val/cat/cat2.png")
    (src / "train/cat/cat3.png").unlink()
    assert update() == (0, True)
    precompute(Net(), data, tmp_path / "anew")
    torch.testing.assert_close(stored(features), stored(tmp_path / "anew"))
    pack(src, data, filter="nearest", size=8)
    assert update() == (20, True)


def other_weight(net):
    net.layers[0].bias.data[0] += 1e-6


def other_buffer(net):
    net.layers[1].running_mean += 1


def other_attribute(net):
    net.gain = 2.0


def other_structure(net):
    net.layers.append(torch.nn.ReLU())


def other_hook(net):
    net.register_forward_hook(lambda module, inputs, output: -output)


def other_code(net):
    net.__class__ = type("Net", (Net,), {"forward": lambda self, x: -Net.forward(self, x)})


@pytest.mark.parametrize(
    "change", [other_weight, other_buffer, other_attribute, other_structure, other_hook, other_code]
)
def test_another_module_computes_everything_again(data, features, change):
    net = Net()
    precompute(net, data, features)
    assert precompute(net, data, features).computed == 0, "its counter has changed, and that is no other module"
    change(net)
    assert precompute(net, data, features).computed == 20


@pytest.mark.parametrize("change", [("SCALE = 2", "SCALE = 3"), ("shift = 1", "shift = 2"), ("x.sin()", "x.cos()")])
def test_a_module_is_also_known_by_the_constants_and_helpers_of_its_file(data, features, change):
    script = """
import torch
SCALE = 2
def helper(x):
    return x.sin()
class Own(torch.nn.Module):
    shift = 1
    def forward(self, x):
        return helper(x) * SCALE + self.shift
"""
    counts = []
    for text in (script, "# a comment\n" + script, script.replace(*change)):
        exec(text, namespace := {"__name__": "script"})
        counts.append(precompute(namespace["Own"](), data, features).computed)
    assert counts == [20, 0, 20]


def test_other_arguments_compute_everything_again(src, data, features):
    steps = [
        {},
        {"normalize": True},
        {"normalize": (0.5, 0.5)},
        {"augment": MIRROR},
        {"buckets": [(8, 8)]},
        {"version": 2},
    ]
    assert [precompute(Net(), data, features, **options).computed for options in steps] == [20] * 6
    assert not precompute(Net(), data, features, version=2, batch_size=3, seed=5).changed
    with torch.autocast("cpu"):
        assert precompute(Net(), data, features, version=2).computed == 20


def test_a_pasted_pipeline_is_known_by_its_arguments(data, features, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    library = pytest.importorskip("albumentations")
    pipelines = (library.Compose([library.Resize(12, 16), library.Normalize(0.5, std)]) for std in (0.2, 0.2, 0.3))
    assert [precompute(Net(), data, features, augment=each).computed for each in pipelines] == [20, 0, 20]


def test_new_statistics_make_normalised_features_stale(src, data, features):
    precompute(Net(), data, features, normalize=True)
    draw(src, "train/cat/new.png")
    pack(src, data, fresh=True)
    assert len(shrinkpack.verify(features, source=data).problems[0].paths) == 21
    assert precompute(Net(), data, features, normalize=True).computed == 21


def test_a_plain_function_is_known_by_its_version(data, features):
    versions = [None, None, "a", "a", "b"]
    assert [precompute(Counting(), data, features, version=each).computed for each in versions] == [20, 20, 20, 0, 20]
    net = Net()
    assert [precompute(lambda x: net(x), data, features, version=1).computed for _ in range(2)] == [20, 0]
    other_weight(net)
    assert precompute(lambda x: net(x), data, features, version=1).computed == 20
    assert [precompute(net, data, features, augment=lambda x: x / 2).computed for _ in range(2)] == [20, 20]


def test_a_changed_function_under_its_old_version_cannot_mix_its_rows_in(src, data, features):
    precompute(Counting(), data, features, version=1)
    pack(draw(src, "train/cat/new.png"), data)
    with pytest.raises(DataError, match="give it another version"):
        precompute(lambda x: x.flatten(1)[:, :5], data, features, version=1)


def test_a_new_seed_renews_only_the_random_variants(data, features):
    def run(variants, seed):
        return precompute(Counting(), data, features, version=1, variants=variants, seed=seed).computed, stored(
            features
        )

    jitter = "ColorJitter(0.5)"
    (first, old), (second, new) = (run([None, MIRROR, jitter, jitter], seed) for seed in (0, 1))
    assert (first, second) == (4 * 16 + 4, 2 * 16)
    for id in old:
        assert list(map(torch.equal, old[id], new[id])) == ([True, True, False, False] if "train" in id else [True])
        assert "val" in id or not torch.equal(*new[id][2:])
    count, rows = run([MIRROR, jitter], 1)
    assert count == 0
    torch.testing.assert_close(rows["train/cat/cat0.png"], new["train/cat/cat0.png"][1:3])


def test_a_damaged_shard_is_computed_again(data, features, small_shards):
    precompute(Net(), data, features, batch_size=1)
    before, shard = shards_of(features), manifest_of(features)["splits"]["train"]["shards"][0]
    flip_a_bit(features / shard["path"])
    assert not shrinkpack.verify(features).ok
    assert precompute(Net(), data, features, batch_size=1, repair=True).computed == shard["count"]
    assert shards_of(features) == before and shrinkpack.verify(features).ok


def test_a_damaged_source_is_refused(data, features):
    flip_a_bit(data / manifest_of(data)["splits"]["train"]["shards"][0]["path"])
    with pytest.raises(shrinkpack.PackError, match="checksum"):
        precompute(Net(), data, features)


def test_a_reader_finishes_its_epoch_and_follows_only_the_same_function(src, data, features):
    precompute(Net(), data, features, keep=1)
    loader = Loader(features, batch_size=4, device="cpu", placement="disk", follow=True)
    expected = torch.cat([x for x, _ in loader])
    first, rest = next(batches := iter(loader)), batches
    pack(draw(src, "train/cat/new.png"), data)
    precompute(Net(), data, features)
    assert not (features / "generations/000001.json").exists()
    assert torch.equal(torch.cat([x for x, _ in (first, *rest)]), expected)
    assert sum(len(x) for x, _ in loader) == 17
    precompute(Net(seed=1), data, features)
    with pytest.warns(ShrinkpackWarning, match="different functions"):
        assert not loader.refresh()


def test_a_second_run_finds_the_pack_locked(data, features):
    with open_storage(features).lock(), pytest.raises(LockedError):
        precompute(Net(), data, features)


@pytest.mark.parametrize("is_url", [False, True])
def test_a_run_that_failed_is_resumed(data, features, is_url):
    out = f"memory://{features.parent.name}" if is_url else features
    failing = Counting(lambda x: x if failing.seen <= 8 else 1 / 0)
    with pytest.raises(DataError, match="ZeroDivisionError"):
        precompute(failing, data, out, version=1, batch_size=4)
    assert precompute(lambda x: x, data, out, version=1).computed == 12
    assert shrinkpack.verify(out, source=data).ok


def test_a_run_that_failed_to_publish_computes_nothing_more(src, data, features, monkeypatch, small_shards):
    with monkeypatch.context() as patch:
        patch.setattr("shrinkpack.packing.manifest.publish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            precompute(lambda x: {"z": x.bfloat16()}, data, features, version=1, variants=[None, MIRROR])
    assert precompute(Counting(), data, features, version=1, variants=[None, MIRROR]).computed == 0
    id = "train/dog/dog3.png"
    torch.testing.assert_close(stored(features, "z")[id][1], pixels(src / id).flip(-1).bfloat16())


SCRIPT = """
import os, signal, sys, shrinkpack
from tests.precomputing.functions import Net, precompute

def die_in_the_third_batch(module, inputs):
    if module.seen == 8 and "DIE" in os.environ:
        os.kill(os.getpid(), signal.SIGKILL)

def net():
    made = Net()
    made.register_forward_pre_hook(die_in_the_third_batch)
    return made
"""


def test_a_kill_loses_one_batch(data, features):
    code = SCRIPT + "precompute(net(), *sys.argv[1:], batch_size=4)"
    killed = subprocess.run([sys.executable, "-c", code, data, features], env=os.environ | {"DIE": "1"}, cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL and not (features / "manifest.json").exists()
    exec(SCRIPT, namespace := {})
    assert precompute(namespace["net"](), data, features).computed == 12
    assert shrinkpack.verify(features, source=data).ok and not leftovers(features)


RANKS = """
import torch.distributed as dist
rank, (data, out) = int(os.environ["RANK"]), sys.argv[1:]
result = precompute(own := Net(), data, out, batch_size=4)  # with no process group
assert (own.seen, result.computed, result.generation) == (10, 20, 1)
dist.init_process_group("gloo")
assert not precompute(Net(), data, out).changed
for function, words in ((Net(seed=1 + rank), "ranks differ"), (lambda x: x.repeat(1 + rank, 1, 1, 1), "for 8 images")):
    try:
        precompute(function, data, out)
        raise AssertionError(words)
    except shrinkpack.ShrinkpackError as error:
        assert words in str(error), error
    dist.barrier()
if rank == 1:
    assert precompute(Net(), data, out + "-alone", world_size=1).computed == 20
dist.destroy_process_group()
"""


def test_under_torchrun_the_ranks_share_the_work_and_their_failures(data, features, tmp_path):
    (script := tmp_path / "ranks.py").write_text(
        f"import sys; sys.path[:0] = {[str(ROOT), *sys.path]}" + SCRIPT + RANKS
    )
    launch_afresh([*torchrun(tmp_path, 2), script, data, features], tmp_path)
    assert manifest_of(features)["generation"] == 1
    torch.testing.assert_close(stored(features), stored(f"{features}-alone"))
