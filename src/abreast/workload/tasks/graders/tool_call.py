"""`tool_call`: the expected calls, by name and arguments, in any order."""

import unicodedata
from collections import Counter
from collections.abc import Hashable
from typing import Any

import msgspec

from abreast.errors import InputError, suggest
from abreast.records import ToolCall
from abreast.workload.tasks.graders.seam import Attempt, Grader
from abreast.workload.tasks.model import Call, Grade, Question, Task


def grade(task: Task, attempt: Attempt) -> Grade:
    """Reward the right calls, as a share of those expected or of those made, whichever are more."""
    if not task.calls:
        return attempt.earns(bool(attempt.text) and not attempt.calls)
    wanted = Counter(_meaning(call, task) for call in task.calls)
    made = Counter(_meaning(call, task) for call in attempt.calls)
    return attempt.earns((wanted & made).total() / max(wanted.total(), made.total()))


def _meaning(call: Call | ToolCall, task: Task) -> Hashable:
    schema = next((tool.parameters for tool in task.tools if tool.name == call.name), "")
    try:
        arguments, parameters = (
            msgspec.json.decode(text.strip() or "{}") for text in (call.arguments, schema)
        )
        return call.name, _comparable(arguments, parameters)
    except (msgspec.DecodeError, RecursionError):
        return call.name, call.arguments


def _comparable(value: Any, schema: Any) -> Hashable:
    """Return a JSON value without the members that say no more than their absence would."""
    if isinstance(value, dict):
        members = []
        for name, item in value.items():
            own = _part(_part(schema, "properties"), name)
            if (member := _comparable(item, own)) != _comparable(_part(own, "default"), own):
                members.append((name, member))
        return frozenset(members)
    if isinstance(value, list):
        return tuple(_comparable(item, _part(schema, "items")) for item in value)
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    return (bool, value) if isinstance(value, bool) else value  # since True == 1


def _part(schema: Any, name: str) -> Any:
    return schema.get(name) if isinstance(schema, dict) else None


def _check(question: Question) -> None:
    offered = [tool.name for tool in question.tools]
    for name in (call.name for call in question.calls):
        if offered and name not in offered:
            problem = f"a call of `{name[:60]}` is expected, but the row offers no such tool"
            raise InputError(problem, fix=suggest(name, offered))


GRADER = Grader(
    at_once=grade, check=_check, rests_on_absence=lambda task: not task.calls, needs_answer=False
)
