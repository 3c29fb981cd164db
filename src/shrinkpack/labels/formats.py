"""This module tells the formats of tables apart by their content, and reads those that are not text: gzip, Parquet and
Excel.
"""

import datetime
import gzip
import io
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from shrinkpack.errors import DataError, import_extra
from shrinkpack.labels.cells import HEAD_LINES, MAX_TABLE_BYTES, Line, RateHeader, line_of, to_cell
from shrinkpack.labels.delimited import find_separator, split_lines
from shrinkpack.labels.json_tables import is_json, json_lines
from shrinkpack.text import decode_text

_MAX_ROWS, _MAX_CELLS = 1 << 20, 20_000_000  # These limit a workbook. Excel has no more rows either.

_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    b"PAR1\x15": "a Parquet file",
    b"ARROW1\0": "an Arrow file",
    b"SQLite format 3\0": "a SQLite database",
    b"MATLAB 5.0 MAT": "a MATLAB file",
    b"MATLAB 7.3 MAT": "a MATLAB file",
    b"\x89HDF": "an HDF5 file",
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


def table_text(data: bytes, name: str, encoding: str | None) -> str | None:
    """Return the text of a table, or None if it is a workbook."""
    check_size(len(data), name)
    if data.startswith(b"\x1f\x8b"):
        data = _expand(data, name)
    for magic, kind in _FOREIGN.items():
        if data.startswith(magic):
            raise DataError(f"{name}: this is {kind}. Save the table as CSV, JSON or .xlsx.")
    return None if data.startswith(b"PK\x03\x04") else decode_text(data, name, encoding)


def table_lines(data: bytes, name: str, rate_header: RateHeader, encoding: str | None) -> Callable[[], Iterator[Line]]:
    """Return a function that gives the rows of a table in any format, without the empty ones."""
    if data.startswith(b"PAR1\x15") or data[:4] == data[-4:] == b"PAR1":
        return partial(_parquet_lines, data, name)
    text = table_text(data, name, encoding)
    if text is None:
        return xlsx_lines(data, name, rate_header).__iter__
    return json_lines(text, name) if is_json(text) else partial(split_lines, text, name, find_separator(text))


def _parquet_lines(data: bytes, name: str) -> Iterator[Line]:
    parquet = import_extra("pyarrow.parquet", "parquet", f"Reading {name}")
    try:
        file = parquet.ParquetFile(io.BytesIO(data))
        check_size(sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups)), name)
        yield line_of(0, file.schema_arrow.names)
        rows = (
            row
            for batch in file.iter_batches(4096, use_threads=False)
            for row in zip(*(c.to_pylist() for c in batch), strict=True)
        )
        lines = (line_of(number, list(map(to_cell, row)), is_exact=True) for number, row in enumerate(rows, 1))
        yield from (line for line in lines if line.cells)
    except (OSError, ValueError, NotImplementedError) as error:
        raise DataError(f"{name}: the Parquet file is damaged or cut short ({error}). Fetch it again.") from None


def _expand(data: bytes, name: str) -> bytes:
    try:
        # The content is first measured and thrown away, so that a refusal needs little memory.
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while file.read(1 << 20):
                check_size(file.tell(), name)
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{name}: the compressed file is damaged ({error}). Replace it.") from error


def xlsx_lines(data: bytes, name: str, rate_header: RateHeader) -> list[Line]:
    """Return the rows of the first sheet that has the wanted columns, or else of the first that is not empty."""
    openpyxl = import_extra("openpyxl", "xlsx", f"Reading {name}")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # zipfile never gives more than a member's stated size, so the sum is a true bound.
            expanded = sum(member.file_size for member in archive.infolist())
            is_within = expanded <= MAX_TABLE_BYTES and _is_within_limits(archive)
        if is_within:
            with warnings.catch_warnings(action="ignore"):  # It warns of styles, which do not matter here.
                book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
                return list(_lines(max(book.worksheets, key=lambda sheet: _rate(sheet, rate_header))))
    except Exception as error:  # openpyxl lets the errors of zipfile and of its XML parser through.
        raise DataError(f"{name}: this is not a readable .xlsx workbook ({error}). Save it as CSV.") from error
    raise DataError(
        f"{name}: the workbook expands to {expanded:,} bytes. The limits are {MAX_TABLE_BYTES:,} bytes, "
        f"{_MAX_ROWS:,} rows a sheet and {_MAX_CELLS:,} cells. "
        "Save only the columns that are needed, as CSV."
    )


def _is_within_limits(archive: zipfile.ZipFile) -> bool:
    """Say whether a workbook is small enough. Counting its tags is hundreds of times quicker than parsing them."""
    cells = 0
    for member in archive.infolist():
        rows = 0
        with archive.open(member) as file:
            while piece := file.read(1 << 20):
                rows += piece.count(b"<row") + piece.count(b":row ") + piece.count(b":row>") // 2
                cells += sum(map(piece.count, (b"<c ", b"<c>", b"<c/", b":c ", b"<si>")))
                if rows > _MAX_ROWS + 1 or cells > _MAX_CELLS:
                    return False
    return True


def _rate(sheet: Any, rate_header: RateHeader) -> tuple[int, bool]:
    head = islice(_lines(sheet), HEAD_LINES)
    return max((rate_header(line.cells) for line in head), default=-1), sheet.sheet_state == "visible"


def _lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # Some programs state them wrongly.
    for number, row in enumerate(islice(sheet.iter_rows(), _MAX_ROWS + 1), 1):
        if number > _MAX_ROWS:
            raise ValueError(f"a sheet has over {_MAX_ROWS:,} rows")
        if (line := line_of(number, [_shown(cell) for cell in row])).cells:
            yield line


def _shown(cell: Any) -> str:
    """Return a cell as the spreadsheet shows it, but without rounding."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and float(value).is_integer():
        padded = set(cell.number_format) == {"0"}  # This is how an id such as 0001 is stored.
        return str(int(value)).zfill(len(cell.number_format) if padded else 0)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)
