"""Fetch a server's stats or metrics page."""

import asyncio

import httpx

PAGE_TIMEOUT_S = 5.0
LARGEST_PAGE = 16 << 20

FETCH_ERRORS = (httpx.HTTPError, httpx.InvalidURL, TimeoutError, ValueError)


async def fetch_page(http: httpx.AsyncClient, url: str, headers: dict[str, str] | None) -> str:
    """Get a page, within a time and a size: it may turn out to be an endless stream."""
    page = bytearray()
    async with asyncio.timeout(PAGE_TIMEOUT_S), http.stream("GET", url, headers=headers) as reply:
        reply.raise_for_status()
        async for piece in reply.aiter_bytes():
            page += piece
            if len(page) > LARGEST_PAGE:
                raise ValueError(f"the page is over {LARGEST_PAGE >> 20} MiB")
    return page.decode(errors="replace")


def why_unread(error: Exception) -> str:
    """Say why a page could not be read, without its URL: that may hold a key."""
    if isinstance(error, httpx.HTTPStatusError):
        return f"HTTP {error.response.status_code}"
    return str(error) or type(error).__name__
