"""Users' text: decoded however an editor or a spreadsheet saved it, and made safe to show."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations

from shrinkpack.errors import DataError, Problem
from shrinkpack.findings import report

FORMULA_SIGNS = ("=", "+", "-", "@")  # with which a spreadsheet takes a cell for a formula

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# What spreadsheets save. Each further candidate makes the guess worse for these, on text as short as a table's labels.
_CODE_PAGES = ("cp1252", "mac-roman", "cp1251", "cp932", "gb18030", "cp949", "big5hkscs")
_NOT_TEXT = re.compile("\0[\x01-\x08\x0e-\x19]|[\x01-\x08\x0e-\x19]\0")  # zeros alone are padding
_WAS_UTF_8 = re.compile(rb"[a-z]\xc3[\xa0-\xbf][\0-\x7f]")  # an accent, in a file that mixes encodings
# Control characters, the marks that reverse the direction of text, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """Return the text of a file, with no byte-order mark and with "\\n" line ends. chardet guesses its encoding."""
    encoding = None if data.startswith(codecs.BOM_UTF8) else encoding  # such as the table of `scan`, beside older files
    used = encoding or guess_encoding(data)
    try:
        text = data.decode(used)
    except UnicodeError:
        text = None
    is_guess = not encoding and used in _CODE_PAGES
    if text is None or _NOT_TEXT.search(text) or (is_guess and _WAS_UTF_8.search(data)):
        cause = f"this is not {encoding} text" if encoding else "this is not a text file, or it mixes encodings"
        raise DataError(f"{name}: {cause}. Save it as UTF-8, or name its encoding with --encoding.")
    if is_guess:
        message = f"{name} is not UTF-8, and was read as {used}. If names look wrong, pass --encoding."
        report(Problem("guessed_encoding", (name,), message))
    # Files that were joined together have a mark at the start of each part, and Windows's `copy` ends them with Ctrl-Z.
    text = text.replace("\0", "").replace("\ufeff", "").rstrip("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def guess_encoding(data: bytes) -> str:
    if data.isascii() and b"\0" not in data:  # spares a set of a million small files a minute
        return "ascii"
    import chardet  # slow to import

    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_UNICODE + _CODE_PAGES, compat_names=False)
    return found["encoding"] or "utf-8"


def misreadings(text: str) -> Iterator[str]:
    """Yield what the same bytes would have read as under another guess."""
    for ours, theirs in permutations(_CODE_PAGES, 2):
        with suppress(UnicodeError):
            yield text.encode(ours).decode(theirs)


def printable(text: str) -> str:
    """`text` on one line, with a visible escape for each character that a terminal would act on or choke on."""
    return _UNSAFE.sub(_escape, text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    code -= 0xDC00 if 0xDC80 <= code <= 0xDCFF else 0  # back to the byte that it stands for
    return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"
