"""Read a NeMo Gym result folder into records, and refuse one whose rows cannot be trusted."""

import bisect
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abreast.errors import EvidenceError
from abreast.integrations.nemo_gym import rows
from abreast.integrations.nemo_gym.rows import RESTORE, FailedCall, Key, Keyed, Rollout
from abreast.records import NO_ANSWER, TASK_STREAM, Record, RoundKey
from abreast.wire.reply import decode_json, error_words
from abreast.workload.tasks.quotes import Quotes

_TEXT_FIELDS = ("input", "output", "content", "text")
_FINISH_REASONS = {"max_output_tokens": "length"}  # as the native engine hears it


@dataclass(frozen=True)
class Results:
    """One condition's rollouts. One that is in `inputs` alone is missing."""

    inputs: dict[Key, dict[str, Any]]
    outcomes: dict[Key, Rollout]  # the last attempt at each
    failed_calls: dict[Key, FailedCall]  # the last call of those that failed
    earlier_attempts: int  # failures that `gym eval run --resume` tried again

    @property
    def completed(self) -> dict[Key, Rollout]:
        """The rollouts whose reward counts."""
        return {key: rollout for key, rollout in self.outcomes.items() if not rollout.failed}

    @property
    def regraded(self) -> int:
        """How many rewards are not what the chosen letter earns against the input's answer."""
        count = 0
        for key, rollout in self.completed.items():
            chosen, expected = rollout.extracted_answer, self.inputs[key].get("expected_answer")
            if _is_letter(chosen) and _is_letter(expected):
                count += rollout.reward != (chosen == expected)
        return count

    @functools.cached_property
    def spans(self) -> dict[Key, tuple[float, float]]:
        """When each rollout's model calls began and ended, in seconds since the epoch."""
        spans = {}
        for name, rollout in self.outcomes.items():
            if failed := self.failed_calls.get(name):
                began, took_ms = failed.started_at, failed.latency_ms
            else:
                began = next((call.started_at for call in rollout.capture.calls), None)
                took_ms = rollout.capture.metrics.latency_total_ms
            if began is not None and took_ms is not None:
                spans[name] = (began, began + took_ms / 1000)
        return spans

    @functools.cached_property
    def in_flight(self) -> dict[Key, int]:
        """How many rollouts were under way as each began, itself included."""
        starts, ends = (sorted(span[side] for span in self.spans.values()) for side in (0, 1))
        return {
            name: max(1, bisect.bisect_right(starts, began) - bisect.bisect_right(ends, began))
            for name, (began, _) in self.spans.items()
        }

    def texts(self) -> Iterator[str]:
        """Yield every prompt and reply."""
        for row in self.inputs.values():
            yield from texts_in(row.get("responses_create_params"))
        for rollout in self.outcomes.values():
            yield from texts_in(rollout.response)


def read_results(folder: Path) -> Results:
    """Return a folder's rollouts, or raise `EvidenceError` for the first row that is unsound."""
    inputs = _read_inputs(folder)
    attempts: dict[tuple[Key, int], Rollout] = {}
    completed: set[Key] = set()
    for name in (rows.ROLLOUTS, rows.FAILURES):
        for place, value in rows.objects_in(folder, name):
            rollout = rows.typed(value, Rollout, place)
            key = rollout.key
            if key not in inputs:
                raise EvidenceError(f"{key} is not among the inputs", place=place, fix=RESTORE)
            if (key, rollout.attempt) in attempts or (key in completed and name == rows.ROLLOUTS):
                raise EvidenceError(f"{key} occurs twice", place=place, fix=RESTORE)
            if name == rows.FAILURES:
                rollout.failure_class = rollout.failure_class or "unknown"
            elif not rollout.failed:
                _check_completed(rollout, inputs[key], place)
                completed.add(key)
            attempts[key, rollout.attempt] = rollout
    in_order = sorted(attempts.values(), key=lambda each: (each.key, not each.failed, each.attempt))
    outcomes = {rollout.key: rollout for rollout in in_order}
    failed_calls = {
        key: call
        for key, rollout in outcomes.items()
        if rollout.failed and (call := _last_call(folder, rollout))
    }
    return Results(inputs, outcomes, failed_calls, len(attempts) - len(outcomes))


def texts_in(value: object) -> Iterator[str]:
    """Yield the texts of a request or a reply of the Responses API."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        yield from itertools.chain.from_iterable(map(texts_in, value))
    elif isinstance(value, dict):
        yield from texts_in([value.get(name) for name in _TEXT_FIELDS])


def _read_inputs(folder: Path) -> dict[Key, dict[str, Any]]:
    inputs = {}
    for place, value in rows.objects_in(folder, rows.INPUTS):
        if (key := rows.typed(value, Keyed, place).key) in inputs:
            raise EvidenceError(f"{key} occurs twice", place=place, fix=RESTORE)
        inputs[key] = value
    if not inputs:
        problem = "is missing or empty, so nothing tells which rollouts were expected"
        raise EvidenceError(problem, place=str(folder / rows.INPUTS), fix=RESTORE)
    return inputs


def _check_completed(rollout: Rollout, asked: dict[str, Any], place: str) -> None:
    def refuse(problem: str, fix: str = RESTORE) -> EvidenceError:
        return EvidenceError(f"{rollout.key} {problem}", place=place, fix=fix)

    if rollout.reward is None or not abs(rollout.reward) < float("inf"):
        raise refuse("has no finite reward")
    if not 0 <= rollout.reward <= 1:
        fix = "Use a benchmark whose rewards lie from 0 to 1: the intervals rest on that."
        raise refuse(f"has the reward {rollout.reward:g}", fix)
    # An agent may add messages of its own, but none leaves the question out.
    sent = set(texts_in(rollout.responses_create_params))
    if sent and not sent.issuperset(texts_in(asked.get("responses_create_params"))):
        raise refuse("was asked another question than its input has")
    totals = rollout.capture.metrics
    if None in (totals.tokens_in, totals.tokens_out, totals.latency_total_ms):
        fix = "Run Gym with ++observability_enabled=true and ++model_call_capture_dir."
        raise refuse("has no captured tokens and latency", fix)
    if len({call.model for call in rollout.capture.calls if call.model}) > 1:
        fix = "Use a benchmark with one model call for each rollout."
        raise refuse("was answered by several models, so it has no one price", fix)


def _is_letter(answer: object) -> bool:
    return isinstance(answer, str) and bool(re.fullmatch("[A-Z]", answer))


def _last_call(folder: Path, rollout: Rollout) -> FailedCall | None:
    lines = rows.objects_in(folder / rows.CAPTURES, f"{rollout.rollout_id}.capture.jsonl")
    calls = [rows.typed(value, FailedCall, place) for place, value in lines]
    return calls[-1] if calls else None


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
    spans = results.spans
    origin = min((began for began, _ in spans.values()), default=0.0)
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
            in_flight=results.in_flight.get(name, 1),
            **outcome,
        )
        records.append(record)
    return sorted(records, key=lambda record: record.sent_s)


def _success(rollout: Rollout, keep_replies: bool) -> dict[str, Any]:
    answer = rollout.extracted_answer
    return _last_reply(rollout) | {
        "ok": True,
        "e2e_ms": rollout.capture.metrics.latency_total_ms,
        "reward": rollout.reward,
        # Anything but an option's letter is the reply's own text.
        "answer": answer if _is_letter(answer) else None,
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
