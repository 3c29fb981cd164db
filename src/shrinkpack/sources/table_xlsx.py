"""Tables in Excel workbooks."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from shrinkpack.errors import DataError, import_extra
from shrinkpack.sources.table_cells import HEAD_LINES, MAX_TABLE_BYTES, Line, line_of


def xlsx_lines(data: bytes, name: str, rate_header: Callable[[Sequence[str]], int]) -> list[Line]:
    """The rows of the first sheet that has the wanted columns, or else of the first that is not empty."""
    openpyxl = import_extra("openpyxl", "xlsx", f"Reading {name}")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # zipfile never gives more than a member's stated size, so the sum is a true bound.
            expanded = sum(member.file_size for member in archive.infolist())
        if expanded <= MAX_TABLE_BYTES:
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which do not matter here
                book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
                return list(_lines(max(book.worksheets, key=lambda sheet: _rate(sheet, rate_header))))
    except Exception as error:  # openpyxl lets the errors of zipfile and of its XML parser through
        raise DataError(f"{name}: this is not a readable .xlsx workbook ({error}). Save it as CSV.") from error
    raise DataError(
        f"{name}: the workbook expands to {expanded:,} bytes, and the limit is {MAX_TABLE_BYTES:,}. "
        "Save only the columns that are needed, as CSV."
    )


def _rate(sheet: Any, rate_header: Callable[[Sequence[str]], int]) -> tuple[int, bool]:
    head = islice(_lines(sheet), HEAD_LINES)
    return max((rate_header(line.cells) for line in head), default=-1), sheet.sheet_state == "visible"


def _lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # some programs state them wrongly
    for number, row in enumerate(sheet.iter_rows(), 1):
        if (line := line_of(number, [_shown(cell) for cell in row])).cells:
            yield line


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it, without rounding."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and float(value).is_integer():
        padded = set(cell.number_format) == {"0"}  # an id such as 0001
        return str(int(value)).zfill(len(cell.number_format) if padded else 0)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)
