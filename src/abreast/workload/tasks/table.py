"""Open one file of tasks as rows, by its content and not its name, and tell its columns apart."""

import codecs
import contextlib
import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from abreast.errors import InputError, suggest
from abreast.files.rows import (
    Header,
    Row,
    arrow_rows,
    csv_rows,
    is_json,
    json_rows,
    plain,
    possible_headers,
    rows_above,
)
from abreast.files.text import decode, read_bytes, refuse_lookalike, with_line_feeds
from abreast.recipe.model import WorkloadSettings
from abreast.workload.tasks.model import LETTERS, Remarks

MAX_FILE_BYTES = 256 << 20

_NAME_THE_ENCODING = 'Save it as UTF-8, or name its encoding, as in encoding = "cp1251".'
_MMLU_HEADER = Header(0, ",", ["question", "A", "B", "C", "D", "answer"])  # its own files have none

# For each role, the usual names from the most to the least telling. Names in one string rank alike.
_USUAL_NAMES = {
    "question": ("question questions questiontext", "problem", "prompt", "input query stem q"),
    "options": ("choices options answerchoices answeroptions", "alternatives endings"),
    "answer": (
        "answer correctanswer expectedanswer rightanswer goldanswer answerkey groundtruth",
        "answerletter correctletter correctoption correctchoice",
        "answerindex answeridx correctindex",
        "answers correct expected gold key target label",
        "solution",
    ),
    "subject": ("subject", "subcategory", "category", "topic", "domain"),
    "error_type": ("errortype",),
    "correction": ("correctanswer",),
}
# Row numbers, and what MMLU-Redux and NeMo Gym keep beside a task.
_IGNORED = re.compile(r"u?u?id|index|unnamed\d+|source|potentialreason|problem|subsetformetrics")
_ONE_OPTION = re.compile(r"(option|choice|answer|opt|op|)([a-z]|\d{1,2})")


class Columns(NamedTuple):
    """The header of each role, or None."""

    question: str | None
    answer: str | None
    subject: str | None
    error_type: str | None  # MMLU-Redux's verdict on a row
    correction: str | None  # and its better answer
    options: str | None  # all in one cell
    each_option: tuple[str, ...]  # or one to a cell
    unused: tuple[str, ...]  # apart from those in `_IGNORED`

    @property
    def are_enough(self) -> bool:
        """Whether these make a task."""
        return self.question is not None and self.answer is not None


def check_settings(settings: WorkloadSettings) -> None:
    """Refuse `columns` that name no known role, and an `encoding` that is none."""
    for role in settings.columns:
        if role not in _USUAL_NAMES:
            problem = f"there is no role `{role}`"
            raise InputError(problem, place="workload.columns", fix=suggest(role, _USUAL_NAMES))
    try:
        codecs.lookup(settings.encoding or "utf-8")
    except (LookupError, ValueError):
        problem = f"there is no encoding `{settings.encoding}`"
        raise InputError(problem, place="workload.encoding", fix=_NAME_THE_ENCODING) from None


def read_table(
    path: Path, settings: WorkloadSettings, remarks: Remarks
) -> list[tuple[Row, Columns]]:
    """Return a file's rows, each with its own columns, since JSON rows need not share keys."""
    columns_of = cache(lambda names: _find_columns(names, settings.columns, str(path)))
    table = [(row, columns_of(tuple(row.cells))) for row in _rows(path, settings, remarks)]
    if table:
        fullest, columns = max(table, key=lambda pair: (pair[1].are_enough, len(pair[0].cells)))
        _require(columns, list(fullest.cells), settings.columns, str(path))
    else:
        remarks.notes.append(f"{path.name} has no rows.")
    return table


def _rows(path: Path, settings: WorkloadSettings, remarks: Remarks) -> list[Row]:
    data = read_bytes(path, MAX_FILE_BYTES, if_larger="Split it into a folder of smaller files.")
    if (rows := arrow_rows(data, path)) is not None:
        return _filled(rows)
    refuse_lookalike(data, path)
    decoded = decode(data, path, settings.encoding, fix=_NAME_THE_ENCODING)
    if not (decoded.is_unicode or settings.encoding):
        remarks.notes.append(f"{path.name} is not UTF-8, and is read as {decoded.encoding}.")
    if not (text := with_line_feeds(decoded.text)).strip():
        raise InputError("the file is empty", place=str(path), fix="Save it again, or remove it.")
    if is_json(text):
        return _filled(_unwrapped(list(json_rows(text, path)), settings.columns))
    header, columns = _header(text, settings.columns, path)
    for cells in rows_above(text, header):  # sorting a sheet moves its header down among the rows
        if cells.get(columns.question or "") and cells.get(columns.answer or ""):
            remarks.left_out["above_header"] += 1
    return list(csv_rows(text, header, path, strict=True))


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
        if len(lists) != 1 or _find_columns(list(document), named, place).are_enough:
            return rows
        inner = lists[0]
    return [Row(f"{place}, row {number}", cells) for number, cells in enumerate(inner, 1)]


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _header(text: str, named: Mapping[str, str], path: Path) -> tuple[Header, Columns]:
    tried = []
    for header in possible_headers(text):
        columns = _find_columns(header.names, named, f"{path}:{header.line}")
        if columns.are_enough:
            break
        tried.append((header, columns))
    else:
        with contextlib.suppress(InputError):
            rows = csv_rows(text, _MMLU_HEADER, path, strict=True)
            if {row.cells["answer"] for row in rows} <= set("ABCD"):
                return _MMLU_HEADER, _find_columns(_MMLU_HEADER.names, named, str(path))
        header, columns = max(tried, key=lambda pair: (any(pair[1][:2]), len(pair[0].names)))
    _require(columns, header.names, named, f"{path}:{header.line}")
    return header, columns


def _find_columns(names: Sequence[str], named: Mapping[str, str], place: str) -> Columns:
    """Match a header with the roles. `named` overrides the usual names, and "" means none."""
    taken = {plain(name) for name in named.values()}
    free = [name for name in names if plain(name) and plain(name) not in taken]

    def take(role: str) -> str | None:
        if role in named:
            wanted = plain(named[role])
            found = [name for name in names if wanted and plain(name) == wanted]
            found = [name for name in found if name == named[role]] or found
        else:
            ranks = ([n for n in free if plain(n) in rank.split()] for rank in _USUAL_NAMES[role])
            found = next(filter(None, ranks), [])
        if len(found) > 1:
            problem = f"both `{found[0]}` and `{found[1]}` could hold the {role}"
            fix = f'Rename one, or choose with columns = {{ {role} = "{found[0]}" }}.'
            raise InputError(problem, place=place, fix=fix)
        free[:] = [name for name in free if name not in found]
        return next(iter(found), None)

    question, subject, error_type = take("question"), take("subject"), take("error_type")
    # Only beside a verdict and an `answer` is `correct_answer` a correction, not the key itself.
    is_reviewed = error_type and ("answer" in named or "answer" in map(plain, free))
    correction = take("correction") if is_reviewed else None
    answer, options = take("answer"), take("options")
    each_option = () if options or "options" in named else _option_columns(free)
    for name in each_option:
        if sum(plain(other) == plain(name) for other in free) > 1:
            raise InputError(f"two columns are named `{name}`", place=place, fix="Rename one.")
    unused = tuple(n for n in free if n not in each_option and not _IGNORED.fullmatch(plain(n)))
    return Columns(question, answer, subject, error_type, correction, options, each_option, unused)


def _option_columns(names: Sequence[str]) -> tuple[str, ...]:
    """Return the longest series such as A, B, C or option_1, option_2."""
    series: dict[str, dict[str, str]] = {}
    for name in names:
        if match := _ONE_OPTION.fullmatch(plain(name)):
            series.setdefault(match[1], {})[match[2]] = name
    longest: list[str] = []
    for found in series.values():
        for labels in (LETTERS.lower(), map(str, range(26)), map(str, range(1, 27))):
            run = [found[label] for label in takewhile(found.__contains__, labels)]
            longest = max(longest, run, key=len)
    return tuple(longest) if len(longest) > 1 else ()


def _require(columns: Columns, names: Sequence[str], named: Mapping[str, str], place: str) -> None:
    """Refuse a header that lacks a question, an answer or a column that the recipe names."""
    names = [name[:40] for name in names[:30] if name]
    for role, name in named.items():
        if name and getattr(columns, role) is None:
            fix = suggest(name, names) if names else "Give the file a header."
            raise InputError(f"there is no column `{name}`", place=place, fix=fix)
    if not columns.are_enough:
        role = "question" if columns.question is None else "answer"
        problem = f"there is no column for the {role} among: {', '.join(names)}"
        raise InputError(problem, place=place, fix=f'Name it with columns = {{ {role} = "..." }}.')
