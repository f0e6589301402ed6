"""Open a set of tasks as a run's workload: read every question, digest them all, sample some."""

import functools
import hashlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import msgspec

from abreast.errors import InputError, first_few, suggest
from abreast.files.hub import Fetched
from abreast.recipe.model import Recipe, WorkloadSettings
from abreast.records import Dataset, RoundKey
from abreast.workload.builtin import BUILTIN_PREFIX, builtin_questions
from abreast.workload.echoes import Quotes, without_generated_text
from abreast.workload.protocol import Share
from abreast.workload.tasks.graders import reads_box
from abreast.workload.tasks.model import (
    CHOICE_PROMPT,
    EXACT_PROMPT,
    Question,
    Remarks,
    Task,
    TaskSet,
    check_template,
    render,
)
from abreast.workload.tasks.reading import read_questions
from abreast.workload.tasks.sources import subject_name, task_files
from abreast.workload.tasks.table import check_settings
from abreast.workload.text import Vocabulary

_EXCERPT_CHARACTERS = 2000  # of a question, where a run keeps it
_DIGESTED_IF_STATED = [name for name in Question._field_defaults if name != "place"]


def open_tasks(source: Path | Fetched | str, workload: WorkloadSettings, seed: int) -> TaskSet:
    """Read, check and sample the tasks of a file, a folder or `builtin:routing`."""
    check_settings(workload)
    remarks = Remarks()
    notes, left_out = remarks.notes, remarks.left_out
    if isinstance(source, str) and source.startswith(BUILTIN_PREFIX):
        questions = [q._replace(named_grader=workload.grader) for q in builtin_questions(source)]
    else:
        files = task_files(source if isinstance(source, Fetched) else Path(source), notes)
        questions = [each for file in files for each in read_questions(file, workload, remarks)]
    usable = _distinct(questions, left_out)
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in sorted(left_out.items()))
    if not usable:
        problem = f"every row is left out ({reasons})" if left_out else "there are no questions"
        raise InputError(problem, place=str(source), fix="Check that this is the right file.")
    if left_out:
        rows = left_out.total() + len(usable)
        notes.insert(0, f"Rows left out: {left_out.total():,} of {rows:,} ({reasons}).")
    if remarks.unused:
        notes.append(f"Columns that are not used: {first_few(sorted(remarks.unused), 20)}.")
    if exact := sum(q.grader == "exact" and not q.options for q in usable.values()):
        notes.append(f"Questions without options, whose answers must be exact: {exact:,}.")
    pool = _narrowed(usable, workload.subjects)
    if workload.limit and workload.limit > len(pool):
        notes.append(f"`limit` is {workload.limit:,}, but the tasks number only {len(pool):,}.")
    answers = (
        {re.sub(r"[.,\s]", "", a) for a in (q.answer, *q.other_answers)}
        for q in pool.values()
        if q.other_answers
    )
    if several := sum(len(each) > 1 for each in answers):
        notes.append(f"Questions with several answers, of which any one is right: {several:,}.")
    has_boxes = any(reads_box(question.grader) for question in pool.values())
    if workload.prompt is not None:
        check_template(workload.prompt, has_options=any(q.options for q in pool.values()))
        if has_boxes and "\\boxed" not in workload.prompt:
            notes.append("The prompt does not ask for \\boxed{}, and only boxed answers score.")
    ids = sample({id_: question.subject for id_, question in pool.items()}, workload.limit, seed)
    return TaskSet(
        tasks=[
            pool[id_].as_task(id_, _template(pool[id_], workload.prompt, has_boxes)) for id_ in ids
        ],
        sha256=_digest(usable.values()),
        notes=notes,
        left_out=dict(sorted(left_out.items())),
        places={id_: pool[id_].place for id_ in sorted(ids) if pool[id_].place},
    )


def _distinct(questions: list[Question], left_out: Counter[str]) -> dict[str, Question]:
    """Keep each question once, since a copy would count as independent evidence."""
    copies: dict[str, list[Question]] = {}
    for question in questions:
        # An id tells nothing of the answer, as run folders are published.
        asked = [question.text, question.options, *_stated(question, "messages", "tools")]
        copies.setdefault(_sha256(asked)[:16], []).append(question)
    usable = {}
    for id_, same in copies.items():
        if same[1:] and len({_digested(each._replace(subject="")) for each in same}) > 1:
            left_out["conflicting_answers"] += len(same)
            continue
        usable[id_] = min(same, key=lambda each: each.subject)  # in whichever order they came
        if len(same) > 1:
            left_out["duplicate"] += len(same) - 1
    return usable


def _narrowed(usable: dict[str, Question], subjects: Sequence[str]) -> dict[str, Question]:
    known, wanted = {q.subject for q in usable.values()}, set(map(subject_name, subjects))
    if unknown := sorted(wanted - known):
        problem = f"no task has the subject `{unknown[0]}`"
        raise InputError(problem, place="workload.subjects", fix=suggest(unknown[0], known))
    return {id_: q for id_, q in usable.items() if q.subject in (wanted or known)}


def _digest(questions: Iterable[Question]) -> str:
    ordered = sorted(questions, key=lambda question: question[:6])
    # A lone subject is usually the file's name, and decides nothing about what is asked.
    if len({question.subject for question in ordered}) == 1:
        ordered = [question._replace(subject="") for question in ordered]
    return _sha256(list(map(_digested, ordered)))


def _digested(question: Question) -> tuple[object, ...]:
    if question.named_grader and question.grader == question._replace(named_grader=None).grader:
        question = question._replace(named_grader=None)
    return *question[:4], *_stated(question, *_DIGESTED_IF_STATED)


def _stated(question: Question, *fields: str) -> list[tuple[str, object]]:
    """Leave out the empty fields, so that a new one changes no earlier id or digest."""
    return [(name, value) for name in fields if (value := getattr(question, name))]


def _sha256(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()


def _template(question: Question, own: str | None, has_boxes: bool) -> str | None:
    """Ask for a box only where one is read, and the conversation does not ask for it itself."""
    if not reads_box(question.grader):
        return None if has_boxes and "\\boxed" in (own or "") else own
    asking = (message.content for message in question.messages if message.role != "tool")
    if own or any("\\boxed" in text for text in asking):
        return own
    return CHOICE_PROMPT if question.options else EXACT_PROMPT


def _excerpt(task: Task) -> str:
    text, half = render("{problem}", task.question, task.options, ""), _EXCERPT_CHARACTERS // 2
    return text if len(text) <= _EXCERPT_CHARACTERS else f"{text[:half]} [...] {text[-half:]}"


def sample(subject_of: Mapping[str, str], limit: int | None, seed: int) -> list[str]:
    """Return `limit` ids, as even across subjects as their sizes allow, in a shuffled order.

    Subjects take turns to give a question, so a larger limit keeps the smaller sample.
    """
    turns: dict[str, Iterator[int]] = defaultdict(itertools.count)
    drawn = sorted(subject_of, key=lambda id_: _rank(seed, "draw", id_))
    turn = {id_: next(turns[subject_of[id_]]) for id_ in drawn}
    chosen = sorted(turn, key=lambda id_: (turn[id_], _rank(seed, "turn", id_)))[:limit]
    return sorted(chosen, key=lambda id_: _rank(seed, "order", id_))


def _rank(*key: object) -> bytes:
    # A hash, because `random` may draw differently in another version of Python.
    return hashlib.blake2b(repr(key).encode(), digest_size=16).digest()


@dataclass(frozen=True)
class TaskShare(Share):
    """A share of a round of tasks."""

    tasks: list[Task]  # all of the round's


@dataclass
class Questions:
    """A set of tasks, of which each round asks a part."""

    tasks: TaskSet
    _address: str
    _recipe: Recipe
    vocabulary: Vocabulary

    def describe(self) -> Dataset:
        """Return what the receipt says about the tasks."""
        kept = self.tasks.tasks if self._recipe.workload.keep_questions else []
        return Dataset(
            source=self._address,
            sha256=self.tasks.sha256,
            traces=len(self.tasks.tasks),
            tasks=self.tasks.ids_by_subject(),
            chance_reward=fmean(1 / len(t.options) if t.options else 0 for t in self.tasks.tasks),
            notes=self.tasks.notes,
            places=self.tasks.places,
            questions={task.id: _excerpt(task) for task in kept},
        )

    def share(self, key: RoundKey, salt: str, worker: int = 0, workers: int = 1) -> TaskShare:
        """Return one worker's lanes of a round."""
        recipe = self._recipe
        settings = recipe.workload, recipe.load, recipe.seed
        tasks = self.tasks.of_round(key.round, recipe.load.rounds)
        lanes = len(tasks) * recipe.workload.repeats if recipe.load.rate else key.concurrency
        return TaskShare(
            key, range(worker, lanes, workers), *settings, self.vocabulary, salt, tasks
        )

    def requests_in(self, key: RoundKey) -> float:
        """Return an arm's rollouts in a round."""
        return len(self.share(key, "").tasks) * self._recipe.workload.repeats

    def without_prompts(self, text: str) -> str:
        """Take out of a server's words whatever they echo of a question, or of a probe."""
        return without_generated_text(self._quotes.without(text))

    @functools.cached_property
    def _quotes(self) -> Quotes:
        return Quotes(task.prompt for task in self.tasks.tasks)
