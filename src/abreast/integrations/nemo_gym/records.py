"""Turn NeMo Gym's rollouts into records."""

import bisect
import re
from collections.abc import Callable
from typing import Any

from abreast.integrations.nemo_gym.results import Results, texts_in
from abreast.integrations.nemo_gym.rows import FailedCall, Key, Rollout
from abreast.records import NO_ANSWER, TASK_STREAM, Record, RoundKey
from abreast.wire.reply import decode_json, error_words
from abreast.workload.tasks.quotes import Quotes

_FINISH_REASONS = {"max_output_tokens": "length"}  # as the native engine hears it


def records_of(
    results: Results,
    key: RoundKey,
    arm: str,
    *,
    task_id: Callable[[int], str] = str,
    keep_replies: bool = False,
) -> list[Record]:
    """Return a record for each rollout that completed or failed, in the order of sending.

    Gym does not stream, so the time to the first token is unknown, whatever Gym calls by that name.
    """
    quotes = Quotes(results.texts() if results.failed_calls else ())
    spans = spans_of(results)
    in_flight, origin = in_flight_of(spans), min(spans.values(), default=(0.0, 0.0))[0]
    records = []
    for name, rollout in results.outcomes.items():
        if rollout.failed:
            outcome = _failure(rollout, results.failed_calls.get(name), quotes)
        else:
            outcome = _success(rollout, keep_replies)
        sent_s = round(spans[name][0] - origin, 6) if name in spans else 0.0
        record = Record(
            **key._asdict(),
            arm=arm,
            phase="measure",
            session=task_id(name.task),
            stream=TASK_STREAM,
            turn=name.repeat,
            due_s=sent_s,
            sent_s=sent_s,
            in_flight=in_flight.get(name, 1),
            **outcome,
        )
        records.append(record)
    return sorted(records, key=lambda record: record.sent_s)


def spans_of(results: Results) -> dict[Key, tuple[float, float]]:
    """Return when each rollout's model calls began and ended, in seconds since the epoch."""
    spans = {}
    for name, rollout in results.outcomes.items():
        if failed := results.failed_calls.get(name):
            began, took_ms = failed.started_at, failed.latency_ms
        else:
            began = next((call.started_at for call in rollout.capture.calls), None)
            took_ms = rollout.capture.metrics.latency_total_ms
        if began is not None and took_ms is not None:
            spans[name] = (began, began + took_ms / 1000)
    return spans


def in_flight_of(spans: dict[Key, tuple[float, float]]) -> dict[Key, int]:
    """Return how many rollouts were under way as each began, itself included."""
    starts, ends = (sorted(span[side] for span in spans.values()) for side in (0, 1))
    return {
        name: max(1, bisect.bisect_right(starts, began) - bisect.bisect_right(ends, began))
        for name, (began, _) in spans.items()
    }


def _success(rollout: Rollout, keep_replies: bool) -> dict[str, Any]:
    answer = rollout.extracted_answer
    return _last_reply(rollout) | {
        "ok": True,
        "e2e_ms": rollout.capture.metrics.latency_total_ms,
        "reward": rollout.reward,
        # Anything but an option's letter is the reply's own text.
        "answer": answer if isinstance(answer, str) and re.fullmatch("[A-Z]", answer) else None,
        "notes": (NO_ANSWER,) if answer is None else (),
        "reply_text": _reply_text(rollout) if keep_replies else None,
    }


def _failure(rollout: Rollout, call: FailedCall | None, quotes: Quotes) -> dict[str, Any]:
    # The sidecar's own status is that of Gym's agent server, which is 500 whatever went wrong.
    if call and call.status_code and call.status_code >= 400:
        body = call.response_raw or ""
        words = error_words(decode_json(body.encode(errors="replace")) or body)
        return {
            "ok": False,
            "error": f"http_{call.status_code}: {quotes.without(words) or '(an empty body)'}",
            "status": call.status_code,
            "total_ms": call.latency_ms or 0.0,
        }
    causes = filter(None, (rollout.failure_class, rollout.failure_type))
    cause = ", ".join(causes) or "it masked the reward"
    return _last_reply(rollout) | {"ok": False, "error": f"gym: {cause}"}


def _last_reply(rollout: Rollout) -> dict[str, Any]:
    totals = rollout.capture.metrics
    fields: dict[str, Any] = {"total_ms": totals.latency_total_ms or 0.0}
    for call in rollout.capture.calls[-1:]:
        fields |= {
            "status": call.status_code,
            "finish_reason": _FINISH_REASONS.get(call.finish_reason or "", call.finish_reason),
            "response_id": call.response_id,
            "served_model": call.model,
        }
    # No prompt is empty: zeros are what Switchyard writes when a server reports no usage.
    if totals.tokens_in:
        fields |= {
            "input_tokens": totals.tokens_in,
            "cached_tokens": totals.cached_tokens,
            "output_tokens": totals.tokens_out,
            "reasoning_tokens": totals.tokens_reasoning,
        }
    return fields


def _reply_text(rollout: Rollout) -> str:
    """Return the text that Gym graded, which leaves reasoning out."""
    output = (rollout.response or {}).get("output") or ()
    return "".join(texts_in([item for item in output if item.get("type") == "message"]))
