"""Read a failed probe: what the server refused, and what its user should do about that."""

import re
from collections.abc import Iterable

from abreast.records import Record

CHECK_SCHEME = "Check the scheme and port in the arm's `url`."

_CHECK_URL = "Check the arm's `url`, path included."
_CHECK_KEY = "Check the key that `api_key_env` or `headers_env` names."
_CHECK_MODEL = "Check the model's name."
_OTHER_LIMIT_FIELD = "Try the other `output_limit_field`."
_OR_NO_TOOLS = "or remove `tools` from [workload]."
_FIXES = {
    "connect": "Check the arm's `url`, and that the server is running.",
    "tls": "Check the scheme in `url`; for a private issuer, set SSL_CERT_FILE or set `ca_file`.",
    "proxy": "Check the proxy's URL, and what the proxy allows.",
    "bad_http": CHECK_SCHEME,
    "bad_reply": _CHECK_URL,
    "http_401": _CHECK_KEY,
    "http_402": "Check the account's balance.",
    "http_403": _CHECK_KEY,
    "http_404": "Check the model's name, and the path in the arm's `url`.",
    "http_405": _CHECK_URL,
}
_FIXES_BY_WORDS = {
    r"(invalid|unknown|unsupported) model": _CHECK_MODEL,
    r"max_(completion_)?tokens": _OTHER_LIMIT_FIELD,
    r"temperature": 'Set temperature = "unset" in [workload], and none in `extra_body`.',
    r"cache_(prompt|salt)": 'Set prompt_cache = "on" in [workload].',
    r"cache_control|prompt_cache_breakpoint": 'Set cache_markers = "off" on the arm.',
    r"prompt_cache_key": 'Set cache_key_field = "off" on the arm.',
    r"reasoning_content.{0,40}(missing|passed back)|missing.{0,9}reasoning_content": (
        f'Set reasoning_field = "reasoning_content" on a chat arm, {_OR_NO_TOOLS}'
    ),
    r"thought.?signature": (
        f'Set reasoning_field = "thought_signature" on a chat arm, {_OR_NO_TOOLS}'
    ),
    r"reasoning_content|extra_content": 'Set reasoning_field = "off" on the arm.',
    r"tools with reasoning_effort": (
        'Set api = "responses" on the arm, or reasoning_effort = "none" in `extra_body`.'
    ),
    r"thinking.{0,40}(block|passed back)": (
        f"A replayed call has no thinking block: turn thinking off in `extra_body`, {_OR_NO_TOOLS}"
    ),
    r"\btool": f"Turn tool calling on at the server, {_OR_NO_TOOLS}",
    r"unrecognized|unsupported|unexpected field|not permitted|unknown (field|param)": (
        "Check `extra_body`."
    ),
    r"api.?key|authenticat|no connected db": _CHECK_KEY,
    r"model": _CHECK_MODEL,
    r"https port": "Use https:// in the arm's `url`.",
}
_NO_ROOM = "output limit was reached"  # OpenAI's 400, when reasoning has left no room for an answer


def is_refusal(record: Record) -> bool:
    """Tell whether a server has objected to a request's content."""
    return record.status in (400, 422)


def refused_fields(record: Record, fields: Iterable[str]) -> tuple[str, ...]:
    """Return those of some body fields that a refusal names."""
    return tuple(field for field in fields if re.search(rf"\b{field}\b", _objection(record)))


def may_concern_limit_field(record: Record) -> bool:
    """Tell whether a refusal names a chat request's output limit, or gives no known reason."""
    return bool(_objection(record)) and fix_for(record, "chat") in (None, _OTHER_LIMIT_FIELD)


def may_be_too_long(record: Record) -> bool:
    """Tell whether a request was refused for its size. Gateways pass that on with any status."""
    if record.ok or record.chunks or record.status in (None, 429):
        return False
    return is_refusal(record) or bool(re.search("token|context", record.error or "", re.I))


def had_no_room(record: Record) -> bool:
    """Tell whether a server has refused to finish a reply within its output limit."""
    return is_refusal(record) and _NO_ROOM in (record.error or "")


def fix_for(record: Record, api: str) -> str | None:
    """Return the likely fix if no later request could do better than this one."""
    if record.status is not None and 300 <= record.status < 400:
        return "Redirects are not followed: put the final address in `url`."
    if words := _objection(record):
        fixes = (fix for sign, fix in _FIXES_BY_WORDS.items() if re.search(sign, words))
        return next((fix for fix in fixes if api == "chat" or fix != _OTHER_LIMIT_FIELD), None)
    if api != "chat" and record.error_kind in ("http_404", "http_405", "bad_reply"):
        return f"{_FIXES[record.error_kind]} The server may not speak the `{api}` API."
    return _FIXES.get(record.error_kind or "")


def _objection(record: Record) -> str:
    return (record.error or "").lower() if is_refusal(record) and not had_no_room(record) else ""
