"""Grants: the proxy's credentials and its ledger. Each phase of each round gets its own."""

import contextlib
import itertools
import time
from decimal import Decimal
from typing import get_args

import msgspec

from abreast.engine.admission import PAUSE_AFTER_BARE_429_S
from abreast.engine.terms import Messages, Terms, joined
from abreast.errors import AbreastError, EvidenceError
from abreast.evidence.stored import StoredRun
from abreast.integrations.openagents.client import (
    Client,
    Deployment,
    Grant,
    Granted,
    OutageError,
    Thread,
    patiently,
)
from abreast.pricing import MILLION
from abreast.recipe.routes import Route
from abreast.recipe.variants import Catalog
from abreast.records import Phase, Record, RoundKey
from abreast.runner.providers import Host

# A relaying deployment meters a call just after its last event.
SETTLE_S, LONGEST_SETTLING_S = 0.2, 1.0
# Hanging up does not stop a call upstream, where it would slow the next round's.
LONGEST_DRAINING_S = 120.0
PAUSES_BEFORE_GIVING_UP_S = (0.2, 1.0, 2.0, 4.0, 8.0)  # nothing is being timed meanwhile
THREADS_PER_LABEL = 40

_ANSWERED_AS = "The OpenAgents proxy answered as its {} deployment does."
_SPENT = ("grant_exhausted", "grant_budget_reached", "grant_expired", "grant_revoked")


class Grants:
    """Opens a run's granted threads, and knows which deployment answers."""

    def __init__(self, client: Client, catalog: Catalog, run: StoredRun, host: Host) -> None:
        self.client, self._catalog, self._host = client, catalog, host
        self._run_id = run.receipt.run_id
        # A listing shows only the newest threads of a label, so each label gets a page at most.
        self._label_number: int | None = None
        self._under_label = 0
        earlier = (d for d in get_args(Deployment) if _ANSWERED_AS.format(d) in run.history.notes)
        self._deployment: Deployment | None = client.settings.deployment or next(earlier, None)

    def open_terms(self, route: Route, key: RoundKey, phase: Phase) -> Terms:
        """Return a grant for the proxy's arm, and the proxy's way of asking for any other."""
        limit = self._output_cap(key.model) if phase == "measure" else None
        if route.arm.name != self.client.settings.arm:
            return _LikeTheProxy(limit)
        objective = f"abreast run {self._run_id}: {phase} at {key.concurrency}, round {key.round}"
        body = {"objective": objective, "model": key.model}
        opened = patiently(lambda: self._open_thread(body), PAUSES_BEFORE_GIVING_UP_S)
        token = opened.grant.token if opened.grant else None
        if not (opened.grant and token and token.isprintable()):
            raise OutageError("the new thread has no grant", fix="Check `api_prefix`.")
        self._host.hide(token)
        return _OnGrant(limit, self, opened.thread, opened.grant)

    def release(self) -> None:
        """Close every granted thread of this run that is still open, and find the label in use."""
        for number in itertools.count():
            found = self.client.threads_labelled(self._label(number))
            for thread in found:
                if thread.status == "open":
                    words = "Closed unread, because abreast stopped or lost its answer."
                    self.client.close_thread(thread, words, ("cancelled", "abandoned"))
            if len(found) < THREADS_PER_LABEL:
                self._label_number, self._under_label = number, len(found)
                return

    def _label(self, number: int) -> str:
        return f"abreast/{self._run_id}/grants/{number}"

    def _open_thread(self, body: dict[str, str]) -> Granted:
        if self._label_number is None or self._under_label >= THREADS_PER_LABEL:
            self.release()
        # Unknown until the answer is in: if that is lost, the thread may exist all the same.
        number, self._label_number = self._label_number or 0, None
        labelled = body | {"repository": self._label(number)}
        opened = self.client.call("POST", "/threads", Granted, labelled)
        self._label_number = number
        self._under_label += 1
        return opened

    def learn_deployment(self, record: Record) -> None:
        """Only the buffered deployment names no model, in a header or in its frames."""
        seen: Deployment = "streamed" if record.served_model else "buffered"
        if self._deployment is None:
            self._deployment = seen
            self._host.note(_ANSWERED_AS.format(seen))
        elif seen != self._deployment:
            raise EvidenceError(
                f"the proxy answered as its {seen} deployment, where {self._deployment} was "
                "expected, so the arms' output caps differ",
                fix="Correct the provider's `deployment`, or start a new run if it has changed.",
            )

    def _output_cap(self, model: str) -> int:
        if self._deployment is None:
            problem = "no warm-up call through the proxy succeeded, so its output cap is unknown"
            raise EvidenceError(problem, fix="See the records, or set the provider's `deployment`.")
        if self._deployment == "buffered":
            return self.client.settings.buffered_output_cap
        return int(self._catalog[model]["max_output"])


class _LikeTheProxy(Terms):
    """Asks as the proxy asks its upstream: with the model's cap, and one trimmed instruction."""

    def __init__(self, output_limit: int | None) -> None:
        super().__init__()
        self.output_limit = output_limit

    @staticmethod
    def rewrite(messages: Messages) -> Messages:
        # The texts are escaped for JSON, where `strip` would not know a line break.
        instructions = b"\\n".join(joined(text) for role, text in messages if role == "system")
        trimmed = msgspec.json.decode(b'"%s"' % instructions, type=str).strip()
        system: Messages = [("system", msgspec.json.encode(trimmed)[1:-1])]
        others = (message for message in messages if message[0] != "system")
        return [(role, text) for role, text in (*system, *others) if text]


class _OnGrant(_LikeTheProxy):
    def __init__(self, limit: int | None, grants: Grants, thread: Thread, grant: Grant) -> None:
        super().__init__(limit)
        self.headers = {"authorization": f"Bearer {grant.token}"}
        self._grants, self._thread, self._limits = grants, thread, grant.limits
        self.ignores_limit = True
        self._successes = self._abandoned = 0

    def review(self, record: Record) -> float | None:
        if record.ok and record.output_tokens is None:
            record.ok, record.tpot_ms, record.e2e_ms = False, None, None
            record.error = "unmetered: it ended without usage, as it does on an upstream error"
        elif record.ok:
            self._successes += 1
            self._grants.learn_deployment(record)
        self._abandoned += record.error_kind in ("cut_off", "timeout")
        error = record.error or ""
        if record.status in (403, 429) and (code := next((c for c in _SPENT if c in error), None)):
            ceilings = ", ".join(f"{name} = {n:,}" for name, n in self._limits.items() if n)
            raise EvidenceError(
                f"the proxy answered {code}, which no retry can fix (the grant's ceilings: "
                f"{ceilings or 'none'})",
                fix="Each round has its own grant: use more and shorter rounds, or add credit.",
            )
        if "model_substituted" in error:
            record.notes = (*record.notes, "refused_substitute")
        # The upstream's throttling arrives as a 502, without Retry-After.
        throttled = record.status == 502 and '"upstream_status":429' in error.replace(" ", "")
        return PAUSE_AFTER_BARE_429_S if throttled else None

    def close(self, *, stopping: bool) -> None:
        client, grant = self._grants.client, None
        with contextlib.suppress(AbreastError):  # the close's answer has the usage too
            grant = self._settled_grant(0 if stopping else self._abandoned)
        with contextlib.suppress(AbreastError):  # the run's last sweep tries again
            words = f"{self._successes} calls succeeded."
            failure = ("cancelled", "run_stopped") if stopping else None
            grant = patiently(lambda: client.close_thread(self._thread, words, failure)) or grant
        grant = grant or Grant()  # of one that was never read, nothing is known
        unused = Decimal() if grant.call_count == 0 else None  # which has no totals at all

        def amount(count: int | None, per: int | Decimal = 1) -> Decimal | None:
            return unused if count is None else Decimal(count) / per

        self.metered_model = grant.usage.served_model
        self.metered = {
            "requests": amount(grant.call_count),
            "input_tokens": amount(grant.usage.input_tokens),
            "output_tokens": amount(grant.usage.output_tokens),
            "cost_usd": amount(grant.usage.estimated_cost_microusd, per=MILLION),
        }

    def _settled_grant(self, still_running: int) -> Grant | None:
        """Wait before closing: a call that ends after its grant is revoked is metered nowhere."""
        client, path = self._grants.client, self._thread.path
        deadline = time.monotonic() + (LONGEST_DRAINING_S if still_running else LONGEST_SETTLING_S)
        while True:
            grant = patiently(lambda: client.call("GET", path, Granted)).grant
            settled = grant is None or (grant.call_count or 0) >= self._successes + still_running
            if settled or time.monotonic() > deadline:
                return grant
            time.sleep(SETTLE_S)
