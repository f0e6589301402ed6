"""Read a NeMo Gym result folder, and refuse one whose rows cannot be trusted."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abreast.errors import EvidenceError
from abreast.files.compression import locate
from abreast.integrations.nemo_gym import rows
from abreast.integrations.nemo_gym.rows import RESTORE, FailedCall, Key, Keyed, Rollout

_TEXT_FIELDS = ("input", "output", "content", "text")


@dataclass(frozen=True)
class Results:
    """One condition's rollouts. One that is in `inputs` alone is missing."""

    inputs: dict[Key, dict[str, Any]]
    outcomes: dict[Key, Rollout]  # the last attempt at each
    failed_calls: dict[Key, FailedCall]  # the last call of those that failed
    earlier_attempts: int  # failures that `gym eval run --resume` tried again

    @property
    def regraded(self) -> int:
        """How many rewards are not what the chosen letter earns against the input's answer."""
        count = 0
        for key, rollout in self.outcomes.items():
            chosen, expected = rollout.extracted_answer, self.inputs[key].get("expected_answer")
            if not rollout.failed and _is_letter(chosen) and _is_letter(expected):
                count += rollout.reward != (chosen == expected)
        return count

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
        for place, value in rows.objects_in(locate(folder, name)):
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
    for place, value in rows.objects_in(locate(folder, rows.INPUTS)):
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
    path = locate(folder / rows.CAPTURES, f"{rollout.rollout_id}.capture.jsonl")
    calls = [rows.typed(value, FailedCall, place) for place, value in rows.objects_in(path)]
    return calls[-1] if calls else None
