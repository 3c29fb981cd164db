import codecs
import random

import pytest

from shrinkpack.errors import DataError, ShrinkpackWarning
from shrinkpack.text import decode_text

TEXT = "file,label\ncafé.png,Größe\n"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252"]
)
@pytest.mark.filterwarnings("ignore:t is not UTF-8, and was read as cp1252")
def test_encodings_and_line_ends(encoding, end):
    assert decode_text(TEXT.replace("\n", end).encode(encoding), "t") == TEXT


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "a.png,città\nb.png,caffè\n"),
        ("cp1252", "a.png,men’s shoes\nb.png,women’s shoes\n"),
        ("cp1252", "a.png;„Fuß“\nb.png;Größe\n"),
        ("cp932", "img_001.jpg,良品\nimg_002.jpg,不良品\n"),
        ("gb18030", "img_001.jpg,正常\nimg_002.jpg,缺陷\n"),
        ("big5hkscs", "a.png,飛機\nb.png,汽車\n"),
        ("cp1251", "a.png,кошка\nb.png,собака\n"),
        ("cp932", "a.png,ねこ\nb.png,イヌ\n"),
        ("gb18030", "a.png,小猫\nb.png,飞机\nc.png,卡车\n"),
        ("cp949", "a.png,고양이\nb.png,강아지\n"),
        ("mac-roman", "a.png,café\nb.png,crème\n"),
    ],
)
def test_a_guessed_encoding_is_named(encoding, text):
    with pytest.warns(ShrinkpackWarning, match=encoding):
        assert decode_text(text.encode(encoding), "t") == text


def test_a_named_encoding_overrules_the_guess_in_silence(recwarn):
    text = "a.png,kůň\nb.png,żółw\n"
    assert decode_text(text.encode("cp1250"), "t", "cp1250") == text and not recwarn
    with pytest.raises(DataError, match="t: this is not utf-8 text"):
        decode_text(text.encode("cp1250"), "t", "utf-8")


def test_joined_files():
    data = codecs.BOM_UTF8 + "é\n".encode() + codecs.BOM_UTF8 + b"b\n\x1a"
    assert decode_text(data, "t") == "é\nb\n"


@pytest.mark.parametrize("first", ["utf-8", "utf-8-sig"])
def test_mixed_encodings_never_pass_in_silence(first):
    with pytest.warns(ShrinkpackWarning, match="t is not UTF-8"):
        decode_text("file,label\na.png,café\n".encode(first) + "b.png,Tür\n".encode("cp1252"), "t")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_valid_unicode_is_never_guessed_at(encoding, recwarn):
    rng = random.Random(encoding)
    starts = ["", "", "BM", "ID3", "GIF89a", "+AGE-", "~{", "\x1b$B", "# coding: cp1251\n", '<?xml encoding="utf-16"?>']
    for _ in range(300):
        text = rng.choice(starts) + "".join(rng.choices("ab01 ,;|\"'.-é猫\n😀ßЖ€\x07~{+", k=rng.randrange(12)))
        assert decode_text(text.encode(encoding), "t") == text
    assert not recwarn


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_overrules_a_named_encoding(encoding):
    assert decode_text(TEXT.encode(encoding), "t", "cp1250") == TEXT


@pytest.mark.parametrize("data", [bytes(range(256)) * 2 + b"\0\0\0\0x", "ab".encode("utf-16")[:-1]])
def test_what_is_not_text_is_refused(data):
    with pytest.raises(DataError, match=r"t\.csv: .*UTF-8"):
        decode_text(data, "t.csv")
