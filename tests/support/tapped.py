"""Made-up runs with a tap: each record comes with the calls that it caused."""

import itertools

from abreast.records import TapCall

TAP = {"url": "http://127.0.0.1:1/v1"}


def call_of(record, in_ms=1.0, back_ms=0.5):
    """Return the call that answered a record, which left it so long for the way in and back."""
    sent = record.sent_at
    return TapCall(
        model=record.model,
        arm=record.arm,
        concurrency=record.concurrency,
        round=record.round,
        api="chat",
        mark=record.mark,
        prompt_chars=record.prompt_chars,
        reply_chars=record.reply_chars,
        streamed=True,
        first_byte_at=sent + in_ms / 1e3,
        last_byte_at=sent + in_ms / 1e3,
        first_token_at=sent + (record.ttft_ms - back_ms) / 1e3,
        last_token_at=sent + (record.e2e_ms - back_ms) / 1e3,
        ended_at=sent + record.e2e_ms / 1e3,
        ending="complete",
        status=200,
        ok=True,
        tap_ms=0.2,
        served_model=record.served_model,
        input_tokens=record.input_tokens,
        cached_tokens=record.cached_tokens,
        output_tokens=record.output_tokens,
    )


def tapped(gateway=lambda record, call: None, upstream=lambda record: None, step_s=10.0):
    """Return a change for `made_up_summary`, which sends a request every `step_s`.

    `upstream` edits each record first. On the arm `proxy`, `gateway` then edits the record and its
    call in place, or returns a list of calls to stand for that one.
    """
    moments = itertools.count(1000.0, step_s)

    def change(record):
        upstream(record)
        record.sent_at, record.total_ms = next(moments), record.e2e_ms + 1
        session = f"{record.arm}.{record.concurrency}.{record.round}.{record.session}"
        record.mark, record.prompt_chars = f"{session}-{record.turn}", 4 * record.input_tokens
        record.reply_chars = 4 * (record.output_tokens or 0)
        call = call_of(record)
        calls = gateway(record, call) if record.arm == "proxy" else None
        return [record, *(calls if isinstance(calls, list) else [call])]

    return change


def hold(record, call, in_ms, back_ms=0.0):
    """Delay a request on its way to the upstream, and its reply on the way back."""
    for name in ("first_byte_at", "last_byte_at", "first_token_at", "last_token_at", "ended_at"):
        setattr(call, name, getattr(call, name) + in_ms / 1e3)
    for name in ("ttft_ms", "e2e_ms", "total_ms"):
        setattr(record, name, getattr(record, name) + in_ms + back_ms)
