"""Find out by probes how a route wants its requests written, and write them so from then on."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from abreast.engine.probe_requests import PROBE_OUTPUT_TOKENS, Length, Prober
from abreast.engine.refusals import (
    is_refusal,
    may_be_too_long,
    may_concern_limit_field,
    refused_fields,
)
from abreast.recipe.apis import LEAST_RESPONSES_OUTPUT
from abreast.records import RAN_ON, Adaptation, Record

CLOSE_AT_TOKENS = 256
# A reply that ends tells its cost, and one that we close counts as far more. So few are closed.
CLOSE_AT_UNDER_BUDGET = 2048
LOWEST_TASK_LIMIT = 1024

_SPARE_TOKENS = 2  # in a reply that was cut: servers differ in which of its marks they count
_OTHER_FIELD = {"max_completion_tokens": "max_tokens", "max_tokens": "max_completion_tokens"}
_SETTING_OF = {
    "temperature": "temperature",
    "cache_prompt": "prompt_cache",
    "cache_salt": "prompt_cache",
    "prompt_cache_breakpoint": "marker_style",
    "prompt_cache_key": "cache_key_field",
}
_WHAT_IT_MEANS = {
    "temperature": "Each server then samples as it sees fit, so answers may vary between runs.",
    "prompt_cache": "A server may then read a question from its cache.",
    "marker_style": "Prompts that do more than grow may then read less from the cache.",
    "cache_key_field": "A session's requests may then miss the machine that has its cache.",
}


class _Obedience(NamedTuple):
    """How a probe fared. Of two, the greater is the better."""

    was_answered: bool
    answer_kept_limit: bool  # some servers hold only the answer to it, and not the reasoning
    kept_limit: bool


class Adapter:
    """Changes only what the arm's `adapt` allows, and gives every change to the run."""

    def __init__(self, prober: Prober) -> None:
        self._prober, self._context, self._sender = prober, prober.context, prober.sender
        self._route, self._arm = self._sender.route, self._sender.route.arm
        own = (a for a in self._context.adaptations if (a.model, a.arm) == self._route.key)
        has_budget = self._context.source.recipe.budget is not None
        self._close_at = CLOSE_AT_UNDER_BUDGET if has_budget else CLOSE_AT_TOKENS
        self._may_switch = (
            "output_limit_field" in self._arm.adapt
            and self._arm.api == "chat"
            and not any(each.limit_field for each in own)
        )

    async def fit(self) -> Record:
        """Adapt until a small probe is accepted and obeyed, and return how it now fares."""
        return await self._best_of(PROBE_OUTPUT_TOKENS)

    async def fit_low_limit(self, small: Record) -> None:
        """Try a limit of 1, which a gateway that translates to Responses refuses or raises."""
        if self._arm.api == "responses" or not all(self._obedience(small)):
            return
        # A reply that ended by itself has not shown whether the limit holds.
        self._may_switch &= small.finish_reason != "length"
        may_raise = (
            "least_output" in self._arm.adapt
            and self._prober.share.settings.traces
            and self._sender.target.least_output < LEAST_RESPONSES_OUTPUT
        )
        if not (may_raise or self._may_switch):
            return
        low = await self._best_of(1)
        if may_raise and (is_refusal(low) or self._overran(low)):
            words = (
                f"does not keep an output limit of 1, so no limit on any arm is under "
                f"{LEAST_RESPONSES_OUTPUT}."
            )
            self._adopt(words, least_output=LEAST_RESPONSES_OUTPUT)

    async def fit_high_limit(self) -> None:
        """Halve the tasks' default limit until it is taken beside a prompt like their longest.

        A server with a small context, or a model with a low cap, refuses what it may not reach.
        """
        if "max_output_tokens" not in self._arm.adapt or not self._prober.share.settings.tasks:
            return
        wanted = self._prober.usual_output()
        limits = [
            wanted >> n for n in range(wanted.bit_length()) if wanted >> n >= LOWEST_TASK_LIMIT
        ]
        # A task that fits beside no limit fails by itself, and lowers nobody else's.
        for words, limit in itertools.product((self._prober.longest_task(), None), limits):
            record = await self._prober.send(Length(limit, words, self._close_at, is_question=True))
            if may_be_too_long(record):
                continue
            if limit < wanted:
                self._adopt(
                    f"refuses an output limit of {limit * 2:,} tokens, so that of every arm is "
                    f"{limit:,}. A model that thinks may need more.",
                    most_output=limit,
                )
            return

    async def _best_of(self, limit: int) -> Record:
        """Send a probe, and if its limit is refused or passed, one with the other field."""
        first = await self._accepted(limit)
        if not self._may_switch or not (may_concern_limit_field(first) or self._overran(first)):
            return first
        self._may_switch, old = False, self._sender.target.limit_field
        with self._trying(limit_field=(new := _OTHER_FIELD[old])):
            second = await self._accepted(limit)
        if self._obedience(second) > self._obedience(first):
            habit = "refuses" if is_refusal(first) else "ignores"
            self._adopt(f"{habit} `{old}`, so its output limits go in `{new}`.", limit_field=new)
            return second
        # A server that names only one fault at a time may have come to the next.
        return second if is_refusal(second) and not may_concern_limit_field(second) else first

    async def _accepted(self, limit: int) -> Record:
        """Send a probe, and again without each optional field that the server refuses."""
        while True:
            # Once no other field is left to try, the budget has to see where a reply ends.
            length = Length(limit, close_at=self._close_at if self._may_switch else None)
            with self._trying(least_output=1):
                record = await self._prober.send(length)
            fields = refused_fields(record, self._optional_fields())
            # A refusal may quote the whole request, so one that names the limit is about that.
            if not fields or (self._may_switch and may_concern_limit_field(record)):
                return record
            named = " and ".join(f"`{field}`" for field in fields)
            meaning = " ".join(dict.fromkeys(_WHAT_IT_MEANS[_SETTING_OF[f]] for f in fields))
            self._adopt(f"refuses {named}, so no arm is sent that. {meaning}", left_out=fields)

    def _optional_fields(self) -> list[str]:
        settled = self._sender.target.left_out | self._arm.extra_body.keys()
        fields = *self._prober.optional_fields(), "prompt_cache_breakpoint", "prompt_cache_key"
        sent = (field for field in fields if field not in settled)
        return [field for field in sent if _SETTING_OF.get(field) in self._arm.adapt]

    def _obedience(self, record: Record) -> _Obedience:
        if not (record.ok or record.chunks):
            return _Obedience(False, False, False)
        if record.planned_output_tokens is None or self._sender.terms["warmup"].ignores_limit:
            return _Obedience(True, True, True)  # a provider's own terms hold
        most = record.planned_output_tokens + _SPARE_TOKENS * (record.finish_reason != "stop")
        total = record.output_tokens or record.chunks or 0
        answer = 0 if record.first_answer_ms is None else total - (record.reasoning_tokens or 0)
        return _Obedience(True, answer <= most, total <= most and RAN_ON not in record.notes)

    def _overran(self, record: Record) -> bool:
        obedience = self._obedience(record)
        return obedience.was_answered and not obedience.kept_limit

    @contextlib.contextmanager
    def _trying(self, **changes: Any) -> Iterator[None]:
        sender = self._sender
        before = {name: getattr(sender.target, name) for name in changes}
        sender.target = dataclasses.replace(sender.target, **changes)
        try:
            yield
        finally:
            sender.target = dataclasses.replace(sender.target, **before)

    def _adopt(self, words: str, **change: Any) -> None:
        model, arm = self._route.key
        self._context.adaptations.append(adaptation := Adaptation(model=model, arm=arm, **change))
        self._context.observer.adapted(adaptation)
        self._context.observer.remark(f"For `{model}`, arm `{arm}` {words}")
        self._sender.target = self._sender.target.adapted(self._route, [adaptation])
