"""One answer and one refusal in each API, with the habits of the servers that we have met."""

import json
from dataclasses import dataclass

from support.scripted import plain

WORDS = ["Sm", "ør", "rebr", "ød", " 🥪", ",", " please"]
MODEL, INPUT, CACHED, OUTPUT = "tiny-1", 52, 48, 9
TOO_LONG = "900 tokens do not fit the context size of 512"


@dataclass(frozen=True)
class Server:
    headers: bytes = b""
    model_in_body: str = MODEL
    translates: bool = False  # so it opens a stream before it knows any count
    packs_events: bool = False  # several in one chunk
    upper_case_sizes: bool = False
    adds_to_streams: bool = False  # an empty choice beside the usage, and [DONE] to Responses

    def answer(self, api, streamed):
        whole, events = {"chat": _chat, "responses": _responses, "messages": _messages}[api](self)
        return self._stream(events) if streamed else plain(200, whole, self.headers)

    def overflow(self, api):
        error = {"type": "invalid_request_error", "message": TOO_LONG}
        wrapper = {"type": "error"} if api == "messages" and self.translates else {}
        return plain(400, wrapper | {"error": error}, self.headers)

    def _stream(self, events):
        frames = list(map(self._frame, events))
        if self.packs_events:
            frames = [b"".join(frames[:3]), *frames[3:-3], b"".join(frames[-3:])]
        form = b"%X\r\n%s\r\n" if self.upper_case_sizes else b"%x\r\n%s\r\n"
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n"
        head += self.headers + b"Transfer-Encoding: chunked\r\n\r\n"
        return head + b"".join(form % (len(frame), frame) for frame in [*frames, b""])

    def _frame(self, event):
        if isinstance(event, str):
            return f"data: {event}\n\n".encode()
        name = f"event: {event['type']}\n" if "type" in event else ""
        separators = None if self.adds_to_streams else (",", ":")
        data = json.dumps(event, ensure_ascii=False, separators=separators)
        return f"{name}data: {data}\n\n".encode()


SERVERS = {
    "llama-server": Server(headers=b"Connection: close\r\n", packs_events=True),
    "litellm": Server(
        headers=b"x-litellm-call-id: call-7\r\nx-litellm-model-name: %s\r\n"
        b"llm_provider-content-length: 1\r\nllm_provider-transfer-encoding: chunked\r\n"
        % MODEL.encode(),
        model_in_body="alias",
        translates=True,
        adds_to_streams=True,
    ),
    "switchyard": Server(
        headers=b"x-model-router-selected-model: %s\r\n" % MODEL.encode(),
        model_in_body="route",
        translates=True,
        upper_case_sizes=True,
    ),
}


def _chat(server):
    head = {"id": "reply-1", "model": server.model_in_body}
    usage = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT}
    counts = {"usage": usage | {"prompt_tokens_details": {"cached_tokens": CACHED}}}
    counts["timings"] = {"prompt_n": INPUT - CACHED, "predicted_ms": 12.5}

    def choice(finish=None, **fields):
        return head | {"choices": [{"finish_reason": finish, "index": 0} | fields]}

    events = [
        choice(delta={"role": "assistant", "content": None}),
        *(choice(delta={"content": word}) for word in WORDS),
        choice("stop", delta={}),
        (choice(delta={}) if server.adds_to_streams else head | {"choices": []}) | counts,
        "[DONE]",
    ]
    return choice("stop", message={"role": "assistant", "content": "".join(WORDS)}) | counts, events


def _responses(server):
    text, head = "".join(WORDS), {"id": "reply-1", "object": "response"}
    part = {"type": "output_text", "text": text}
    item = {"type": "message", "id": "item-1", "role": "assistant", "content": [part]}
    usage = {"input_tokens": INPUT, "output_tokens": OUTPUT}
    usage["input_tokens_details"] = {"cached_tokens": CACHED}
    whole = head | {"status": "completed", "model": server.model_in_body}
    whole |= {"output": [item], "usage": usage}
    early = head | {"status": "in_progress"}
    if server.translates:
        early |= {"output": [], "error": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
    events = [
        {"type": "response.created", "response": early},
        {"type": "response.output_item.added", "item": item | {"content": []}},
        {"type": "response.content_part.added", "part": part | {"text": ""}},
        *({"type": "response.output_text.delta", "delta": word} for word in WORDS),
        {"type": "response.output_text.done", "text": text},
        {"type": "response.content_part.done", "part": part},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, events + ["[DONE]"] * server.adds_to_streams


def _messages(server):
    head = {"id": "reply-1", "type": "message", "role": "assistant", "model": server.model_in_body}
    prompt = {"input_tokens": INPUT - CACHED, "cache_read_input_tokens": CACHED}
    early, late = (dict.fromkeys(prompt, 0), prompt) if server.translates else (prompt, {})
    opening = head | {"content": [], "stop_reason": None, "usage": early | {"output_tokens": 0}}
    ending, output = {"stop_reason": "end_turn"}, {"output_tokens": OUTPUT}
    deltas = ({"type": "text_delta", "text": word} for word in WORDS)
    events = [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": late | output},
        {"type": "message_stop"},
    ]
    content = [{"type": "text", "text": "".join(WORDS)}]
    return head | ending | {"content": content, "usage": prompt | output}, events
