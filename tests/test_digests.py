import pytest

from shrinkpack.digests import digest, record, written
from shrinkpack.imaging.spec import MaskSpec


@pytest.mark.parametrize(
    "value", [None, True, -3, 1e-9, "it's \udcff\n é", b"\0'", (), (1,), [(), []], {"a": (1.5, None), 2: {}}]
)
def test_plain_values_are_written_as_python_writes_them(value):
    assert written(value) == repr(value)


def test_a_record_must_be_written_out():
    assert written([record("Mask", name="a", ids=(1,))]) == "[Mask(name='a', ids=(1,))]"
    with pytest.raises(TypeError, match="MaskSpec has no fixed text"):
        digest([MaskSpec()])
