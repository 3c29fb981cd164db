import pytest

from shrinkpack import kernels


@pytest.fixture
def native():
    if not kernels.enabled:
        pytest.skip(f"the kernels are {kernels.description}")
    return kernels.native


@pytest.fixture(params=["widest", "baseline"])
def vectors(request, native):
    """Runs a test with this processor's widest vectors, and with those that every processor of its kind has."""
    native.use(request.param == "widest")
    yield
    native.use(True)
