"""Read the sheets of an Excel workbook as the text that their cells show."""

import datetime
import io
import re
import warnings
import zipfile
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from abreast.errors import InputError

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

MAX_UNPACKED_BYTES, MAX_CELLS = 64 << 20, 2_000_000


class Sheet(NamedTuple):
    """A sheet's cells from A1, row by row."""

    name: str
    is_hidden: bool
    rows: list[list[str]]
    dates: list[str]  # the cells, such as `B7`, that hold a date or a time


def sheets_of(data: bytes, path: Path) -> list[Sheet] | None:
    """Return the sheets of an `.xlsx` workbook, or None if the data is no zip archive."""
    if not data.startswith(b"PK\x03\x04"):
        return None
    import openpyxl  # large, and seldom needed

    try:
        parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            book = openpyxl.load_workbook(io.BytesIO(data), data_only=True, keep_links=False)
        return [_sheet(each) for each in book.worksheets]
    except Exception as error:  # the library passes on whatever a damaged part raises
        problem = f"cannot be read as an .xlsx workbook ({str(error)[:200]})"
        fix = "Save the sheet as CSV or as .xlsx; or, if it is an archive, unpack it."
        raise InputError(problem, place=str(path), fix=fix) from None


def _sheet(sheet: "Worksheet") -> Sheet:
    if sheet.max_row * sheet.max_column > MAX_CELLS:
        raise ValueError(f"the sheet `{sheet.title}` spans over {MAX_CELLS:,} cells")
    cells = list(sheet.iter_rows())
    rows = [[_shown(cell.value, cell.number_format) for cell in row] for row in cells]
    for merged in sheet.merged_cells.ranges:  # such as a passage beside its several questions
        column = merged.min_col - 1
        for row in rows[merged.min_row : merged.max_row]:
            row[column] = rows[merged.min_row - 1][column]
    is_date = (datetime.date, datetime.time, datetime.timedelta)
    dates = [cell.coordinate for row in cells for cell in row if isinstance(cell.value, is_date)]
    return Sheet(sheet.title, sheet.sheet_state != "visible", rows, dates)


def _shown(value: Any, number_format: str) -> str:
    """Write a value as it was typed: a cell that shows 25% holds 0.25, and 007 holds 7."""
    if isinstance(value, datetime.date | datetime.time):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        from openpyxl.utils.escape import unescape

        return "" if value is None else unescape(str(value)).strip()
    pattern = re.sub(r'"[^"]*"|\\.', "", number_format)
    if "%" in pattern:
        return f"{value * 100:.15g}%"
    if "?/" in pattern:
        return str(Fraction(value).limit_denominator(10_000))
    text = f"{value:.15g}"  # all the digits that Excel keeps
    return text.zfill(len(pattern)) if set(pattern) == {"0"} else text
