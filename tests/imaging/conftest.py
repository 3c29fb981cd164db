import sys

import pytest

from shrinkpack import kernels
from shrinkpack.imaging.decoders import png


@pytest.fixture(params=["kernel", "kornia", "pillow"])
def png_path(request, monkeypatch):
    """Runs a test with each of the PNG decoders, as if the faster ones were not there."""
    if request.param == "kernel":
        if not kernels.enabled:
            pytest.skip(f"the kernels are {kernels.description}")
        return
    monkeypatch.setattr(kernels, "enabled", False)
    if request.param == "kornia":
        pytest.importorskip("kornia_rs")
    else:
        monkeypatch.setattr(png, "_kornia", lambda: None)


@pytest.fixture
def no_extras(monkeypatch):
    for module in ("tifffile", "imagecodecs", "pillow_heif", "pydicom"):
        monkeypatch.setitem(sys.modules, module, None)
