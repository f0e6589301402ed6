"""Unmeasured requests that warm a route up, find a wrong URL, key or name, and show its costs."""

import asyncio
import functools
import re
import uuid
from collections.abc import Iterator
from time import monotonic
from typing import NamedTuple

from abreast.engine.budget import BudgetAccount
from abreast.engine.context import RunContext
from abreast.engine.outcome import Planned
from abreast.engine.sender import Prompt, Sender
from abreast.engine.terms import Messages
from abreast.engine.worst_case import PROBE_BYTES, Size
from abreast.errors import InputError
from abreast.records import PROBE_STREAM, Record, RoundKey
from abreast.workload.protocol import Share
from abreast.workload.tasks.loading import TaskShare
from abreast.workload.traces.prompts import probe_prompt
from abreast.workload.traces.replay import TraceShare

PROBE_TIMEOUT_S = 30.0
PAUSE_AFTER_PROBE_S = 0.03  # lets the client see whether the server hangs up after a reply
MOST_EXTRA_PROBES = 3  # enough to lose two to a server that hangs up late
PROBE_OUTPUT_TOKENS = 16  # some reasoning models refuse a lower limit

_SMALL_WORDS = 24
_FEWEST_WORDS, _LEAST_OUTPUT = 96, 32  # of a full-size probe, which has to differ from a small one
_LANES_READ = 8  # to find the largest request

_CHECK_URL = "Check the arm's `url`, path included."
_CHECK_KEY = "Check the key that `api_key_env` or `headers_env` names."
_CHECK_SCHEME = "Check the scheme and port in the arm's `url`."
_CHECK_MODEL = "Check the model's name."
_OTHER_LIMIT_FIELD = "Try the other `output_limit_field`."
_FIXES = {
    "connect": "Check the arm's `url`, and that the server is running.",
    "tls": "Check the scheme in `url`; for a private certificate, set `ca_file` or SSL_CERT_FILE.",
    "proxy": "Check the proxy's URL, and what the proxy allows.",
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


class _Length(NamedTuple):
    """What a probe asks for."""

    words: int | None  # or else the few of a small probe
    output_tokens: int


_SMALL = _Length(None, PROBE_OUTPUT_TOKENS)


async def probe(
    context: RunContext, key: RoundKey, sender: Sender, account: BudgetAccount | None, count: int
) -> None:
    """Send `count` probes, one at a time, and stop the run if one shows a mistake in the recipe.

    Two or more also show whether connections can be reused; while that is in doubt, more follow.
    They end with one as large as a measured request, if the budget has to know what those cost.
    """
    route, stop, share, origin = sender.route, context.stop, context.share(key), monotonic()

    def refuse(record: Record, fix: str) -> None:
        place = f"arm `{route.arm.name}`, model `{route.requested_model}`"
        stop.request(InputError(record.error or "", place=place, fix=fix))

    async def send_full_size() -> list[Record]:
        if account is None or count == 1 or stop.reason:
            return []
        lengths = {_size_of(length, share): length for length in _full_lengths(context, share)}
        size = account.probe_size(route, list(lengths), key.concurrency)
        return [await _send_probe(share, sender, origin, lengths[size])] if size else []

    async def send_each() -> None:
        records: list[Record] = []
        most = count + MOST_EXTRA_PROBES if count > 1 else count
        while len(records) < (most if sender.client.keep_alive.in_doubt else count):
            records.append(record := await _send_probe(share, sender, origin, _SMALL))
            if fix := _fix_for(record, route.arm.api):
                refuse(record, fix)
            await asyncio.sleep(PAUSE_AFTER_PROBE_S)
            if account and account.bills_extra(
                route
            ):  # each probe costs, so it replaces a small one
                records += await send_full_size()
            if stop.reason or record.error_kind == "timeout":
                return
        # That is how a TLS port answers plain HTTP.
        if len(records) > 1 and all(record.error_kind == "connection" for record in records):
            refuse(records[-1], _CHECK_SCHEME)
        if all(record.planned_input_tokens is None for record in records):
            await send_full_size()

    async with sender.phase(key, "warmup"):
        await sender.supervise(send_each(), share.load.grace_s)


def _full_lengths(context: RunContext, share: Share) -> Iterator[_Length]:
    """Yield the length of the largest request that opens the round, and then keep halving it."""
    if isinstance(share, TraceShare):
        key, schedule = share.key, share.schedule
        lanes = (schedule.draws(key.concurrency, key.round, n) for n in share.lanes[:_LANES_READ])
        turns = [turn for draws in lanes for turn in context.session(key, next(draws).trace).turns]
        output = max(turn.output_tokens for turn in turns)
        words = max(turn.input_tokens + turn.output_tokens for turn in turns) - output
    else:
        assert isinstance(share, TaskShare)
        output = share.settings.max_output_tokens
        words = max((len(task.prompt.split()) for task in share.tasks), default=0)
    while words > _FEWEST_WORDS or output > _LEAST_OUTPUT:
        yield _Length(max(words, _FEWEST_WORDS), max(output, _LEAST_OUTPUT))
        words, output = words // 2, output // 2
    yield _Length(_FEWEST_WORDS, _LEAST_OUTPUT)


def _size_of(length: _Length, share: Share) -> Size:
    text_bytes = sum(map(len, share.vocabulary.words(0, length.words or 0)))
    return Size(PROBE_BYTES + text_bytes, length.output_tokens)


async def _send_probe(share: Share, sender: Sender, origin: float, length: _Length) -> Record:
    """Its salt and its random words are in no measured request, so it warms no cache for them."""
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
        input_tokens=length.words,
        output_tokens=length.output_tokens,
    )
    salt = share.salt(arm.name, name)
    filler = share.vocabulary.text(1, length.words - _SMALL_WORDS) if length.words else b""
    messages: Messages = probe_prompt(share.vocabulary, salt + filler.decode())
    if share.settings.tools:  # so that a server which takes none says so at once
        messages = [("definition", salt.encode()), *messages]
    timeout_s = None if length.words else min(arm.timeout_s, PROBE_TIMEOUT_S)
    sent = sender.launch(planned, functools.partial(Prompt, messages, None), timeout_s)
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
