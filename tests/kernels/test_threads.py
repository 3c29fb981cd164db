"""The CPU kernel's threads, and the memory of its batches."""

import os
import signal
import threading
import warnings
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from shrinkpack import Loader
from tests.loading.handmade import labelled, same, set_blocks, write_pack
from tests.support import wait_until

TORCHS = "RandomHorizontalFlip(), ElasticTransform(9, 0.3), Pad(1)"


@pytest.fixture
def many(tmp_path, native):
    """Enough samples in a batch for several threads to share."""
    return write_pack(tmp_path, labelled(1500, (3, 32, 32)))


def with_threads(monkeypatch, count):
    monkeypatch.setattr("shrinkpack.loading.backends.cpu.torch.get_num_threads", lambda: count)
    monkeypatch.setattr("shrinkpack.loading.common.torch_threads._setter", lambda: lambda _: None)


@pytest.mark.parametrize(
    "spec", ["RandomResizedCrop(30), ColorJitter(0.3, 0.3)", "RandomRotation(9), MixUp(), Pad(1)", TORCHS]
)
def test_batches_do_not_depend_on_the_threads_and_outlive_the_pass(many, monkeypatch, spec):
    results = []
    for count in (1, 2, 7):
        with_threads(monkeypatch, count)
        loader = Loader(many, batch_size=200, shuffle=True, seed=0, augment=spec, device="cpu")
        results.append([[x.clone() for x in batch] for batch in loader])
        loader.set_epoch(0)
        kept = [[x[::1].numpy() for x in batch] for batch in loader]  # views of views must keep their memory too
        list(loader)
        assert same([map(torch.from_numpy, batch) for batch in kept], results[0])
    assert same(results[1], results[0]) and same(results[2], results[0])


def test_a_helper_that_is_kept_waiting_makes_the_queue_grow_and_changes_no_batch(many, native, monkeypatch):
    set_blocks(monkeypatch, 1)
    options = {"batch_size": 50, "shuffle": True, "seed": 0, "augment": "RandomCrop(32, 4)", "fields": "image"}
    expected, submitted = list(Loader(many, device="cpu", **options)), []
    submit, finish = native.submit, native.finish
    monkeypatch.setattr(native, "submit", lambda *arguments: submitted.append(submit(*arguments)))
    monkeypatch.setattr(native, "finish", lambda pool, waits: waits and finish(pool))
    batches = iter(Loader(many, device="cpu", **options))
    first = next(batches)
    assert 2 < len(submitted) < len(expected) / 2
    assert same([first, *batches], expected)


@pytest.mark.parametrize("spec", [None, TORCHS])
def test_the_threads_end_with_the_pass(many, monkeypatch, spec):
    with_threads(monkeypatch, 4)
    loader, process = Loader(many, batch_size=200, augment=spec, device="cpu"), psutil.Process()
    list(loader)  # so that torch has started any threads of its own
    before = {thread.id for thread in process.threads()}
    for _ in loader:
        helpers = {thread.id for thread in process.threads()} - before
        ours = {thread.native_id for thread in threading.enumerate() if thread.name.startswith("shrinkpack")}
        break
    helpers = ours if spec else helpers
    assert len(helpers) >= (1 if spec else 3)
    assert wait_until(lambda: not helpers & {thread.id for thread in process.threads()}, 10)


def test_no_thread_setting_of_the_users_changes(many, monkeypatch):
    seen = []
    monkeypatch.setattr(torch, "set_num_threads", None)
    steps = ["RandomResizedCrop(8)", lambda x: seen.append(torch.get_num_threads()) or x]
    before = torch.get_num_threads()
    for augmentation in (steps, TORCHS):
        seen += [torch.get_num_threads() for _ in Loader(many, batch_size=500, augment=augmentation, device="cpu")]
    assert set(seen) == {before}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_finish_a_pass_that_was_under_way(many, monkeypatch):
    with_threads(monkeypatch, 3)
    loader = Loader(many, batch_size=200, device="cpu")
    expected = [images.numpy() for images, _ in loader][1:]
    next(batches := iter(loader))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        try:
            signal.alarm(60)
            os._exit(not all(np.array_equal(x.numpy(), y) for (x, _), y in zip(batches, expected, strict=True)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="reads Linux's /proc")
def test_helpers_block_signals_but_not_faults(many, monkeypatch):
    def blocked():
        lines = (line for path in Path("/proc/self/task").glob("*/status") for line in path.read_text().splitlines())
        return [int(line.split()[1], 16) for line in lines if line.startswith("SigBlk")]

    def is_a_helpers(mask):
        return [mask >> (number - 1) & 1 for number in (signal.SIGUSR2, signal.SIGBUS, signal.SIGSEGV)] == [1, 0, 0]

    with_threads(monkeypatch, 3)
    batches = iter(Loader(many, batch_size=200, device="cpu"))
    next(batches)
    assert wait_until(lambda: any(map(is_a_helpers, blocked())), 10)  # a thread blocks all until it first runs
