"""Make a question of one row, whichever program wrote its cells."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from abreast.errors import InputError, suggest
from abreast.files.rows import Row, plain
from abreast.recipe.model import WorkloadSettings
from abreast.workload.tasks.cells import any_text_of, is_empty, structure_of, text_of
from abreast.workload.tasks.columns import Columns, is_prose
from abreast.workload.tasks.conversations import (
    NotTextError,
    calls_in,
    is_conversation,
    messages_in,
    tools_in,
    with_paired_results,
)
from abreast.workload.tasks.graders import GRADERS, reads_box
from abreast.workload.tasks.graders.boxed import last_box
from abreast.workload.tasks.model import LETTERS, Call, Message, Question, Remarks, Tool, listing
from abreast.workload.tasks.options import (
    Options,
    options_in_cells,
    options_in_list,
    shuffled,
    wrong_answers,
)
from abreast.workload.tasks.sources import subject_name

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
_LIST_OF_TEXTS = re.compile(r"""\[\s*(['"]).*\1\s*\]""", re.S)
_FORMULA_ERROR = re.compile(r"#(?:N/A|DIV/0!|NAME\?|NUM!|REF!|VALUE!|SPILL!)")
_CALLS = re.compile(r"""[\[\s]*(?:\]$|\{.*["'](?:name|function)["'])""", re.S)
_OPEN_ENDED = ("judge", "command")  # the graders that take any answer, or none
_REPLY_COLUMNS = ("completion", "output", "response", "ideal", "expectedoutput", "referenceanswer")
_MOST_EXACT_WORDS = 5  # of a reply that is still taken for an exact answer


class LeftOutError(Exception):
    """A row makes no task, for the reason that it names."""


class Read(NamedTuple):
    """A row's question with its answer as written, and the row's own labels for its options."""

    place: str
    question: Question
    labels: tuple[str, ...]
    is_settled: bool  # its answer is the right option's letter already


def is_inspect(columns: Columns) -> bool:
    """Tell whether a row has inspect_ai's layout."""
    return (columns.question, columns.answer) == ("input", "target")


def has_key(question: Question) -> bool:
    """Tell whether its answer is read by the file's habits. A judge cannot tell what `2` means."""
    is_judged_choice = question.grader == "judge" and question.options and question.answer
    return reads_box(question.grader) or bool(is_judged_choice)


def cell_text(row: Row, column: str | None) -> str:
    """Return the text in a column, which the row may lack."""
    return "" if column is None else text_of(row.cells[column], row.place)


def verdict_of(row: Row, columns: Columns) -> str | None:
    """Return MMLU-Redux's verdict on a row, if it has one."""
    return _VERDICTS.get(plain(cell_text(row, columns.error_type)))


class RowReader:
    """Reads one row by its columns."""

    def __init__(
        self, row: Row, columns: Columns, settings: WorkloadSettings, remarks: Remarks
    ) -> None:
        self._row, self._place, self._columns = row, row.place, columns
        self._settings, self._remarks = settings, remarks

    def read(self, subject: str, is_redux: bool) -> Read:
        """Return its question, or raise `LeftOutError` or `NotTextError`."""
        row, columns, place = self._row, self._columns, self._place
        if any(not is_empty(row.cells[name]) for name in columns.attachment):
            raise NotTextError
        messages, is_chat = self._messages()
        key, calls = self._expected(messages)
        last = max((n for n, each in enumerate(messages) if each.role == "user"), default=None)
        if last is None:
            raise LeftOutError("no_question")
        key = self._reviewed(key) if is_redux else key
        tools = tools_in(self._raw(columns.tools), place)
        named = self._grader(key, calls, tools)
        says_no_call = named == "tool_call" and key == []
        if is_empty(key) and not (calls or says_no_call or named in _OPEN_ENDED):
            raise LeftOutError("no_answer")
        options = self._options()
        text = messages[last].content.strip()
        if options.texts:
            text = text.removesuffix(listing(options.texts)).rstrip()  # Gym's `problem` lists them
        text = self._with_passage(text, [text, *options.texts, *(m.content for m in messages)])
        if named == "tool_call":
            # Where a conversation's reply is prose, no call is expected.
            if not calls and (_CALLS.match(str(key)) or not is_chat):
                calls = calls_in(key, place)
            key = ""
        answer, *others = self._answers(key, named, has_options=bool(options.texts))
        is_settled = False
        if not options.texts and (named or "choice") == "choice" and (wrong := self._wrong()):
            if answer in wrong:
                raise LeftOutError("conflicting_answers")
            options, is_settled = shuffled(text, [answer, *wrong], place), True
            answer, others = LETTERS[options.texts.index(answer)], []
        else:
            self._note_unused(*columns.wrong)
        is_usual = "answer" not in self._settings.columns
        is_reply = is_chat or (is_usual and plain(columns.answer or "") in _REPLY_COLUMNS)
        if is_reply and not (named or options.texts) and len(answer.split()) > _MOST_EXACT_WORDS:
            problem = "the expected reply is prose, which no other reply would equal"
            fix = 'Set grader = "judge", "contains" or "command"; or "exact" if it has to.'
            raise InputError(problem, place=place, fix=fix)
        messages[last] = Message("user", text)
        question = Question(
            text,
            options.texts,
            answer,
            subject_name(cell_text(row, columns.subject)) or subject,
            messages=with_paired_results(messages, place) if len(messages) > 1 else (),
            tools=tools,
            calls=tuple(call._replace(id="") for call in calls),
            other_answers=tuple(others),
            rubric=any_text_of(self._raw(columns.rubric), place) if named in _OPEN_ENDED else "",
            metadata=self._metadata(named),
            named_grader=named,
        )
        labels = options.labels if has_key(question) else ()
        return Read(place, question, labels, is_settled)

    def _raw(self, column: str | None) -> Any:
        return None if column is None else self._row.cells[column]

    def _messages(self) -> tuple[list[Message], bool]:
        """Return all that the row says, and whether it was written as a conversation."""
        columns, place = self._columns, self._place
        asked, history = self._raw(columns.question), self._raw(columns.messages)
        is_chat = is_conversation(asked)
        messages = messages_in(history, place)
        if is_chat:
            messages = messages or messages_in(asked, place)
        elif text := text_of(asked, place) or self._instruction():
            said = [each.content for each in messages if each.role == "user"]
            is_history = plain(columns.messages or "").endswith("history")
            if is_history or not any(text in text_of(each, place) for each in said[-1:] + said[:1]):
                messages.append(Message("user", text))
            elif len(said) == 1 and messages[0].role == "user" and columns.answer:
                messages = [Message("user", text)]  # it only repeats the row, ready to train on
            else:
                is_chat = True
        else:
            is_chat = True
        system = self._raw(columns.system)
        if not is_empty(system):
            first = messages_in([{"role": "system", "content": system}], place)
            messages = first + [each for each in messages if each not in first]
        return messages, is_chat

    def _instruction(self) -> str:
        """Alpaca's `input` is empty where its instruction is the whole question."""
        names = (name for name in self._columns.passage if plain(name) == "instruction")
        return cell_text(self._row, next(names, None))

    def _expected(self, messages: list[Message]) -> tuple[Any, tuple[Call, ...]]:
        """Return the answer's cell and the expected calls. Take a final reply off `messages`."""
        key, reply = self._raw(self._columns.answer), Message("assistant", "")
        if is_conversation(key):
            messages += messages_in(key, self._place)
            key = None
        while messages and messages[-1].role == "assistant":
            last = messages.pop()
            reply = Message(
                "assistant", f"{last.content}\n{reply.content}", last.calls + reply.calls
            )
        written = self._raw(self._columns.calls)
        calls = calls_in(written, self._place)
        if not is_empty(key):
            return key, calls
        no_call: list[Call] | None = [] if [] in (key, structure_of(written)) else None
        return reply.content.strip() or no_call, calls or reply.calls

    def _reviewed(self, key: Any) -> Any:
        """Return the key by MMLU-Redux's verdict. As in NeMo Gym, a correction must be a letter."""
        verdict = verdict_of(self._row, self._columns)
        correction = cell_text(self._row, self._columns.correction) if verdict == _WRONG_KEY else ""
        if correction in tuple("ABCD"):
            return correction
        if verdict != _OK:
            raise LeftOutError(verdict or "unknown_error_type")
        return key

    def _grader(self, key: Any, calls: Sequence[Call], tools: Sequence[Tool]) -> str | None:
        """Return the grader that the row or the recipe names, or that the row calls for."""
        if written := cell_text(self._row, self._columns.grader):
            if name := next((name for name in GRADERS if plain(name) == plain(written)), None):
                return name
            fix = f'{suggest(written.lower(), GRADERS)} Or set columns = {{ grader = "" }}.'
            raise InputError(f"`{written[:40]}` is no grader", place=self._place, fix=fix)
        name = self._settings.grader
        if (calls or (tools and _CALLS.match(str(key)))) and name not in _OPEN_ENDED:
            return "tool_call"
        if not name and is_empty(key) and not is_empty(self._raw(self._columns.rubric)):
            return "judge"
        return name

    def _options(self) -> Options:
        columns, cell = self._columns, self._raw(self._columns.options)
        if is_empty(cell):
            return options_in_cells([self._raw(name) for name in columns.each_option], self._place)
        self._note_unused(*columns.each_option)
        return options_in_list(cell, self._place, may_be_bare=is_inspect(columns))

    def _note_unused(self, *names: str) -> None:
        self._remarks.unused.update(name for name in names if not is_empty(self._raw(name)))

    def _wrong(self) -> list[str]:
        return wrong_answers({name: self._raw(name) for name in self._columns.wrong}, self._place)

    def _with_passage(self, text: str, asked: Sequence[str]) -> str:
        """Put the passages before a question, and refuse text that may be one and is not asked."""
        columns, place = self._columns, self._place
        cells = (self._raw(name) for name in columns.passage)
        items = (item for cell in cells for item in (cell if isinstance(cell, list) else [cell]))
        passages = dict.fromkeys(any_text_of(item, place) for item in items)
        whole = "\n\n".join([*(each for each in passages if each not in text), text])
        if "passage" not in self._settings.columns:
            for name in columns.doubtful:
                spare = plain(str(cell)) if is_prose(cell := self._raw(name)) else ""
                if spare not in plain(" ".join([whole, *asked])) and plain(text) not in spare:
                    fix = f'Set columns = {{ passage = "{name}" }} to ask with it, or passage = "".'
                    problem = f"the column `{name}` may be a part of the question"
                    raise InputError(problem, place=place, fix=fix)
        return whole

    def _answers(self, key: Any, grader: str | None, *, has_options: bool) -> list[str]:
        """Return the answers, of which any one is right."""
        place = self._place
        if grader in _OPEN_ENDED:
            return [any_text_of(key, place)]
        if isinstance(key, dict) and isinstance(key.get("text"), list):  # SQuAD's
            key = key["text"]
        elif grader != "regex" and isinstance(key, str) and _LIST_OF_TEXTS.fullmatch(key.strip()):
            key = structure_of(key, as_written=True) or key
        # Several options or numbers are likelier one answer, which no grader could tell.
        is_several = isinstance(key, list) and (
            len(key) < 2 or (not has_options and all(isinstance(each, str) for each in key))
        )
        answers = [text_of(each, place) for each in (key if is_several else [key])]
        if not has_options and reads_box(grader or "exact"):
            # Worked solutions end with the answer: GSM8K's after a mark, and MATH's in a box.
            answers = [last_box(each) or re.split(r"\s#### ", each)[-1] for each in answers]
        answers = list(dict.fromkeys(filter(None, answers)))
        if not (answers or grader == "tool_call"):
            raise LeftOutError("no_answer")
        if not has_options and any(map(_FORMULA_ERROR.fullmatch, answers)):
            raise LeftOutError("formula_error")
        return answers or [""]

    def _metadata(self, grader: str | None) -> tuple[tuple[str, str], ...]:
        """Return the other cells for a command. For any other grader, note them as unused."""
        columns = self._columns
        if grader != "command":
            self._remarks.unused.update(columns.unused)
            if columns.rubric and grader not in _OPEN_ENDED:
                self._note_unused(columns.rubric)
            return ()
        cells = ((name, any_text_of(self._raw(name), self._place)) for name in columns.spare)
        return tuple(sorted(pair for pair in cells if pair[1]))
