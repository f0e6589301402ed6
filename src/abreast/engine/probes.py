"""Small unmeasured requests that warm a route up and find a wrong URL, key or model name."""

import asyncio
import functools
import re
import uuid
from time import monotonic

from abreast.control import Stop
from abreast.engine.outcome import Planned
from abreast.engine.sender import Prompt, Sender
from abreast.engine.terms import Messages
from abreast.errors import InputError
from abreast.records import PROBE_STREAM, Record
from abreast.workload.protocol import Share
from abreast.workload.traces.prompts import probe_prompt

PROBE_TIMEOUT_S = 30.0
PAUSE_AFTER_PROBE_S = 0.03  # lets the client see whether the server hangs up after a reply
MOST_EXTRA_PROBES = 3  # enough to lose two to a server that hangs up late
PROBE_OUTPUT_TOKENS = 16  # some reasoning models refuse a lower limit

_CHECK_URL = "Check the arm's `url`, path included."
_CHECK_KEY = "Check the key that `api_key_env` or `headers_env` names."
_CHECK_SCHEME = "Check the scheme and port in the arm's `url`."
_CHECK_MODEL = "Check the model's name."
_OTHER_LIMIT_FIELD = "Try the other `output_limit_field`."
_FIXES = {
    "connect": "Check the arm's `url`, and that the server is running.",
    "tls": "Check the scheme in `url`; for a private certificate, set `ca_file`.",
    "bad_http": _CHECK_SCHEME,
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
    r"cache_control": 'Set cache_markers = "off" on the arm.',
    r"\btool": "Turn tool calling on at the server, or remove `tools` from [workload].",
    r"unrecognized|unsupported|not permitted|unknown (field|param)": "Check `extra_body`.",
    r"api.?key|authenticat|no connected db": _CHECK_KEY,
    r"model": _CHECK_MODEL,
    r"https port": "Use https:// in the arm's `url`.",
}


async def probe(share: Share, sender: Sender, stop: Stop, count: int) -> None:
    """Send `count` probes, and stop the run if one shows a mistake in the recipe.

    Two or more also show whether connections can be reused; while that is in doubt, more follow.
    """
    route, origin = sender.route, monotonic()

    def refuse(record: Record, fix: str) -> None:
        place = f"arm `{route.arm.name}`, model `{route.requested_model}`"
        stop.request(InputError(record.error or "", place=place, fix=fix))

    async def send_each() -> None:
        records: list[Record] = []
        most = count + MOST_EXTRA_PROBES if count > 1 else count
        while len(records) < (most if sender.client.keep_alive.in_doubt else count):
            records.append(record := await _send_probe(share, sender, origin))
            if fix := _fix_for(record, route.arm.api):
                refuse(record, fix)
            if stop.reason or record.error_kind == "timeout":
                return
            await asyncio.sleep(PAUSE_AFTER_PROBE_S)
        # That is how a TLS port answers plain HTTP.
        if len(records) > 1 and all(record.error_kind == "connection" for record in records):
            refuse(records[-1], _CHECK_SCHEME)

    async with sender.phase(share.key, "warmup"):
        await sender.supervise(send_each(), share.load.grace_s)


async def _send_probe(share: Share, sender: Sender, origin: float) -> Record:
    arm, name = sender.route.arm, f"probe#{uuid.uuid4().hex[:8]}"
    planned = Planned(
        key=share.key,
        phase="warmup",
        session=name,
        stream=PROBE_STREAM,
        turn=0,
        lane=0,
        origin=origin,
        due=monotonic(),
        input_tokens=None,
        output_tokens=PROBE_OUTPUT_TOKENS,
    )
    salt = share.salt(arm.name, name)
    messages: Messages = probe_prompt(share.vocabulary, salt)
    if share.settings.tools:  # so that a server which takes none says so at once
        messages = [("definition", salt.encode()), *messages]
    prompt = functools.partial(Prompt, messages, None)
    sent = sender.launch(planned, prompt, min(arm.timeout_s, PROBE_TIMEOUT_S))
    return (await asyncio.shield(sent)).record


def _fix_for(record: Record, api: str) -> str | None:
    """Return the likely fix if no later request could do better than this one."""
    if record.status is not None and 300 <= record.status < 400:
        return "Redirects are not followed: put the final address in `url`."
    if record.status in (400, 422):
        words = (record.error or "").lower()
        fixes = (fix for sign, fix in _FIXES_BY_WORDS.items() if re.search(sign, words))
        return next((fix for fix in fixes if api == "chat" or fix != _OTHER_LIMIT_FIELD), None)
    if api != "chat" and record.error_kind in ("http_404", "http_405", "bad_reply"):
        return f"{_FIXES[record.error_kind]} The server may not speak the `{api}` API."
    return _FIXES.get(record.error_kind or "")
