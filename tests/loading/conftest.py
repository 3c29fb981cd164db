from functools import cache

import pytest

from tests.loading.handmade import labelled, set_blocks, write_pack


@pytest.fixture
def arrays():
    return labelled()


@pytest.fixture
def pack(tmp_path, arrays):
    return write_pack(tmp_path / "pack", arrays)


@pytest.fixture
def small_steps(monkeypatch):
    """Makes a few dozen samples cross several spans, reads and blocks."""
    monkeypatch.setattr("shrinkpack.loading.pipeline._DRAW", 24)
    set_blocks(monkeypatch, 1600)
    monkeypatch.setattr("shrinkpack.loading.rows.paging._READ_BYTES", 3500)


@pytest.fixture(autouse=True)
def no_accelerator(request, monkeypatch):
    """Makes device="auto" the CPU, where the references are computed. Tests for a GPU see the real machine."""
    if request.path.name != "test_accelerators.py" and not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("torch.cuda.is_available", lambda: False)
        monkeypatch.setattr("torch.backends.mps.is_available", cache(lambda: False))  # torch._dynamo unwraps it
