"""The tasks on which a run's arms differ, with what each arm made of them."""

import itertools
from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from abreast.analysis.arranged import Analysis
from abreast.analysis.statistics import tidy
from abreast.analysis.summary import Differing, DifferingTask, Outcome, TaskOutcome
from abreast.records import CUT, Record

# What a summary and its page hold. The CSV has every task, and whole replies.
MOST_TASKS, LONGEST_TEXT = 300, 1500


class _Rollout(NamedTuple):
    reward: float | None
    lacks: Outcome  # what it is if it has no reward
    model: str | None
    answer: str | None
    reply: str | None


_Repeats = dict[int, _Rollout]


def differing_in_summary(analysis: Analysis) -> Differing | None:
    """Return as many of the tasks as a summary holds, drawn from each subject in turn."""
    if not analysis.subjects or len(analysis.run.recipe.arms) < 2:
        return None
    tasks = differing_tasks(analysis, LONGEST_TEXT)
    subjects = itertools.groupby(tasks, lambda task: (task.model, task.concurrency, task.subject))
    turns = [turn for _, own in subjects for turn, _ in enumerate(own)]
    chosen = sorted(sorted(range(len(tasks)), key=turns.__getitem__)[:MOST_TASKS])
    return Differing(count=len(tasks), tasks=[tasks[index] for index in chosen])


def differing_tasks(analysis: Analysis, longest_text: int) -> list[DifferingTask]:
    """Return them by rung and subject. The first of a subject are the first arm's worst losses."""
    recipe, dataset = analysis.run.recipe, analysis.run.receipt.dataset
    rollouts: dict[tuple[str, int, str, str], _Repeats] = {}
    for record in analysis.records():
        if record.phase == "measure":
            key = record.model, record.concurrency, record.session, record.arm
            rollouts.setdefault(key, {})[record.turn] = _rollout(record, longest_text)
    found = []
    for rung, (subject, ids) in itertools.product(
        analysis.rungs(), sorted((dataset.tasks or {}).items())
    ):
        model, _, concurrency = rung[0].key
        own = []
        for task in ids:
            arms = {
                a.name: rollouts.get((model, concurrency, task, a.name), {}) for a in recipe.arms
            }
            if _differ(outcomes := [*_outcomes(arms)]):
                each = DifferingTask(
                    model=model,
                    concurrency=concurrency,
                    rate=rung[0].rate,
                    subject=subject,
                    task=task,
                    place=dataset.places.get(task),
                    question=_clipped(dataset.questions.get(task), longest_text),
                    arms=outcomes,
                )
                own.append(each)
        found += sorted(own, key=lambda each: [min(0, arm.delta or 0) for arm in each.arms])
    return found


def _rollout(record: Record, longest_text: int) -> _Rollout:
    lacks: Outcome = "failed" if not record.ok else "cut" if record.ungraded == CUT else "ungraded"
    reply = record.reply_text
    if record.reply_calls:
        reply = "\n".join(filter(None, [reply, *map(str, record.reply_calls)]))
    reply = _clipped(reply, longest_text)
    return _Rollout(record.reward, lacks, record.served_model, record.answer, reply)


def _clipped(text: str | None, longest: int) -> str | None:
    """Keep both ends, since an answer comes last."""
    if text is None or len(text) <= longest:
        return text
    half = longest // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


def _rewards(repeats: _Repeats) -> dict[int, float]:
    return {turn: each.reward for turn, each in repeats.items() if each.reward is not None}


def _outcomes(arms: dict[str, _Repeats]) -> Iterator[TaskOutcome]:
    """Yield what each arm made of a task. Its reply is of the repeat on which they differ most."""
    rewards = [_rewards(repeats) for repeats in arms.values()]

    def spread(turn: int) -> float:
        seen = [each[turn] for each in rewards if turn in each]
        return max(seen, default=0) - min(seen, default=0)

    shown = max(sorted({turn for each in arms.values() for turn in each}), key=spread, default=0)
    for (arm, repeats), own in zip(arms.items(), rewards, strict=True):
        one = repeats.get(shown)
        models = Counter(each.model for _, each in sorted(repeats.items()) if each.model)
        lacks = Counter(each.lacks for _, each in sorted(repeats.items())).most_common(1)
        found = TaskOutcome(
            arm=arm,
            outcome="graded" if own else lacks[0][0] if lacks else "missing",
            reward=tidy(fmean(own.values())) if own else None,
            models=[model for model, _ in models.most_common()],
            answer=one.answer if one else None,
            reply=one.reply if one else None,
        )
        paired = [own[turn] - rewards[0][turn] for turn in own.keys() & rewards[0].keys()]
        if paired and own is not rewards[0]:
            delta = tidy(round(fmean(paired), 9))
            outcome: Outcome = "won" if delta > 0 else "lost" if delta < 0 else "tied"
            found = replace(found, outcome=outcome, delta=delta)
        yield found


def _differ(arms: list[TaskOutcome]) -> bool:
    """A failed or missing rollout says nothing about its task, but a cut or ungraded one may."""
    seen = {
        arm.outcome if arm.reward is None else arm.reward
        for arm in arms
        if arm.outcome not in ("failed", "missing")
    }
    return len(seen) > 1 or any(arm.delta for arm in arms)
