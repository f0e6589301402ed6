"""A coding agent's request in each API, with each part tagged as one of the `features`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from abreast.conformance.changes import Path
from abreast.conformance.features import ANTHROPIC_MARKER, FEATURES, OPENAI_MARKER
from abreast.conformance.outgoing import OPENING, OUTPUT_LIMIT, Request
from abreast.conformance.paths import compact
from abreast.conformance.tagging import Tagged, untagged
from abreast.serving.neutral import Api, Json

ALWAYS = ""  # the tag of what every request has
# A second text begins so, and can be found again where a translation has joined it to the first.
SECOND_TEXT = "<context>"

_SYSTEM = "You are a coding agent.\n\n  Keep naïve 日本語 as it is."
_ENVIRONMENT, _REMINDER = f"{SECOND_TEXT}Linux</context>", f"{SECOND_TEXT}No to-dos.</context>"
_LATE_SYSTEM = "The sandbox is now read-only."
_THOUGHT, _NARRATION = "I should look first.", "Let me look."
_REMARK, _QUESTION = "There are two files.", 'Open "one.py".\t'
_LISTED, _REFUSED = "one.py\ntwo.py", "No such file."
_LIST, _EDIT = "list_files", "edit_file"
_LIST_ARGUMENTS, _EDIT_ARGUMENTS = {"folder": "lib"}, {"path": 'lib/"é".py'}
_SIGNATURE, _ENCRYPTED = "c2lnbmVkIGVhcmxpZXI=", "ZW5jcnlwdGVkIGVhcmxpZXI="
_PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
_PIXEL_URL = f"data:image/png;base64,{_PIXEL}"
_BUDGET = 1024  # the least that Anthropic takes

# Past the sizes at which gateways cut or compress, with text that they mask or normalise.
_LOG = "".join(
    f"2026-01-05 09:00:{n % 60:02} INFO step {n} passed for dev@example.org in cafe\u0301.py\r\n"
    for n in range(120)
)
_LISTING = Tagged("long_result", _LOG, _LISTED)
_RULES = "Edit a file.\n- Read it first."
_CHATTER = [
    Tagged("many_turns", {"role": role, "content": f"{words} {n}."})
    for n in range(12)
    for role, words in (("assistant", "Step"), ("user", "Go on from"))
]

_STRING = {"type": "string"}


def _closed(**properties: Any) -> Json:
    required = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties} | required


_LIST_SCHEMA = _closed(folder=_STRING)
_FORMAT_SCHEMA = _closed(why=_STRING, done={"type": "boolean"})
# What gateways that rewrite schemas for one provider tend to lose for all.
_EDIT_SCHEMA = {
    "type": "object",
    "properties": {
        "path": _STRING | {"description": "From the root."},
        "version": Tagged("const", {"type": "integer", "const": 2}),
        "mode": Tagged("enum", _STRING | {"enum": ["replace", "append"], "default": "replace"}),
        "note": Tagged("anyOf", {"anyOf": [_STRING, {"type": "null"}], "default": None}),
        "line": Tagged("oneOf", {"oneOf": [{"type": ["integer", "null"]}, _STRING]}),
        "edits": Tagged("$ref", {"type": "array", "items": {"$ref": "#/$defs/e"}, "minItems": 1}),
        "link": Tagged(
            "pattern", _STRING | {"pattern": r"^\w+:", "format": "uri", "maxLength": 99}
        ),
        "limit": Tagged("minimum", {"type": "number", "minimum": 0, "exclusiveMaximum": 2.5}),
    },
    "required": ["path"],
    "$defs": Tagged("$ref", {"e": _closed(old=_STRING, new=_STRING) | {"title": "Edit"}}),
    "$schema": Tagged("$schema", "https://json-schema.org/draft/2020-12/schema"),
}


def _fields(**values: Any) -> Json:
    """Return fields that are each the feature of their own name."""
    return {name: Tagged(name, value) for name, value in values.items()}


def _mark(key: str, position: str) -> Json:
    is_anthropic = key == ANTHROPIC_MARKER
    marker = {"type": "ephemeral"} if is_anthropic else {"mode": "explicit"}
    if position == "lifetime":
        marker["ttl"] = "1h" if is_anthropic else "12h"
    return {key: Tagged(f"{key}.{position}", marker)}


def _text(text: str | Tagged, kind: str = "text") -> Json:
    return {"type": kind, "text": text}


def _tools(schema_key: str) -> tuple[Json, Json]:
    listing = {"name": _LIST, "description": "List a folder.", schema_key: _LIST_SCHEMA}
    editing = {
        "name": _EDIT,
        "description": Tagged("long_description", _RULES + " Change little." * 150, _RULES),
        schema_key: _EDIT_SCHEMA,
    }
    return listing | _fields(strict=True), editing


def _listing(*blocks: Any) -> Tagged:
    return Tagged("result_blocks", list(blocks), _LISTING)


def _listing_arguments(write: Callable[[Json], Any] = compact) -> Tagged:
    return Tagged("no_arguments", write({}), write(_LIST_ARGUMENTS))


def _next_turn() -> list[Tagged]:
    said = {"assistant": "It is empty.", "user": "Open the other."}
    return [Tagged("next_turn", {"role": role, "content": text}) for role, text in said.items()]


_ROOM_TO_THINK = Tagged(ALWAYS, _BUDGET + 1)
_LIMIT = Tagged(
    "output_limit",
    37,
    Tagged("effort", _ROOM_TO_THINK, Tagged("budget", _ROOM_TO_THINK, OUTPUT_LIMIT)),
)
# A temperature of 0 is what careless code takes for none.
_EVERY_API = _fields(temperature=0, top_p=0.625, ignore_eos=True, abreast_new_field={"n": 7919})
_OPENAI_APIS = _EVERY_API | {
    "parallel_tool_calls": Tagged("one_call", False),
    **_fields(prompt_cache_key="session-4217", prompt_cache_options={"mode": "explicit"}),
    **_fields(user="user-17", safety_identifier="person-23", metadata={"task": "t-5"}),
    **_fields(service_tier="flex"),
}
_NAMED_FORMAT = {"name": "verdict", "schema": _FORMAT_SCHEMA, "strict": True}


def _chat(upstream: Api) -> Json:
    # Chat clients of a Claude model write Anthropic's marker, and gateways carry it over.
    to_claude = upstream == "messages"
    mark = functools.partial(_mark, ANTHROPIC_MARKER if to_claude else OPENAI_MARKER)

    def claude_mark(position: str) -> Json:
        return mark(position) if to_claude else {}

    def call(id: str, name: str, arguments: str | Tagged) -> Json:
        function = {"name": name, "arguments": arguments}
        return {"id": id, "type": "function", "function": function}

    listing, editing = ({"type": "function", "function": tool} for tool in _tools("parameters"))
    system = [_text(_SYSTEM), Tagged("environment", _text(_ENVIRONMENT) | mark("system"))]
    image = Tagged("image", {"type": "image_url", "image_url": {"url": _PIXEL_URL}})
    signed = {"extra_content": Tagged("signature", {"google": {"thought_signature": _SIGNATURE}})}
    calling = {
        "role": "assistant",
        "content": Tagged("narration", _NARRATION, None),
        "reasoning_content": Tagged("reasoning", _THOUGHT),
        "tool_calls": [
            call("call_1", _LIST, _listing_arguments()) | signed | claude_mark("tool_call"),
            Tagged("second_call", call("call_2", _EDIT, compact(_EDIT_ARGUMENTS))),
        ],
    }
    listed = _listing(_text(_LISTING) | mark("tool_result"))
    foreign = {ANTHROPIC_MARKER: Tagged("anthropic_on_chat", {"type": "ephemeral"})}
    asking = [_text(_QUESTION) | mark("user"), Tagged("reminder", _text(_REMINDER) | foreign)]
    return {
        "messages": [
            Tagged("system", {"role": "system", "content": system}),
            {"role": "user", "content": [_text(OPENING) | mark("lifetime"), image]},
            Tagged("call", calling),
            Tagged("call", {"role": "tool", "tool_call_id": "call_1", "content": listed}),
            Tagged("second_call", {"role": "tool", "tool_call_id": "call_2", "content": _REFUSED}),
            Tagged("turns", {"role": "assistant", "content": [_text(_REMARK) | mark("assistant")]}),
            Tagged("late_system", {"role": "system", "content": _LATE_SYSTEM}),
            Tagged("turns", {"role": "user", "content": asking}),
            *_CHATTER,
            *_next_turn(),
        ],
        "tools": Tagged("tools", [listing | claude_mark("tool"), Tagged("edit_tool", editing)]),
        "max_completion_tokens": Tagged("legacy_max_tokens", None, _LIMIT),
        "max_tokens": Tagged("legacy_max_tokens", 37),
        "reasoning_effort": Tagged("effort", "low"),
        "response_format": Tagged(
            "output_format", {"type": "json_schema", "json_schema": _NAMED_FORMAT}
        ),
        **_fields(tool_choice={"type": "function", "function": {"name": _LIST}}),
        **_fields(stop=["HALT", "\n\nUser:"], seed=4217, logit_bias={"1917": -5}, verbosity="low"),
        **_fields(frequency_penalty=0.125, presence_penalty=0.25),
        **_OPENAI_APIS,
        **claude_mark("top_level"),
    }


def _responses(_: Api) -> Json:
    def text(words: str | Tagged, position: str | None = None) -> Json:
        return _text(words, "input_text") | (_mark(OPENAI_MARKER, position) if position else {})

    def message(role: str, *content: Any) -> Json:
        return {"type": "message", "role": role, "content": list(content)}

    def call(id: str, name: str, given: str | Tagged) -> Json:
        return {"type": "function_call", "call_id": id, "name": name, "arguments": given}

    def output(id: str, content: Any) -> Json:
        return {"type": "function_call_output", "call_id": id, "output": content}

    listing, editing = ({"type": "function"} | tool for tool in _tools("parameters"))
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    patching = {"type": "custom", "name": "apply_patch", "format": grammar}
    pixel = {"type": "input_image", "image_url": _PIXEL_URL, "detail": "auto"}
    image, screenshot = Tagged("image", pixel), Tagged("screenshot", pixel)
    reasoning = {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [_text(_THOUGHT, "summary_text")],
        "encrypted_content": Tagged("signature", _ENCRYPTED),
    }
    remark = message("assistant", _text(_REMARK, "output_text")) | _fields(phase="final_answer")
    asking = message("user", text(_QUESTION, "user"), Tagged("reminder", text(_REMINDER)))
    return {
        "instructions": Tagged("system", _SYSTEM),
        "input": [
            Tagged("environment", message("developer", text(_ENVIRONMENT, "system"))),
            message("user", text(OPENING, "lifetime"), image),
            Tagged("reasoning", reasoning),
            Tagged("narration", {"role": "assistant", "content": _NARRATION}),
            Tagged("call", call("call_1", _LIST, _listing_arguments())),
            Tagged("second_call", call("call_2", _EDIT, compact(_EDIT_ARGUMENTS))),
            Tagged("call", output("call_1", _listing(text(_LISTING, "tool_result"), screenshot))),
            Tagged("second_call", output("call_2", _REFUSED)),
            Tagged("turns", remark),
            Tagged("late_system", message("developer", text(_LATE_SYSTEM))),
            Tagged("turns", asking),
            *_CHATTER,
            *_next_turn(),
        ],
        "tools": Tagged(
            "tools",
            [
                listing,
                Tagged("edit_tool", editing | {"strict": False}),
                Tagged("custom_tool", patching),
            ],
        ),
        "max_output_tokens": _LIMIT,
        "reasoning": _fields(effort="low", summary="auto"),
        "text": {
            "format": Tagged("output_format", {"type": "json_schema"} | _NAMED_FORMAT),
            **_fields(verbosity="low"),
        },
        **_fields(tool_choice={"type": "function", "name": _LIST}, truncation="auto"),
        **_fields(store=False, include=["reasoning.encrypted_content"]),
        **_OPENAI_APIS,
    }


def _messages(_: Api) -> Json:
    mark = functools.partial(_mark, ANTHROPIC_MARKER)

    def use(id: str, name: str, arguments: Json | Tagged) -> Json:
        return {"type": "tool_use", "id": id, "name": name, "input": arguments}

    def result(id: str, content: Any) -> Json:
        return {"type": "tool_result", "tool_use_id": id, "content": content}

    listing, editing = _tools("input_schema")
    system = [_text(_SYSTEM), Tagged("environment", _text(_ENVIRONMENT) | mark("system"))]
    source = {"type": "base64", "media_type": "image/png", "data": _PIXEL}
    pixel = {"type": "image", "source": source}
    image, screenshot = Tagged("image", pixel), Tagged("screenshot", pixel)
    calling = [
        Tagged("reasoning", {"type": "thinking", "thinking": _THOUGHT, "signature": _SIGNATURE}),
        Tagged("signature", {"type": "redacted_thinking", "data": _ENCRYPTED}),
        Tagged("narration", _text(_NARRATION)),
        use("toolu_1", _LIST, _listing_arguments(dict)) | mark("tool_call"),
        Tagged("second_call", use("toolu_2", _EDIT, _EDIT_ARGUMENTS)),
    ]
    results = [
        result("toolu_1", _listing(_text(_LISTING), screenshot)) | mark("tool_result"),
        Tagged("second_call", result("toolu_2", _REFUSED) | _fields(is_error=True)),
    ]
    asking = [_text(_QUESTION) | mark("user"), Tagged("reminder", _text(_REMINDER))]
    one_call = Tagged("one_call", {"type": "auto", "disable_parallel_tool_use": True})
    budget = Tagged("budget", {"type": "enabled", "budget_tokens": _BUDGET})
    return {
        "system": Tagged("system", system),
        "messages": [
            {"role": "user", "content": [_text(OPENING) | mark("lifetime"), image]},
            Tagged("call", {"role": "assistant", "content": calling}),
            Tagged("call", {"role": "user", "content": results}),
            Tagged("turns", {"role": "assistant", "content": [_text(_REMARK) | mark("assistant")]}),
            Tagged("turns", {"role": "user", "content": asking}),
            *_CHATTER,
            *_next_turn(),
        ],
        "tools": Tagged("tools", [listing | mark("tool"), Tagged("edit_tool", editing)]),
        "max_tokens": _LIMIT,
        "stop_sequences": Tagged("stop", ["HALT", "\n\nUser:"]),
        "tool_choice": Tagged("tool_choice", {"type": "tool", "name": _LIST}, one_call),
        "thinking": Tagged("effort", {"type": "adaptive"}, budget),
        "output_config": {
            "format": Tagged("output_format", {"type": "json_schema", "schema": _FORMAT_SCHEMA}),
            **_fields(effort="low"),
        },
        "metadata": Tagged("user", {"user_id": "user-17"}),
        **_fields(top_k=41, context_management={"edits": [{"type": "clear_tool_uses_20250919"}]}),
        **_EVERY_API,
        **mark("top_level"),
    }


@functools.cache
def _template(api: Api, upstream: Api) -> Json:
    return {"chat": _chat, "responses": _responses, "messages": _messages}[api](upstream)


def agent_request(
    api: Api, upstream: Api, features: frozenset[str], *, stream: bool = False
) -> tuple[Request, dict[Path, str]]:
    """Return a request with just these features, and the feature at each path of its body."""
    fields, tags = untagged(_template(api, upstream), (features | {ALWAYS}).__contains__)
    return Request(stream=stream, fields=fields), tags


@functools.cache
def features_of(api: Api, upstream: Api) -> tuple[str, ...]:
    """Return the features that an API's request has, each after those that it needs."""

    def tags(node: Any) -> Iterator[str]:
        if isinstance(node, Tagged):
            yield node.tag
            yield from tags([node.value, node.otherwise])
        elif isinstance(node, dict | list):
            for item in node.values() if isinstance(node, dict) else node:
                yield from tags(item)

    # The output limit that all share names a budget, which only Messages can set.
    written = set(tags(_template(api, upstream))) - ({"budget"} if api != "messages" else set())
    return tuple(name for name in FEATURES if name in written)


def can_carry(api: Api, upstream: Api, feature: str) -> bool:
    """Return whether the upstream's API can express a feature of the client's."""
    if api == upstream:
        return True
    apis = FEATURES[feature].translates_to
    return feature in features_of(upstream, upstream) if apis is None else upstream in apis


def inexpressible(api: Api, upstream: Api) -> list[str]:
    """Return, in words, what a translation is not asked to carry."""
    names = features_of(api, upstream)
    return [FEATURES[name].thing for name in names if not can_carry(api, upstream, name)]
