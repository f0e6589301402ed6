"""Make a question of each row, whichever program wrote its cells, and count those that fail."""

import ast
import contextlib
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from abreast.errors import InputError
from abreast.files.rows import Row, plain
from abreast.files.text import with_line_feeds
from abreast.recipe.model import WorkloadSettings
from abreast.workload.tasks.graders.boxed import last_box
from abreast.workload.tasks.keys import refuse_stray_keys, with_letters
from abreast.workload.tasks.model import LETTERS, Question, Remarks, listing
from abreast.workload.tasks.sources import TaskFile, subject_name
from abreast.workload.tasks.table import Columns, read_table

# MMLU-Redux's verdicts on its rows.
_OK, _WRONG_KEY = "ok", "wrong_groundtruth"
_FAULTS = (
    "bad_question_clarity",
    "bad_options_clarity",
    "no_correct_answer",
    "multiple_correct_answers",
    "expert",
)
_VERDICTS = {plain(verdict): verdict for verdict in (_OK, _WRONG_KEY, *_FAULTS)}
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?!\d{3}$)\d+)")
_LIST_OF_TEXTS = re.compile(r"""\[\s*(['"]).*\1\s*\]""", re.S)
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[-+.\d][-+.\deE]*|True|False""", re.S)
_NUMPY_ITEM = re.compile(rf"np\.\w+\(({_ITEM.pattern})\)|({_ITEM.pattern})", re.S)
_BRACKETS = re.compile(r"(?:array\()?\[(.*)\](?:,\s*dtype=[^)]*\)|\))?|\((.*)\)", re.S)
_JSON = json.JSONDecoder(parse_float=str, strict=False)
_AS_A_LIST = 'Write them as ["first", "second"], or in columns named A, B and so on.'


def read_questions(file: TaskFile, settings: WorkloadSettings, remarks: Remarks) -> list[Question]:
    """Return a file's questions in its own order."""
    table = read_table(file.path, settings, remarks)
    is_redux = any(_verdict(row, columns) for row, columns in table)
    rows = []
    for row, columns in table:
        remarks.unused.update(columns.unused)
        found = _question(row, columns, file.subject, is_redux=is_redux)
        if isinstance(found, str):
            remarks.left_out[found] += 1
        else:
            rows.append((row.place, found))
    # A spreadsheet saves merged cells as one value with blanks below it.
    if 0 < (blanks := sum(not _cell(row, columns.subject) for row, columns in table)) < len(table):
        remarks.notes.append(
            f"Rows of {file.path.name} that name no subject, "
            f"and so have `{file.subject}`: {blanks:,}."
        )
    if commas := [q for _, q in rows if not q.options and _DECIMAL_COMMA.fullmatch(q.answer)]:
        remarks.notes.append(
            f"Exact answers that seem to have a decimal comma: {len(commas):,}. They are "
            "compared as text, so a reply with a decimal point scores 0."
        )
    if table and settings.columns.get("options") != "":
        refuse_stray_keys(rows, may_hold_options=_may_hold_options(*table[0]))
    # MMLU counts from 0, and is corrected with letters.
    return with_letters(rows, settings.answer_base, usual=(0, "letter") if is_redux else ())


def _cell(row: Row, column: str | None) -> str:
    return "" if column is None else _text_of(row.cells[column], row.place)


def _verdict(row: Row, columns: Columns) -> str | None:
    return _VERDICTS.get(plain(_cell(row, columns.error_type)))


def _question(row: Row, columns: Columns, subject: str, *, is_redux: bool) -> Question | str:
    """Return a row's question with its answer as written, or the reason to leave it out."""
    text, answer = _cell(row, columns.question), _cell(row, columns.answer)
    if not text:
        return "no_question"
    verdict = _verdict(row, columns) if is_redux else _OK
    if verdict == _WRONG_KEY:
        # As in NeMo Gym, only a correction that is a letter saves the row.
        answer = _cell(row, columns.correction)
        if answer not in tuple("ABCD"):
            return _WRONG_KEY
    elif verdict != _OK:
        return verdict or "unknown_error_type"
    if not answer:
        return "no_answer"
    if columns.options is not None:
        options = options_in_list(row.cells[columns.options], row.place)
    else:
        options = _options_in_cells([row.cells[name] for name in columns.each_option], row.place)
    if options:
        text = text.removesuffix(listing(options)).rstrip()  # NeMo Gym's `problem` lists them
    else:
        answer = _exact_answer(answer, row.place)
    return Question(text, options, answer, subject_name(_cell(row, columns.subject)) or subject)


def _exact_answer(written: str, place: str) -> str:
    """Return what a reply must box. A key that none could equal would score every arm 0."""
    if _LIST_OF_TEXTS.fullmatch(written):
        fix = "Give one answer, or name another column with `columns`."
        raise InputError(f"the answer {written[:40]} is a list", place=place, fix=fix)
    # Worked solutions end with the answer: GSM8K's after a mark, and MATH's in a box.
    return last_box(written) or re.split(r"\s#### ", written)[-1]


def _may_hold_options(row: Row, columns: Columns) -> bool:
    spare = [str(row.cells[name]) for name in columns.unused]
    return len(spare) > 2 or any(cell.startswith(("[", "{")) for cell in spare)


def _text_of(cell: Any, place: str) -> str:
    """Return a cell as trimmed text, which is empty if the cell is."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if not isinstance(cell, str | int | float | Decimal):
        fix = "Give one value, or name another column with `columns`."
        raise InputError(f"{str(cell)[:40]} is not text or a number", place=place, fix=fix)
    text = unicodedata.normalize("NFC", with_line_feeds(str(cell))).strip()
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise InputError("the text holds half a character", place=place, fix="Mend the \\u escape.")
    return text


def _options_in_cells(cells: Sequence[Any], place: str) -> tuple[str, ...]:
    """Return options that have a cell each. A question may leave the last ones empty."""
    options = [_text_of(cell, place) for cell in cells]
    while options and not options[-1]:
        options.pop()
    if "" in options:
        problem = f"option {LETTERS[options.index('')]} is empty, but a later one is not"
        raise InputError(problem, place=place, fix="Fill it in.")
    return _counted(options, place)


def options_in_list(cell: Any, place: str) -> tuple[str, ...]:
    """Return the options in one cell: a list, a mapping from labels, or either written as text."""
    if not isinstance(cell, list | dict):
        text = _text_of(cell, place)
        cell = _parsed(text, place) if text else []
    if isinstance(cell, list) and cell and all(isinstance(item, dict) for item in cell):
        cell = _merged(cell, place)
    if isinstance(cell, dict):
        return _labelled(cell, place)
    return _counted([_text_of(item, place) for item in cell], place)


def _merged(items: list[dict[Any, Any]], place: str) -> dict[Any, Any]:
    """Join NeMo Gym's one-key objects. Parquet pads each with nulls for the other keys."""
    pairs: list[tuple[Any, Any]] = []
    for item in items:
        if {"label", "text"} <= set(item):
            pairs.append((str(item["label"]), item["text"]))
        else:
            pairs.extend(pair for pair in item.items() if pair[1] is not None)
    if len(dict(pairs)) < len(pairs):
        raise InputError("two options have the same label", place=place, fix=_AS_A_LIST)
    return dict(pairs)


def _labelled(cell: dict[Any, Any], place: str) -> tuple[str, ...]:
    if isinstance(cell.get("label"), list) and isinstance(cell.get("text"), list):
        cell = dict(zip(map(str, cell["label"]), cell["text"], strict=False))
    found = {str(label).strip().upper(): text for label, text in cell.items()}
    count = len(found)
    for labels in (LETTERS[:count], range(count), range(1, count + 1)):
        if set(map(str, labels)) == set(found):
            return _options_in_cells([found[str(label)] for label in labels], place)
    problem = f"the options are labelled {', '.join(found)[:60]}, not A, B, C and so on"
    raise InputError(problem, place=place, fix=_AS_A_LIST)


def _counted(options: list[str], place: str) -> tuple[str, ...]:
    if len(options) == 1 or len(options) > len(LETTERS):
        problem = f"a question needs 2 to {len(LETTERS)} options, and this has {len(options)}"
        raise InputError(problem, place=place, fix=_AS_A_LIST)
    return tuple(options)


def _parsed(text: str, place: str) -> list[Any] | dict[Any, Any]:
    for parse in (_JSON.decode, _as_printed_list, _as_python):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(value := parse(text), list | dict):
                return value
    raise InputError(f"the options {text[:50]!r} are not a list", place=place, fix=_AS_A_LIST)


def _as_printed_list(text: str) -> list[Any] | None:
    """Read Python's or numpy's print of a list. Python itself would join numpy's `['a' 'b']`."""
    if not (brackets := _BRACKETS.fullmatch(text)):
        return None
    inside = (brackets[1] or brackets[2] or "").strip().removesuffix(",")
    gaps = [gap.strip() for gap in _NUMPY_ITEM.split(inside)[::3]]
    items = [wrapped or bare for wrapped, bare in _NUMPY_ITEM.findall(inside)]
    if gaps[0] or gaps[-1] or set(gaps[1:-1]) not in ({","}, {""}, set()) or "..." in items:
        return None
    return [_literal(item.replace("\n", "\\n")) if item[0] in "'\"" else item for item in items]


def _as_python(text: str) -> Any:
    return _literal(text) if re.match(r"\[?\s*\{", text) else None


def _literal(source: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about a backslash that escapes nothing
        return ast.literal_eval(source)
