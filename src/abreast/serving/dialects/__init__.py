"""The three APIs as a server speaks them. Each is a module with this interface."""

from collections.abc import Iterator, Mapping
from typing import Protocol

from aiohttp import web

from abreast.serving.dialects import chat, messages, responses
from abreast.serving.neutral import Api, Event, Json, Reply, Request, Stop, Usage


class Dialect(Protocol):
    """How an API's requests are read and its replies written."""

    PATH: str  # under /v1
    STOPS: dict[Stop, str]

    def read(self, body: bytes, headers: Mapping[str, str]) -> Request:
        """Return a request, or raise `ValueError` or `DecodeError` where the service refuses it."""

    def whole(self, request: Request, reply: Reply) -> Json:
        """Return a reply that is not streamed."""

    def opening(self, request: Request) -> list[Event]:
        """Return a stream's first events, which need no model."""

    def events(self, request: Request, reply: Reply) -> Iterator[Event]:
        """Yield the rest of a stream."""

    def usage(self, tokens: Usage) -> Json:
        """Return a reply's `usage`."""

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        """Return the body of an error."""

    def stream_error(self, message: str) -> Json:
        """Return the object of an event that ends a stream in failure."""


DIALECTS: dict[Api, Dialect] = {"chat": chat, "responses": responses, "messages": messages}
APIS = tuple(DIALECTS)


def refusal(dialect: Dialect, status: int, message: str, code: str | None = None) -> web.Response:
    """Return an error as an API's response."""
    return web.json_response(dialect.error(status, message, code), status=status)
