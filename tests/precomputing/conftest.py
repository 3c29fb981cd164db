import pytest

from tests.support import classed, pack


@pytest.fixture
def data(src, out, inline):
    """A pack of 16 gray images in train, and 4 in val."""
    classed(src / "train", 8)
    classed(src / "val", 2, seed="val")
    pack(src, out)
    return out


@pytest.fixture
def features(tmp_path):
    return tmp_path / "features"
