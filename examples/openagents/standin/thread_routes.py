"""The thread routes."""

from aiohttp import web

from .catalog import Entry
from .errors import RefusalError, Validation
from .faults import PROXY_PATH
from .grants import Grant
from .service import Call
from .threads import Thread
from .values import Json, compact

_PAGE = 50
_BATCH = 100
_TEXT_BYTES = 32_768
_EARLIER_PAYLOAD_BYTES = 16_384


async def open_thread(call: Call) -> web.Response:
    """Answer `POST /threads`. There is no idempotency key, so a retry opens another."""
    service, body = call.service, call.body
    _close_spent(call)
    local = service.newest and body.get("lane") == "local"
    model = body.get("model")
    check = Validation(body)
    check.text("objective", _TEXT_BYTES)
    check.text("repository", 200, required=False)
    check.choice("reasoning", None, "none", "minimal", "low", "medium", "high", "max")
    check.choice("permission_profile", None, "read_only", "workspace_write")
    if service.newest:
        check.choice("lane", None, "thread", "local")
    if local:
        check.text("model", 200)
    else:
        check.choice("model", None, *(entry.id for entry in service.catalog.entries))
    check.finish()
    check.choice("visibility", None, "dark", "ledger")
    check.finish("thread_visibility_unsupported")

    model = model or service.catalog.default.id
    entry = None if local else _admit(call, model, opening=True)
    thread = Thread(call.account, "local" if local else "thread", model, body)
    service.threads[thread.id] = thread
    minted = {"grant": _mint(call, thread, entry)} if entry else {}
    return _reply(call, thread, 201, **minted)


async def mint_grant(call: Call) -> web.Response:
    """Answer `POST /threads/{id}/grants`, which revokes the grant before."""
    thread = _find(call)
    if thread.lane == "local":
        raise RefusalError(422, "thread_lane_local")
    closed = thread.status != "open"
    if closed and (thread.report is None or thread.status == "cancelled"):
        raise RefusalError(422, "thread_terminal")
    entry = _admit(call, thread.model, opening=closed)
    if closed:
        thread.reopen()
    return _reply(call, thread, 201, grant=_mint(call, thread, entry))


async def append_events(call: Call) -> web.Response:
    """Answer `POST /threads/{id}/events`: one event, or a batch stored whole or not at all."""
    thread = _find(call)
    batched = "events" in call.body
    events = call.body["events"] if batched else [call.body]
    if not isinstance(events, list) or not events:
        raise RefusalError(422, "event_invalid", errors={"events": ["must be a non-empty list"]})
    if len(events) > _BATCH:
        raise RefusalError(422, "event_batch_too_large")
    for event in events:
        _check_event(event if isinstance(event, dict) else {}, newest=call.service.newest)
    if thread.status != "open":
        raise RefusalError(422, "thread_terminal")
    stored = [thread.append(event["event_type"], event.get("payload", {})) for event in events]
    if batched:
        return _reply(call, thread, 201, events=stored)
    return _reply(call, thread, 201, event=stored[0])


async def list_events(call: Call) -> web.Response:
    """Answer `GET /threads/{id}/events`, with no sign of whether more follow."""
    thread = _find(call, reading=True)
    after = _query_number(call, "after", 0)
    page = [event for event in thread.events if event["id"] > after][: _page_size(call)]
    return web.json_response(
        {"thread_id": thread.id, "event_count": len(thread.events), "events": page}
    )


async def show_thread(call: Call) -> web.Response:
    """Answer `GET /threads/{id}`."""
    return _reply_with_grant(call, _find(call, reading=True))


async def list_threads(call: Call) -> web.Response:
    """Answer `GET /threads`: the newest, with no paging."""
    _close_spent(call)
    repository = call.request.query.get("repository")
    threads = [
        thread.view(newest=call.service.newest)
        for thread in reversed(call.service.threads_of(call.account))
        if repository in (None, thread.repository)
    ]
    return web.json_response({"threads": threads[: _page_size(call)]})


async def report_thread(call: Call) -> web.Response:
    """Answer `POST /threads/{id}/report`."""
    thread, body = _find(call), call.body
    error_code = body.get("error_code")
    check = Validation(body)
    check.choice("status", "succeeded", "failed", "cancelled")
    check.text("report", _TEXT_BYTES)
    check.text("report_type", 80, required=False)
    check.require(isinstance(body.get("usage"), dict | None), "usage", "must be an object")
    if body.get("status") == "succeeded":
        check.require(error_code is None, "error_code", "must be absent when succeeded")
    else:
        check.require(_is_label(error_code), "error_code", "must be 1 to 80 characters")
    check.finish()
    if thread.status == "open":
        thread.close(body["status"], error_code)
        thread.report, thread.report_type = body["report"], body.get("report_type")
    elif (thread.status, thread.report) != (body["status"], body["report"]):
        raise RefusalError(422, "thread_terminal")
    return _reply_with_grant(call, thread)


async def cancel_thread(call: Call) -> web.Response:
    """Answer `DELETE /threads/{id}`, which records even a reported thread as cancelled."""
    thread = _find(call)
    if thread.status != "cancelled":
        thread.close("cancelled")
    return _reply_with_grant(call, thread)


def _close_spent(call: Call) -> None:
    for thread in call.service.threads_of(call.account):
        thread.close_if_spent()


def _find(call: Call, *, reading: bool = False) -> Thread:
    _close_spent(call)
    thread = call.service.threads.get(call.request.match_info["id"])
    if thread and (thread.account == call.account or (reading and thread.visibility == "ledger")):
        return thread
    raise RefusalError(404, "not_found")


def _admit(call: Call, model: str, *, opening: bool) -> Entry:
    service = call.service
    entry = service.catalog.get(model)
    if entry is None or entry.availability == "unavailable":
        raise RefusalError(503, "model_unavailable")
    already_open = sum(thread.status == "open" for thread in service.threads_of(call.account))
    if opening and service.max_open_threads and already_open >= service.max_open_threads:
        raise RefusalError(429, "thread_quota_reached")
    if not service.credit(call.account)["remaining_microusd"]:
        raise RefusalError(402, "credit_exhausted")
    return entry


def _mint(call: Call, thread: Thread, entry: Entry) -> Json:
    thread.revoke_grant()
    grant = Grant(thread.id, entry, call.service.new_limits(call.account))
    thread.grants.append(grant)
    call.service.grants[grant.token] = grant
    return grant.minted_view(call.service.origin + PROXY_PATH)


def _is_label(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and len(value) <= 80


def _check_event(event: Json, *, newest: bool) -> None:
    payload = event.get("payload", {})
    check = Validation(event)
    check.require(_is_label(event.get("event_type")), "event_type", "must be 1 to 80 characters")
    check.require(isinstance(payload, dict), "payload", "must be an object")
    fits = newest or len(compact(payload).encode()) <= _EARLIER_PAYLOAD_BYTES
    check.require(fits, "payload", f"must be at most {_EARLIER_PAYLOAD_BYTES} bytes")
    check.finish("event_invalid")


def _query_number(call: Call, name: str, default: int) -> int:
    try:
        return int(call.request.query.get(name, default))
    except ValueError:
        return default


def _page_size(call: Call) -> int:
    return min(max(_query_number(call, "limit", _PAGE), 1), _PAGE)


def _reply(call: Call, thread: Thread, status: int, **rest: object) -> web.Response:
    view = thread.view(newest=call.service.newest)
    return web.json_response({"thread": view, **rest}, status=status)


def _reply_with_grant(call: Call, thread: Thread) -> web.Response:
    shown = thread.grants and thread.account == call.account
    grant = thread.grants[-1].view(newest=call.service.newest) if shown else None
    return _reply(call, thread, 200, grant=grant)
