"""Users' text: decoded however an editor or a spreadsheet saved it, and made safe to show."""

import json
import re
import warnings

from shrinkpack.errors import DataError, ShrinkpackWarning

FORMULA_SIGNS = ("=", "+", "-", "@")  # with which a spreadsheet takes a cell for a formula

_PROBE_BYTES = 1 << 20
_CODE_PAGES = ("cp1252", "mac-roman", "cp1251", "cp932", "gb18030", "cp949", "big5hkscs")
_FOREIGN_WORD = re.compile(rb"[A-Za-z]{0,20}[\x80-\xff][@-\xff]*")
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}|[\x81-\x83\x87-\x89\x8d-\x90\x98\x9d\x9f]")  # rare in cp1252, or absent
_MISREAD = re.compile("[\0\ufffd]|Ã[\xa0-\xbf]")  # a byte that is no text, or an accent that was UTF-8

# Control characters, the marks that reverse the direction of text, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(data: bytes, name: str) -> str:
    """The text of a file, with no byte-order mark and with "\\n" line ends."""
    encoding: str = json.detect_encoding(data)  # UTF-8, UTF-16 or UTF-32
    try:
        text = data.decode(encoding)
        is_sound = "\0" not in text or not re.search("[\x01-\x08\x0e-\x19]", text)  # zeros alone are padding
    except UnicodeDecodeError:
        is_marked = encoding != "utf-8"
        encoding = guess_code_page(data)
        text = data.decode(encoding, "replace")
        is_sound = not is_marked and not _MISREAD.search(text)
    if not is_sound:
        raise DataError(f"{name}: this is not a text file, or it is damaged or mixes encodings. Save it as UTF-8.")
    if encoding in _CODE_PAGES:
        message = f"{name} is not UTF-8, and was read as {encoding}. If names look wrong, save it as UTF-8."
        warnings.warn(message, ShrinkpackWarning, stacklevel=2)
    # Files that were joined together have a mark at the start of each part, and Windows's `copy` ends them with Ctrl-Z.
    text = text.replace("\0", "").replace("\ufeff", "").rstrip("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def guess_code_page(data: bytes) -> str:
    """chardet expects prose. An accent here and there is too little for it, and file names and repeats mislead it."""
    if not _NOT_WESTERN.search(data):
        return "cp1252"
    import chardet  # slow to import

    lines = b"\n".join(line for line in data.splitlines() if not line.isascii())
    words = b"".join(word + b"\n" for word in dict.fromkeys(_FOREIGN_WORD.findall(lines[:_PROBE_BYTES])))
    return str(chardet.detect(words, include_encodings=_CODE_PAGES, compat_names=False)["encoding"])


def printable(text: str) -> str:
    """`text` on one line, with a visible escape for each character that a terminal would act on or choke on."""
    return _UNSAFE.sub(_escape, text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    code -= 0xDC00 if 0xDC80 <= code <= 0xDCFF else 0  # back to the byte that it stands for
    return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"
