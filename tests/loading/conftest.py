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
    monkeypatch.setattr("shrinkpack.loading.drawing.drawer._DRAW", 24)
    set_blocks(monkeypatch, 1600)
    monkeypatch.setattr("shrinkpack.loading.rows.paging._READ_BYTES", 3500)
