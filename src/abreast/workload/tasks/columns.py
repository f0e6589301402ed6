"""Tell the columns of a file of tasks apart, by their names and by what they hold."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

from abreast.errors import InputError, suggest
from abreast.files.rows import Row, plain
from abreast.workload.tasks.cells import is_empty
from abreast.workload.tasks.model import LETTERS

# For each role, the usual names from the most to the least telling. Names in one string rank alike.
_USUAL_NAMES = {
    "question": (
        "question questions questiontext",
        "problem",
        "prompt",
        "input query stem q",
        "questionstem",
        "instruction",
    ),
    "options": (
        "choices options answerchoices answeroptions",
        "alternatives endings questionchoices",
    ),
    "answer": (
        "answer correctanswer expectedanswer rightanswer goldanswer answerkey groundtruth",
        "answerletter correctletter correctoption correctchoice",
        "answerindex answeridx correctindex",
        "answers correct expected gold key target label",
        "solution",
        "bestanswer answermatchingbehavior ideal expectedoutput referenceanswer",
        "completion",
        "output response",
    ),
    "subject": ("subject", "subcategory", "category", "topic", "domain"),
    "error_type": ("errortype",),
    "correction": ("correctanswer",),
    "messages": ("messages", "conversation conversations", "history chathistory"),
    "system": ("systemprompt systemmessage", "system"),
    "tools": ("tools", "functions"),
    "calls": ("expectedtoolcalls expectedcalls", "toolcalls toolcall"),
    "grader": ("grader",),
    "rubric": ("rubric",),
}
# The roles that several columns may share.
_USUAL_PATTERNS = {
    "passage": re.compile(
        r"(reading|source|question|input)?"
        r"(passage|context|paragraph|para|article|story|document|background|scenario|excerpt"
        r"|stimulus|vignette|instruction)s?(text)?\d*"
    ),
    "wrong": re.compile(
        r"((in|un)correct|wrong|false)(answer|option|choice)s?[a-z]?\d*|(incorrect|wrong)\d*"
        r"|(distract[oe]r|foil)s?[a-z]?\d*|answernotmatchingbehavior"
    ),
    "attachment": re.compile(r"(images?|img|figure|audio|video)(url|path)?\d*|files|attachments?"),
}
ROLES = (*_USUAL_NAMES, *_USUAL_PATTERNS)
# Text under these names is part of the question in some data sets, and gives it away in others.
_DOUBTFUL = re.compile(
    r"(text|body|content|sentence|premise|hypothesis|code|snippet|startercode|table|data|ctx"
    r"|dialog|dialogue|conversation|history|transcript|email|ticket|message|case"
    r"|input|query|stem|prompt)\d*"
)
# Row numbers, and what MMLU-Redux and NeMo Gym keep beside a task.
_IGNORED = re.compile(r"u?u?id|index|unnamed\d+|source|potentialreason|problem|subsetformetrics")
_ONE_OPTION = re.compile(r"(option|choice|answer|opt|op|)([a-z]|\d{1,2})")
# A name does not settle these: `system` may be an organ's, and `article` a number or a link.
_SENTENCE = re.compile(r"\S\s+\S+\s+\S|[.!?]$|[\u2e80-\ud7ff]{8}")
_STRUCTURE = re.compile(r"^\[\s*\{|^\{")
_LOOKS_OF = {
    "passage": re.compile(r"\S\s+\S|[\u0e00-\u0eff\u2e80-\ud7ff]{4}|^[\[{]"),
    "system": _SENTENCE,
    "attachment": re.compile(r"\w\.[a-zA-Z]\w{1,3}\b|^data:|://|^[\[{]|^b['\"]"),
    "tools": _STRUCTURE,
    "calls": _STRUCTURE,
}


class Columns(NamedTuple):
    """The header of each role, or None."""

    question: str | None
    answer: str | None
    subject: str | None
    error_type: str | None  # MMLU-Redux's verdict on a row
    correction: str | None  # and its better answer
    options: str | None  # all in one cell
    messages: str | None
    system: str | None
    tools: str | None
    calls: str | None
    grader: str | None
    rubric: str | None
    passage: tuple[str, ...]  # what goes before the question
    wrong: tuple[str, ...]  # the options besides the answer
    attachment: tuple[str, ...]
    each_option: tuple[str, ...]  # one to a cell
    spare: tuple[str, ...]

    @property
    def asks(self) -> bool:
        """Whether there is something to send."""
        return bool(self.question or self.messages)

    @property
    def are_enough(self) -> bool:
        """Whether these make a task, whatever the recipe's grader."""
        expected = (self.answer, self.messages, self.calls, self.grader, self.rubric)
        return self.asks and any(expected)

    @property
    def unused(self) -> list[str]:
        """The spare columns that a user may have meant to be read."""
        return [name for name in self.spare if not _IGNORED.fullmatch(plain(name))]

    @property
    def doubtful(self) -> list[str]:
        """The spare columns whose names suggest a part of the question."""
        return [name for name in self.spare if _DOUBTFUL.fullmatch(plain(name))]


def is_prose(cell: Any) -> bool:
    """Tell whether a cell holds more than a label."""
    return bool(_SENTENCE.search(str(cell).strip()))


def with_columns(
    rows: Sequence[Row], named: Mapping[str, str], place: str
) -> list[tuple[Row, Columns]]:
    """Return each row with its own columns, since JSON rows need not share keys."""
    names = list(dict.fromkeys(name for row in rows for name in row.cells))
    unfit = frozenset(name for name in names if not _holds_its_role(name, rows))
    turns = [group for group in _alternatives(names, named) if _take_turns(group, rows)]
    columns_of = cache(lambda names: find_columns(names, named, place, unfit))

    def names_in(row: Row) -> tuple[str, ...]:
        idle: set[str] = set()
        for group in turns:
            present = [name for name in group if name in row.cells]
            idle.update(sorted(present, key=lambda name: is_empty(row.cells[name]))[1:])
        return tuple(name for name in row.cells if name not in idle)

    return [(row, columns_of(names_in(row))) for row in rows]


def _is_usual(name: str, role: str) -> bool:
    if role in _USUAL_PATTERNS:
        return bool(_USUAL_PATTERNS[role].fullmatch(plain(name)))
    return any(plain(name) in rank.split() for rank in _USUAL_NAMES[role])


def _holds_its_role(name: str, rows: Sequence[Row]) -> bool:
    cells = (str(cell).strip() for row in rows if not is_empty(cell := row.cells.get(name)))
    if _is_usual(name, "messages") and plain(name) != "messages":
        return any(map(_STRUCTURE.search, cells))
    looks = next((looks for role, looks in _LOOKS_OF.items() if _is_usual(name, role)), None)
    return looks is None or any(map(looks.search, cells))


def _alternatives(names: Sequence[str], named: Mapping[str, str]) -> Iterable[list[str]]:
    """Yield the columns that could hold one role, as after two data sets were joined."""
    taken = set(map(plain, named.values()))
    for role in ("question", "answer", "options", "subject"):
        group = [name for name in names if _is_usual(name, role) and plain(name) not in taken]
        if len(group) > 1 and role not in named:
            yield group


def _take_turns(group: Sequence[str], rows: Sequence[Row]) -> bool:
    """Tell whether no row fills two of some columns differently, so that they mean the same."""
    filled = (
        {str(cell).strip() for name in group if not is_empty(cell := row.cells.get(name))}
        for row in rows
    )
    return all(len(values) < 2 for values in filled)


def find_columns(
    names: Sequence[str],
    named: Mapping[str, str],
    place: str | None = None,
    unfit: frozenset[str] = frozenset(),
) -> Columns:
    """Match a header with the roles. `named` overrides the usual names, and "" means none.

    Given a `place`, two columns for one role are refused. `unfit` ones do not hold what they say.
    """
    taken = {plain(name) for name in named.values()}
    free = [name for name in names if plain(name) and plain(name) not in taken]

    def take_all(role: str) -> tuple[str, ...]:
        fit = [name for name in free if role == "question" or name not in unfit]
        if role in named:
            wanted = plain(named[role])
            found = [name for name in names if wanted and plain(name) == wanted]
            found = [name for name in found if name == named[role]] or found
        elif role in _USUAL_PATTERNS:
            found = sorted((name for name in fit if _is_usual(name, role)), key=_in_order)
        else:
            ranks = ([n for n in fit if plain(n) in rank.split()] for rank in _USUAL_NAMES[role])
            found = next(filter(None, ranks), [])
        free[:] = [name for name in free if name not in found]
        return tuple(found)

    def take(role: str) -> str | None:
        if len(found := take_all(role)) > 1 and place:
            problem = f"both `{found[0]}` and `{found[1]}` could hold the {role}"
            fix = f'Rename one, or choose with columns = {{ {role} = "{found[0]}" }}.'
            raise InputError(problem, place=place, fix=fix)
        return next(iter(found), None)

    question, subject, error_type = take("question"), take("subject"), take("error_type")
    # Only beside a verdict and an `answer` is `correct_answer` a correction, not the key itself.
    is_reviewed = error_type and ("answer" in named or "answer" in map(plain, free))
    correction = take("correction") if is_reviewed else None
    answer, options = take("answer"), take("options")
    messages, system, tools, calls = map(take, ("messages", "system", "tools", "calls"))
    grader, rubric = take("grader"), take("rubric")
    passage, wrong, attachment = map(take_all, ("passage", "wrong", "attachment"))
    each_option = () if "options" in named else _option_columns(free)
    return Columns(
        *(question, answer, subject, error_type, correction, options),
        *(messages, system, tools, calls, grader, rubric),
        *(passage, wrong, attachment, each_option),
        spare=tuple(name for name in free if name not in each_option),
    )


def _in_order(name: str) -> tuple[bool, str]:
    """Instructions first, and then by name, so that the order of the columns changes nothing."""
    return "instruction" not in plain(name), re.sub(r"\d+", lambda n: n[0].zfill(4), plain(name))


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


def refuse_twins(names: Sequence[str], named: Mapping[str, str], place: str) -> None:
    """Refuse a header that has a name twice, if one of the two would be lost."""
    columns = find_columns(names, named)
    used = {
        n for role in columns[:-1] if role for n in ((role,) if isinstance(role, str) else role)
    }
    for name in sorted(used):
        is_option = name in columns.each_option
        if sum(other == name or (is_option and plain(other) == plain(name)) for other in names) > 1:
            raise InputError(f"two columns are named `{name}`", place=place, fix="Rename one.")


def require(
    columns: Columns, names: Sequence[str], named: Mapping[str, str], place: str, *, answers: bool
) -> None:
    """Refuse a header that lacks a question, `answers` or a column that the recipe names."""
    names = [name[:40] for name in names[:30] if name]
    for role, name in named.items():
        if name and not getattr(columns, role):
            fix = suggest(name, names) if names else "Give the file a header."
            raise InputError(f"there is no column `{name}`", place=place, fix=fix)
    if not (columns.are_enough if answers else columns.asks):
        role = "answer" if columns.asks else "question"
        problem = f"there is no column for the {role} among: {', '.join(names)}"
        fix = f'Name it with columns = {{ {role} = "..." }}'
        fix += ', or set grader = "judge" or "command".' if columns.asks else "."
        raise InputError(problem, place=place, fix=fix)
