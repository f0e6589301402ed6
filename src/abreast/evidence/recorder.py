"""Write what the engine observes into a run folder, redacted."""

import hashlib
import os
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import msgspec
from msgspec.structs import replace

from abreast.control import Stop
from abreast.errors import EvidenceError
from abreast.evidence import layout
from abreast.evidence.folder import RunFolder
from abreast.evidence.journal import (
    Adapted,
    Checked,
    Committed,
    Crashed,
    DroppedOut,
    Event,
    Look,
    Noted,
    PrecisionReached,
    Quoted,
    RoundFinished,
    RoundVoided,
    SearchEnded,
    Stopped,
    WorkerJoined,
)
from abreast.evidence.prices import quote_for
from abreast.evidence.redaction import Redactor
from abreast.evidence.stored import StoredRun
from abreast.pricing import Price
from abreast.recipe.routes import Route, routes_of, who_answered
from abreast.records import (
    Adaptation,
    ArmRound,
    Checks,
    DropOut,
    Machine,
    Record,
    RoundKey,
    TapCall,
    ToolCall,
)

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

LONGEST_SERVER_TEXT = 600
LONGEST_RAW_USAGE = 4096

_SERVER_TEXT = ("error", "finish_reason", "gateway_request_id", "response_id", "service_tier")


class Recorder:
    """The engine's observer. When a write fails it stops the run and writes nothing more."""

    def __init__(self, folder: RunFolder, run: StoredRun, redactor: Redactor, stop: Stop) -> None:
        self.failure: EvidenceError | None = None
        self._folder, self._run, self._redactor, self._stop = folder, run, redactor, stop
        self._routes = {route.key: route for route in routes_of(run.recipe)}
        self._served: dict[tuple[str, str, str | None], str | None] = {}
        self._new_models: list[tuple[Route, str | None]] = []
        self._attempt = run.history.attempt
        self._last_round = run.history.rounds[-1] if run.history.rounds else None
        self._mark_salt = os.urandom(16)  # never stored, so that no guess at a text can be tested
        if run.recipe.tap:
            self._write(folder.append_bytes, layout.CALLS, b"")

    def activity(self, words: str) -> None:
        """Note a step in abreast's own log."""
        self.log("abreast", f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ} {words}")

    def record(self, record: Record) -> None:
        """Append a record, with everything that a server wrote in it cleaned."""
        for name in _SERVER_TEXT:
            if (text := getattr(record, name)) is not None:
                setattr(record, name, self._short(text))
        route = self._routes[record.model, record.arm]
        record.served_model = self._served_name(route, record.served_model)
        if record.reply_text is not None:
            record.reply_text = self._redactor.clean_reply(record.reply_text)
        if calls := record.reply_calls:
            clean = self._redactor.clean_reply
            record.reply_calls = [ToolCall(clean(c.name), clean(c.arguments)) for c in calls]
        if record.raw_usage is not None:
            record.raw_usage = self._redactor.clean_json(record.raw_usage)
            if len(msgspec.json.encode(record.raw_usage)) > LONGEST_RAW_USAGE:
                record.raw_usage, record.notes = None, (*record.notes, "raw_usage_too_large")
        record.mark = self._salted(record.mark)
        self.append(layout.RECORDS, record)

    def call(self, call: TapCall) -> None:
        """Append a call that the tap saw."""
        call.served_model = self._served_name(self._routes[call.model, call.arm], call.served_model)
        call.mark = self._salted(call.mark)
        self.append(layout.CALLS, call)

    def _salted(self, mark: str | None) -> str | None:
        return mark and "-".join(
            part and hashlib.blake2b(part.encode(), digest_size=6, key=self._mark_salt).hexdigest()
            for part in mark.split("-")
        )

    def round_finished(self, key: RoundKey, arms: list[ArmRound]) -> None:
        """Make a round permanent: first its records, then the line that vouches for them."""
        arms = [self._cleaned(self._routes[key.model, arm.arm], arm) for arm in arms]
        self._quote_new_models()
        calls = self._write(self._folder.sync, layout.CALLS) if self._run.recipe.tap else 0
        size = self._write(self._folder.sync, layout.RECORDS)
        if size is not None:
            self._last_round = RoundFinished(
                **key._asdict(), arms=arms, records_bytes=size, calls_bytes=calls or 0
            )
            self._note(self._last_round)
            self._write(self._folder.sync, layout.JOURNAL)

    def precision_reached(self, key: RoundKey) -> None:
        """Journal the choice, which a later method's intervals might not make again."""
        self._note(PrecisionReached(**key._asdict()))
        self._write(self._folder.sync, layout.JOURNAL)

    def round_voided(self, key: RoundKey, reason: str, salt: str) -> None:
        """Set aside the records of a round that lost a worker, as resuming would."""
        self._write(self._folder.set_aside, self._attempt, self._last_round)
        self._attempt += 1
        self._note(RoundVoided(**key._asdict(), reason=reason, salt=salt))
        self._write(self._folder.sync, layout.JOURNAL)
        level = self._run.recipe.load.level(key.concurrency)
        self.remark(
            f"Round {key.round + 1} of {key.model} × {level} was set aside, because "
            f"{reason}. The run went on with new salts."
        )

    def dropped_out(self, dropout: DropOut) -> None:
        """Journal why an arm plays no more."""
        self._note(DroppedOut(dropout=replace(dropout, reason=self._short(dropout.reason))))

    def look_chosen(self, look: Look | None) -> None:
        """Journal a search's next look, or its end. A later method might choose otherwise."""
        self._note(look or SearchEnded())
        self._write(self._folder.sync, layout.JOURNAL)

    def crashed(self, dropout: DropOut) -> None:
        """Journal why an arm plays no more of a search's look."""
        self._note(Crashed(dropout=replace(dropout, reason=self._short(dropout.reason))))

    def checked(self, checks: Checks) -> None:
        """Journal how an arm did in the checks."""
        failed = {name: self._short(why) for name, why in checks.failed.items()}
        problem = checks.problem and self._short(checks.problem)
        self._note(Checked(checks=replace(checks, failed=failed, problem=problem)))

    def adapted(self, adaptation: Adaptation) -> None:
        """Journal a change to the requests."""
        self._note(Adapted(adaptation=adaptation))

    def worker_joined(self, worker: int, node: int | None, machine: Machine) -> None:
        """Note a worker's machine."""
        self._note(WorkerJoined(worker=worker, node=node, machine=machine))

    def log(self, service: str, line: str) -> None:
        """Append to a service's log."""
        name = f"{layout.LOGS}/{layout.file_name(service)}.log"
        self._write(self._folder.append_bytes, name, f"{self._redactor.clean(line)}\n".encode())

    def snapshot(self, name: str, key: RoundKey, text: str) -> None:
        """Save a service's stats or metrics in the round's own folder."""
        path = self._folder_of(key) / f"{layout.file_name(name)}.txt"
        self._write(layout.write_atomically, path, self._redactor.clean(text).encode())

    def artifact(self, key: RoundKey, arm: str, name: str, lines: Iterable[str]) -> None:
        """Save a tool's file under the round's folder. Its lines keep their own endings."""
        path = self._folder_of(key) / layout.file_name(arm) / layout.file_name(name)
        cleaned = (self._redactor.clean(line).encode() for line in lines)
        self._write(layout.write_atomically, path, cleaned)

    def _folder_of(self, key: RoundKey) -> Path:
        resumptions = self._run.history.resumptions
        attempt = f".attempt{resumptions + 1}" if resumptions else ""
        round_name = layout.file_name(f"{key.model}.c{key.concurrency}.round{key.round}{attempt}")
        return self._folder.path / layout.LOGS / round_name

    def committed(self, tokens: int, usd: Decimal) -> None:
        """Write the budget's state ahead of the request, so that a crash cannot forget it."""
        budget = self._run.recipe.budget
        self._note(Committed(tokens=tokens, usd=usd if budget and budget.usd else None))

    def append(self, name: str, value: msgspec.Struct) -> None:
        """Add a line that is already clean to one of the run's JSONL files."""
        self._write(self._folder.append, name, value)

    def remark(self, words: str) -> None:
        """Put a sentence into the journal, and so into the report's notes."""
        self._note(Noted(words=self._redactor.clean(words)))

    def price_of(self, route: Route, served_model: str | None) -> Price | None:
        """Return a reply's price now, looking it up if its model is new."""
        name = self._served_name(route, served_model)
        self._quote_new_models()
        return self._run.prices.price(*route.key, name)

    def finish(self) -> None:
        """Note why the run ended, if it ended early."""
        self._quote_new_models()
        if self._stop.reason:
            reason = self._redactor.clean(self._stop.reason)[:2000]
            self._note(Stopped(reason=reason, by_budget=self._stop.by_budget))

    def _cleaned(self, route: Route, report: ArmRound) -> ArmRound:
        """Clean the names in a report, and have the models that a router called priced."""
        if router := report.router:
            answers, classifiers = (
                {self._served_name(route, name) or "": use for name, use in uses.items()}
                for uses in (router.answers, router.classifiers)
            )
            fail_opens, fallbacks = map(
                self._redactor.clean_json, (router.fail_opens, router.fallbacks)
            )
            router = replace(
                router,
                answers=answers,
                classifiers=classifiers,
                fail_opens=fail_opens,
                fallbacks=fallbacks,
            )
        metered_model = report.metered_model and self._short(report.metered_model)
        return replace(report, router=router, metered_model=metered_model)

    def _served_name(self, route: Route, served_model: str | None) -> str | None:
        key = (*route.key, served_model)
        if key not in self._served:
            name = served_model and self._short(served_model)
            # With a key like "test", hiding it must not turn "test-model" into a stranger.
            known = who_answered(route, served_model, list(self._routes.values()))
            if known and who_answered(route, name, list(self._routes.values())) != known:
                name = known
            self._served[key] = name
            self._new_models.append((route, name))
        return self._served[key]

    def _quote_new_models(self) -> None:
        # Between rounds where possible, because the first look-up blocks for a second.
        while self._new_models:
            route, name = self._new_models.pop(0)
            if self._run.prices.lacks_quote(*route.key, name):
                quote = quote_for(route, self._routes.values(), name)
                self._run.prices.add(quote)
                self._note(Quoted(quote=quote))

    def _short(self, text: str) -> str:
        text = self._redactor.clean(text)  # before cutting, which could leave half a secret
        return text if len(text) <= LONGEST_SERVER_TEXT else f"{text[:LONGEST_SERVER_TEXT]}…"

    def _note(self, event: Event) -> None:
        self.append(layout.JOURNAL, event)

    def _write(self, write: Callable[[*Arguments], T], *arguments: *Arguments) -> T | None:
        # After a failure the file may end in half a line, which has to stay its last.
        try:
            return None if self.failure else write(*arguments)
        except EvidenceError as error:
            self.failure = error
            self._stop.request(error)
            return None
