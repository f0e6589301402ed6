"""One reply in the form of each API, streamed or not, and the record that abreast makes of it."""

import itertools
import json

from abreast.engine.outcome import Planned, record_of
from abreast.records import RoundKey
from abreast.wire.http import Arrivals, Response
from abreast.wire.readers import READERS
from abreast.wire.reading import read_reply
from support.scripted import DONE, event

FORMS = list(itertools.product(READERS, (True, False)))  # each API, streamed and not
GAP_MS = 20


def events_of(api, pieces, reason=None, usage=None, model="m"):
    """Return a stream's objects. A piece is text, or a pair of its kind and its text."""
    pieces = [("text", piece) if isinstance(piece, str) else piece for piece in pieces]
    last = whole_of(api, [], reason, usage, model)
    if api == "chat":
        keys = {"text": "content", "reasoning": "reasoning_content", "refusal": "refusal"}
        deltas = (
            {keys[kind]: text}
            if kind in keys
            else {"reasoning": text, "reasoning_details": [{"summary": text}]}
            for kind, text in pieces
        )
        return [*({"choices": [{"delta": delta}]} for delta in deltas), last]
    if api == "responses":
        channels = {
            "text": "output_text",
            "reasoning": "reasoning_text",
            "summary": "reasoning_summary_text",
            "refusal": "refusal",
        }
        deltas = ({"type": f"response.{channels[k]}.delta", "delta": text} for k, text in pieces)
        return [*deltas, {"type": f"response.{last['status']}", "response": last}]
    return [
        {"type": "message_start", "message": {"model": model}},
        *({"type": "content_block_delta", "delta": _block(*piece)} for piece in pieces),
        {"type": "message_delta", "delta": {"stop_reason": last["stop_reason"]}, "usage": usage},
        {"type": "message_stop"},
    ]


def whole_of(api, pieces, reason=None, usage=None, model="m"):
    """Return an unstreamed reply."""
    pieces = [("text", piece) if isinstance(piece, str) else piece for piece in pieces]
    common = {"model": model, "usage": usage}
    if api == "chat":
        keys = {"text": "content", "refusal": "refusal"}
        message = {keys[k]: "".join(text for kind, text in pieces if kind == k) for k in keys}
        return common | {"choices": [{"message": message, "finish_reason": reason or "stop"}]}
    if api == "responses":
        status = {"status": "incomplete", "incomplete_details": {"reason": reason}}
        output = [{"type": "message", "content": [{kind: text} for kind, text in pieces]}]
        return common | {"output": output} | (status if reason else {"status": "completed"})
    blocks = [_block(*piece) for piece in pieces]
    return common | {"content": blocks, "stop_reason": reason or "end_turn"}


def _block(kind, text):
    return {"text" if kind == "text" else "thinking": text}


def counted(api, input_tokens, output_tokens, reasoning_tokens=None):
    """Return usage in an API's own words."""
    prompt, output = ("prompt", "completion") if api == "chat" else ("input", "output")
    usage = {f"{prompt}_tokens": input_tokens, f"{output}_tokens": output_tokens}
    if reasoning_tokens is not None:
        key = "thinking_tokens" if api == "messages" else "reasoning_tokens"
        usage[f"{output}_tokens_details"] = {key: reasoning_tokens}
    return usage


def recorded(api, pieces, *, streamed=True, **ending):
    """Return the record of a reply whose events come GAP_MS apart."""
    if streamed:
        return record_of_bytes(api, [*map(event, events_of(api, pieces, **ending)), DONE])
    whole = json.dumps(whole_of(api, pieces, **ending)).encode()
    return record_of_bytes(api, [whole], streamed=False)


def record_of_bytes(api, arrivals, *, streamed=True, status=200):
    """Return the record of a body whose pieces come GAP_MS apart."""
    times = (number * GAP_MS / 1000 for number in itertools.count(1))
    response = Response(status=status, pieces=Arrivals(zip(times, arrivals, strict=False)))
    planned = Planned(RoundKey("m", 1, 0), "measure", "s", "main", 0, 0, 0.0, 0.0, 1000, 9)
    return record_of(
        planned, "arm", response, read_reply(response, READERS[api], streamed=streamed)
    )
