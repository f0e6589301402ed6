"""A faithful translation of a chat upstream's replies for Responses and Messages clients."""

import itertools
import json

_STOPS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_WHY_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def reply(api, chat):
    (choice,) = chat["choices"]
    blocks = [block for block in _blocks(choice["message"]) if block["text"]]
    return _WRITERS[api].whole(blocks, choice["finish_reason"], chat["usage"])


async def stream(api, chunks):
    writer, blocks, finish = _WRITERS[api], [], None
    yield writer.start()
    async for chunk in chunks:
        if chunk == "[DONE]":
            return
        events = [{"type": "error", "error": chunk["error"]}] if "error" in chunk else []
        for choice in chunk.get("choices", ()):
            for piece in _blocks(choice["delta"]):
                if piece.get("id") or not blocks or piece["kind"] != blocks[-1]["kind"]:
                    events += writer.close(len(blocks) - 1, blocks[-1]) if blocks else []
                    blocks.append(piece | {"text": ""})
                    events += writer.open(len(blocks) - 1, blocks[-1])
                blocks[-1]["text"] += piece["text"]
                events.append(writer.delta(len(blocks) - 1, piece))
            if finish := choice["finish_reason"]:
                events += writer.close(len(blocks) - 1, blocks[-1])
        if "usage" in chunk:
            events += writer.end(writer.whole(blocks, finish, chunk["usage"]))
        for event in events:
            yield event


def _blocks(said):
    for kind, key in (("reasoning", "reasoning_content"), ("text", "content")):
        if said.get(key):
            yield {"kind": kind, "text": said[key]}
    for call in said.get("tool_calls", ()):
        name, text = call["function"].get("name"), call["function"]["arguments"]
        yield {"kind": "call", "text": text, "id": call.get("id"), "name": name}


class _Messages:
    def block(self, block):
        if block["kind"] == "call":
            called = {"id": f"toolu_{block['id']}", "name": block["name"]}
            return {"type": "tool_use", **called, "input": json.loads(block["text"] or "{}")}
        kind = "text" if block["kind"] == "text" else "thinking"
        return {"type": kind, kind: block["text"]}

    def start(self):
        message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
        return {"type": "message_start", "message": message | {"usage": {"output_tokens": 0}}}

    def whole(self, blocks, finish, usage):
        details = usage["prompt_tokens_details"]
        thinking = usage["completion_tokens_details"]["reasoning_tokens"]
        counts = {
            "input_tokens": usage["prompt_tokens"] - sum(details.values()),
            "cache_read_input_tokens": details["cached_tokens"],
            "cache_creation_input_tokens": details["cache_write_tokens"],
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"thinking_tokens": thinking},
        }
        said = {"content": list(map(self.block, blocks)), "stop_reason": _STOPS[finish]}
        return self.start()["message"] | said | {"usage": counts}

    def open(self, index, block):
        return [{"type": "content_block_start", "index": index, "content_block": self.block(block)}]

    def delta(self, index, piece):
        kind, key = {
            "text": ("text_delta", "text"),
            "reasoning": ("thinking_delta", "thinking"),
            "call": ("input_json_delta", "partial_json"),
        }[piece["kind"]]
        delta = {"type": kind, key: piece["text"]}
        return {"type": "content_block_delta", "index": index, "delta": delta}

    def close(self, index, block):
        return [{"type": "content_block_stop", "index": index}]

    def end(self, whole):
        ending = {"delta": {"stop_reason": whole["stop_reason"]}, "usage": whole["usage"]}
        return [{"type": "message_delta", **ending}, {"type": "message_stop"}]


# The events of a kind's deltas and of its parts, the item's list of parts, and their type.
_KINDS = {
    "text": ("output_text", "content_part", "content", "output_text"),
    "reasoning": ("reasoning_summary_text", "reasoning_summary_part", "summary", "summary_text"),
    "call": ("function_call_arguments", None, None, None),
}


class _Responses:
    def item(self, index, block):
        item, text = {"id": f"item_{index}"}, block["text"]
        if block["kind"] == "call":
            called = {"call_id": block["id"], "name": block["name"], "arguments": text}
            return item | {"type": "function_call"} | called
        _, _, holder, part_type = _KINDS[block["kind"]]
        item[holder] = [{"type": part_type, "text": text}] if text else []
        if block["kind"] == "text":
            return item | {"type": "message", "role": "assistant"}
        return item | {"type": "reasoning"}

    def start(self):
        response = {"id": "resp_1", "object": "response", "status": "in_progress", "output": []}
        return {"type": "response.created", "response": response}

    def whole(self, blocks, finish, usage):
        why = _WHY_INCOMPLETE.get(finish)
        return self.start()["response"] | {
            "status": "incomplete" if why else "completed",
            "incomplete_details": why and {"reason": why},
            "output": list(itertools.starmap(self.item, enumerate(blocks))),
            "usage": {
                "input_tokens": usage["prompt_tokens"],
                "output_tokens": usage["completion_tokens"],
                "total_tokens": usage["total_tokens"],
                "input_tokens_details": usage["prompt_tokens_details"],
                "output_tokens_details": usage["completion_tokens_details"],
            },
        }

    def _inside(self, name, index, block, **fields):
        place = {"output_index": index, "item_id": f"item_{index}"}
        if holder := _KINDS[block["kind"]][2]:
            place[f"{holder}_index"] = 0
        return {"type": f"response.{name}"} | place | fields

    def _around(self, step, index, block):
        """The event of an item, and that of its part if it has one."""
        _, part_event, _, part_type = _KINDS[block["kind"]]
        item = self.item(index, block)
        yield {"type": f"response.output_item.{step}", "output_index": index, "item": item}
        if part_event:
            part = {"type": part_type, "text": block["text"]}
            yield self._inside(f"{part_event}.{step}", index, block, part=part)

    def open(self, index, block):
        return list(self._around("added", index, block))

    def delta(self, index, piece):
        return self._inside(f"{_KINDS[piece['kind']][0]}.delta", index, piece, delta=piece["text"])

    def close(self, index, block):
        said = {"arguments" if block["kind"] == "call" else "text": block["text"]}
        done = self._inside(f"{_KINDS[block['kind']][0]}.done", index, block, **said)
        return [done, *reversed(list(self._around("done", index, block)))]

    def end(self, whole):
        return [{"type": f"response.{whole['status']}", "response": whole}]


_WRITERS = {"responses": _Responses(), "messages": _Messages()}
