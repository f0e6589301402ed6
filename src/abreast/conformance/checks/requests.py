"""Does a request reach the upstream as it was sent, and so that its prompt cache can work?"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from abreast.conformance.outgoing import Call, Outgoing, Request, Result, Text, Tool
from abreast.conformance.paths import at, compact, list_at, nested, parsed, text_at, walk
from abreast.conformance.probe import Check, Exchange, Probe
from abreast.conformance.results import Finding, ObstructedError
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

_ANTHROPIC, _OPENAI = "cache_control", "prompt_cache_breakpoint"
_MARKERS: dict[str, Json] = {_ANTHROPIC: {"type": "ephemeral"}, _OPENAI: {"mode": "explicit"}}
_LONG_LIFETIMES = {_ANTHROPIC: "1h", _OPENAI: "12h"}
_OPENAI_APIS: tuple[Api, ...] = ("chat", "responses")

# Long enough for a clock in the prompt to tick, and for a gateway to store a reply.
_BETWEEN_TURNS_S = 1.1
_CONTEXT = 60  # characters around a difference


@dataclass(frozen=True)
class _Parameter:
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
        forms: dict[Api, Json] = {api: form for api in APIS if (form := getattr(self, api))}
        probe.need_counterpart(self.thing, forms if probe.api in self.sent_on else ())
        sent = next(iter(forms[probe.api].items()))
        fields = self.request.fields | nested(*sent)
        exchange = await probe.send(replace(self.request, fields=fields))
        evidence, arrival = exchange.request_evidence(), exchange.arrivals[-1]
        accepted = forms.get(arrival.api or probe.upstream_api, {})
        if arrival.api == probe.api:  # only a translation may be approximate
            accepted = {path: value for path, value in accepted.items() if value is not None}
        without = Outgoing(probe.endpoint, self.request).shown_body
        return _judge(sent, accepted, arrival.body, without, evidence)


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


def _alike(path: str, value: Any, apis: tuple[Api, ...] = APIS) -> _Parameter:
    """Describe a parameter that these APIs write alike."""
    chat, responses, messages = ({path: value} if api in apis else None for api in APIS)
    return _Parameter(f"`{path}`", chat, responses, messages)


_OUTPUT_LIMIT = _Parameter(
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
    "stop": _Parameter("stop sequences", {"stop": ["HALT"]}, messages={"stop_sequences": ["HALT"]}),
    "temperature": _alike("temperature", 0.375),
    "top_p": _alike("top_p", 0.625),
    "seed": _alike("seed", 4217, ("chat",)),
    "reasoning_effort": _Parameter(
        "reasoning effort",
        chat={"reasoning_effort": "low"},
        responses={"reasoning.effort": "low"},
        messages={"output_config.effort": "low", "thinking": None},
    ),
    "thinking_budget": _Parameter(
        "thinking budget",
        chat={"reasoning_effort": None},
        responses={"reasoning.effort": None},
        messages={"thinking": {"type": "enabled", "budget_tokens": 1024}},
        sent_on=("messages",),
        request=Request(fields={"max_tokens": 1025}),
    ),
    "tool_choice": _Parameter(
        "tool choice",
        chat={"tool_choice": {"type": "function", "function": {"name": LIST_FILES.name}}},
        responses={"tool_choice": {"type": "function", "name": LIST_FILES.name}},
        messages={"tool_choice": {"type": "tool", "name": LIST_FILES.name}},
        request=Request(tools=TOOLS),
    ),
    "parallel_tool_calls": _Parameter(
        "switch for parallel calls",
        chat={"parallel_tool_calls": False},
        responses={"parallel_tool_calls": False},
        messages={"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        request=Request(tools=TOOLS),
    ),
    # No API defines these two, and servers read such fields on all: translation is no excuse.
    "ignore_eos": _alike("ignore_eos", True),
    "unknown_field": _alike("abreast_new_field", {"level": 7919}),
}

_BETA_HEADERS: dict[Api, tuple[str, str]] = {
    "chat": ("openai-beta", "abreast=v1"),
    "responses": ("openai-beta", "abreast=v1"),
    # One that gateways know, and one that is newer than any of them.
    "messages": ("anthropic-beta", "context-management-2025-06-27,abreast-2099-01-01"),
}


async def _beta_header(probe: Probe) -> Finding:
    name, value = _BETA_HEADERS[probe.api]
    probe.need_counterpart(f"`{name}` header", [a for a in APIS if _BETA_HEADERS[a][0] == name])
    exchange = await probe.send(Request(headers={name: value}))
    evidence, headers = exchange.request_evidence(), exchange.arrivals[-1].headers
    arrived = f"{name}: {headers[name]}" if name in headers else f"only {', '.join(headers)}"
    evidence = evidence._replace(sent=f"{name}: {value}", arrived=arrived)
    kept = {flag.strip() for flag in headers.get(name, "").split(",")}
    if not (lost := [flag for flag in value.split(",") if flag not in kept]):
        return evidence.passed(f"`{name}` arrived")
    if other := next((key for key, text in headers.items() if text == value), None):
        return evidence.failed(f"`{name}` was renamed to `{other}`, which is not read there")
    fate = f"lost {', '.join(lost)}" if name in headers else "was dropped"
    return evidence.failed(f"`{name}` {fate}")


def _turns_of(body: Json) -> list[Any]:
    """Return a request's messages, in any API."""
    return list_at(body, "messages") or list_at(body, "input")


def _texts(body: Json) -> Iterator[tuple[str, str]]:
    """Yield each text of a request with the role that says it."""
    system = {"role": "system", "content": body.get("system") or body.get("instructions")}
    for turn in [system, *_turns_of(body)]:
        role = text_at(turn, "role").replace("developer", "system")
        yield from ((role, text) for _, text in walk(at(turn, "content")) if isinstance(text, str))


def _objects(value: Any) -> list[Json]:
    return [found for _, found in walk(value) if isinstance(found, dict)]


async def _prompt(probe: Probe) -> Finding:
    exchange = await probe.send(Request(system=SYSTEM, turns=(REMARK, QUESTION)))
    evidence, texts = exchange.request_evidence(), _texts(exchange.arrivals[-1].body)
    for wanted in [("system", SYSTEM), REMARK, QUESTION]:
        if wanted not in texts:  # which consumes them, so the order counts too
            return evidence.failed(f"the {wanted[0]} text was dropped, changed or moved")
    return evidence.passed("system, assistant and user text arrived in order")


async def _tools(probe: Probe) -> Finding:
    exchange = await probe.send(Request(tools=TOOLS))
    evidence = exchange.request_evidence()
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
    evidence, blocks = exchange.request_evidence(), _objects(_turns_of(exchange.arrivals[-1].body))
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


@dataclass(frozen=True)
class _Marker:
    """A cache marker on the block that holds `anchor`, or on the request itself."""

    position: str
    anchor: str | None
    openai_apis: tuple[Api, ...] = _OPENAI_APIS  # those whose own marker may stand there
    long_lived: bool = False

    async def __call__(self, probe: Probe) -> Finding:
        # Chat clients of a Claude model write Anthropic's marker, and gateways carry it over.
        if probe.api == "messages" or (probe.api, probe.upstream_api) == ("chat", "messages"):
            probe.need_counterpart(f"`{_ANTHROPIC}`", ("messages", probe.api))
            return await self.trace(probe, _ANTHROPIC)
        probe.need_counterpart(f"`{_OPENAI}` on {self.position}", self.openai_apis)
        return await self.trace(probe, _OPENAI)

    async def trace(self, probe: Probe, key: str) -> Finding:
        """Send the marker under this key, and look for it."""
        marker = _MARKERS[key] | ({"ttl": _LONG_LIFETIMES[key]} if self.long_lived else {})
        if self.anchor is None:
            exchange = await probe.send(Request(fields={key: marker}))
        else:
            exchange = await probe.send(replace(CONVERSATION, marks={self.anchor: {key: marker}}))
        evidence, subject = exchange.request_evidence(), f"`{key}` on {self.position}"
        values = list(walk(exchange.arrivals[-1].body))
        in_place = [v[key] for path, v in values if at(v, key) and self._is_at(path, v)]
        if marker in in_place:
            return evidence.passed(f"{subject} arrived")
        if in_place:
            return evidence.failed(f"{subject} was changed to {compact(in_place[0])}")
        for path, found in values:
            if found == marker:
                return evidence.failed(f"{subject} was moved or renamed to `{path}`")
        return evidence.failed(f"{subject} was dropped")

    def _is_at(self, path: str, block: Json) -> bool:
        if self.anchor is None or not path:
            return self.anchor is None and not path
        if self.anchor == CALL.id:  # its result names it too
            return block.get("id") == CALL.id
        is_tool = self.anchor == TOOLS[-1].name
        return path.startswith("tools") == is_tool and compact(self.anchor) in compact(block)


async def _anthropic_marker_on_chat(probe: Probe) -> Finding:
    probe.need_counterpart(f"custom of passing `{_ANTHROPIC}` to a chat upstream", ("chat",))
    return await _Marker("a user's text", QUESTION.text).trace(probe, _ANTHROPIC)


async def _stable_prefix(probe: Probe) -> Finding:
    first = await probe.send(CONVERSATION)
    first.request_evidence()
    await asyncio.sleep(_BETWEEN_TURNS_S)
    more = (Text("assistant", "It is empty."), Text("user", "Open the other."))
    longer = replace(CONVERSATION, turns=(*CONVERSATION.turns, *more))
    second = await probe.send(longer, first.outgoing.nonce)
    evidence = second.request_evidence()._replace(curl=_in_turn(first, second))
    before, after = (_prompt_of(turn.arrivals[-1].body) for turn in (first, second))
    if after.startswith(before):
        return evidence.passed("the second turn's prompt began with all of the first's")
    shared = next(n for n, letter in enumerate(before) if letter != after[n : n + 1])
    around = slice(max(0, shared - _CONTEXT), shared + _CONTEXT)
    evidence = evidence._replace(arrived=f"turn 1: {before[around]}\nturn 2: {after[around]}")
    return evidence.failed(f"the two turns' prompts differ from character {shared:,} on")


def _prompt_of(body: Json) -> str:
    """Write a prompt in the order that it is cached in. The order of keys counts."""
    parts = [body.get("tools"), body.get("system"), body.get("instructions"), *_turns_of(body)]
    return "".join(compact(_unmarked(part)) for part in parts if part)


def _unmarked(value: Any) -> Any:
    """Undo what it takes to add a cache marker, which a gateway may move from turn to turn."""
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key not in _MARKERS}
    if not isinstance(value, list):
        return value
    items = list(map(_unmarked, value))
    is_one_text = len(items) == 1 and isinstance(items[0], dict) and {*items[0]} == {"type", "text"}
    return items[0]["text"] if is_one_text else items


async def _own_cache(probe: Probe) -> Finding:
    first = await probe.send(Request())
    first.request_evidence()
    await asyncio.sleep(_BETWEEN_TURNS_S)
    second = await probe.send_once(Exchange(first.outgoing), may_be_cached=True)
    evidence = Finding(
        sent=f"twice: {first.outgoing.shown_body}",
        arrived=f"{'twice' if second.arrivals else 'once'}; the second reply: {second.summary}",
        curl=_in_turn(first, second),
    )
    if second.arrivals:
        return evidence.passed("a repeated request reached the upstream again")
    if second.reading.ended and second.reading.text == first.reading.text:
        return evidence.failed("a repeated request was answered from the gateway's own cache")
    if second.answered_elsewhere:
        probe.halt()
    raise ObstructedError(f"the second request never reached the upstream: {second.summary}")


def _in_turn(first: Exchange, second: Exchange) -> str:
    return f"{first.outgoing.curl()}; sleep 2; {second.outgoing.curl()}"


_POSITIONS = {
    "tool": _Marker("a tool's definition", TOOLS[-1].name, ()),
    "system": _Marker("the system prompt", SYSTEM),
    "user": _Marker("a user's text", QUESTION.text),
    "assistant": _Marker("an assistant's text", REMARK.text, ("chat",)),
    "tool_call": _Marker("a tool call", CALL.id, ()),
    "tool_result": _Marker("a tool's result", RESULT.text),
    "top_level": _Marker("the request itself", None, ()),
    "lifetime": _Marker("a user's text, with a long `ttl`,", QUESTION.text, long_lived=True),
}

CHECKS: dict[str, Check] = {
    **{f"request.{name}": parameter for name, parameter in _PARAMETERS.items()},
    "request.beta_header": _beta_header,
    "request.prompt": _prompt,
    "request.tools": _tools,
    "request.tool_history": _tool_history,
    **{f"cache.marker.{name}": marker for name, marker in _POSITIONS.items()},
    "cache.marker.anthropic_on_chat": _anthropic_marker_on_chat,
    "cache.key": _alike("prompt_cache_key", "session-4217", _OPENAI_APIS),
    "cache.options": _alike("prompt_cache_options", {"mode": "explicit"}, _OPENAI_APIS),
    "cache.stable_prefix": _stable_prefix,
    "cache.own_replies": _own_cache,
}
