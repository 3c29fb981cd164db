import sys

import pytest

from shrinkpack.imaging.decoders import png


@pytest.fixture(params=["kornia", "pillow"])
def png_path(request, monkeypatch):
    """Runs a test once with the fast PNG decoder, and once as if it were not installed."""
    if request.param == "kornia":
        pytest.importorskip("kornia_rs")
    else:
        monkeypatch.setattr(png, "_kornia", lambda: None)


@pytest.fixture
def no_extras(monkeypatch):
    for module in ("tifffile", "imagecodecs", "pillow_heif", "pydicom"):
        monkeypatch.setitem(sys.modules, module, None)
