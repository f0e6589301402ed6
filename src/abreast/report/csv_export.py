"""A run as CSV: a row for each point, record or differing task. Unknown is an empty cell."""

import csv
import io
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, get_args, get_origin

from msgspec import Struct
from msgspec.structs import astuple, fields

from abreast.analysis.arranged import Analysis
from abreast.analysis.differing import differing_tasks
from abreast.analysis.metrics import figure_at
from abreast.analysis.summary import Comparison, Point, Summary, TaskOutcome
from abreast.analysis.table import key_of
from abreast.evidence.exact_json import compact_json
from abreast.evidence.stored import StoredRun
from abreast.records import Record
from abreast.report.answer import findings_on
from abreast.report.document import printable, printable_json

_FORMULA_STARTS = ("=", "+", "-", "@")
_ROWS_AT_ONCE = 1000
_LONGEST_CELL = 32_000  # Excel spills one of over 32,767 characters into further rows


def points_csv(summary: Summary) -> str:
    """Return a row for each point, with its comparison. Columns are named as gates name figures."""
    compared = {key_of(comparison): comparison for comparison in summary.comparisons}
    own = list(_columns(Point, summary.points))
    theirs = [name for name in _columns(Comparison, summary.comparisons) if name not in own]
    rows: list[list[Any]] = [[*own, *theirs, "findings", "run_id", "verdict", "stamp"]]
    for point in summary.points:
        figures = [figure_at(point, name) for name in own]
        if point.rate:  # the number of its rung would pass for a load
            figures[own.index("concurrency")] = None
        figures += [figure_at(compared.get(key_of(point)), name) for name in theirs]
        codes = [finding.code for finding in findings_on(summary, point)]
        rows.append([*figures, codes, summary.run_id, summary.verdict, summary.stamp])
    return _lines(rows)


def records_csv(run: StoredRun) -> Iterator[str]:
    """Yield a row for each record, with its cost, in pieces: a run may have millions."""
    load, columns = run.recipe.load, [*Record.__struct_fields__, "cost_usd"]
    columns[place := columns.index("concurrency")] = load.level(1).setting
    yield _lines([columns])
    analysis = Analysis(run)

    def row(record: Record) -> list[Any]:
        cells = [*astuple(record), analysis.believed_cost(record)]
        cells[place] = load.level(record.concurrency).rate or record.concurrency
        return cells

    rows = map(row, analysis.records())
    while piece := _lines(itertools.islice(rows, _ROWS_AT_ONCE)):
        yield piece


def tasks_csv(run: StoredRun) -> str:
    """Return a row for each task on which the arms differ, with their outcomes side by side."""
    own, of_arms = ("subject", "task", "place", "question"), TaskOutcome.__struct_fields__[1:]
    columns = [f"{arm.name}.{name}" for arm in run.recipe.arms for name in of_arms]
    rows: list[list[Any]] = [["model", run.recipe.load.level(1).setting, *own, *columns]]
    for task in differing_tasks(Analysis(run), _LONGEST_CELL // 2):
        cells = [getattr(task, name) for name in own]
        cells += [getattr(arm, name) for arm in task.arms for name in of_arms]
        cells[own.index("task")] = f"#{task.task}"  # or some would be read as numbers
        rows.append([task.model, task.rate or task.concurrency, *cells])
    # Without the mark, Excel reads a file in the system's code page.
    return "\N{BYTE ORDER MARK}" + _lines([_fitted(cell) for cell in row] for row in rows)


def _fitted(value: Any) -> Any:
    """Escapes can make text several times longer."""
    return printable(value)[: _LONGEST_CELL - value.count(";")] if isinstance(value, str) else value


def _columns(kind: type[Struct], values: Sequence[Struct]) -> Iterator[str]:
    """Yield the path of each figure. Lists of tables, and parts that no row has, are left out."""
    for field in fields(kind):
        inner = next(filter(_is_table, (field.type, *get_args(field.type))), None)
        if inner is None:
            yield field.name
        elif get_origin(field.type) not in (list, dict):
            parts = [part for value in values if (part := getattr(value, field.name)) is not None]
            if parts or inner is field.type:
                yield from (f"{field.name}.{name}" for name in _columns(inner, parts))


def _is_table(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _lines(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    match value:
        case bool():
            return "true" if value else "false"
        case Decimal():
            return f"{value:f}"
        case dict():
            return _cell(printable_json(compact_json(value))) if value else None
        case list() | tuple():
            return _cell(" ".join(map(str, value)))
        case str():
            # Where the decimal sign is a comma, a spreadsheet starts a cell at each semicolon.
            return ";".join(map(_without_formula, printable(value).split(";")))
    return value


def _without_formula(text: str) -> str:
    start = unicodedata.normalize("NFKC", text.replace('"', "").lstrip()[:1])
    return f"'{text}" if start.startswith(_FORMULA_STARTS) else text
