"""Turn a harness config's endpoint into an arm. No key is copied: a variable takes its place."""

import functools
import itertools
import json
import re
from typing import Any

from abreast.integrations.agentx.harness_yaml import BLANK, Table, joined_url
from abreast.integrations.agentx.rules import TEMPLATE
from abreast.recipe.apis import OWN_BODY_FIELDS
from abreast.recipe.credentials import change_secrets, is_stand_in, secrets_in
from abreast.recipe.model import Duration
from abreast.recipe.placeholders import map_strings, strings_in
from abreast.recipe.places import Keys

DEFAULT_URL = "http://127.0.0.1:8000"
KEY_VARIABLE = "ENDPOINT_API_KEY"


def arm_of(endpoint: Table) -> dict[str, Any]:
    """Return the settings of the arm that an endpoint describes."""
    endpoint.expect("type", "only chat completions are sent", "chat")
    endpoint.expect("streaming", "replies are always streamed", True)
    endpoint.expect("use_server_token_count", "the server's counts are always used", True)
    legacy = endpoint.take("use_legacy_max_tokens", bool)
    arm = {
        "name": "direct",
        "url": _url(endpoint),
        "api_key_env": _key_variable(endpoint),
        "output_limit_field": "max_tokens" if legacy else None,
        "timeout_s": endpoint.take("timeout", Duration),
        "extra_body": _extra_body(endpoint),
    }
    return arm | _headers(endpoint, has_key=arm["api_key_env"] is not None)


def _url(endpoint: Table) -> str:
    key = "url" if "url" in endpoint else "urls"
    written = endpoint.raw(key)
    first, *others = written if isinstance(written, list) and written else [written or None]
    if others:
        endpoint.leave(key, "all but the first; to compare them, make each an arm of its own")
    base = endpoint.typed(key, first, keeps_blanks=True)
    if first is None:
        endpoint.leave(key, f"it is not set, so the recipe has {DEFAULT_URL}")
    try:
        url = joined_url(base or DEFAULT_URL, endpoint.take("path", keeps_blanks=True))
    except ValueError:
        url = base  # the recipe's own rules say what is wrong with it
    return _without_secrets(endpoint, key, url, ("url",))


def _key_variable(endpoint: Table) -> str | None:
    written = endpoint.raw("api_key")
    if written is None or is_stand_in(str(written)):
        return None
    if blank := BLANK.fullmatch(str(written)):
        if blank["default"]:
            endpoint.leave("api_key", f"its default is not copied, so export {blank['variable']}")
        return blank["variable"]
    endpoint.leave("api_key", f"a key is never copied, so export it as {KEY_VARIABLE}")
    return KEY_VARIABLE


def _headers(endpoint: Table, *, has_key: bool) -> dict[str, dict[str, str]]:
    headers, from_variables = {}, {}
    for name, written in _pairs(endpoint, "headers").items():
        key, text = f"headers.{name}", BLANK.sub(r"${\g<variable>}", str(written))
        if text != str(written):
            endpoint.leave(key, "its default is not copied, so export the variable")
        if TEMPLATE.search(text):
            endpoint.leave(key, "templates are not worked out")
        elif has_key and name.lower() == "authorization":
            endpoint.leave(key, "the API key sets this header")
        elif blank := BLANK.fullmatch(text):
            from_variables[name] = blank["variable"]
        elif secrets_in(_beside_blanks(text), ("headers", name)):
            from_variables[name] = "HEADER_" + re.sub(r"[^A-Z0-9]", "_", name.upper())
            endpoint.leave(key, f"a key is never copied, so export it as {from_variables[name]}")
        else:
            headers[name] = text
    return {"headers": headers, "headers_env": from_variables}


def _beside_blanks(text: str) -> str:
    return re.sub(r"(?i)^(bearer|basic)$", "", BLANK.sub("", text).strip())


def _extra_body(endpoint: Table) -> dict[str, Any]:
    body = {}
    for name, written in _pairs(endpoint, "extra").items():
        key = f"extra.{name}"
        if name in OWN_BODY_FIELDS["chat"]:
            endpoint.leave(key, "abreast sets this field itself")
        elif not _fits_toml(written):
            endpoint.leave(key, "a recipe cannot hold this value")
        elif any(BLANK.search(text) or TEMPLATE.search(text) for text in strings_in(written)):
            endpoint.leave(key, "it is known only when the harness runs")
        else:
            change = functools.partial(_without_secrets, endpoint, key)
            body[name] = map_strings(written, change, ("extra_body", name))
    return body


def _fits_toml(value: Any) -> bool:
    """Tell whether a value is JSON without a null, as a field of a request's body must be."""

    def is_null(part: Any) -> bool:
        inner = part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
        return part is None or any(map(is_null, inner))

    try:
        return json.loads(json.dumps(value, allow_nan=False)) == value and not is_null(value)
    except (TypeError, ValueError, RecursionError):
        return False


def _pairs(endpoint: Table, key: str) -> dict[str, Any]:
    return endpoint.take(key, dict[str, Any]) or {}


def _without_secrets(endpoint: Table, key: str, text: str, keys: Keys) -> str:
    stem = "ENDPOINT_" + re.sub(r"[^A-Z0-9]", "_", "_".join(map(str, keys[1:] or keys)).upper())
    numbers = itertools.count(1)

    def blank(secret: str) -> str:
        if BLANK.fullmatch(secret):
            return secret
        variable = f"{stem}_SECRET_{next(numbers)}"
        endpoint.leave(key, f"a secret in it is not copied, so export it as {variable}")
        return f"${{{variable}}}"

    return change_secrets(text, keys, blank)
