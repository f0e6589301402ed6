"""The Gym's ingest and reads."""

import uuid

from aiohttp import web

from .errors import RefusalError, Validation
from .service import Call
from .values import Json, compact, is_integer, timestamp

_REPORT_BYTES = 262_144
_NAMES = ("suite", "agent", "model", "recipe_digest")
_LABELS = ("agent_version", "lane")
_INTEGER_BITS = {
    "tasks_total": 32,
    "tasks_passed": 32,
    "duration_seconds": 32,
    "input_tokens": 64,
    "output_tokens": 64,
    "cost_microusd": 64,
}


async def ingest_run(call: Call) -> web.Response:
    """Answer `POST /gym/runs`. A known digest gets the first row back, whatever the body says."""
    body, rows = call.body, call.service.gym
    _validate(body)
    replayed = body["recipe_digest"] in rows
    if not replayed:
        now, total = timestamp(), body["tasks_total"]
        rows[body["recipe_digest"]] = {
            "id": str(uuid.uuid4()),
            **{name: body.get(name) for name in (*_NAMES, *_LABELS, *_INTEGER_BITS)},
            "score": body["tasks_passed"] / total if total else None,
            "recorded_at": now,
            **({"status": "graded", "completed_at": now} if call.service.newest else {}),
            "account": call.account,
            "body": body,
        }
    run = _as_run(rows[body["recipe_digest"]])
    return web.json_response({"replayed": replayed, "run": run}, status=200 if replayed else 201)


async def list_runs(call: Call) -> web.Response:
    """Answer `GET /gym/runs`: the newest 50. The newest revision does not list their digests."""
    query, newest = call.request.query, call.service.newest
    only_mine = newest and query.get("mine") == "true"
    runs = [
        _as_status(row) if newest else _as_run(row)
        for row in reversed(call.service.gym.values())
        if query.get("suite") in (None, row["suite"])
        and (not only_mine or row["account"] == call.account)
    ]
    return web.json_response({"runs": runs[:50]})


async def show_run(call: Call) -> web.Response:
    """Answer `GET /gym/runs/{id}`."""
    for row in call.service.gym.values():
        if row["id"] == call.request.match_info["id"]:
            return web.json_response({"run": _as_status(row)})
    raise RefusalError(404, "not_found")


def _validate(body: Json) -> None:
    check = Validation(body)
    for name in _NAMES:
        check.text(name, 200)
    for name in _LABELS:
        check.require(isinstance(body.get(name), str | None), name, "must be a string or null")
    for name in _INTEGER_BITS:
        value, required = body.get(name), name.startswith("tasks_")
        if required or value is not None:
            check.require(is_integer(value), name, "must be an integer")
        if required and is_integer(value):
            check.require(value >= 0, name, "must be greater than or equal to 0")
    passed, total = body.get("tasks_passed"), body.get("tasks_total")
    if is_integer(passed) and is_integer(total):
        check.require(passed <= total, "tasks_passed", "cannot exceed tasks_total")
    report = body.get("report", {})
    check.require(isinstance(report, dict), "report", "must be an object")
    fits = len(compact(report).encode()) <= _REPORT_BYTES
    check.require(fits, "report", f"must be at most {_REPORT_BYTES} bytes")
    check.finish()
    # Ranges are left to the database, so an overflow is a crash and not a validation error.
    for name, bits in _INTEGER_BITS.items():
        if not -(2 ** (bits - 1)) <= (body.get(name) or 0) < 2 ** (bits - 1):
            raise web.HTTPInternalServerError


def _as_run(row: Json) -> Json:
    return {name: value for name, value in row.items() if name not in ("account", "body")}


def _as_status(row: Json) -> Json:
    return {
        "schema": "openagents.gym.run_status.v1",
        "run_id": row["id"],
        "suite_id": row["suite"],
        "lane": row["lane"],
        "model": row["model"],
        "state": "graded",
        "started_at": row["recorded_at"],
        "updated_at": row["recorded_at"],
        "tasks_total": row["tasks_total"],
        "accepted": row["tasks_passed"],
        "rejected": row["tasks_total"] - row["tasks_passed"],
        "ungraded": 0,
        "graded": row["tasks_total"],
        "summary": f"{row['tasks_passed']} of {row['tasks_total']} accepted",
        "trials": [],
    }
