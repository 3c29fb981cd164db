"""Users' text, made safe to show."""

import re

# Control characters, the marks that reverse the direction of text, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with a visible escape for each character that a terminal would act on or choke on."""
    return _UNSAFE.sub(_escape, text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    code -= 0xDC00 if 0xDC80 <= code <= 0xDCFF else 0  # back to the byte that it stands for
    return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"
