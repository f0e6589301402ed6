"""A faithful translation of Responses and Messages requests to chat, for tests."""

import json


def to_chat(api, body):
    body = dict(body)
    chat = {"responses": _from_responses, "messages": _from_messages}[api](body)
    if body.get("stream"):
        chat["stream_options"] = {"include_usage": True}
    chat = body | chat  # what it does not know, it passes on
    return {name: value for name, value in chat.items() if value is not None}


def _parts(content):
    def part(block):
        if "text" in block:
            return block | {"type": "text"}
        url = block.get("image_url") or "data:{media_type};base64,{data}".format(**block["source"])
        return {"type": "image_url", "image_url": {"url": url}}

    return content if isinstance(content, str) else list(map(part, content))


def _assistant(messages):
    """Return the assistant's message that is being put together."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant"})
    return messages[-1]


def _add_call(messages, id, name, arguments):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    _assistant(messages).setdefault("tool_calls", []).append(call)


def _settings(body, schema_key, output_format):
    def function(tool):
        described = {key: tool[key] for key in ("name", "description", "strict") if key in tool}
        return {"type": "function", "function": described | {"parameters": tool[schema_key]}}

    forced = body.pop("tool_choice", {}).get("name")
    named = output_format and {"name": "output", "schema": output_format["schema"], "strict": True}
    return {
        "tools": list(map(function, body.get("tools", []))) or None,
        "tool_choice": forced and {"type": "function", "function": {"name": forced}},
        "response_format": named and {"type": "json_schema", "json_schema": named},
    }


def _from_responses(body):
    messages = []
    if "instructions" in body:
        messages.append({"role": "developer", "content": body.pop("instructions")})
    for item in body.pop("input"):
        if item.get("type") == "function_call":
            _add_call(messages, item["call_id"], item["name"], item["arguments"])
        elif item.get("type") == "function_call_output":
            content = _parts(item["output"])
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
        elif item.get("type") == "reasoning":
            _assistant(messages)["reasoning_content"] = item["summary"][0]["text"]
        elif item["role"] == "assistant":
            _assistant(messages)["content"] = _parts(item["content"])
        else:
            messages.append({"role": item["role"], "content": _parts(item["content"])})
    text = body.pop("text", {})
    return _settings(body, "parameters", text.get("format")) | {
        "messages": messages,
        "max_tokens": body.pop("max_output_tokens"),
        "reasoning_effort": body.pop("reasoning", {}).get("effort"),
        "verbosity": text.get("verbosity"),
    }


def _from_messages(body):
    messages = []
    if "system" in body:
        text = "\n\n".join(block["text"] for block in body.pop("system"))
        messages.append({"role": "system", "content": text})
    for role, content in ((turn["role"], turn["content"]) for turn in body["messages"]):
        said = [{"text": content}] if isinstance(content, str) else []
        for block in [] if said else content:
            if block["type"] == "thinking":
                _assistant(messages)["reasoning_content"] = block["thinking"]
            elif block["type"] == "tool_use":
                _add_call(messages, block["id"], block["name"], json.dumps(block["input"]))
            elif block["type"] == "tool_result":
                result = {"tool_call_id": block["tool_use_id"], "content": block["content"]}
                messages.append({"role": "tool"} | result)
            else:
                said.append(block)
        if said and role == "assistant":
            _assistant(messages)["content"] = _parts(said)
        elif said:
            messages.append({"role": role, "content": _parts(said)})
    config, thinks = body.pop("output_config", {}), body.pop("thinking", None)
    one_call = body.get("tool_choice", {}).get("disable_parallel_tool_use")
    return _settings(body, "input_schema", config.get("format")) | {
        "messages": messages,
        "max_completion_tokens": body.pop("max_tokens"),
        "stop": body.pop("stop_sequences", None),
        "reasoning_effort": config.get("effort") or (thinks and "low"),
        "parallel_tool_calls": False if one_call else None,
        "user": body.pop("metadata", {}).get("user_id"),
    }
