"""Telling the formats of tables apart, by content."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence

from shrinkpack.errors import DataError
from shrinkpack.sources.table_cells import MAX_TABLE_BYTES, Line
from shrinkpack.sources.table_json import is_json, json_lines
from shrinkpack.sources.table_text import text_lines
from shrinkpack.sources.table_xlsx import xlsx_lines
from shrinkpack.text import decode_text

_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    b"PAR1\x15": "a Parquet file",
    b"ARROW1\0": "an Arrow file",
    b"SQLite format 3\0": "a SQLite database",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text",
    b"<?xml": "XML",
    b"<!DOCTYPE": "a web page",
    b"<html": "a web page",
}


def check_size(size: int, name: str) -> None:
    """Refuse a table that is too large. Call it with a file's size before reading the file."""
    if size > MAX_TABLE_BYTES:
        raise DataError(
            f"{name}: the table is larger than the limit of {MAX_TABLE_BYTES:,} bytes. "
            "Keep only the columns that are needed."
        )


def table_text(data: bytes, name: str) -> str | None:
    """The text of a table, or None if it is a workbook."""
    check_size(len(data), name)
    if data.startswith(b"\x1f\x8b"):
        data = _expand(data, name)
    for magic, kind in _FOREIGN.items():
        if data.startswith(magic):
            raise DataError(f"{name}: this is {kind}. Save the table as CSV, JSON or .xlsx.")
    if data.startswith(b"PK\x03\x04"):
        return None
    # What comes along when a table is pasted. The lines are emptied, so that the rest keep their numbers.
    return re.sub(r"(?m)^(```\w*|[ \t]*// .*)$", "", decode_text(data, name))


def table_lines(data: bytes, name: str, rate_header: Callable[[Sequence[str]], int]) -> Iterator[Line]:
    """The rows of a table in any format, without the empty ones."""
    text = table_text(data, name)
    if text is None:
        return iter(xlsx_lines(data, name, rate_header))
    return json_lines(text, name) if is_json(text) else text_lines(text, name, rate_header)


def _expand(data: bytes, name: str) -> bytes:
    try:
        # Measured first and thrown away, so that a refusal needs little memory.
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while file.read(1 << 20):
                check_size(file.tell(), name)
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{name}: the compressed file is damaged ({error}). Replace it.") from error
