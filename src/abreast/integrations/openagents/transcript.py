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
from abreast.integrations.openagents.client import PAGE, Client, Granted, Thread, within_bytes
from abreast.recipe.model import Recipe
from abreast.report.answer import answers
from abreast.report.verdict import verdict_line
from abreast.runner.execution import INTERRUPTED

BATCH = 100
GATES_PER_EVENT = 20  # keeps an event under the 16 KiB that earlier revisions allow


class _Event(msgspec.Struct):
    id: int
    payload: dict[str, Any] = {}


class _Events(msgspec.Struct):
    events: list[_Event]


def open_thread(client: Client, run_id: str, recipe: Recipe) -> Thread:
    """Return a run's open, transcript-only thread, opening one if there is none."""
    for thread in client.threads_labelled(label := f"abreast/{run_id}"):
        if thread.status == "open":
            return thread
    # Earlier revisions ignore the lane, so the model is a catalog id.
    body = {
        "objective": within_bytes(f"abreast run {run_id}: {recipe.name}", 1000),
        "lane": "local",
        "model": recipe.models[0].name,
        "repository": label,
        "visibility": client.settings.visibility,
    }
    return client.call("POST", "/threads", Granted, body).thread


def tell(client: Client, run: StoredRun, summary: Summary | None, *, final: bool) -> None:
    """Post the events that the thread lacks, and close it if the run is over."""
    run_id, attempt = run.receipt.run_id, run.history.resumptions + 1
    for last in client.threads_labelled(f"abreast/{run_id}")[:1] if final else ():
        endings = {f"verdict/{attempt}", f"abandoned/{attempt}"}
        if last.status != "open" and endings & _keys_in(client, last):
            return
    # A closed transcript cannot be reopened, so a resumed run gets a new and whole one.
    thread = open_thread(client, run_id, run.recipe)
    try:
        sent = _keys_in(client, thread)
        waiting = [e for e in _events(run, summary, final) if e["payload"]["key"] not in sent]
        for start in range(0, len(waiting), BATCH):
            client.call("POST", f"{thread.path}/events", dict, {"events": waiting[start:][:BATCH]})
    except AbreastError:
        # Earlier revisions give a transcript a grant, which must not wait for the events.
        if not final or client.call("GET", thread.path, Granted).grant is None:
            raise
        client.close_thread(thread, *_ending(run, summary))
        raise EvidenceError("the thread had to be closed without its last events.") from None
    if final:
        client.close_thread(thread, *_ending(run, summary))


def _keys_in(client: Client, thread: Thread) -> set[str]:
    keys, after = set[str](), ""
    while True:
        page = client.call("GET", f"{thread.path}/events?limit={PAGE}{after}", _Events).events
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
        if point.rounds == run.rounds_due(point.model, point.concurrency):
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


def _ending(run: StoredRun, summary: Summary | None) -> tuple[str, tuple[str, str] | None]:
    """Return the thread's report, and its status and code unless it succeeded."""
    if summary is None:
        return "abreast stopped before it could reach a verdict.", ("cancelled", "abandoned")
    lines = (f"{model}: {sentence}" for model, sentence in answers(summary))
    report = "\n".join([verdict_line(summary), *lines])
    if run.history.stop_reason == INTERRUPTED and summary.verdict == "invalid":
        return report, ("cancelled", INTERRUPTED)
    return report, None if summary.verdict == "pass" else ("failed", summary.reasons[0])
