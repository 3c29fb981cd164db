"""Today's code against values that record.py took from the releases. Never record them from later code."""

import json
import pickle
import shutil
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import shrinkpack
from shrinkpack.store.local import stamp_of
from tests.golden import cases, cases_1_1
from tests.support import needs_recent_torch

each_release = pytest.mark.parametrize("release", [cases, cases_1_1], ids=["1.0.0", "1.1.0"])


def recorded(name, release=cases):
    return json.loads((release.RECORDED / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    return cache(lambda name: cases.make_pack(folder, name))


def assert_recorded_batches(name, got, first=0, release=cases):
    with np.load(release.RECORDED / "batches.npz") as batches:
        expected = {key.split(".")[1]: batches[key][first:] for key in batches if key.startswith(f"{name}.")}
    assert list(got) == list(expected)
    for field, values in expected.items():
        assert (got[field].dtype, got[field].shape) == (values.dtype, values.shape)
        np.testing.assert_allclose(got[field], values, rtol=0, atol=2e-5, err_msg=field)


@pytest.mark.parametrize("name", [pytest.param(n, marks=[needs_recent_torch] * ("baked-" in n)) for n in cases.PACKS])
def test_shards_have_the_same_bytes_and_keys(made, name):
    assert cases.describe_pack(made(name), name) == recorded("packs")[name]


@pytest.mark.parametrize("placement", ["device", "host", "disk"])
@pytest.mark.parametrize("name", cases.LOADERS)
@needs_recent_torch
def test_a_seed_gives_the_same_batches(made, name, placement):
    loader = cases.make_loader(made(cases.LOADERS[name][0]), name, placement=placement)
    assert_recorded_batches(name, cases.second_epoch(loader))


@needs_recent_torch
def test_a_saved_state_resumes():
    loader = cases.make_loader(cases.RECORDED / cases.LOADERS[cases.RESUMED][0], cases.RESUMED, seed=None)
    loader.load_state_dict(recorded("state"))
    assert_recorded_batches(cases.RESUMED, cases.as_arrays(loader), 2)


@pytest.mark.parametrize("placement", ["device", "host", "disk"])
@pytest.mark.parametrize("name", cases_1_1.LOADERS)
@needs_recent_torch
def test_a_seed_gives_the_batches_of_1_1(name, placement):
    epoch = cases.second_epoch(cases_1_1.make_loader(name, placement=placement))
    last = {field: values[-cases_1_1.KEPT_SAMPLES :] for field, values in epoch.items()}
    assert_recorded_batches(name, last, release=cases_1_1)


@pytest.mark.filterwarnings("ignore:Without torch.distributed")  # the seed comes with the state
@pytest.mark.parametrize("name", cases_1_1.RESUMED)
@needs_recent_torch
def test_a_state_of_1_1_resumes_and_is_what_is_saved_today(name):
    state = recorded("states", cases_1_1)[name]
    loader = cases_1_1.make_loader(name, seed=None)
    loader.load_state_dict(state)
    assert_recorded_batches(name, cases.as_arrays(loader), loader.batch_size, cases_1_1)
    assert state.items() <= cases.state_after_a_batch(loader).items()


def test_a_preprocess_that_1_1_pickled_still_runs():
    preprocess = pickle.loads((cases_1_1.RECORDED / "preprocess.pickle").read_bytes())
    image = preprocess(np.arange(900, dtype=np.uint8).reshape(15, 20, 3))
    assert_recorded_batches("preprocess", {"image": image.numpy()}, release=cases_1_1)


@pytest.mark.parametrize("name", cases.KEPT_PACKS)
def test_a_released_pack_decodes_only_the_file_that_was_added(tmp_path, name):
    out = shutil.copytree(cases.RECORDED / name, tmp_path / "pack")
    result = shrinkpack.pack(out=out, **cases.draw(tmp_path, name))
    assert (result.decoded, result.shards_written) == (0, 0)
    result = shrinkpack.pack(out=out, **cases.draw(tmp_path, name, count=7))
    assert (result.decoded, result.reused) == (1, 6)


def test_a_pickled_preprocess_still_runs(tmp_path):
    preprocess = pickle.loads((cases.RECORDED / "preprocess.pickle").read_bytes())
    source, loader = cases.draw(tmp_path, "masks")["src"], shrinkpack.Loader(cases.RECORDED / "masks", normalize=True)
    for id, (image, *_) in zip(loader.dataset.ids, loader, strict=True):
        torch.testing.assert_close(preprocess(source / id), image[0].cpu())


def test_a_files_stamp_is_the_same():
    status = SimpleNamespace(st_size=1, st_mtime_ns=2, st_ctime_ns=3, st_ino=4)
    assert stamp_of(status) == b"".join(number.to_bytes(8, "little") for number in (1, 2, 3, 4))


def test_shrunk_files_have_the_same_keys(tmp_path):
    assert cases.shrunk_keys(tmp_path) == recorded("shrunk")


@each_release
def test_every_name_and_argument_still_works(release):
    today = cases.public_names()
    for name, released in recorded("names", release).items():
        assert name in today
        if released is not None:
            by_position = [entry for entry in released if entry[1] == "POSITIONAL_OR_KEYWORD"]
            assert today[name][: len(by_position)] == by_position, name
            assert all(entry in today[name] for entry in released), name
            added = [entry for entry in today[name] if entry not in released]
            assert all(default is not None or kind.startswith("VAR") for _, kind, default in added), name


@each_release
def test_every_flag_and_json_key_is_still_there(tmp_path, release):
    for section, today in (("flags", cases.flags()), ("results", cases.result_fields(tmp_path))):
        for command, released in recorded(section, release).items():
            assert set(released) <= set(today[command]), command
