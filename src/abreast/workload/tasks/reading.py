"""Read a file's questions: row by row, and then their keys by what all the rows show."""

from collections.abc import Iterator, Sequence

from abreast.errors import InputError
from abreast.files.rows import Row
from abreast.recipe.model import WorkloadSettings
from abreast.workload.tasks.cells import is_empty
from abreast.workload.tasks.columns import Columns
from abreast.workload.tasks.conversations import NotTextError
from abreast.workload.tasks.decimals import with_decimal_points
from abreast.workload.tasks.graders import check
from abreast.workload.tasks.keys import Reading, refuse_stray_keys, with_letters
from abreast.workload.tasks.model import LETTERS, Question, Remarks
from abreast.workload.tasks.options import bare_label
from abreast.workload.tasks.row import (
    LeftOutError,
    Read,
    RowReader,
    cell_text,
    has_key,
    is_inspect,
    verdict_of,
)
from abreast.workload.tasks.sources import TaskFile, subject_name
from abreast.workload.tasks.table import Table, read_tables

_NULLS = ("null", "NULL", "None", "nan", "NaN", "NA", "N/A", "<NA>", "\\N")


def read_questions(file: TaskFile, settings: WorkloadSettings, remarks: Remarks) -> list[Question]:
    """Return a file's questions."""
    questions = []
    for table in read_tables(file.path, settings, remarks):
        subject = subject_name(table.sheet) or file.subject
        _remark_on_columns(table, file.path.name, subject, remarks)
        for place, question in _questions(table, subject, settings, remarks):
            try:
                check(question)
            except InputError as error:
                raise InputError(error.problem, place=place, fix=error.fix) from None
            questions.append(
                question._replace(place=file.name + place.removeprefix(str(file.path)))
            )
    return questions


def _remark_on_columns(table: Table, name: str, subject: str, remarks: Remarks) -> None:
    rows = table.rows
    # A spreadsheet saves merged cells as one value with blanks below it.
    blanks = sum(not cell_text(row, columns.subject) for row, columns in rows)
    if 0 < blanks < len(rows):
        remarks.notes.append(
            f"Rows of {name} that name no subject, and so have `{subject}`: {blanks:,}."
        )
    blanks = sum(all(is_empty(row.cells[n]) for n in c.passage) for row, c in rows if c.passage)
    if blanks:
        remarks.notes.append(f"Rows of {name} that are asked without a passage: {blanks:,}.")
    if any(not is_empty(row.cells.get("")) for row, _ in rows):
        remarks.unused.add("one without a name")


def _questions(
    table: Table, subject: str, settings: WorkloadSettings, remarks: Remarks
) -> Iterator[tuple[str, Question]]:
    """Yield each question with its place, once the whole table has shown how to read its key."""
    is_redux = any(verdict_of(row, columns) for row, columns in table.rows)
    read = []
    for row, columns in table.rows:
        try:
            read.append(RowReader(row, columns, settings, remarks).read(subject, is_redux))
        except LeftOutError as reason:
            remarks.left_out[str(reason)] += 1
        except NotTextError:
            remarks.left_out["not_text"] += 1
    if not read:
        return
    labelled = [each for each in read if each.labels]
    if settings.answer_base is None and all(map(_letter_by_label, labelled)):
        read = [_settled(each) if each.labels else each for each in read]
    open_rows = []
    for place, question, _, is_settled in read:
        if is_settled or not has_key(question):
            yield place, question
        else:
            open_rows.append((place, question))
    if open_rows and settings.columns.get("options") != "":
        unnamed = [row for row in open_rows if row[1].options or not row[1].named_grader]
        refuse_stray_keys(unnamed, may_hold_options=_may_hold_options(*table.rows[0]))
    # MMLU counts from 0, and is corrected with letters.
    usual: Sequence[Reading] = (0, "letter") if is_redux else ()
    if is_inspect(table.rows[0][1]):
        usual = ("letter",)
    choices = [(place, q) for place, q in open_rows if q.options]
    exact = [(place, q) for place, q in open_rows if not q.options]
    pointed = with_decimal_points(exact, has_semicolons=table.separator == ";")
    if changed := sum(q is not was for q, (_, was) in zip(pointed, exact, strict=True)):
        remarks.notes.append(f"Answers that are read with a decimal comma: {changed:,}.")
    if nulls := [q.answer for _, q in exact if q.answer in _NULLS]:
        remarks.notes.append(
            f"Answers such as `{nulls[0]}`, which may stand for an empty cell but are taken as "
            f"written: {len(nulls):,}."
        )
    places = (place for place, _ in (*choices, *exact))
    yield from zip(
        places, with_letters(choices, settings.answer_base, usual) + pointed, strict=True
    )


def _letter_by_label(read: Read) -> str | None:
    key = bare_label(read.question.answer)
    return LETTERS[read.labels.index(key)] if key in read.labels else None


def _settled(read: Read) -> Read:
    answer = _letter_by_label(read) or ""
    return read._replace(question=read.question._replace(answer=answer), is_settled=True)


def _may_hold_options(row: Row, columns: Columns) -> bool:
    spare = [str(row.cells[name]) for name in columns.unused]
    return len(spare) > 2 or any(cell.startswith(("[", "{")) for cell in spare)
