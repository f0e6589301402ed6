"""The run as a thread.

Its events are derived from the run folder, and each has a key. So they wait on disk by
themselves, and sending means posting those whose key the thread does not have yet.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from abreast.analysis.summary import Summary
from abreast.errors import AbreastError, EvidenceError
from abreast.evidence.stored import StoredRun
from abreast.integrations.openagents.client import (
    PAGE,
    Client,
    Granted,
    OpenAgentsSettings,
    Thread,
    within_bytes,
)
from abreast.recipe.model import Recipe
from abreast.report.answer import answers, verdict_line
from abreast.runner.execution import INTERRUPTED

BATCH = 100
GATES_PER_EVENT = 20  # keeps an event under the 16 KiB that earlier revisions allow


class _Event(msgspec.Struct):
    id: int
    payload: dict[str, Any] = {}


class _Events(msgspec.Struct):
    events: list[_Event]


class Transcript:
    """One run's transcript-only thread."""

    def __init__(self, client: Client, settings: OpenAgentsSettings, run_id: str) -> None:
        self._client, self._settings, self._run_id = client, settings, run_id
        self._label = f"abreast/{run_id}"

    def find(self, recipe: Recipe) -> Thread:
        """Return the run's open thread, opening one if there is none."""
        for thread in self._client.threads_labelled(self._label):
            if thread.status == "open":
                return thread
        # Earlier revisions ignore the lane, so the model is a catalog id.
        body = {
            "objective": within_bytes(f"abreast run {self._run_id}: {recipe.name}", 1000),
            "lane": "local",
            "model": recipe.models[0].name,
            "repository": self._label,
            "visibility": self._settings.visibility,
        }
        return self._client.call("POST", "/threads", Granted, body).thread

    def tell(self, run: StoredRun, summary: Summary | None, *, final: bool) -> None:
        """Post the events that the thread lacks, and close it if the run is over."""
        events = list(_events(run, summary, final))
        known = self._client.threads_labelled(self._label)
        ended = final and known and known[0].status != "open"
        endings = {f"{kind}/{run.history.resumptions + 1}" for kind in ("verdict", "abandoned")}
        if ended and endings & self._keys_in(known[0]):
            return
        # A closed transcript cannot be reopened, so a resumed run gets a new and whole one.
        thread = self.find(run.recipe)
        try:
            self._post(thread, events)
        except AbreastError:
            # Earlier revisions give a transcript a grant, which must not wait for the events.
            if not final or self._client.call("GET", thread.path, Granted).grant is None:
                raise
            self._client.close_thread(thread, _report(summary), _failure(run, summary))
            raise EvidenceError("the thread had to be closed without its last events.") from None
        if final:
            self._client.close_thread(thread, _report(summary), _failure(run, summary))

    def _post(self, thread: Thread, events: list[dict[str, Any]]) -> None:
        sent = self._keys_in(thread)
        waiting = [event for event in events if event["payload"]["key"] not in sent]
        for start in range(0, len(waiting), BATCH):
            batch = {"events": waiting[start : start + BATCH]}
            self._client.call("POST", f"{thread.path}/events", dict, batch)

    def _keys_in(self, thread: Thread) -> set[object]:
        keys, after = set[object](), ""
        while True:
            path = f"{thread.path}/events?limit={PAGE}{after}"
            page = self._client.call("GET", path, _Events).events
            keys.update(str(event.payload.get("key")) for event in page)
            if len(page) < PAGE:
                return keys
            after = f"&after={page[-1].id}"


def _event(kind: str, key: str, **payload: object) -> dict[str, Any]:
    return {"event_type": f"abreast.{kind}", "payload": {"key": f"{kind}/{key}", **payload}}


def _events(run: StoredRun, summary: Summary | None, final: bool) -> Iterator[dict[str, Any]]:
    receipt, attempt = run.receipt, str(run.history.resumptions + 1)
    yield _event(
        "started",
        receipt.run_id,
        run_id=receipt.run_id,
        command=receipt.command,
        recipe_digest=receipt.recipe_digest,
        dataset_sha256=receipt.dataset.sha256,
        abreast=receipt.versions.abreast,
        run_class=receipt.run_class,
        stamp=receipt.stamp,
    )
    if summary is None:
        if final:
            yield _event("abandoned", attempt)
        return
    comparisons = {(c.model, c.arm, c.concurrency): c for c in summary.comparisons}
    for point in summary.points:
        if point.rounds == run.recipe.load.rounds:
            place = point.model, point.arm, point.concurrency
            brief = msgspec.structs.replace(point, error_examples={})
            yield _event("point", repr(place), point=brief, comparison=comparisons.get(place))
    if not final:
        return
    for start in range(0, len(summary.gates), GATES_PER_EVENT):
        gates = summary.gates[start : start + GATES_PER_EVENT]
        yield _event("gates", f"{attempt}/{start}", gates=gates)
    yield _event(
        "verdict",
        attempt,
        verdict=summary.verdict,
        reasons=summary.reasons,
        publishable=summary.publishable,
        not_publishable_because=summary.not_publishable_because,
    )


def _report(summary: Summary | None) -> str:
    if summary is None:
        return "abreast stopped before it could reach a verdict."
    lines = (f"{model}: {sentence}" for model, sentence in answers(summary))
    return "\n".join([verdict_line(summary), *lines])


def _failure(run: StoredRun, summary: Summary | None) -> tuple[str, str] | None:
    if summary is None:
        return "cancelled", "abandoned"
    if summary.verdict == "pass":
        return None
    if run.history.stop_reason == INTERRUPTED and summary.verdict == "invalid":
        return "cancelled", INTERRUPTED
    return "failed", summary.reasons[0]
