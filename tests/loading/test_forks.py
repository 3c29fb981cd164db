"""A Loader that is used on both sides of a fork."""

import multiprocessing
from itertools import islice

import pytest
import torch

from shrinkpack import Loader
from tests.loading.handmade import same, set_blocks
from tests.support import pack, photos

pytestmark = pytest.mark.usefixtures("inline")


def holds_in_a_fork(check):
    def run():
        torch.set_num_threads(1)  # torch's own threads do not survive a fork
        assert check()

    process = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    process.start()
    process.join(30)
    process.kill()
    return process.exitcode == 0


@pytest.mark.parametrize("options", [{"encode": "jpeg"}, {"size": 16}])
def test_a_pass_that_has_begun_should_continue_in_both_processes(options, src, out, monkeypatch):
    set_blocks(monkeypatch, 1)
    pack(photos(src, 30), out, **options)
    arguments = {"batch_size": 2, "seed": 0, "augment": "RandomResizedCrop(8), ElasticTransform(9, 1)", "device": "cpu"}
    expected, begun = list(Loader(out, **arguments))[3:], iter(Loader(out, **arguments))
    list(islice(begun, 3))
    assert holds_in_a_fork(lambda: same(begun, expected)) and same(begun, expected)
