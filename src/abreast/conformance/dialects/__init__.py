"""The three APIs: how each spells a request and a reply, and how a client reads it."""

from collections.abc import Iterator
from typing import Protocol

from abreast.conformance.conversation import Answer, Api, Ask, Heard, Json, Sent, Stop
from abreast.conformance.dialects import chat, messages, responses


class Dialect(Protocol):
    """What each module here offers."""

    PATH: str
    STOPS: dict[Stop, str]
    USAGE: Json
    STREAM_ERROR: Json

    def request(self, ask: Ask) -> Json:
        """Return a request's body, without its model."""

    def refusal(self, status: int) -> Json:
        """Return the body of an error."""

    def whole(self, answer: Answer, id: str, request: Json) -> Json:
        """Return a reply that is not streamed."""

    def events(self, answer: Answer, id: str, request: Json) -> Iterator[Sent]:
        """Yield the events of a streamed reply."""

    def read_whole(self, reply: Json, heard: Heard) -> None:
        """Take in a reply that was not streamed."""

    def read_event(self, event: Json, heard: Heard) -> None:
        """Take in one event."""


DIALECTS: dict[Api, Dialect] = {"chat": chat, "responses": responses, "messages": messages}
