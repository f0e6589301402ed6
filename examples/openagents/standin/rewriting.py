"""What the proxy sends upstream in place of the body that it was given."""

import re

from .catalog import Entry
from .errors import RefusalError
from .service import Options
from .values import Json, compact, objects

_INLINE_IMAGE = re.compile(r"data:image/[^;,]+;base64,")


def text_of(content: object) -> str:
    """Return a message's text, with the text parts of a list run together."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in objects(content) if isinstance(part.get("text"), str))


def upstream_body(body: Json, entry: Entry, fallbacks: list[Entry], options: Options) -> Json:
    """Build the provider's request. Only the relay keeps the caller's parameters."""
    usage = {"stream_options": {"include_usage": True}}
    if options.deployment == "relay":
        if not body["messages"]:
            raise RefusalError(400, "empty_input")
        sent = {"max_tokens": entry.max_output, **usage, **body}
    else:
        buffered = options.deployment == "buffered"
        cap = options.buffered_cap if buffered else entry.max_output
        instruction, turns = _rewrite(objects(body["messages"]), keep_parts=not buffered)
        functions = _functions(body.get("tools"))
        if entry.provider == "openai":
            sent = _responses_body(instruction, turns, functions, cap)
        else:
            sent = {"messages": _chat_messages(instruction, turns), **usage, "max_tokens": cap}
            if functions:
                sent["tools"] = [{"type": "function", "function": each} for each in functions]
    if entry.provider == "vercel_gateway":
        models = {"models": [other.vendor_id for other in fallbacks]} if fallbacks else {}
        sent["providerOptions"] = {"gateway": {"order": ["vertex"], **models}}
    return {**sent, "model": entry.vendor_id, "stream": True}


def _rewrite(messages: list[Json], *, keep_parts: bool) -> tuple[str, list[Json]]:
    """Split off the instruction, and put each tool result after its call or else at the end."""
    instructions: list[str] = []
    results: list[Json] = []
    turns: list[Json] = []
    for message in messages:
        role, content = message.get("role"), message.get("content")
        text = text_of(content)
        if role == "system":
            instructions.append(text)
        elif role == "tool":
            if text and (call_id := message.get("tool_call_id")):
                wrapped = compact({"content": text})
                results.append({"role": "tool", "tool_call_id": call_id, "content": wrapped})
        else:
            turn = {"role": role, "content": (keep_parts and _parts(content)) or text}
            if calls := [_tool_call(call) for call in objects(message.get("tool_calls"))]:
                turn["tool_calls"] = calls
            if turn["content"] or calls:
                turns.append(turn)
    if not turns:
        raise RefusalError(400, "empty_input")
    ordered = []
    for turn in turns:
        ordered.append(turn)
        for call in turn.get("tool_calls", []):
            ordered += [result for result in results if result["tool_call_id"] == call["id"]]
            results = [result for result in results if result["tool_call_id"] != call["id"]]
    return "\n".join(instructions), ordered + [{**result, "unmatched": True} for result in results]


def _parts(content: object) -> list[Json]:
    parts: list[Json] = []
    for part in objects(content):
        image = part.get("image_url")
        url = image.get("url") if isinstance(image, dict) else image
        if text := text_of([part]):
            parts.append({"type": "text", "text": text})
        elif isinstance(url, str) and _INLINE_IMAGE.match(url):
            parts.append({"type": "image_url", "image_url": {"url": url}})
    return parts


def _function_of(holder: Json, *keys: str) -> Json:
    function = holder.get("function")
    return {k: function[k] for k in keys if k in function} if isinstance(function, dict) else {}


def _tool_call(call: Json) -> Json:
    function = _function_of(call, "name", "arguments")
    return {"id": call.get("id"), "type": "function", "function": function}


def _functions(tools: object) -> list[Json]:
    functions = (_function_of(tool, "name", "description", "parameters") for tool in objects(tools))
    return [function for function in functions if function]


def _chat_messages(instruction: str, turns: list[Json]) -> list[Json]:
    messages = [{"role": "system", "content": instruction.strip()}] if instruction.strip() else []
    for turn in turns:
        if turn.get("unmatched"):
            labelled = f"Tool result for {turn['tool_call_id']}: {turn['content']}"
            messages.append({"role": "user", "content": labelled})
        elif turn["role"] in ("assistant", "tool"):
            messages.append(turn)
        else:
            messages.append({**turn, "role": "user"})
    return messages


def _responses_body(instruction: str, turns: list[Json], functions: list[Json], cap: int) -> Json:
    items: list[Json] = []
    for turn in turns:
        if turn["role"] == "tool":
            result = {"call_id": turn["tool_call_id"], "output": turn["content"]}
            items.append({"type": "function_call_output", **result})
        elif text := text_of(turn["content"]):
            items.append({"role": turn["role"], "content": text})
        for call in turn.get("tool_calls", []):
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return {
        "instructions": instruction,
        "input": items,
        "tools": [{"type": "function", **function} for function in functions],
        "parallel_tool_calls": False,
        "max_output_tokens": cap,
    }
