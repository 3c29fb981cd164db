"""Users' text: decoded however an editor or a spreadsheet saved it, and made safe to show."""

import codecs
import re
import warnings
from contextlib import suppress

from shrinkpack.errors import DataError, ShrinkpackWarning

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ZERO_PATTERNS = {"x0x0": "utf-16-le", "0x0x": "utf-16-be", "x000": "utf-32-le", "000x": "utf-32-be"}
FORMULA_SIGNS = ("=", "+", "-", "@")  # with which a spreadsheet takes a cell for a formula
_PROBE_BYTES = 1 << 20

# Control characters, the marks that reverse the direction of text, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(data: bytes, name: str) -> str:
    """The text of a file, with no byte-order mark and with "\\n" line ends."""
    encoding = _wide_encoding(data)
    try:
        text = data.decode(encoding) if encoding else _decode_narrow(data.removeprefix(codecs.BOM_UTF8), name)
    except UnicodeDecodeError as error:
        raise DataError(f"{name}: the text is damaged at byte {error.start:,}. Save it again as UTF-8.") from None
    text = text.rstrip("\x1a")  # the end-of-file mark of DOS
    if "\0" in text:
        if re.search("[\x01-\x08\x0e-\x19]", text):
            raise DataError(f"{name}: this is not a text file. Save it as UTF-8 text.")
        text = text.replace("\0", "")  # the padding of fixed-width exports
    # Files that were joined together have a mark at the start of each part.
    return text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # With no mark, the zero bytes of ASCII characters give the width and the order away.
    head = data[:4096]
    zeros = [head[start::4].count(0) for start in range(4)]
    pattern = "".join("0" if count > max(zeros) / 4 else "x" for count in zeros)
    return _ZERO_PATTERNS.get(pattern) if sum(zeros) > len(head) / 8 else None


def _decode_narrow(data: bytes, name: str) -> str:
    with suppress(UnicodeDecodeError):
        return data.decode()
    # Line by line, since a UTF-8 file may have had rows appended by an older program.
    lines = data.splitlines(keepends=True)
    legacy = [line for line in lines if line.decode(errors="ignore").encode() != line]
    encoding = legacy_encoding(b"".join(legacy))
    if encoding != "cp1252":
        encoding = legacy_encoding(data)  # judge by every line, as short words in other scripts can pass for UTF-8
        message = f"{name} is not UTF-8, and was read as {encoding}. If names look wrong, save it as UTF-8."
        warnings.warn(message, ShrinkpackWarning, stacklevel=2)
    elif len(legacy) < sum(not line.isascii() for line in lines):
        old = set(legacy)
        return "".join(line.decode(encoding if line in old else "utf-8") for line in lines)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return data.decode("latin-1")


def legacy_encoding(data: bytes) -> str:
    """Western text has accents here and there. Other scripts fill whole words with high bytes."""
    head = data[:_PROBE_BYTES]
    runs = re.findall(rb"[\x80-\xff]+", head)
    high = b"".join(runs)
    if _decodes(data, "cp932") and re.search(rb"(?:[\x82\x83].){2}", head):  # kana
        return "cp932"
    if sum(len(run) for run in runs if len(run) > 2) * 2 > len(high):
        if all(byte >= 0xC0 or byte in b"\xa8\xb8" for byte in high):
            return "cp1251"
        if all(0xB0 <= byte <= 0xC8 for byte in high[::2]) and _decodes(data, "euc-kr"):
            return "euc-kr"
        for encoding in ("gb2312", "cp932", "big5", "gb18030"):
            if _decodes(data, encoding):
                return encoding
    # Where Windows keeps capitals and rare signs, old Macs keep the accented small letters.
    if len(re.findall(rb"[a-z][\x87-\x90\x98\x99\x9b\x9d\x9f]", head)) * 3 > len(high):
        return "mac-roman"
    return "cp1252" if _decodes(data, "cp1252") else "latin-1"


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True


def printable(text: str) -> str:
    """`text` on one line, with a visible escape for each character that a terminal would act on or choke on."""
    return _UNSAFE.sub(_escape, text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    code -= 0xDC00 if 0xDC80 <= code <= 0xDCFF else 0  # back to the byte that it stands for
    return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"
