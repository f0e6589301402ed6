"""Fetch a server's health, stats or metrics page."""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

import httpx

from abreast.errors import InputError
from abreast.recipe.proxies import Proxy, proxy_by_variables
from abreast.recipe.target import Target

PAGE_TIMEOUT_S = 5.0
LARGEST_PAGE = 16 << 20

FETCH_ERRORS = (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, InputError)


@contextlib.asynccontextmanager
async def open_page(
    url: str, target: Target | None = None, timeout_s: float = PAGE_TIMEOUT_S
) -> AsyncIterator[httpx.Response]:
    """Yield a successful reply with its body unread, or raise one of `FETCH_ERRORS`.

    A target's key and `ca_file` are used only if the page is on its own server, and its proxy if
    on its own host. Without a target the page is a service's, and so on this machine.
    """
    own, proxy = target if target and target.serves(url) else None, None
    if target:
        is_beside = urlsplit(url).hostname == urlsplit(target.url).hostname
        proxy = target.proxy if is_beside else proxy_by_variables(url)
    options = httpx_options(url, proxy, own.ca_file if own else None)
    async with (
        httpx.AsyncClient(**options, timeout=None) as http,
        asyncio.timeout(timeout_s),
        http.stream("GET", url, headers=own.credentials if own else None) as reply,
    ):
        yield reply.raise_for_status()


def httpx_options(url: str, proxy: Proxy | None, ca_file: str | None = None) -> dict[str, Any]:
    """Return what makes httpx take the way, and trust the certificates, that abreast has chosen."""
    trust, through = None, None  # plain HTTP needs no certificates, which are slow to load
    if httpx.URL(url).scheme != "http" or (proxy and proxy.secure):
        trust = ssl.create_default_context(cafile=ca_file) if ca_file else _usual_trust()
    if proxy:
        its_trust = trust if proxy.secure else None
        through = httpx.Proxy(proxy.address, headers=proxy.headers, ssl_context=its_trust)
    return {"trust_env": False, "verify": trust or False, "proxy": through}


async def fetch_page(url: str, target: Target | None) -> str:
    """Get a page, within a time and a size: it may turn out to be an endless stream."""
    page = bytearray()
    async with open_page(url, target) as reply:
        async for piece in reply.aiter_bytes():
            page += piece
            if len(page) > LARGEST_PAGE:
                raise ValueError(f"the page is over {LARGEST_PAGE >> 20} MiB")
    return page.decode(errors="replace")


def why_unread(error: Exception) -> str:
    """Say why a page could not be read, without its URL: that may hold a key."""
    if isinstance(error, httpx.HTTPStatusError):
        return f"HTTP {error.response.status_code}"
    if isinstance(error, httpx.ProxyError):
        return f"the proxy answered {error}"
    return str(error) or type(error).__name__


@functools.cache
def _usual_trust() -> ssl.SSLContext:
    """Trust httpx's authorities, and the system's as the measured requests do."""
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    return context
