"""This module decodes the text files of users, and makes any text safe to show."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations, product

from shrinkpack.errors import DataError, Problem
from shrinkpack.findings import report

FORMULA_SIGNS = ("=", "+", "-", "@")  # A spreadsheet takes a cell that begins with one of these for a formula.

_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# Spreadsheets save in these. Each further candidate makes the guess worse for them, on text as short as labels are.
_CODE_PAGES = ("cp1252", "mac-roman", "cp1251", "cp932", "gb18030", "cp949", "big5hkscs")
# This finds control characters, the marks that reverse the direction of text, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(data: bytes, name: str, encoding: str | None = None, errors: str = "strict") -> str:
    """Return the text of a file, with no byte-order mark and with "\\n" line ends.

    `encoding` is used unless the file has a byte-order mark, since one option serves all the files of a run.
    """
    used = encoding if encoding and not data.startswith(_MARKS) else detect_encoding(data)
    try:
        text = data.decode(used, errors)
    except UnicodeError:
        advice = "Save it as UTF-8, or name its encoding with --encoding."
        raise DataError(f"{name}: this is not {used} text, or it mixes encodings. {advice}") from None
    if used != encoding and used in _CODE_PAGES and not text.isascii():
        message = f"{name} is not UTF-8, and was read as {used}. If names look wrong, pass --encoding."
        report(Problem("guessed_encoding", (name,), message))
    # Files that were joined have a mark at the start of each part, and Windows's `copy` ends them with Ctrl-Z.
    text = text.replace("\0", "").replace("\ufeff", "").rstrip("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def detect_encoding(data: bytes) -> str:
    """Return the encoding that chardet finds. It guesses only where the bytes are not valid Unicode."""
    import chardet  # It is slow to import.

    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_UNICODE + _CODE_PAGES, compat_names=False)
    return found["encoding"] or "utf-8"


def misreadings(text: str) -> Iterator[str]:
    """Yield what the same bytes would have read as under another guess."""
    for ours, theirs in permutations(_CODE_PAGES, 2):
        with suppress(UnicodeError):
            yield text.encode(ours).decode(theirs)


def legacy_twins(text: str) -> Iterator[str]:
    """Take the text for UTF-8 that was read as a code page, and yield how the same word in a code page would read."""
    for guess, theirs in product(_CODE_PAGES, repeat=2):
        with suppress(UnicodeError):
            if len(word := text.encode(guess).decode()) > 1:  # Single characters fit by chance.
                yield word.encode(theirs).decode(guess)


def printable(text: str) -> str:
    """Return the text on one line, with an escape for each character that a terminal would act on."""
    return _UNSAFE.sub(_escape, text)


def printable_lines(text: str) -> str:
    """Return the text with each of its lines made printable."""
    return "\n".join(map(printable, text.split("\n")))


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    code -= 0xDC00 if 0xDC80 <= code <= 0xDCFF else 0  # A surrogate stands for a byte.
    return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"
