"""`command`: the recipe's program reads the task and the reply as JSON, and prints a reward.

Only the recipe names the program. Nothing of a task or a reply gets anywhere but its input.
"""

import contextlib

import msgspec

from abreast.workload.tasks.graders.seam import Attempt, Grader, Means, UngradedError
from abreast.workload.tasks.model import Call, Grade, Task


async def grade(task: Task, attempt: Attempt, means: Means) -> Grade:
    """Take the last line that the program prints for the reward."""
    printed = await means.run_checker(_input_of(task, attempt))
    with contextlib.suppress(ValueError):
        if 0 <= (reward := float(printed)) <= 1:
            return attempt.earns(reward)
    raise UngradedError("the last line that it printed is no number from 0 to 1")


def _input_of(task: Task, attempt: Attempt) -> bytes:
    fields = "id", "subject", "question", "options", "answer", "other_answers", "rubric", "metadata"
    shown = {name: getattr(task, name) for name in fields} | {
        "messages": [m._asdict() | {"calls": _calls(m.calls)} for m in task.conversation],
        "tools": [tool._asdict() for tool in task.tools],
        "calls": _calls(task.calls),
    }
    return msgspec.json.encode({"task": shown, "reply": attempt.text, "calls": attempt.calls})


def _calls(calls: tuple[Call, ...]) -> list[dict[str, str]]:
    return [{"name": call.name, "arguments": call.arguments} for call in calls]


GRADER = Grader(later=grade, rests_on_absence=lambda _: True, needs_answer=False)
