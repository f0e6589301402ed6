"""How a request is written: one module for each API."""

from collections.abc import Callable

from abreast.wire.ask import Ask, Body
from abreast.wire.writers import chat, messages, responses

WRITERS: dict[str, Callable[[Ask], Body]] = {
    "chat": chat.request_body,
    "responses": responses.request_body,
    "messages": messages.request_body,
}
