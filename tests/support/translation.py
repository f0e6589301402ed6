"""A faithful translation of Responses and Messages requests for a chat upstream."""

import json

PATHS = {"chat": "chat/completions"}


def request(api, target, body):
    assert target == "chat"
    body = dict(body)
    chat = {"responses": _from_responses, "messages": _from_messages}[api](body)
    if body.get("stream"):
        chat["stream_options"] = {"include_usage": True}
    return body | chat  # what it does not know, it passes on


def _called(id, name, arguments):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def _function(tool, schema):
    described = {"name": tool["name"], "description": tool["description"], "parameters": schema}
    return {"type": "function", "function": described}


def _from_responses(body):
    def parts(content):
        return content if isinstance(content, str) else [p | {"type": "text"} for p in content]

    messages = []
    if "instructions" in body:
        messages.append({"role": "developer", "content": body.pop("instructions")})
    for item in body.pop("input"):
        if item.get("type") == "function_call":
            messages.append(_called(item["call_id"], item["name"], item["arguments"]))
        elif item.get("type") == "function_call_output":
            content = parts(item["output"])
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
        else:
            messages.append({"role": item["role"], "content": parts(item["content"])})
    chat = {"messages": messages, "max_tokens": body.pop("max_output_tokens")}
    if "tools" in body:
        chat["tools"] = [_function(tool, tool["parameters"]) for tool in body["tools"]]
    if "reasoning" in body:
        chat["reasoning_effort"] = body.pop("reasoning")["effort"]
    if "tool_choice" in body:
        name = body["tool_choice"]["name"]
        chat["tool_choice"] = {"type": "function", "function": {"name": name}}
    return chat


def _from_messages(body):
    messages = [{"role": "system", "content": body.pop("system")}] if "system" in body else []
    for message in body["messages"]:
        block = message["content"][0] if isinstance(message["content"], list) else {}
        if block.get("type") == "tool_use":
            message = _called(block["id"], block["name"], json.dumps(block["input"]))
        elif block.get("type") == "tool_result":
            id = block["tool_use_id"]
            message = {"role": "tool", "tool_call_id": id, "content": block["content"]}
        messages.append(message)
    chat = {"messages": messages, "max_completion_tokens": body.pop("max_tokens")}
    if "tools" in body:
        chat["tools"] = [_function(tool, tool["input_schema"]) for tool in body["tools"]]
    if "stop_sequences" in body:
        chat["stop"] = body.pop("stop_sequences")
    if "output_config" in body:
        chat["reasoning_effort"] = body.pop("output_config")["effort"]
    if body.pop("thinking", None):
        chat["reasoning_effort"] = "low"
    choice = body.pop("tool_choice", {})
    if "name" in choice:
        chat["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
    if choice.get("disable_parallel_tool_use"):
        chat["parallel_tool_calls"] = False
    return chat
