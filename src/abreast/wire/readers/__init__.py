"""How a reply is read: one module for each API, with this interface."""

import re
from collections.abc import Hashable
from typing import Any, Protocol

from abreast.wire.framing import Event
from abreast.wire.readers import chat, messages, responses
from abreast.wire.reply import Reply
from abreast.wire.values import decode_json, error_words


class Reader(Hashable, Protocol):
    """What the objects of an API's replies mean."""

    REPLY_NAME: str
    # JSON escapes quotes and line breaks, so no token's text can match this.
    LAST_EVENT: re.Pattern[bytes]
    ENDS_WITH_DONE: bool  # `data: [DONE]` is a proper ending
    TOKEN_TEXT: re.Pattern[bytes]  # finds the new text of each event, without decoding it

    def read_chunk(self, chunk: dict[str, Any], arrived: float, reply: Reply) -> None:
        """Add the object of one event to the reply."""

    def read_whole(self, whole: dict[str, Any], arrived: float, reply: Reply) -> None:
        """Add an unstreamed reply, and mark it `closed` if it is one of this API's."""


READERS: dict[str, Reader] = {"chat": chat, "responses": responses, "messages": messages}


def read_event(api: Reader, event: Event, arrived: float, reply: Reply) -> None:
    """Add one event of a stream to the reply. Its name is optional: LiteLLM leaves it out."""
    if event.data.strip() == b"[DONE]":
        reply.closed |= api.ENDS_WITH_DONE
        return
    chunk = decode_json(event.data)
    if event.name == b"error":
        words = event.data.decode(errors="replace") if chunk is None else error_words(chunk)
        reply.fail(words or "an error event without words")
    elif isinstance(chunk, dict):
        if event.name and "type" not in chunk:
            chunk["type"] = event.name.decode(errors="replace")
        api.read_chunk(chunk, arrived, reply)
    elif not event.name or (event.data and not api.ENDS_WITH_DONE):
        reply.notes.add("unreadable_event")
