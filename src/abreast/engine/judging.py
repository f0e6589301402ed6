"""Ask the judge: within its limits and the budget like an arm, but in no record of its own."""

import asyncio
import functools
from collections.abc import Callable
from time import monotonic
from typing import Any

import msgspec

from abreast.control import Stop
from abreast.engine.admission import Admission
from abreast.engine.budget import BudgetAccount
from abreast.engine.outcome import Planned
from abreast.engine.refusals import fix_for, is_refusal, refused_fields
from abreast.engine.sender import Prompt, Sender
from abreast.engine.terms import Messages
from abreast.errors import InputError
from abreast.pricing import Price
from abreast.recipe.model import Judge
from abreast.recipe.routes import Route
from abreast.recipe.target import Target
from abreast.records import NOT_SENT, Record, RoundKey
from abreast.workload.tasks.graders.seam import UngradedError

PAUSES_S = (0.25, 1.0)  # before the second try and the third, besides any Retry-After
_MISTAKES = (401, 402, 403, 404)  # of a recipe, if the judge has never answered
_SCHEMA_FIELDS: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "chat": lambda named: {"response_format": {"type": "json_schema", "json_schema": named}},
    "responses": lambda named: {"text": {"format": {"type": "json_schema", **named}}},
    "messages": lambda named: {
        "output_config": {"format": {"type": "json_schema", "schema": named["schema"]}}
    },
}


class JudgeClient:
    """The judge of one try at a run. It knows of no arm."""

    def __init__(
        self,
        settings: Judge,
        route: Route,
        target: Target,
        price: Price | None,
        account: BudgetAccount | None,
        stop: Stop,
    ) -> None:
        self._settings, self._route, self._price, self._stop = settings, route, price, stop
        self._payers: dict[str, Record] = {}  # the rollout that each call is for
        self._has_answered = self._is_failing = False
        self._refused: set[str] = set()  # of the optional body fields
        admission = Admission(route, account, stop)
        self.sender = Sender(
            route, target, admission, stop, on_record=self._charge, keep_replies=True
        )

    async def ask(
        self,
        payer: Record,
        instructions: str,
        case: str,
        schema: dict[str, Any],
        log: Callable[[str], None] | None,
    ) -> str:
        """Return the judge's reply, and add what it used to a rollout's record."""
        system, user = (msgspec.json.encode(text)[1:-1] for text in (instructions, case))
        messages: Messages = [("system", system), ("user", user)]
        named = {"name": "verdict", "strict": True, "schema": schema}
        optional = _SCHEMA_FIELDS[self._route.arm.api](named) | {"temperature": 0}
        fields = {name: value for name, value in optional.items() if name not in self._refused}
        pauses = [] if self._is_failing else [*PAUSES_S]
        while True:
            prompt = functools.partial(Prompt, messages, None, fields, any_text=True)
            call = await self._send(payer, prompt)
            if log:
                log(call.error or call.reply_text or "")
            if call.ok:
                self._has_answered, self._is_failing = True, False
                self._refused |= optional.keys() - fields.keys()
                return self._verdict_of(call)
            if is_refusal(call) and fields:  # many models take no schema, or no temperature
                del fields[(*refused_fields(call, fields), *fields)[0]]
            elif pauses and _may_pass(call):
                await asyncio.sleep(pauses.pop(0))
            else:
                self._is_failing = _may_pass(call)  # so that an outage costs one try a reply
                self._stop_at_mistake(call)
                raise UngradedError(call.error_kind)  # a server's words may quote the reply

    async def _send(self, payer: Record, prompt: Callable[[], Prompt]) -> Record:
        now, name = monotonic(), str(len(self._payers))
        self._payers[name] = payer
        planned = Planned(
            key=RoundKey(self._route.model.name, 1, 0),
            phase="measure",
            session=name,
            stream="judge",
            turn=0,
            lane=1,
            origin=now,
            due=now,
            input_tokens=None,
            output_tokens=self._settings.max_output_tokens,
            limit_is_cap=True,
        )
        await asyncio.wait([sending := self.sender.launch(planned, prompt)])
        if sending.cancelled():
            raise UngradedError("the run stopped first")
        return sending.result().record

    def _verdict_of(self, call: Record) -> str:
        if call.finish_reason == "length":
            raise UngradedError("its reply reached the `max_output_tokens` of [judge]")
        return call.reply_text or ""

    def _stop_at_mistake(self, call: Record) -> None:
        """Pay the arms for no more rounds that cannot be graded."""
        if call.status in _MISTAKES and not self._has_answered:
            fix = (fix_for(call, self._route.arm.api) or "").replace("arm's", "judge's")
            self._stop.request(InputError(f"it answered {call.status}", place="[judge]", fix=fix))

    def _charge(self, call: Record) -> None:
        payer, price, usage = self._payers[call.session], self._price, call.usage
        if call.error_kind in NOT_SENT or (call.status or 0) >= 400:
            return  # nobody bills for these
        is_priced = price and price.covers(call.service_tier, usage)
        cost = price.cost(usage, call.service_tier) if price and usage and is_priced else None
        for name, used in (
            ("judge_input_tokens", call.input_tokens),
            ("judge_output_tokens", call.output_tokens),
            ("judge_cost_usd", cost),
        ):
            before = getattr(payer, name) if payer.judge_calls else 0
            setattr(payer, name, None if before is None or used is None else before + used)
        payer.judge_calls += 1


def _may_pass(call: Record) -> bool:
    return call.error_kind != "timeout" and not 400 <= (call.status or 0) < 429
