"""Do each parameter, the prompt, the tools and the history of calls reach the upstream?"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from abreast.conformance.checks.base import (
    API_NAMES,
    Check,
    Finding,
    need_counterpart,
    request_evidence,
)
from abreast.conformance.outgoing import Call, Request, Result, Text, Tool
from abreast.conformance.paths import at, compact, list_at, nested, parsed, text_at, walk
from abreast.conformance.probe import Probe
from abreast.serving.dialects import APIS
from abreast.serving.neutral import Api, Json

WRITE_FILE = Tool(
    "write_file",
    "Write text to a file.",
    {
        "type": "object",
        "properties": {
            "text": {"type": "string", "description": "What to write."},
            "mode": {"type": "string", "enum": ["replace", "append"]},
            "lines": {"type": "array", "items": {"type": "integer", "minimum": 1}},
        },
        "required": ["text"],
        "additionalProperties": False,
    },
)
LIST_FILES = Tool(
    "list_files",
    "List a folder.",
    {"type": "object", "properties": {"folder": {"type": "string"}}},
)
SYSTEM = "You are a coding agent.\n\n  Keep naïve 日本語 as it is."
CALL = Call("call_earlier", LIST_FILES.name, '{"folder":"lib"}')
RESULT = Result(CALL.id, "one.py\ntwo.py")
REMARK, QUESTION = Text("assistant", "There are two files."), Text("user", 'Open "one.py".\t')
TOOLS = (WRITE_FILE, LIST_FILES)
# A coding agent's request in small: it has every kind of block.
CONVERSATION = Request(system=SYSTEM, tools=TOOLS, turns=(CALL, RESULT, REMARK, QUESTION))


@dataclass(frozen=True)
class Parameter:
    """A parameter in each API that has it, as paths in the body and the values there.

    The first is sent, and any may arrive. None stands for any value that is on.
    """

    thing: str
    chat: Json | None = None
    responses: Json | None = None
    messages: Json | None = None
    sent_on: tuple[Api, ...] = APIS
    request: Request = field(default_factory=Request)

    async def __call__(self, probe: Probe) -> Finding:
        """Send it alone, and look for it."""
        if probe.api not in self.sent_on:
            return Finding(reason=f"{API_NAMES[probe.api]} has no {self.thing}", applies=False)
        forms: dict[Api, Json] = {api: form for api in APIS if (form := getattr(self, api))}
        need_counterpart(probe, self.thing, forms)
        sent = next(iter(forms[probe.api].items()))
        fields = self.request.fields | nested(*sent)
        exchange = await probe.send(replace(self.request, fields=fields))
        evidence, arrival = request_evidence(exchange), exchange.arrivals[-1]
        accepted = forms.get(arrival.api or probe.upstream_api, {})
        if arrival.api == probe.api:  # only a translation may be approximate
            accepted = {path: value for path, value in accepted.items() if value is not None}
        return _judge(sent, accepted, arrival.body, probe.prepare(self.request).head, evidence)


def _judge(
    sent: tuple[str, Any], accepted: Json, body: Json, without: str, evidence: Finding
) -> Finding:
    sent_path, sent_value = sent
    name = f"`{sent_path}`"
    for path, value in accepted.items():
        found = at(body, path)
        if _is_on(found) if value is None else _same(found, value):
            if (path, found) == sent:
                return evidence.passed(f"{name} arrived")
            return evidence.passed(f"{name} was renamed: it arrived as `{path}`: {compact(found)}")
    for path in accepted:
        if (found := at(body, path)) is not None:
            return evidence.failed(f"{name} was changed: `{path}` arrived as {compact(found)}")
    last_word = sent_path.rpartition(".")[2]
    for path, found in walk(body):
        # A value such as `true` could belong to anything, unless the name or the place is new.
        is_new = f'"{path.rpartition(".")[2]}"' not in without
        is_telling = not isinstance(found, bool) or last_word in path
        if is_new and is_telling and _same(found, sent_value):
            return evidence.failed(f"{name} was renamed to `{path}`, which is not read there")
    return evidence.failed(f"{name} was dropped")


def _same(found: Any, value: Any) -> bool:
    if isinstance(value, float) and isinstance(found, float):
        return abs(found - value) < 1e-6  # a gateway may keep it in 32 bits
    if isinstance(value, list) and isinstance(found, str):
        return value == [found]
    return bool(found == value) and isinstance(found, bool) == isinstance(value, bool)


def _is_on(value: Any) -> bool:
    return bool(value) and value != "none" and at(value, "type") != "disabled"


def alike(path: str, value: Any, apis: tuple[Api, ...] = APIS) -> Parameter:
    """Describe a parameter that these APIs write alike."""
    chat, responses, messages = ({path: value} if api in apis else None for api in APIS)
    return Parameter(f"`{path}`", chat, responses, messages)


_OUTPUT_LIMIT = Parameter(
    "output limit",
    chat={"max_completion_tokens": 37, "max_tokens": 37},
    responses={"max_output_tokens": 37},
    messages={"max_tokens": 37},
)
_PARAMETERS = {
    "output_limit": _OUTPUT_LIMIT,
    "legacy_max_tokens": replace(
        _OUTPUT_LIMIT,
        thing="older name for its output limit",
        chat={"max_tokens": 37, "max_completion_tokens": 37},
        sent_on=("chat",),
        request=Request(fields={"max_completion_tokens": None}),
    ),
    "stop": Parameter("stop sequences", {"stop": ["HALT"]}, messages={"stop_sequences": ["HALT"]}),
    "temperature": alike("temperature", 0.375),
    "top_p": alike("top_p", 0.625),
    "seed": alike("seed", 4217, ("chat",)),
    "reasoning_effort": Parameter(
        "reasoning effort",
        chat={"reasoning_effort": "low"},
        responses={"reasoning.effort": "low"},
        messages={"output_config.effort": "low", "thinking": None},
    ),
    "thinking_budget": Parameter(
        "thinking budget",
        chat={"reasoning_effort": None},
        responses={"reasoning.effort": None},
        messages={"thinking": {"type": "enabled", "budget_tokens": 1024}},
        sent_on=("messages",),
        request=Request(fields={"max_tokens": 1025}),
    ),
    "tool_choice": Parameter(
        "tool choice",
        chat={"tool_choice": {"type": "function", "function": {"name": LIST_FILES.name}}},
        responses={"tool_choice": {"type": "function", "name": LIST_FILES.name}},
        messages={"tool_choice": {"type": "tool", "name": LIST_FILES.name}},
        request=Request(tools=TOOLS),
    ),
    "parallel_tool_calls": Parameter(
        "switch for parallel calls",
        chat={"parallel_tool_calls": False},
        responses={"parallel_tool_calls": False},
        messages={"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        request=Request(tools=TOOLS),
    ),
    # No API defines these two, and servers read such fields on all: translation is no excuse.
    "ignore_eos": alike("ignore_eos", True),
    "unknown_field": alike("abreast_new_field", {"level": 7919}),
}

_BETA_HEADERS: dict[Api, tuple[str, str]] = {
    "chat": ("openai-beta", "abreast=v1"),
    "responses": ("openai-beta", "abreast=v1"),
    # One that gateways know, and one that is newer than any of them.
    "messages": ("anthropic-beta", "context-management-2025-06-27,abreast-2099-01-01"),
}


async def _beta_header(probe: Probe) -> Finding:
    name, value = _BETA_HEADERS[probe.api]
    need_counterpart(probe, f"`{name}` header", [a for a in APIS if _BETA_HEADERS[a][0] == name])
    exchange = await probe.send(Request(headers={name: value}))
    evidence, headers = request_evidence(exchange), exchange.arrivals[-1].headers
    arrived = f"{name}: {headers[name]}" if name in headers else f"only {', '.join(headers)}"
    evidence = replace(evidence, sent=f"{name}: {value}", arrived=arrived)
    kept = {flag.strip() for flag in headers.get(name, "").split(",")}
    if not (lost := [flag for flag in value.split(",") if flag not in kept]):
        return evidence.passed(f"`{name}` arrived")
    if other := next((key for key, text in headers.items() if text == value), None):
        return evidence.failed(f"`{name}` was renamed to `{other}`, which is not read there")
    fate = f"lost {', '.join(lost)}" if name in headers else "was dropped"
    return evidence.failed(f"`{name}` {fate}")


def turns_of(body: Json) -> list[Any]:
    """Return a request's messages, in any API."""
    return list_at(body, "messages") or list_at(body, "input")


def _texts(body: Json) -> Iterator[tuple[str, str]]:
    """Yield each text of a request with the role that says it."""
    system = {"role": "system", "content": body.get("system") or body.get("instructions")}
    for turn in [system, *turns_of(body)]:
        role = text_at(turn, "role").replace("developer", "system")
        yield from ((role, text) for _, text in walk(at(turn, "content")) if isinstance(text, str))


def _objects(value: Any) -> list[Json]:
    return [found for _, found in walk(value) if isinstance(found, dict)]


async def _prompt(probe: Probe) -> Finding:
    exchange = await probe.send(Request(system=SYSTEM, turns=(REMARK, QUESTION)))
    evidence, texts = request_evidence(exchange), _texts(exchange.arrivals[-1].body)
    for wanted in [("system", SYSTEM), REMARK, QUESTION]:
        if wanted not in texts:  # which consumes them, so the order counts too
            return evidence.failed(f"the {wanted[0]} text was dropped, changed or moved")
    return evidence.passed("system, assistant and user text arrived in order")


async def _tools(probe: Probe) -> Finding:
    exchange = await probe.send(Request(tools=TOOLS))
    evidence = request_evidence(exchange)
    arrived = {text_at(t, "name"): t for t in _objects(exchange.arrivals[-1].body.get("tools"))}
    for name, description, schema in TOOLS:
        if (tool := arrived.get(name)) is None:
            return evidence.failed(f"the tool `{name}` was dropped or renamed")
        if tool.get("description") != description:
            return evidence.failed(f"the description of `{name}` was changed")
        if tool.get("parameters", tool.get("input_schema")) != schema:
            return evidence.failed(f"the schema of `{name}` was changed")
    return evidence.passed("names, descriptions and schemas arrived")


async def _tool_history(probe: Probe) -> Finding:
    exchange = await probe.send(Request(tools=TOOLS, turns=(CALL, RESULT)))
    evidence, blocks = request_evidence(exchange), _objects(turns_of(exchange.arrivals[-1].body))
    call_ids = [
        block.get("call_id") or block.get("id")
        for block in blocks
        if at(called := block.get("function", block), "name") == CALL.name
        and (at(called, "input") or parsed(text_at(called, "arguments"))) == parsed(CALL.arguments)
    ]
    result_ids = [
        block.get("tool_call_id") or block.get("tool_use_id") or block.get("call_id")
        for block in blocks
        if compact(RESULT.text) in compact(block)
    ]
    if not any(call_ids):
        return evidence.failed("the earlier call was dropped or changed")
    if not any(id and id in result_ids for id in call_ids):
        return evidence.failed("the tool's result was dropped, changed or parted from its call")
    return evidence.passed("the earlier call arrived with its result")


CHECKS = (
    *(Check(f"request.{name}", parameter) for name, parameter in _PARAMETERS.items()),
    Check("request.beta_header", _beta_header),
    Check("request.prompt", _prompt),
    Check("request.tools", _tools),
    Check("request.tool_history", _tool_history),
)
