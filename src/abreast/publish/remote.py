"""The address of a results repository, and whether a token may be sent there."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from abreast.errors import InputError
from abreast.recipe.routes import is_loopback

_PASSWORD = re.compile(r"://[^/]*:[^/]*@|://[^/:\[]*:\d*[^\d/].*@|^[^/:@]*:[^/@]*@[^/]*:")
_NOT_A_PATH = re.compile(r"[^/]*:")  # git's own rule: a colon before the first slash
_SHORTEST_TELLING_TOKEN = 8
_USE_A_VARIABLE = "Remove it, and name a variable that holds the token with --token-env."


@dataclass(frozen=True, kw_only=True)
class Remote:
    """A checked address. Only `shown` goes into messages."""

    shown: str
    address: str = field(repr=False)  # for git
    token: str | None = field(default=None, repr=False)
    token_scope: str | None = None  # the one scheme, host and port that gets the token
    user: str | None = field(default=None, repr=False)  # some forges take a token here
    over_http: bool = False
    loopback: bool = False


def parse_remote(text: str, token: str | None) -> Remote:
    """Check a URL or path. The token is kept only for HTTP, since nothing else uses one."""
    holds_token = token and len(token) >= _SHORTEST_TELLING_TOKEN and token in unquote(text)
    if holds_token or _PASSWORD.search(text):
        raise InputError("the repository's URL holds a password", fix=_USE_A_VARIABLE)
    if not text.strip() or text.startswith("-") or not text.isprintable():
        fix = "Give a git URL or a path. Write a path that begins with a dash as ./-name."
        raise InputError("that is not the address of a repository", fix=fix)
    if text.lower().startswith(("http://", "https://")):
        return _over_http(text, token)
    is_path = not _NOT_A_PATH.match(text)
    return Remote(shown=text, address=str(Path(text).absolute()) if is_path else text)


def _over_http(text: str, token: str | None) -> Remote:
    try:
        url = urlsplit(text)
        host, _ = url.hostname, url.port
    except ValueError:
        host = None
    if not host or "\\" in text or url.query or url.fragment:
        fix = "Write it as https://HOST/OWNER/NAME.git, with nothing after the name."
        raise InputError("the repository's URL is malformed", fix=fix)
    origin = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    shown, loopback = origin + url.path, is_loopback(host)
    remote = Remote(shown=shown, address=shown, over_http=True, loopback=loopback)
    if token is None:
        return replace(remote, address=url.geturl(), user=url.username)
    if not token or not token.isprintable():
        fix = "Set the variable to the token alone."
        raise InputError("the token is empty or holds a line break", fix=fix)
    if url.scheme == "http" and not loopback:
        raise InputError("a token is not sent over plain HTTP", place=shown, fix="Use https://.")
    return replace(remote, token=token, token_scope=origin)
