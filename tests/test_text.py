import codecs

import pytest

from shrinkpack.errors import DataError, ShrinkpackWarning
from shrinkpack.text import decode_text

TEXT = "file,label\ncafé.png,Größe\n"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252"]
)
def test_encodings_and_line_ends(encoding, end):
    assert decode_text(TEXT.replace("\n", end).encode(encoding), "t") == TEXT


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "a.png,кошка\nb.png,собака\n"),
        ("cp932", "a.png,ねこ\nb.png,イヌ\n"),
        ("gb2312", "a.png,小猫\nb.png,飞机\nc.png,卡车\n"),
        ("euc-kr", "a.png,고양이\nb.png,강아지\n"),
        ("mac-roman", "a.png,café\nb.png,crème\n"),
    ],
)
def test_a_guessed_encoding_is_named(encoding, text):
    with pytest.warns(ShrinkpackWarning, match=encoding):
        assert decode_text(text.encode(encoding), "t") == text


def test_joined_files():
    data = codecs.BOM_UTF8 + "é\n".encode() + codecs.BOM_UTF8 + b"b\n" + "ü\n".encode("cp1252")
    assert decode_text(data, "t") == "é\nb\nü\n"


@pytest.mark.filterwarnings("ignore:t.csv is not UTF-8")
@pytest.mark.parametrize("data", [bytes(range(256)) * 2 + b"\0\0\0\0x", "ab".encode("utf-16")[:-1]])
def test_what_is_not_text_is_refused(data):
    with pytest.raises(DataError, match=r"t\.csv: .*UTF-8"):
        decode_text(data, "t.csv")
