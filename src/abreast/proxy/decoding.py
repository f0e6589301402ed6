"""Read what passed through the tap, and keep only its times and sizes."""

import contextlib
import zlib

from abreast.proxy.passing import Seen
from abreast.recipe.model import ApiName
from abreast.recipe.routes import API_PATHS
from abreast.records import TapCall
from abreast.wire.framing import TooLargeError, Unpacker
from abreast.wire.http import Arrivals, Response
from abreast.wire.marks import mark_of, texts_of
from abreast.wire.readers import READERS
from abreast.wire.reading import has_ended, read_reply
from abreast.wire.reply import Reply


def decoded(seen: Seen) -> TapCall:
    """Return the call, with all that its bytes tell."""
    call = seen.call
    call.api = api_of(seen)
    if call.api is None or seen.is_too_large:
        return call
    with contextlib.suppress(zlib.error, TooLargeError, RecursionError):
        if (texts := texts_of(Unpacker(seen.headers).feed(b"".join(seen.body)))) is not None:
            call.mark, call.prompt_chars = mark_of(texts), sum(map(len, texts))

    reply = reply_of(seen, call.api)
    call.streamed = "text/event-stream" in seen.reply_headers.get("content-type", "").lower()
    call.ok, call.served_model = reply.failure is None, reply.served_model
    call.reply_chars = sum(map(len, reply.text))
    for count in ("input", "cached", "cache_write", "long_cache_write", "output"):
        setattr(call, f"{count}_tokens", getattr(reply, f"{count}_tokens"))
    if times := reply.token_times:
        call.first_token_at, call.last_token_at = times[0], times[-1]
        held_s = max((held for left, held, _ in seen.reply if left == times[0]), default=0.0)
        call.tap_ms = round((seen.held_s + held_s) * 1000, 4)
    return call


def api_of(seen: Seen) -> ApiName | None:
    """Return the API on which a call asked for a reply, if it did."""
    path = seen.target.partition(b"?")[0].decode("latin-1").rstrip("/")
    apis = (api for api, ending in API_PATHS.items() if path.endswith(ending))
    return next(apis, None) if seen.method == b"POST" else None


def reply_of(seen: Seen, api: ApiName) -> Reply:
    """Read a call's reply, and correct its ending by that."""
    call = seen.call
    response = Response(ended=call.ended_at, status=call.status, headers=seen.reply_headers)
    response.pieces = Arrivals((left, data) for left, _, data in seen.reply)
    if call.ending != "complete" and has_ended(response, READERS[api]):
        call.ending = "complete"  # many leave at the last event, before HTTP's own ending
    if call.ending != "complete":
        response.failure = "truncated", call.ending
    return read_reply(response, READERS[api])
