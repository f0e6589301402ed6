"""Read a gateway's response as a client of its API would."""

import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from abreast.conformance.conversation import Heard
from abreast.conformance.dialects import Dialect, messages
from abreast.conformance.paths import compact, parsed
from abreast.wire.http import Response
from abreast.wire.sse import Event, EventFramer, TooLargeError
from abreast.wire.unpacking import Unpacker


class Reading(NamedTuple):
    """A response's meaning, its body, and the times at which its text grew, with the size then."""

    heard: Heard
    body: str
    growth: list[tuple[float, int]]
    is_stream: bool
    skipped: list[bytes]  # Messages events without a name, which Anthropic's clients pass over

    @property
    def skips_error(self) -> bool:
        """Whether the error that was heard is among the skipped events."""
        events = (data for data in map(parsed, self.skipped) if isinstance(data, dict))
        return any(error == self.heard.error for error in map(_error_in, events) if error)


def read(response: Response, dialect: Dialect) -> Reading:
    """Parse all that has arrived. Whether it is a stream is told by the bytes themselves."""
    heard, growth, body, is_stream = Heard(), [], b"", False
    skipped = []
    try:
        unpacker = Unpacker(response.headers)
        pieces = [(arrived, unpacker.feed(packed)) for arrived, packed in response.pieces]
        body = b"".join(piece for _, piece in pieces)
        if isinstance(whole := parsed(body), dict):
            dialect.read_whole(whole, heard)
            heard.error = heard.error or _error_in(whole)
            growth.append((response.ended, heard.size))
        else:
            for arrived, event in _events(pieces, response.ended):
                is_stream = True
                _read_event(event, dialect, heard)
                growth.append((arrived, heard.size))
                if dialect is messages and not event.name and parsed(event.data):
                    skipped.append(event.data)
    except (zlib.error, TooLargeError) as error:
        heard.error = f"the reply cannot be read ({error})"
    return Reading(heard, body.decode(errors="replace"), growth, is_stream, skipped)


def _events(pieces: list[tuple[float, bytes]], ended: float) -> Iterator[tuple[float, Event]]:
    framer = EventFramer()
    for arrived, piece in pieces:
        yield from ((arrived, event) for event in framer.feed(piece))
    yield from ((ended, event) for event in framer.finish())


def _read_event(event: Event, dialect: Dialect, heard: Heard) -> None:
    if isinstance(data := parsed(event.data), dict):
        dialect.read_event(data, heard)
        heard.error = heard.error or _error_in(data)
    if event.name == b"error":
        heard.error = heard.error or event.data.decode(errors="replace") or "an error event"


def _error_in(data: dict[str, Any]) -> str | None:
    return compact(data) if data.get("error") or data.get("type") == "error" else None
