"""What users stored with a release, and the names that its manual shows, work with today's code."""

import json
import pickle
import shutil
from types import SimpleNamespace

import pytest
import torch

import shrinkpack
from shrinkpack.store.local import stamp_of
from tests.golden import cases, names
from tests.support import needs_recent_torch

pytestmark = pytest.mark.usefixtures("inline")


def each_release_of(table):
    pairs = [(release, name) for release in cases.RELEASES for name in cases.known_to(release, table)]
    return pytest.mark.parametrize(("stored", "name"), pairs, indirect=["stored"])


@pytest.fixture(scope="module")
def stored(request, tmp_path_factory):
    """The folder of all that one release stored."""
    folder = tmp_path_factory.mktemp(request.param)
    shutil.unpack_archive(cases.RECORDED / f"{request.param}.tar.gz", folder)
    return folder


@each_release_of(cases.PACKS)
def test_an_old_pack_opens_whole(stored, name):
    assert shrinkpack.verify(stored / name).ok
    classes, samples = cases.contents(stored / name)
    old_classes, old_samples = torch.load(stored / f"{name}.contents.pt")
    assert (classes, list(samples)) == (old_classes, list(old_samples))
    torch.testing.assert_close(samples, old_samples, rtol=0, atol=0)


# An array's rows are known by its file's inode and times, which no copy has.
@each_release_of({name: case for name, case in cases.PACKS.items() if name != "arrays"})
def test_an_old_pack_is_up_to_date_and_decodes_only_what_was_added(stored, name, tmp_path, monkeypatch):
    monkeypatch.setattr("shrinkpack.packing.sharding.SHARD_ROWS", 4)  # The packs were recorded with small shards.
    for part in (name, "jpeg-files"):
        shutil.copytree(stored / part, tmp_path / part)
    unchanged = cases.pack(tmp_path, name)
    assert (unchanged.decoded, unchanged.changed) == (0, False), unchanged.reasons
    assert cases.pack(tmp_path, name, count=cases.SAMPLES + 1).decoded == 1
    old_classes, old_samples = torch.load(stored / f"{name}.contents.pt")
    classes, samples = cases.contents(tmp_path / name)
    assert classes == old_classes and set(samples) > set(old_samples)  # no sample has changed its split


def test_a_files_stamp_is_the_one_in_old_keys():
    """The recorded packs go by checksums. Most users' go by this."""
    status = SimpleNamespace(st_size=1, st_mtime_ns=2, st_ctime_ns=3, st_ino=4)
    assert stamp_of(status) == b"".join(number.to_bytes(8, "little") for number in (1, 2, 3, 4))


@each_release_of(cases.LOADERS)
@needs_recent_torch
def test_an_old_state_resumes_in_the_same_order(stored, name):
    saved = torch.load(stored / f"{name}.state.pt")
    loader = cases.loader(stored, name, seed=None)
    loader.load_state_dict(saved["state"])
    assert cases.rows(loader) == saved["rest"]
    assert cases.rows(loader) == saved["next_epoch"]


@each_release_of(cases.PREPROCESSES)
def test_an_old_pickled_preprocess_gives_the_same_tensor(stored, name):
    prepare = pickle.loads((stored / f"{name}.pickle").read_bytes())
    expected = torch.load(stored / f"{name}.prepared.pt")
    torch.testing.assert_close(prepare(cases.NEW_IMAGE), expected, rtol=0, atol=2e-5)


def test_the_names_in_the_released_manual_still_work(tmp_path):
    released, today = json.loads((cases.RECORDED / "names.json").read_text()), names.listed(tmp_path)
    assert sorted(set(released) - set(today)) == []
    for name, parameters in released.items():
        by_position = [entry for entry in parameters if entry[1] == "POSITIONAL_OR_KEYWORD"]
        assert today[name][: len(by_position)] == by_position, name
        assert [entry for entry in parameters if entry not in today[name]] == [], name
        added = [entry for entry in today[name] if entry not in parameters]
        assert all(default is not None or kind.startswith("VAR") for _, kind, default in added), name
