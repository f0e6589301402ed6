"""Read one file into questions, and count the rows that make none."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from abreast.errors import InputError
from abreast.files.rows import Row, plain
from abreast.workload.tasks.cells import options_in_cells, options_in_list, text_of
from abreast.workload.tasks.graders.boxed import last_box
from abreast.workload.tasks.keys import Key, Reading, is_label, resolve
from abreast.workload.tasks.model import LETTERS, Question
from abreast.workload.tasks.prompt import listing
from abreast.workload.tasks.sources import TaskFile, subject_name
from abreast.workload.tasks.table import Columns, find_columns, read_table, require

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


@dataclass
class Reader:
    """Reads files with one set of settings, and keeps the tally over all of them."""

    encoding: str | None
    named: Mapping[str, str]
    answer_base: Reading | None
    left_out: Counter[str] = field(default_factory=Counter)
    unused: set[str] = field(default_factory=set)  # the names of columns
    notes: list[str] = field(default_factory=list)

    def read(self, file: TaskFile) -> list[Question]:
        """Return a file's questions in its own order."""
        rows, inferred, above_header = read_table(file.path, self.encoding, self.named)
        self.left_out += Counter(above_header=above_header)
        if inferred:
            self.notes.append(f"{file.path.name} is not UTF-8, and is read as {inferred}.")
        laid_out = self._lay_out(rows, file.path)
        is_redux = any(_verdict(row, columns) for row, columns in laid_out)
        questions, keys = [], []
        for row, columns in laid_out:
            found = _question(row, columns, file.subject, is_redux=is_redux)
            if isinstance(found, str):
                self.left_out[found] += 1
                continue
            questions.append(found)
            keys.append(Key(row.place, found.answer, found.options))
        self._note_blank_subjects(laid_out, file)
        self._note_decimal_commas(keys)
        self.unused.update(name for _, columns in laid_out for name in columns.unused)
        if laid_out and self.named.get("options") != "":
            may_hold_options = _may_hold_options(*laid_out[0])
            _refuse_keys_without_options(questions, keys, may_hold_options=may_hold_options)
        # MMLU counts from 0, and is corrected with letters.
        usual: tuple[Reading, ...] = (0, "letter") if is_redux else ()
        choices = [key for key in keys if key.options]
        indices = iter(resolve(choices, self.answer_base, usual))
        return [
            question._replace(answer=LETTERS[next(indices)]) if question.options else question
            for question in questions
        ]

    def _note_blank_subjects(self, laid_out: list[tuple[Row, Columns]], file: TaskFile) -> None:
        """A spreadsheet saves merged cells as one value with blanks below it."""
        blanks = sum(not _cell(row, columns.subject) for row, columns in laid_out)
        if 0 < blanks < len(laid_out):
            self.notes.append(
                f"Rows of {file.path.name} that name no subject, "
                f"and so have `{file.subject}`: {blanks:,}."
            )

    def _note_decimal_commas(self, keys: Sequence[Key]) -> None:
        found = [key for key in keys if not key.options and _DECIMAL_COMMA.fullmatch(key.written)]
        if found:
            self.notes.append(
                f"Exact answers that seem to have a decimal comma: {len(found):,}. They are "
                "compared as text, so a reply with a decimal point scores 0."
            )

    def _lay_out(self, rows: list[Row], path: Path) -> list[tuple[Row, Columns]]:
        """Match columns row by row, since JSON rows need not share their keys."""
        if not rows:
            self.notes.append(f"{path.name} has no rows.")
            return []
        columns_of = cache(lambda names: find_columns(names, self.named, str(path)))
        laid_out = [(row, columns_of(tuple(row.cells))) for row in rows]
        fullest, columns = max(laid_out, key=lambda pair: (pair[1].are_enough, len(pair[0].cells)))
        require(columns, list(fullest.cells), self.named, str(path))
        return laid_out


def _cell(row: Row, column: str | None) -> str:
    return "" if column is None else text_of(row.cells[column], row.place)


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
        options = options_in_cells([row.cells[name] for name in columns.each_option], row.place)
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


def _refuse_keys_without_options(
    questions: Sequence[Question], keys: Sequence[Key], *, may_hold_options: bool
) -> None:
    """Catch keys to options that were not found, which would be graded as exact answers."""
    strays = [
        key
        for question, key in zip(questions, keys, strict=True)
        # A question may list its options in its own text.
        if not key.options and is_label(key.written) and f"{key.written})" not in question.text
    ]
    if len(strays) == len(keys):
        letters, digits = True, may_hold_options  # else single digits may well be arithmetic
    else:
        labels = [key.written for key in keys if key.options and is_label(key.written)]
        letters, digits = any(map(str.isalpha, labels)), any(map(str.isdigit, labels))
    for key in strays:
        if digits if key.written.isdigit() else letters:
            raise InputError(
                f"the answer `{key.written}` seems to name an option, but the row has none",
                place=key.place,
                fix='Add them, or name their column with columns = { options = "..." }. '
                'If all answers are exact ones, set columns = { options = "" }.',
            )
