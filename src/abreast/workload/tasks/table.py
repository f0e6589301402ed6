"""Open one file of tasks as tables of rows, by its content and not its name."""

import codecs
import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from abreast.errors import InputError, first_few, suggest
from abreast.files.rows import (
    MOST_TITLE_ROWS,
    Header,
    Line,
    Row,
    arrow_rows,
    csv_rows,
    is_json,
    json_rows,
    lines_above,
    named_rows,
    possible_headers,
)
from abreast.files.sheets import Sheet, sheets_of
from abreast.files.text import decode, read_bytes, refuse_lookalike, with_line_feeds
from abreast.recipe.model import WorkloadSettings
from abreast.workload.tasks.cells import structure_of
from abreast.workload.tasks.columns import (
    ROLES,
    Columns,
    find_columns,
    refuse_twins,
    require,
    with_columns,
)
from abreast.workload.tasks.graders import needs_answer
from abreast.workload.tasks.model import Remarks

MAX_FILE_BYTES = 256 << 20

_NAME_THE_ENCODING = 'Save it as UTF-8, or name its encoding, as in encoding = "cp1251".'
_MMLU_HEADER = Header(0, ",", ["question", "A", "B", "C", "D", "answer"])  # its own files have none


class Table(NamedTuple):
    """The rows of a file, or of one of a workbook's sheets, each with its columns."""

    rows: list[tuple[Row, Columns]]
    separator: str = ""  # of CSV
    sheet: str = ""  # its name, if other sheets hold tasks too


def check_settings(settings: WorkloadSettings) -> None:
    """Refuse `columns` that name no known role, and an `encoding` that is none."""
    for role in settings.columns:
        if role not in ROLES:
            problem = f"there is no role `{role}`"
            raise InputError(problem, place="workload.columns", fix=suggest(role, ROLES))
    try:
        codecs.lookup(settings.encoding or "utf-8")
    except (LookupError, ValueError):
        problem = f"there is no encoding `{settings.encoding}`"
        raise InputError(problem, place="workload.encoding", fix=_NAME_THE_ENCODING) from None


def read_tables(path: Path, settings: WorkloadSettings, remarks: Remarks) -> list[Table]:
    """Return a file's tables: one, unless it is a workbook."""
    data = read_bytes(path, MAX_FILE_BYTES, if_larger="Split it into a folder of smaller files.")
    opener = _Opener(path, settings, remarks)
    if (rows := arrow_rows(data, path)) is not None:
        return [opener.table(_filled(rows))]
    if (sheets := sheets_of(data, path)) is not None:
        return opener.workbook(sheets)
    refuse_lookalike(data, path)
    decoded = decode(data, path, settings.encoding, fix=_NAME_THE_ENCODING)
    if not (decoded.is_unicode or settings.encoding):
        remarks.notes.append(f"{path.name} is not UTF-8, and is read as {decoded.encoding}.")
    if not (text := with_line_feeds(decoded.text)).strip():
        raise InputError("the file is empty", place=str(path), fix="Save it again, or remove it.")
    if is_json(text):
        return [opener.table(_filled(_unwrapped(list(json_rows(text, path)), settings.columns)))]
    return [opener.csv(text)]


class _Opener:
    def __init__(self, path: Path, settings: WorkloadSettings, remarks: Remarks) -> None:
        self._path, self._named, self._remarks = path, settings.columns, remarks
        self._needs_answers = needs_answer(settings.grader or "exact")

    def table(self, rows: Iterable[Row], separator: str = "", sheet: str = "") -> Table:
        table = with_columns(list(map(_flattened, rows)), self._named, place := str(self._path))
        if table:
            row, columns = max(table, key=lambda pair: (pair[1].are_enough, len(pair[0].cells)))
            require(columns, list(row.cells), self._named, place, answers=self._needs_answers)
        else:
            self._remarks.notes.append(f"{self._path.name} has no rows.")
        return Table(table, separator, sheet)

    def csv(self, text: str) -> Table:
        header, is_found = self._likeliest(possible_headers(text))
        if not is_found:
            with contextlib.suppress(InputError):
                rows = list(csv_rows(text, _MMLU_HEADER, self._path, strict=True))
                if {row.cells["answer"] for row in rows} <= set("ABCD"):
                    return self.table(rows)
        self._check(header, lines_above(text, header), f"{self._path}:{header.line}")
        return self.table(csv_rows(text, header, self._path, strict=True), header.separator)

    def workbook(self, sheets: Sequence[Sheet]) -> list[Table]:
        filled = [sheet for sheet in sheets if any(map(any, sheet.rows))]
        shown = [(s, *self._likeliest(_headers_of(s))) for s in filled if not s.is_hidden]
        if not shown:
            raise InputError("the workbook is empty", place=str(self._path), fix="Save it again.")
        chosen = [each for each in shown if each[2]] or shown[:1]
        read = {sheet.name for sheet, _, _ in chosen}
        if others := [sheet.name for sheet in filled if sheet.name not in read]:
            self._remarks.notes.append(
                f"Sheets of {self._path.name} that are not read, being hidden or without "
                f"a header: {first_few(others)}."
            )
        return [self._sheet(sheet, header, len(chosen) > 1) for sheet, header, _ in chosen]

    def _sheet(self, sheet: Sheet, header: Header, is_one_of_several: bool) -> Table:
        place = f"{self._path}, sheet `{sheet.name}`, row "
        above = [row for row in sheet.rows[: header.line - 1] if row != header.names]
        self._check(header, above, f"{place}{header.line}")
        if sheet.dates:
            self._remarks.notes.append(
                f"Cells of `{sheet.name}` that are read as dates or times, as in 2025-03-04: "
                f"{first_few(sheet.dates)}. Excel makes a date of 3/4, unless the cell is text."
            )
        lines = [Line(f"{place}{number}", row) for number, row in enumerate(sheet.rows, 1)]
        rows = named_rows(header, lines[header.line :])
        return self.table(rows, sheet=sheet.name if is_one_of_several else "")

    def _likeliest(self, headers: Iterable[Header]) -> tuple[Header, bool]:
        """Return the line that is most like a header, and whether it is one."""
        tried = []
        for header in headers:
            columns = find_columns(header.names, self._named)
            # A lone word is likelier a title.
            if columns.are_enough and len(list(filter(None, header.names))) > 1:
                return header, True
            tried.append((header, columns))

        def likeness(pair: tuple[Header, Columns]) -> tuple[bool, bool, int]:
            header, columns = pair
            is_known = columns.asks or bool(columns.answer)
            return columns.are_enough, is_known, len(list(filter(None, header.names)))

        header, columns = max(tried, key=likeness)
        return header, columns.asks and (columns.are_enough or not self._needs_answers)

    def _check(self, header: Header, above: list[list[str]], place: str) -> None:
        columns = find_columns(header.names, self._named)
        require(columns, header.names, self._named, place, answers=self._needs_answers)
        refuse_twins(header.names, self._named, place)
        for line in above:  # sorting a sheet moves its header down among the rows
            cells = dict(zip(header.names, line, strict=False))
            if all(name and cells.get(name) for name in (columns.question, columns.answer)):
                self._remarks.left_out["above_header"] += 1


def _headers_of(sheet: Sheet) -> Iterator[Header]:
    return (Header(line, "", row) for line, row in enumerate(sheet.rows[:MOST_TITLE_ROWS], 1))


def _flattened(row: Row) -> Row:
    """Lift what lies inside a question, as ARC's stem and choices do, into its row."""
    name = next((name for name in row.cells if name.lower() == "question"), "")
    inner = structure_of(row.cells.get(name))
    if not (isinstance(inner, dict) and inner.keys() & {"stem", "text", "question"}):
        return row
    if isinstance(row.cells[name], str) and not inner.keys() & {"choices", "options"}:
        return row  # JSON in a text cell may be what is asked about
    cells = {str(key): cell for key, cell in inner.items()}
    stem = cells.pop(next(key for key in ("question", "stem", "text") if key in cells))
    return Row(row.place, row.cells | cells | {name: stem})


def _filled(rows: list[Row]) -> list[Row]:
    return [row for row in rows if any(cell not in (None, "") for cell in row.cells.values())]


def _unwrapped(rows: list[Row], named: Mapping[str, str]) -> list[Row]:
    """Look inside a lone document: pandas's columns, or {"name": ..., "questions": [...]}."""
    if len(rows) != 1:
        return rows
    place, document = rows[0]
    if all(isinstance(column, dict) for column in document.values()):
        labels = dict.fromkeys(label for column in document.values() for label in column)
        inner = [{name: cells.get(label) for name, cells in document.items()} for label in labels]
    else:
        lists = [value for value in document.values() if _is_list_of_objects(value)]
        # The objects of a lone task are its messages, options or tools.
        if len(lists) != 1 or not find_columns(list(lists[0][0]), named).asks:
            return rows
        if find_columns(list(document), named).are_enough:
            return rows
        inner = lists[0]
    return [Row(f"{place}, row {number}", cells) for number, cells in enumerate(inner, 1)]


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)
