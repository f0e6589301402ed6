"""Recognise credentials in a recipe's text, by the name that they stand under or by their look."""

import re
from collections.abc import Callable

from abreast.recipe.places import Keys

Change = Callable[[str], str]

_URL_SETTINGS = ("origin", "repo", "url", "ready_url", "stats_url", "metrics_url", "prometheus")

# Names are matched as lower-case words joined by hyphens.
_SECRET_NAME = re.compile(
    r"(?<!cache-)(key|token)$|secret|passw(or)?d|passphrase|credential"
    r"|\b(api-?keys?|auth|authorization|authentication|bearer|cookie|jwt|pass|sig|signature)\b"
)
_NAME_OF_A_SETTING = re.compile(
    r"\b(accept|agent|beta|commit|control|deployment|digest|dir|enabled|env|file|mode|model|path"
    r"|referer|region|revision|sha\d*|sock|title|type|uri|url|version)$|\b(bos|eos|pad|stop)-token$"
)
_STAND_IN = re.compile(r"(?i)|[01]|true|false|none|null|empty|dummy|unused|not[-_]needed")

_VENDOR_KEY = re.compile(
    r"(?<![\w-])(?:sk-[\w-]{8,}|(?:gsk_|hf_|gh[pos]_|nvapi-|xai-|pplx-|AIza|eyJ)[\w.-]{20,})"
)
_KEY_BY_ITS_START = re.compile(r"(?i)sk-|(?:bearer|basic) \S+$")
_RANDOM_WORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+_=]{24,}")
_LONG_OR_RANDOM = re.compile(r"\S{20,}|(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{10,}", re.IGNORECASE)

_USER_INFO = re.compile(r"(?:^(?![\w+]+://)|(?<=://))([^/?#\s]+)@")
_QUERY_ITEM = re.compile(r"(?<=[?&])([^=&#]+=)?([^&#]+)")
_URL_IN_TEXT = re.compile(r"(?<![\w+])[\w+]++://[^\s\"'<>]+")
_ASSIGNED = re.compile(
    r"""(?<![\w-])([\w-]++)(["']?[ \t]*[:=][ \t]*["']?)([\w+/=.~-]{8,}+)(?![(\[])"""
)
_REFERENCE = re.compile(r"os\.environ.*|[A-Z]+(_[A-Z]+)+|[a-z_]+(\.[a-z_]+)+")


def looks_secret(name: str) -> bool:
    """Tell whether a header, parameter or variable of this name usually holds a credential."""
    words = _words(name)
    return bool(_SECRET_NAME.search(words)) and not _NAME_OF_A_SETTING.search(words)


def is_stand_in(value: str) -> bool:
    """Tell whether a value is one that people give where no key is needed, or is a switch."""
    return _STAND_IN.fullmatch(value) is not None


def change_secrets(text: str, keys: Keys, change: Change) -> str:
    """Return the setting at `keys` with `change` applied to each credential in it."""
    name, table = str(keys[-1]), keys[-2] if len(keys) > 1 else None
    if table in ("headers", "env") or "extra_body" in keys:
        if _is_secret(name, text, is_sent_openly=table == "headers"):
            return change(text)
    elif table != "files" and name in _URL_SETTINGS:
        return _in_url(text, change)
    elif table != "files" and keys != ("description",):
        return text
    return _in_free_text(text, change)


def secrets_in(text: str, keys: Keys) -> list[str]:
    """Return the credentials in the setting at `keys`, a URL's user and password first."""
    found = []

    def keep(secret: str) -> str:
        found.append(secret)
        return ""

    change_secrets(text, keys, keep)
    return found


def exposes_secret(command: list[str]) -> bool:
    """Tell whether a command line holds a credential."""
    for before, word in zip(("", *command), command, strict=False):
        flag, _, value = word.partition("=") if word.startswith("-") else (before, "", word)
        if flag in ("--api-key", "--api_key") and not is_stand_in(value):
            return True
        if flag.startswith("-") and looks_secret(flag) and _is_opaque(value):
            return True
        if _in_free_text(word, lambda _: "") != word:
            return True
    return False


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "-", name).strip("-").lower()


def _is_opaque(value: str) -> bool:
    return len(value) >= 8 and not re.search(r"/|\.[a-z]{2,4}$", value)  # not a file


def _is_secret(name: str, value: str, *, is_sent_openly: bool) -> bool:
    """Headers and queries are where keys usually travel, so less is enough to suspect one there."""
    if is_stand_in(value):
        return False
    if looks_secret(name) or _KEY_BY_ITS_START.match(value):
        return True
    if _NAME_OF_A_SETTING.search(_words(name)):
        return False
    return bool(_LONG_OR_RANDOM.search(value) if is_sent_openly else _RANDOM_WORD.fullmatch(value))


def _in_url(url: str, change: Change) -> str:
    def user_info(match: re.Match[str]) -> str:
        return ":".join(part and change(part) for part in match[1].split(":", 1)) + "@"

    def query_item(match: re.Match[str]) -> str:
        name, value = match[1] or "", match[2]
        return name + (change(value) if _is_secret(name, value, is_sent_openly=True) else value)

    url = _QUERY_ITEM.sub(query_item, _USER_INFO.sub(user_info, url, count=1))
    return _VENDOR_KEY.sub(lambda match: change(match[0]), url)


def _in_free_text(text: str, change: Change) -> str:
    def assigned(match: re.Match[str]) -> str:
        name, sign, value = match.groups()
        is_public = is_stand_in(value) or _REFERENCE.fullmatch(value) or value.startswith("/")
        return name + sign + (change(value) if looks_secret(name) and not is_public else value)

    text = _URL_IN_TEXT.sub(lambda match: _in_url(match[0], change), text)
    return _ASSIGNED.sub(assigned, _VENDOR_KEY.sub(lambda match: change(match[0]), text))
