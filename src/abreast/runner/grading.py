"""Grade a run's rollouts before they are written, and keep slow graders off the measured path.

A judge, a program or a search runs only once every arm has played the round. It meets the replies
in an order that tells nothing of their arms, and equal replies share one grade.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from abreast.engine.budget import BudgetAccount
from abreast.engine.context import RunContext
from abreast.engine.judging import JudgeClient
from abreast.evidence.prices import quote_for, stated_quote
from abreast.pricing import Price
from abreast.recipe.grading import JUDGE, judge_route
from abreast.recipe.load import RecipeFile
from abreast.recipe.places import SettingError
from abreast.recipe.target import resolve_target
from abreast.records import CUT, NO_ANSWER, TASK_STREAM, Record
from abreast.services.checker import CheckerError, CheckerProgram
from abreast.services.environment import ESSENTIAL, inherit
from abreast.workload.protocol import Workload
from abreast.workload.tasks.graders import GRADERS, attempt_of
from abreast.workload.tasks.graders.isolation import Isolation
from abreast.workload.tasks.graders.seam import Attempt, UngradedError
from abreast.workload.tasks.graders.thinking import began_in_thinking
from abreast.workload.tasks.loading import Questions
from abreast.workload.tasks.model import Grade, Task

Write = Callable[[Record], None]

_PYTHONS_OWN = ("PYTHONPATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE")


def _tasks_of(workload: Workload) -> list[Task]:
    return workload.tasks.tasks if isinstance(workload, Questions) else []


def check_graders(source: RecipeFile, workload: Workload) -> dict[str, str]:
    """Refuse tasks that the recipe cannot grade, and return the digest of the checker's script."""
    recipe = source.recipe
    for task in _tasks_of(workload):
        if task.grader == "command" and not recipe.checker:
            fix = 'Add [checker] with a `command`, such as ["{python}", "check.py"].'
        elif task.grader == "judge" and not recipe.judge:
            fix = "Add [judge] with its `url` and `model`."
        elif task.grader == "judge" and recipe.judge and not _has_standard(task, source):
            fix = "Give [judge] a `rubric`, or the row a `rubric` or an `answer` to compare with."
        else:
            continue
        problem = f"the grader `{task.grader}` cannot grade the task “{task.question[:60]}”"
        raise SettingError(("workload", "tasks"), problem, fix)
    judge_price(source)
    if recipe.checker:
        return CheckerProgram(recipe.checker, source.folder, source.variables).file_digests()
    return {}


def _has_standard(task: Task, source: RecipeFile) -> bool:
    judge = source.recipe.judge
    return bool((judge and judge.rubric) or task.rubric or task.answer or task.calls)


def judge_price(source: RecipeFile) -> Price | None:
    """Return the judge's price. Refuse a budget that cannot be held without one."""
    if not (judge := (recipe := source.recipe).judge):
        return None
    route = judge_route(recipe, judge, source.variables)
    price = (stated_quote(route, recipe.prices, None) or quote_for(route, [route])).price
    if price is None and not judge.owned and recipe.budget and recipe.budget.tokens is None:
        problem = f"`{judge.model}` has no price, so a budget in dollars cannot be held"
        fix = "Give [judge] a `vendor` or a `price`, or add `tokens` to the budget."
        raise SettingError((*JUDGE, "model"), problem, fix)
    return price


class Replies:
    """Stands between the engine's records and the run folder."""

    def __init__(self, source: RecipeFile, workload: Workload) -> None:
        self._tasks = {task.id: task for task in _tasks_of(workload)}
        self._keep_replies = source.recipe.workload.keep_replies
        self.waiting: dict[tuple[str, Attempt], _Waiting] = {}
        self._cut: list[tuple[Record, Task, Write]] = []  # and without any mark
        self._begin_in_thinking: set[tuple[str, str, str | None]] = set()

    def take(self, record: Record, write: Write) -> None:
        """Write a record, once it has its grade if it is to get one."""
        task = self._tasks.get(record.session) if record.stream == TASK_STREAM else None
        if task is None or not record.ok or record.reward is not None:
            write(record)
            return
        if began := began_in_thinking(record.reply_text or ""):
            self._begin_in_thinking.add(_speaker_of(record))
        if began is None and record.finish_reason == "length":
            self._cut.append((record, task, write))
        else:
            self._grade(record, task, write, record.reply_text or "")

    def release_cut(self) -> None:
        """Grade the cut replies that may be all thinking, which only their model's others show."""
        while self._cut:
            record, task, write = self._cut.pop(0)
            is_thinking = _speaker_of(record) in self._begin_in_thinking
            self._grade(record, task, write, "" if is_thinking else record.reply_text or "")

    def _grade(self, record: Record, task: Task, write: Write, text: str) -> None:
        attempt = attempt_of(text, record.reply_calls or ())
        if not self._keep_replies:
            record.reply_text = record.reply_calls = None
        grader = GRADERS[task.grader]
        if record.finish_reason == "length" and grader.rests_on_absence(task):
            write(_graded(record, task, CUT))
        elif grader.at_once:
            write(_graded(record, task, grader.at_once(task, attempt)))
        else:
            alike = self.waiting.setdefault((task.id, attempt), _Waiting(task, attempt, [], write))
            alike.records.append(record)

    def give_up(self) -> None:
        """Write the records that still wait, without a reward."""
        self.release_cut()
        for each in self.waiting.values():
            each.finish(f"{each.task.grader}: the run stopped first")
        self.waiting.clear()


def _speaker_of(record: Record) -> tuple[str, str, str | None]:
    return record.model, record.arm, record.served_model


@dataclass
class _Waiting:
    """The rollouts of a round that gave one reply to one task."""

    task: Task
    attempt: Attempt
    records: list[Record]
    write: Write

    def finish(self, result: Grade | str) -> None:
        while self.records:
            self.write(_graded(self.records.pop(0), self.task, result))


def _graded(record: Record, task: Task, result: Grade | str) -> Record:
    """Give a record its grade, or the reason why it has none."""
    if isinstance(result, Grade) and record.finish_reason == "length":
        had_answered = result.answer if GRADERS[task.grader].reads_box else result.reward == 1
        result = result if had_answered else CUT
    if isinstance(result, str):
        record.ungraded = result
        return record
    record.reward = result.reward
    # Any other answer is the reply's own text.
    record.answer = result.answer if task.grader == "choice" else None
    if result.answer is None:
        record.notes = (*record.notes, NO_ANSWER)
    return record


class Grading:
    """The graders that work after a round, and what they work with."""

    def __init__(self, context: RunContext, replies: Replies, account: BudgetAccount | None):
        self.context, self._replies, self._account = context, replies, account
        source, variables = context.source, context.variables
        self.isolation = Isolation(inherit(variables, (*ESSENTIAL, *_PYTHONS_OWN)))
        self.judge: JudgeClient | None = None
        checker = source.recipe.checker
        self.checker = checker and CheckerProgram(checker, source.folder, variables)

    @contextlib.asynccontextmanager
    async def open(self, ports: Mapping[str, str]) -> AsyncIterator[None]:
        """Be ready to grade inside the block."""
        source, variables = self.context.source, self.context.variables
        if settings := source.recipe.judge:
            route = judge_route(source.recipe, settings, variables)
            target, price = resolve_target(source, route, variables, ports), judge_price(source)
            if self._account:
                self._account.foresee_judge(route, price)
            stop = self.context.stop
            self.judge = JudgeClient(settings, route, target, price, self._account, stop)
        try:
            yield
        finally:
            await self.isolation.close()

    @contextlib.asynccontextmanager
    async def round(self) -> AsyncIterator[None]:
        """Grade what the block's arms have replied, when it ends. No record is lost if it fails."""
        try:
            yield
            self._replies.release_cut()
            if (waiting := self._replies.waiting) and not self.context.stop.reason:
                await self._grade_all(sorted(waiting.values(), key=_blind_order))
        finally:
            self._replies.give_up()

    async def _grade_all(self, waiting: list[_Waiting]) -> None:
        recipe, stop = self.context.source.recipe, self.context.stop
        self.context.observer.activity(f"grading {len(waiting):,} replies")
        widths = {"judge": recipe.judge, "command": recipe.checker}

        async def lane(queue: Iterator[_Waiting]) -> None:
            for each in queue:
                if not stop.reason:
                    each.finish(await self._grade(each))

        async def lanes() -> None:
            async with asyncio.TaskGroup() as group:
                for name in GRADERS:
                    queue = iter([each for each in waiting if each.task.grader == name])
                    for _ in range(table.concurrency if (table := widths.get(name)) else 1):
                        group.create_task(lane(queue))

        if self.judge is None:
            await lanes()
            return
        with contextlib.closing(self.judge.sender.client):
            await self.judge.sender.supervise(lanes(), recipe.load.grace_s)

    async def _grade(self, waiting: _Waiting) -> Grade | str:
        task, later = waiting.task, GRADERS[waiting.task.grader].later
        assert later is not None
        try:
            return await later(task, waiting.attempt, _Means(self, waiting.records[0]))
        except (UngradedError, CheckerError) as error:
            return f"{task.grader}: {error}"


def _blind_order(waiting: _Waiting) -> bytes:
    return hashlib.sha256(repr((waiting.task.id, waiting.attempt)).encode()).digest()


class _Means:
    """The means for one reply. The judge's use is put on `payer`, which no grader sees."""

    def __init__(self, grading: Grading, payer: Record) -> None:
        self._grading, self._payer, judge = grading, payer, grading.context.source.recipe.judge
        self.rubric = (judge and judge.rubric) or ""

    async def ask_judge(self, instructions: str, case: str, schema: dict[str, Any]) -> str:
        assert self._grading.judge
        log = self._log_of("judge")
        return await self._grading.judge.ask(self._payer, instructions, case, schema, log)

    async def run_checker(self, stdin: bytes) -> str:
        assert self._grading.checker
        stop, log = self._grading.context.stop, self._log_of("checker")
        return await self._grading.checker.last_line(stdin, stop, log)

    async def isolated(self, function: Callable[..., bool], cpu_s: float, *texts: str) -> bool:
        return await self._grading.isolation.call(function, cpu_s, *texts)

    def _log_of(self, name: str) -> Callable[[str], None] | None:
        """What a judge or a checker says may quote the reply, so it is kept only with those."""
        context = self._grading.context
        if not context.source.recipe.workload.keep_replies:
            return None
        return lambda said: context.observer.log(name, f"{self._payer.session}: {said}")
