"""Read a finished response: unpack it, frame it, and decide whether it is a success."""

import email.utils
import functools
import itertools
import math
import re
import zlib
from datetime import UTC, datetime
from typing import NamedTuple

from abreast.wire.framing import EventFramer, TooLargeError, Unpacker
from abreast.wire.http import Arrivals, Response
from abreast.wire.poller import keep_up
from abreast.wire.readers import Reader, chat, read_event
from abreast.wire.reply import Reply
from abreast.wire.timing import hidden_tokens, lacks_only_markup
from abreast.wire.usage import billed_tier
from abreast.wire.values import as_amount, decode_json, error_words

# Gateways that echo the requested alias in the body name the true model in these.
_MODEL_HEADERS = ("x-model-router-selected-model", "x-litellm-model-name")
_REQUEST_ID_HEADERS = ("x-litellm-call-id", "x-request-id", "request-id")
_OVERFLOW_WORDS = (
    r"context[ _](length|size|window)|maximum context|contextwindowexceeded",
    r"prompt is too long|exceed context limit",  # Anthropic
    r"longer than the maximum model length",  # vLLM
    r"tokens\) exceeds the maximum allowed length",  # SGLang
    r"input token count.{0,40} exceeds the maximum",  # Gemini
    r"maximum prompt length is",  # xAI
    r"reduce the length of the messages",  # Groq
    r"input is too long",  # Bedrock
    r"exceeded model token limit",  # Moonshot
    r'"model_length"',  # Mistral, as a finish reason
)
_OVERFLOW = re.compile("|".join(_OVERFLOW_WORDS), re.IGNORECASE)

_LONGEST_PIECE = 2048
_LONGEST_RUN = 512  # read in under 0.5 ms
_MARK = "marked"

_PLAIN, _ESCAPE = rb'[^"\\\x00-\x1f]{0,256}+', rb'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
# The patterns of JSON values, by the stand-in that takes their place in a shape.
_TEXT = b'"%s"' % _MARK.encode()
_NAME, _NUMBER = b'"any-name"', b"918273645"
_PATTERNS = {
    _TEXT: rb'("(?!")%s(?:%s%s){0,64}+")' % (_PLAIN, _ESCAPE, _PLAIN),
    _NAME: rb'"[\w.:+/-]{1,256}+"',
    _NUMBER: rb"(?:0|[1-9]\d{0,14}+)",
}
# The keys whose values change from event to event. Only the first `id` of a reply counts.
_KEYS = {
    _TEXT: rb"content|text|delta|thinking|reasoning|reasoning_content|arguments|partial_json",
    _NAME: rb"id|item_id|obfuscation",
    _NUMBER: rb"created|sequence_number",
}
_HOLES = {
    stand_in: re.compile(rb'("(?:%s)": ?)%s(?= ?[,}])' % (_KEYS[stand_in], pattern))
    for stand_in, pattern in _PATTERNS.items()
}
_STAND_INS = re.compile(b"(%s)" % b"|".join(_PATTERNS))


def read_reply(response: Response, api: Reader = chat, *, streamed: bool = True) -> Reply:
    """Parse a response. The result does not depend on where its bytes were split.

    `streamed` is what was asked for. Either kind of reply is read, and the other one is noted.
    """
    reply = Reply()
    try:
        if response.failure and response.failure[0] == "too_large":
            reply.failure = response.failure
        elif response.status is not None:
            _read_body(response, api, reply, streamed=streamed)
    except TooLargeError as error:
        reply.failure = "too_large", str(error)
    except zlib.error as error:
        reply.failure = "bad_encoding", f"the reply cannot be unpacked ({error})"
    reply.served_model = _header(response, _MODEL_HEADERS) or reply.served_model
    reply.service_tier = billed_tier(reply)
    _judge(reply, response, api)
    reply.gateway_request_id = _header(response, _REQUEST_ID_HEADERS)
    if reply.claimed_cost_usd is None:
        reply.claimed_cost_usd = as_amount(response.headers.get("x-litellm-response-cost"))
    return reply


def has_ended(response: Response, api: Reader = chat) -> bool:
    """Tell whether a response that is still open holds its last event, or is past saving."""
    try:
        body = b"\n" + unpacked(response).body
    except (TooLargeError, zlib.error):
        return True
    return api.LAST_EVENT.search(body) is not None


def retry_after_s(headers: dict[str, str], now: datetime) -> float | None:
    """Return how long the server asks us to wait, read in the order that the vendors' SDKs use."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / per_second
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(0.0, seconds)
    try:
        moment = email.utils.parsedate_to_datetime(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    return max(0.0, (moment.replace(tzinfo=moment.tzinfo or UTC) - now).total_seconds())


def _header(response: Response, names: tuple[str, ...]) -> str | None:
    return next(filter(None, map(response.headers.get, names)), None)


def unpacked(response: Response) -> Arrivals:
    """Return a response's pieces without their compression."""
    unpacker = Unpacker(response.headers)
    if not unpacker.is_packed:
        return response.pieces
    return Arrivals((arrived, unpacker.feed(packed)) for arrived, packed in response.pieces)


def _read_body(response: Response, api: Reader, reply: Reply, *, streamed: bool) -> None:
    pieces = unpacked(response)
    body = bytes(pieces.body).strip()
    ended = pieces.times[-1] if pieces else response.ended
    is_stream = "text/event-stream" in response.headers.get("content-type", "").lower()
    if response.status != 200:
        reply.failure = _refusal(response, body)
    elif body.startswith(b"{") and isinstance(whole := decode_json(body), dict):
        api.read_whole(whole, ended, reply)
        is_stream = False
        if streamed:
            reply.notes.add("not_streamed")
    else:
        is_stream |= _read_events(pieces, ended, api, reply)
        if is_stream and not streamed:
            reply.notes.add("streamed_unasked")
    if not (is_stream or reply.closed or reply.failure or response.failure):
        words = body.decode(errors="replace") or "(an empty body)"
        reply.failure = "bad_reply", f"this is not {api.REPLY_NAME}: {words}"


def _read_events(pieces: Arrivals, ended: float, api: Reader, reply: Reply) -> bool:
    """Add a stream's events to the reply, and return whether there were any."""
    framer, found, index, unalike = EventFramer(), False, 0, 0
    while index < len(pieces):
        tokens, began_between_events = len(reply.token_times), framer.between_events
        for event in framer.feed(pieces.piece(index)):
            read_event(api, event, pieces.times[index], reply)
            found = True
            keep_up()
        if began_between_events and framer.between_events and len(reply.token_times) == tokens + 1:
            unalike += 1
            # A stream whose events all differ is tried ever more seldom.
            if unalike.bit_count() == 1 and (alike := read_lookalikes(api, pieces, index, reply)):
                index, unalike = index + alike, 0
        index += 1
    for event in framer.finish():
        read_event(api, event, ended, reply)
        found = True
    return found


def _refusal(response: Response, body: bytes) -> tuple[str, str]:
    parsed = decode_json(body)
    words = body.decode(errors="replace") if parsed is None else error_words(parsed)
    if location := response.headers.get("location"):
        words = f"redirected to {location}"
    return f"http_{response.status}", words or "(an empty body)"


def _judge(reply: Reply, response: Response, api: Reader) -> None:
    """Success needs a proper ending and no error; what the socket did afterwards is no matter."""
    if reply.failure:
        kind, words = reply.failure
        if kind not in ("http_429", "bad_reply") and _OVERFLOW.search(words):
            reply.notes.add("context_overflow")
    elif not (reply.closed or reply.finish_reason):
        last = "[DONE]" if api.ENDS_WITH_DONE else "its last event"
        ended_early = "truncated", f"the stream ended without a finish reason or {last}"
        reply.failure = response.failure or ended_early
    else:
        hidden = hidden_tokens(reply)
        unanswered = reply.finish_reason == "length" and reply.first_answer is None
        remarks = {
            "no_done": not reply.closed,
            "no_finish_reason": not reply.finish_reason,
            "held_open": response.held_open,
            "no_tokens": not reply.token_times,
            "hidden_reasoning": bool(hidden),
            "uncounted_reasoning": hidden is None and not lacks_only_markup(reply),
            "limit_spent_on_reasoning": unanswered and hidden != 0,
        }
        reply.notes.update(note for note, applies in remarks.items() if applies)


class _Run(NamedTuple):
    pattern: re.Pattern[bytes]  # of a whole piece; its one group is the text, as JSON
    is_answer: bool


def read_lookalikes(api: Reader, pieces: Arrivals, last: int, reply: Reply) -> int:
    """Add the pieces that follow piece `last` and look like it, and return how many they are.

    That piece has just been read in full, and it began and ended between two events. Nothing here
    knows an API: the full parser reads a copy of it with marked text, which shows whether another
    like it would do anything but add a token. Those are then matched, and not decoded.
    """
    following = last + 1
    if following == len(pieces) or not (shape := _shape_of(pieces.piece(last))):
        return 0
    # A pattern takes long to compile, so a shape has to come twice in a row to get one.
    if shape != _shape_of(pieces.piece(following)) or not (run := _run_of(api, shape)):
        return 0
    bounds = pieces.bounds[following : following + _LONGEST_RUN]
    matches = map(run.pattern.fullmatch, itertools.repeat(pieces.body), bounds, bounds[1:])
    quoted = [match[1] for match in itertools.takewhile(bool, matches) if match]
    texts = decode_json(b"[%s]" % b",".join(quoted))
    reply.token_times += pieces.times[following : following + len(texts)]
    reply.texts += texts
    if run.is_answer:
        reply.text += texts
    return len(texts)


def _shape_of(piece: bytes) -> bytes | None:
    if len(piece) > _LONGEST_PIECE or _STAND_INS.search(piece):
        return None
    for stand_in, hole in _HOLES.items():
        piece = hole.sub(lambda found: found[1] + stand_in, piece)  # noqa: B023
    return piece if piece.count(_TEXT) == 1 else None


@functools.lru_cache(maxsize=256)
def _run_of(api: Reader, shape: bytes) -> _Run | None:
    events, trial = list(EventFramer().feed(shape)), Reply()
    if len(events) != 1:
        return None
    read_event(api, events[0], 0.0, trial)
    does_more = trial.failure or trial.closed or trial.raw_usage
    if does_more or trial.texts != [_MARK]:
        return None
    parts = (_PATTERNS.get(part) or re.escape(part) for part in _STAND_INS.split(shape))
    return _Run(re.compile(b"".join(parts)), is_answer=bool(trial.text))
