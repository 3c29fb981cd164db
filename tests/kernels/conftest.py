import pytest

from shrinkpack import kernels
from tests.kernels.pipelines import Kernel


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


@pytest.fixture(params=["widest", "baseline", "cuda-on-cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def on_kernel(request):
    if request.param == "gpu":
        yield Kernel("cuda", "cuda")
    elif request.param == "cuda-on-cpu":
        request.getfixturevalue("cuda_on_cpu")
        yield Kernel("cuda")
    else:
        native = request.getfixturevalue("native")
        native.use(request.param == "widest")
        yield Kernel("cpu")
        native.use(True)
