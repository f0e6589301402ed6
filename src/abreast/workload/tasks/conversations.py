"""Read messages, tools and calls, in the forms of the three APIs, inspect_ai and ShareGPT."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from abreast.errors import InputError
from abreast.workload.tasks.cells import is_empty, json_of, structure_of, whole
from abreast.workload.tasks.model import Call, Message, Role, Tool

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
    "observation": "tool",
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")  # no API takes another's
_THINKING = re.compile(r"\A\s*<think>.*?</think>\s*", re.S)
_AS_MESSAGES = 'Write them as [{"role": "user", "content": "..."}].'
_AS_CALLS = 'Write it as {"name": "...", "arguments": {...}}, or several in a list.'
_AS_TOOLS = 'Write them as [{"name": "...", "description": "...", "parameters": {...}}].'


class NotTextError(Exception):
    """A message holds an image, a sound or a file."""


def is_conversation(cell: Any) -> bool:
    """Tell whether a cell holds a list of messages."""
    if isinstance(cell, str) and not re.match(r"\s*\[\s*\{", cell):
        return False
    items = structure_of(cell)
    first = items[0] if isinstance(items, list) and items else None
    return isinstance(first, dict) and ("role" in first or {"from", "value"} <= first.keys())


def messages_in(cell: Any, place: str) -> list[Message]:
    """Return a cell's messages, up to the last reply that fine-tuning would learn from."""
    items = _objects(cell, "messages", place, _AS_MESSAGES)
    while items and items[-1].get("weight") == 0:
        learnt = [n for n, item in enumerate(items) if _is_reply(item) and item.get("weight") != 0]
        items = items[: learnt[-1] + 1] if learnt else items[:-1]
    messages: list[Message] = []
    for message in (message for item in items for message in _messages_of(item, place)):
        # Responses gives a reply's text and each of its calls as items of their own.
        if message.calls and not message.content and messages and messages[-1].role == "assistant":
            messages[-1] = messages[-1]._replace(calls=messages[-1].calls + message.calls)
        elif message.content.strip() or message.calls or message.role == "tool":
            messages.append(message)
    return messages


def _is_reply(item: dict[str, Any]) -> bool:
    return item.get("role") == "assistant"


def _messages_of(item: dict[str, Any], place: str) -> Iterator[Message]:
    written = str(item.get("role") or item.get("from") or item.get("type")).strip().lower()
    content = item.get("content", item.get("value"))
    if written == "function_call":
        yield Message("assistant", "", calls_in(content or item, place))
    elif written == "function_call_output":
        yield Message("tool", _text_in(item.get("output"), place), (), _id_of(item))
    elif written in _ROLES:
        yield from _spoken(item, _ROLES[written], content, place)
    elif written not in _THOUGHTS:
        fix = "Give each message the role system, user, assistant or tool."
        raise InputError(f"a message has the role `{written[:40]}`", place=place, fix=fix)


def _spoken(item: dict[str, Any], role: Role, content: Any, place: str) -> Iterator[Message]:
    if role == "tool":
        yield Message(role, _text_in(content, place), (), _id_of(item))
        return
    if "content" not in item and not item.keys() & {"value", "tool_calls", "function_call"}:
        raise InputError("a message has no `content`", place=place, fix=_AS_MESSAGES)
    calls = calls_in(item.get("tool_calls") or item.get("function_call"), place)
    rest = []
    for part in content if isinstance(content, list) else [content]:
        if _type_of(part) == "tool_use":
            calls += calls_in(part, place)
        elif _type_of(part) == "tool_result":
            yield Message("tool", _text_in(part.get("content"), place), (), _id_of(part))
        else:
            rest.append(part)
    text = _text_in(rest, place)
    if role == "assistant":
        yield Message(role, _THINKING.sub("", text) if text.strip() else "", calls)
    else:
        yield Message(role, text)


def _type_of(part: Any) -> Any:
    return part.get("type") if isinstance(part, dict) else None


def _id_of(item: dict[str, Any]) -> str:
    return str(item.get("tool_call_id") or item.get("tool_use_id") or item.get("call_id") or "")


def _text_in(content: Any, place: str) -> str:
    """Return a message's text as it stands. A tool's result may be any JSON."""
    if isinstance(content, str) or content is None:
        return whole(content or "", place)
    if isinstance(content, list) and all(map(_is_part, content)):
        parts = (part for part in content if _type_of(part) not in _THOUGHTS)
        return "\n".join(filter(None, (_text_in(part, place) for part in parts)))
    if _type_of(content) in _TEXT_PARTS:
        return _text_in(content.get("text"), place)
    if _is_part(content):
        raise NotTextError
    return json_of(content, place)


def _is_part(part: Any) -> bool:
    kinds = "text|thinking|reasoning|image|audio|video|file|document"
    return isinstance(part, str | None) or bool(re.search(kinds, str(_type_of(part))))


def calls_in(cell: Any, place: str) -> tuple[Call, ...]:
    """Return the calls in a cell: one, or a list."""
    calls = []
    for item in _objects(cell, "calls", place, _AS_CALLS):
        function = item.get("function")  # inspect_ai has the name there
        inner = function if isinstance(function, dict) else item
        name = function if isinstance(function, str) else inner.get("name")
        keys = (key for key in ("arguments", "input", "args", "parameters") if key in inner)
        written = inner.get(next(keys, ""))
        arguments = {} if is_empty(written) else structure_of(written)
        if not (name and isinstance(name, str) and isinstance(arguments, dict)):
            problem = "a call lacks a name, or arguments that are a JSON object"
            raise InputError(problem, place=place, fix=_AS_CALLS)
        id_ = str(item.get("call_id") or item.get("id") or "")
        calls.append(Call(whole(name, place), json_of(arguments, place), id_))
    return tuple(calls)


def tools_in(cell: Any, place: str) -> tuple[Tool, ...]:
    """Return the functions that a cell defines."""
    tools = []
    for item in _objects(cell, "tools", place, _AS_TOOLS):
        inner = item["function"] if isinstance(item.get("function"), dict) else item
        written = inner.get("parameters", inner.get("input_schema"))
        schema = (
            {"type": "object", "properties": {}} if is_empty(written) else structure_of(written)
        )
        name, is_function = inner.get("name"), item.get("type") in (None, "function", "custom")
        if not (is_function and name and isinstance(name, str) and isinstance(schema, dict)):
            problem = "a tool is not a function with a name and a JSON Schema"
            raise InputError(problem, place=place, fix=_AS_TOOLS)
        description, strict = _text_in(inner.get("description"), place), inner.get("strict") is True
        tools.append(Tool(whole(name, place), description, json_of(schema, place), strict))
    return tuple(tools)


def _objects(cell: Any, what: str, place: str, fix: str) -> list[dict[str, Any]]:
    if is_empty(cell):
        return []
    value = structure_of(cell)
    items = [value] if isinstance(value, dict) else value
    if items is None or not all(isinstance(item, dict) for item in items):
        raise InputError(
            f"the {what} {str(cell)[:50]!r} are not JSON objects", place=place, fix=fix
        )
    return items


def with_paired_results(messages: Sequence[Message], place: str) -> tuple[Message, ...]:
    """Number the calls, and put their results in the same order. Every API demands one for each."""
    paired: list[Message] = []
    rest, count = list(reversed(messages)), 0
    while rest:
        message, results = rest.pop(), []
        while rest and rest[-1].role == "tool":
            results.append(rest.pop())
        ids = [call.id for call in message.calls]
        answered = [result.call_id for result in results]
        has_ids = all(ids) and all(answered)  # else they go by their order
        is_matched = sorted(ids) == sorted(answered) if has_ids else len(ids) == len(answered)
        if message.role == "tool" or not is_matched:
            problem = "the calls and the results of tools in the history do not match"
            fix = "Follow each call by one message of role `tool` that has its id."
            raise InputError(problem, place=place, fix=fix)
        if has_ids:
            results.sort(key=lambda result: ids.index(result.call_id))
        calls = tuple(c._replace(id=f"call{n:05}") for n, c in enumerate(message.calls, count))
        paired.append(message._replace(calls=calls))
        paired += (r._replace(call_id=call.id) for r, call in zip(results, calls, strict=True))
        count += len(calls)
    return tuple(paired)
