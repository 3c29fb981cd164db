from pathlib import Path

import pytest

SAMPLES = Path(__file__).resolve().parents[2] / "shared" / "samples"


@pytest.fixture(scope="session")
def samples():
    """Real data, which is not part of the repository."""
    if not SAMPLES.is_dir():
        pytest.skip("the real samples are not beside this checkout")
    return SAMPLES


@pytest.fixture
def no_kernels(monkeypatch):
    """As if they had not been built. Worker processes still use them."""
    monkeypatch.setattr("shrinkpack.kernels.enabled", False)


@pytest.fixture
def src(tmp_path):
    return tmp_path / "raw"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def small_shards(monkeypatch):
    """Several shards from a few samples. Planning happens in this process, so the workers need not know."""
    monkeypatch.setattr("shrinkpack.pipeline.packing.sharding.SHARD_ROWS", 4)


@pytest.fixture
def inline(monkeypatch):
    """Jobs run in this process, which spares tests of other things the start of the workers."""
    from shrinkpack.pipeline.executors import Inline

    monkeypatch.setattr("shrinkpack.pipeline.executors.pool.Pool", lambda workers, timeout: Inline())
