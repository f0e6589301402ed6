"""What a request means, whatever its API, so that a translation can be compared with its source.

The prompt becomes one list of blocks. Fields that are not known here are kept as they are, so that
an added one shows. Each value is tagged with its path in the request.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from abreast.conformance.agent_requests import SECOND_TEXT
from abreast.conformance.changes import Path
from abreast.conformance.harmless import text_type
from abreast.conformance.paths import at
from abreast.conformance.tagging import Tagged, untagged
from abreast.serving.dialects import APIS
from abreast.serving.neutral import Api, Json

ANY_EFFORT = "on"  # thinking without a level, which a translation may give any level

# Where each API has a setting, if not under the same name.
_SETTINGS: dict[str, dict[Api, tuple[str, ...]]] = {
    "limit": {
        "chat": ("max_completion_tokens", "max_tokens"),
        "responses": ("max_output_tokens",),
        "messages": ("max_tokens",),
    },
    "stops": {"chat": ("stop",), "messages": ("stop_sequences",)},
    "effort": {
        "chat": ("reasoning_effort",),
        "responses": ("reasoning.effort",),
        "messages": ("output_config.effort",),
    },
    "output_schema": {
        "chat": ("response_format.json_schema.schema",),
        "responses": ("text.format.schema",),
        "messages": ("output_config.format.schema", "output_format.schema"),
    },
    "forced_tool": {
        "chat": ("tool_choice.function.name",),
        "responses": ("tool_choice.name",),
        "messages": ("tool_choice.name",),
    },
    "wordiness": {"chat": ("verbosity",), "responses": ("text.verbosity",)},
    "end_user": dict.fromkeys(APIS, ("user", "metadata.user_id")),
}
_PROMPT: dict[Api, tuple[str, ...]] = {
    "chat": ("messages",),
    "responses": ("instructions", "input"),
    "messages": ("system", "messages"),
}
# What an API needs in order to stream its usage, or to work without stored state.
_UPKEEP: dict[Api, tuple[str, ...]] = {
    "chat": ("stream_options",),
    "responses": ("store", "include"),
    "messages": ("thinking",),
}
_THOUGHTS = ("reasoning_content", "reasoning")
# The keys of a block that say what it is, or that only its own API has a use for.
_FORM = ("type", "role", "id", "call_id", "tool_call_id", "tool_use_id", "index", "function")
_JOINED = re.compile(rf"(?:\n+| )?(?={SECOND_TEXT})")


class _Node(NamedTuple):
    """A place in a request, at which there may be nothing."""

    value: Any
    path: Path = ()

    def at(self, *paths: str) -> "_Node":
        """Return the first of these dotted paths at which there is something."""
        path = next((path for path in paths if at(self.value, path) is not None), paths[0])
        return _Node(at(self.value, path), (*self.path, *path.split(".")))

    def items(self) -> list["_Node"]:
        listed = self.value if isinstance(self.value, list) else []
        return [_Node(item, (*self.path, index)) for index, item in enumerate(listed)]

    def rest(self, *read: str) -> dict[str, "_Node"]:
        """Return the fields other than these."""
        fields = self.value if isinstance(self.value, dict) else {}
        return {k: _Node(v, (*self.path, k)) for k, v in fields.items() if k not in read}

    def holding(self, value: Any) -> "_Node":
        return self._replace(value=value)


def meaning(api: Api, tidy: Json) -> tuple[Json, dict[Path, Path]]:
    """Return the meaning of a tidied request, and for each path in it the path in the request."""
    body = _Node(tidy)
    found = {name: body.at(*paths[api]) for name, paths in _SETTINGS.items() if api in paths}
    if api == "messages":
        thinking, one_call = body.at("thinking"), body.at("tool_choice.disable_parallel_tool_use")
        if not found["effort"].value and at(thinking.value, "type") in ("enabled", "adaptive"):
            found["effort"] = thinking.holding(ANY_EFFORT)
        if one_call.value:
            found["parallel_tool_calls"] = one_call.holding(False)
    if (schema := found["output_schema"]).value:
        form = body.at(".".join(map(str, schema.path[:-1])))
        is_strict = api == "messages" or at(form.value, "strict")
        found["strictness"] = form.holding("strict" if is_strict else "not strict")
    read = [str(node.path[0]) for node in found.values() if node.value is not None]
    fields = _present(found | body.rest("tools", *read, *_PROMPT[api], *_UPKEEP[api]))
    tools = [_tool(api, tool) for tool in body.at("tools").items()]
    blocks = _linked([block for key in _PROMPT[api] for block in _prompt(api, body.at(key))])
    fields["prompt"] = Tagged((_PROMPT[api][-1],), [_tagged(block) for block in blocks])
    if tools:
        fields["tools"] = Tagged(("tools",), tools)
    return untagged(fields)


class _Block(NamedTuple):
    """A text, an image, a thought, a call or a result."""

    path: Path
    fields: dict[str, _Node]


def _present(fields: dict[str, _Node]) -> Json:
    return {key: Tagged(n.path, n.value) for key, n in fields.items() if n.value is not None}


def _tagged(block: _Block) -> Tagged:
    return Tagged(block.path, _present(block.fields))


def _tool(api: Api, tool: _Node) -> Tagged:
    inner = tool.at("function") if api == "chat" else tool
    key = "input_schema" if api == "messages" else "parameters"
    fields = tool.rest(*_FORM, key) | inner.rest(*_FORM, key) | {"schema": inner.at(key)}
    if not inner.at("strict").value:
        fields.pop("strict", None)
    return _tagged(_Block(tool.path, fields))


def _prompt(api: Api, part: _Node) -> Iterator[_Block]:
    if part.path == ("instructions",):
        yield from _texts("system", part, part, {})
    elif part.path == ("system",):
        yield from _content(api, "system", part)
    else:
        was_calling = False
        for turn in part.items():
            # Chat refuses calls whose results do not come next.
            if was_calling and at(turn.value, "role") != "tool":
                yield _Block(turn.path, {"message before the results": turn.at("role")})
            was_calling = bool(at(turn.value, "tool_calls"))
            yield from _turn(api, turn)


def _turn(api: Api, turn: _Node) -> Iterator[_Block]:
    role = at(turn.value, "role")
    if role is None:
        yield from _block(api, "assistant", turn)
    elif role == "tool" and api == "chat":
        yield _result(api, turn, "tool_call_id", "content", "name")
    else:
        blocks = []
        if api == "chat" and (thought := turn.at(*_THOUGHTS)).value:
            blocks.append(_Block(thought.path, {"reasoning": thought}))
        blocks += _content(api, str(role), turn.at("content"))
        for call in turn.at("tool_calls").items():
            blocks.append(_call(call, "id", "function.name", "function.arguments.json"))
        # Some write Anthropic's blocks beside `reasoning_content`, which has the same text.
        rest = turn.rest(*_FORM, *_THOUGHTS, "thinking_blocks", "content", "tool_calls")
        *first, last = blocks or [_Block(turn.path, {"empty": turn.at("role")})]
        yield from (*first, last._replace(fields=last.fields | rest))


def _content(api: Api, role: str, content: _Node) -> list[_Block]:
    return [found for block in content.items() for found in _block(api, role, block)]


def _block(api: Api, role: str, block: _Node) -> Iterator[_Block]:
    match api, kind := at(block.value, "type"):
        case _ if kind == text_type(api, role):
            yield from _texts(role, block, block.at("text"), block.rest("type", "text"))
        case ("chat", "image_url") | ("responses", "input_image"):
            url = block.at("image_url.url" if api == "chat" else "image_url")
            yield _Block(block.path, {"image": url} | block.rest("type", "image_url"))
        case "messages", "image":
            source = block.at("source")
            data = f"data:{at(source.value, 'media_type')};base64,{at(source.value, 'data')}"
            yield _Block(block.path, {"image": source.holding(data)} | block.rest("type", "source"))
        case "messages", "thinking":
            yield _Block(block.path, {"reasoning": block.at("thinking")})
        case "responses", "reasoning":
            parts = block.at("content", "summary")
            text = "".join(str(at(part.value, "text")) for part in parts.items())
            yield _Block(block.path, {"reasoning": parts.holding(text)})
        case "messages", "tool_use":
            yield _call(block, "id", "name", "input")
        case "responses", "function_call":
            yield _call(block, "call_id", "name", "arguments.json")
        case "messages", "tool_result":
            yield _result(api, block, "tool_use_id", "content")
        case "responses", "function_call_output":
            yield _result(api, block, "call_id", "output")
        case _:
            yield _Block(block.path, {"unknown": block})


def _texts(role: str, block: _Node, text: _Node, rest: dict[str, _Node]) -> Iterator[_Block]:
    if text.value is not None:
        *first, last = [piece for piece in _JOINED.split(str(text.value)) if piece] or [""]
        yield from (_Block(block.path, {role: text.holding(piece)}) for piece in first)
        yield _Block(block.path, {role: text.holding(last)} | rest)


def _call(call: _Node, id: str, name: str, arguments: str) -> _Block:
    fields = {"id": call.at(id), "call": call.at(name), "arguments": call.at(arguments)}
    return _Block(call.path, fields | call.rest(*_FORM, "name", "input", "arguments"))


def _result(api: Api, result: _Node, id: str, key: str, *ignored: str) -> _Block:
    content, rest = result.at(key), result.rest(*_FORM, key, *ignored)
    parts = _content(api, "result", content)
    text = "".join(str(part.fields.pop("result", _Node("")).value) for part in parts)
    for part in parts:  # a marker may stand on the result or on its text
        rest |= part.fields
    return _Block(result.path, {"result": content.holding(text), "of": result.at(id)} | rest)


def _linked(blocks: list[_Block]) -> list[_Block]:
    """Have each result name its call's tool in place of an id, which a translation may change."""
    tools = {}
    for _, fields in blocks:
        if "call" in fields and "id" in fields and (id := fields.pop("id").value):
            tools[str(id)] = fields["call"].value
        elif "of" in fields:
            fields["of"] = fields["of"].holding(tools.get(str(fields["of"].value), "no call"))
    return blocks
