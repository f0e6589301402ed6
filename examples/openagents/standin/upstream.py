"""One attempt at the provider, read as server-sent events."""

import re
from collections.abc import AsyncGenerator

import aiohttp

from .values import Json, compact

_EVENT_END = re.compile(rb"\r?\n\r?\n")


class ProviderError(Exception):
    """The upstream call failed."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.details: Json = {"reason": reason, **({"upstream_status": status} if status else {})}


def open_session() -> aiohttp.ClientSession:
    """Make the proxy's client: no limit on concurrency, and a 120 s receive timeout."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(sock_read=120)
    )


async def events(session: aiohttp.ClientSession, base: str, body: Json) -> AsyncGenerator[bytes]:
    """Post a body to the API that it is written for, and yield each event's own bytes."""
    root = base.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
    url = root + ("/v1/chat/completions" if "messages" in body else "/v1/responses")
    headers = {"Content-Type": "application/json"}
    try:
        async with session.post(
            url, data=compact(body).encode(), headers=headers, allow_redirects=False
        ) as response:
            if response.status != 200:
                raise ProviderError("http_status", response.status)
            pending = b""
            async for data in response.content.iter_any():
                pending += data
                while end := _EVENT_END.search(pending):
                    yield pending[: end.end()]
                    pending = pending[end.end() :]
            if pending:
                yield pending
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ProviderError("transport") from error
