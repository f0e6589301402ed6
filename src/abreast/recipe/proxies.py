"""Which HTTP proxy, if any, a URL is reached through: by a `proxy` setting, or by the variables."""

import base64
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from abreast.errors import InputError
from abreast.recipe.placeholders import fill
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.routes import is_loopback

AUTO, NONE = "auto", "none"
BY_SETTING = "`proxy`"

_LIKE = "Write it like http://user:password@host:3128, with a password's symbols percent-encoded"


@dataclass(frozen=True)
class Proxy:
    """A forward proxy. It holds a live secret."""

    secure: bool  # TLS is spoken to the proxy itself
    host: str
    port: int
    named_by: str  # a variable's name, or else `BY_SETTING`
    login: str = field(default="", repr=False)  # "user:password", as written in its URL

    @property
    def address(self) -> str:
        """Its URL, without the login."""
        return f"{'https' if self.secure else 'http'}://{authority(self.host, self.port)}"

    @property
    def headers(self) -> dict[str, str]:
        """What a request to the proxy itself carries."""
        return {"proxy-authorization": f"Basic {_encoded(self.login)}"} if self.login else {}

    @property
    def secrets(self) -> list[str]:
        """What must never be written."""
        return _secrets_of(self.login)

    @property
    def way_round(self) -> str:
        """A sentence on how to do without it."""
        if self.named_by == BY_SETTING:
            return f'To go round it, set proxy = "{NONE}".'
        return "To go round it, add the server's host to NO_PROXY."

    def __str__(self) -> str:
        return f"the proxy {authority(self.host, self.port)} of {self.named_by}"


def authority(host: str, port: int) -> str:
    """Return a host and port as they stand in a URL."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def proxy_for(
    url: str, setting: str, keys: Keys, variables: Mapping[str, str], ports: Mapping[str, str]
) -> Proxy | None:
    """Return the proxy that the `proxy` setting at `keys` gives a URL."""
    filled = fill(setting, variables, ports, keys)
    if filled == AUTO:
        return proxy_by_variables(url)
    try:
        return None if filled == NONE else _parsed(filled, BY_SETTING)
    except InputError as error:
        raise SettingError(keys, error.problem, f'{error.fix}, or "{NONE}".') from None


def proxy_by_variables(url: str) -> Proxy | None:
    """Return the proxy that the usual variables give a URL. They never apply to this machine."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if is_loopback(host) or host in ("0.0.0.0", "::") or host.endswith(".localhost"):
        return None
    from urllib.request import getproxies_environment  # slow to import, like the next

    named = getproxies_environment()
    kind = parts.scheme if parts.scheme in named else "all"
    if kind not in named:
        return None
    from requests.utils import should_bypass_proxies  # urllib's knows no ranges, as 10.0.0.0/8

    if should_bypass_proxies(url, no_proxy=None):
        return None
    name = f"{kind}_proxy".upper()
    try:
        return _parsed(named[kind].strip(), name)
    except InputError as error:
        fix = f"{error.fix}, or add the server's host to NO_PROXY."
        raise InputError(error.problem, place=name, fix=fix) from None


def passwords_in(variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the password in each proxy variable, and the form in which it is sent."""
    for name, value in variables.items():
        if name.lower().endswith("_proxy"):
            yield from _secrets_of(value.split("://", 1)[-1].rpartition("@")[0])


def _secrets_of(login: str) -> list[str]:
    """A login without a password is a token."""
    return [login.partition(":")[2] or login.rstrip(":"), _encoded(login)] if login else []


def _parsed(url: str, named_by: str) -> Proxy:
    """Refuse what is no proxy's URL, without repeating it: it may hold a password."""
    scheme = found[1].lower() if (found := re.match(r"(\w+)://", url)) else None
    if scheme not in (None, "http", "https"):
        fix = "Name an http:// or https:// one"
        raise InputError(f"a {scheme}:// proxy is not supported", fix=fix)
    try:
        parts = urlsplit(url if scheme else f"http://{url}")
        host = (parts.hostname or "").encode("idna").decode()
        is_bare = parts.path in ("", "/") and not (parts.query or parts.fragment)
        # A lone word, such as "off" or "direct", is far likelier a guess at "none" than a host.
        if host and is_bare and parts.port != 0 and not re.search(r"[\x00-\x20\x7f]|^\w*$", url):
            secure, login = scheme == "https", parts.netloc.rpartition("@")[0]
            return Proxy(secure, host, parts.port or (443 if secure else 80), named_by, login)
    except ValueError:
        pass
    raise InputError("this is not a proxy's URL", fix=_LIKE)


def _encoded(login: str) -> str:
    plain = unquote(login if ":" in login else f"{login}:")
    return base64.b64encode(plain.encode(errors="replace")).decode()
