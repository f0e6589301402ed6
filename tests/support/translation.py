"""A faithful translation of Responses and Messages clients to a chat upstream, for tests."""

import json

PATHS = {"chat": "chat/completions"}

_STOPS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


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


def reply(target, api, chat):
    choice, usage = chat["choices"][0], chat["usage"]
    message, finish = choice["message"], choice["finish_reason"]
    text, thought = message.get("content"), message.get("reasoning_content")
    calls = [(c["id"], *c["function"].values()) for c in message.get("tool_calls", [])]
    details = usage["prompt_tokens_details"]
    reasoning = usage["completion_tokens_details"]["reasoning_tokens"]
    if api == "responses":
        output = [{"type": "reasoning", "summary": [{"text": thought}]}] if thought else []
        output += [{"type": "message", "content": [{"text": text}]}] if text else []
        for id, name, arguments in calls:
            output.append(_function_call(id, name, arguments))
        counts = {
            "input_tokens": usage["prompt_tokens"],
            "output_tokens": usage["completion_tokens"],
            "total_tokens": usage["total_tokens"],
            "input_tokens_details": details,
            "output_tokens_details": {"reasoning_tokens": reasoning},
        }
        status = "incomplete" if finish == "length" else "completed"
        return {"status": status, "output": output, "usage": counts}
    content = [{"type": "thinking", "thinking": thought}] if thought else []
    content += [{"type": "text", "text": text}] if text else []
    for id, name, arguments in calls:
        content.append(_tool_use(id, name, json.loads(arguments)))
    counts = {
        "input_tokens": usage["prompt_tokens"] - sum(details.values()),
        "cache_read_input_tokens": details["cached_tokens"],
        "cache_creation_input_tokens": details["cache_write_tokens"],
        "output_tokens": usage["completion_tokens"],
        "output_tokens_details": {"thinking_tokens": reasoning},
    }
    return {"content": content, "stop_reason": _STOPS[finish], "usage": counts}


def _function_call(id, name, arguments):
    return {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}


def _tool_use(id, name, arguments):
    return {"type": "tool_use", "id": f"toolu_{id}", "name": name, "input": arguments}


async def stream(target, api, chunks):
    message, finish = {"content": "", "reasoning_content": "", "tool_calls": []}, None
    async for chunk in chunks:
        if chunk == "[DONE]":
            return
        if "error" in chunk:
            yield {"type": "error", "error": chunk["error"]}
        elif chunk["choices"]:
            finish = chunk["choices"][0]["finish_reason"]
            for event in _deltas(api, chunk["choices"][0]["delta"], message):
                yield event
        else:
            choices = [{"message": message, "finish_reason": finish}]
            whole = reply(target, api, chunk | {"choices": choices})
            if api == "responses":
                yield {"type": f"response.{whole['status']}", "response": whole}
            else:
                delta = {"stop_reason": whole["stop_reason"]}
                yield {"type": "message_delta", "delta": delta, "usage": whole["usage"]}
                yield {"type": "message_stop"}


def _deltas(api, delta, message):
    def piece(index, text, event, kind, field):
        if api == "responses":
            return {"type": f"response.{event}.delta", "output_index": index, "delta": text}
        return {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: text}}

    if text := delta.get("reasoning_content"):
        message["reasoning_content"] += text
        yield piece(0, text, "reasoning_summary_text", "thinking_delta", "thinking")
    if text := delta.get("content"):
        message["content"] += text
        yield piece(1, text, "output_text", "text_delta", "text")
    for call in delta.get("tool_calls", []):
        index, function = call["index"], call["function"]
        if "id" not in call:
            text = function["arguments"]
            message["tool_calls"][index]["function"]["arguments"] += text
            yield piece(index, text, "function_call_arguments", "input_json_delta", "partial_json")
            continue
        message["tool_calls"].append(call)
        if api == "responses":
            item = _function_call(call["id"], function["name"], "")
            yield {"type": "response.output_item.added", "output_index": index, "item": item}
        else:
            block = _tool_use(call["id"], function["name"], {})
            yield {"type": "content_block_start", "index": index, "content_block": block}
