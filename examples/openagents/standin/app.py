"""The routes, and the checks that every request passes on its way to one."""

import asyncio
import json
import re
import uuid
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from . import account_routes, gym_routes, thread_routes
from .control import control_routes
from .errors import RefusalError
from .faults import PROXY_PATH, due
from .proxy_routes import proxy
from .service import Call, Service
from .values import Json, compact

Handler = Callable[[Call], Awaitable[web.StreamResponse]]

_BODY_BYTES = 8_000_000
_CHAT, _FORGE = "chat:account", "forge:write"
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_API_CODES = {
    401: "unauthenticated",
    402: "credit_exhausted",
    403: "not_operator",
    404: "not_found",
    422: "validation_failed",
    429: "thread_quota_reached",
}
_PROXY_CODES = {
    400: "invalid_request",
    401: "invalid_grant",
    403: "grant_revoked",
    422: "model_not_served",
    429: "grant_exhausted",
    502: "provider_failed",
    503: "model_unavailable",
}


def build_app(service: Service) -> web.Application:
    """Route the API under its one prefix, the proxy beside it, and the control routes."""
    api: list[tuple[str, str, str | None, Handler]] = [
        ("GET", "", None, account_routes.discover),
        ("GET", "/models", _CHAT, account_routes.list_models),
        ("GET", "/credit", _CHAT, account_routes.show_credit),
        ("POST", "/threads", _CHAT, thread_routes.open_thread),
        ("GET", "/threads", _CHAT, thread_routes.list_threads),
        ("GET", "/threads/{id}", _CHAT, thread_routes.show_thread),
        ("DELETE", "/threads/{id}", _CHAT, thread_routes.cancel_thread),
        ("POST", "/threads/{id}/events", _CHAT, thread_routes.append_events),
        ("GET", "/threads/{id}/events", _CHAT, thread_routes.list_events),
        ("POST", "/threads/{id}/grants", _CHAT, thread_routes.mint_grant),
        ("POST", "/gym/runs", _FORGE, gym_routes.ingest_run),
        ("GET", "/gym/runs", _FORGE, gym_routes.list_runs),
    ]
    if service.newest:
        api.append(("POST", "/threads/{id}/report", _CHAT, thread_routes.report_thread))
        api.append(("GET", "/gym/runs/{id}", _FORGE, gym_routes.show_run))
    app = web.Application(client_max_size=_BODY_BYTES + 1)
    app.add_routes(control_routes(service))
    for method, path, scope, handler in api:
        route = partial(_receive, service, scope, handler)
        app.router.add_route(method, service.options.prefix + path, route)
    app.router.add_post(PROXY_PATH, partial(_receive, service, None, proxy))
    app.router.add_route("*", "/{path:.*}", partial(_receive, service, None, _no_route))
    return app


async def _no_route(_: Call) -> web.StreamResponse:
    # The framework answers, so there is no envelope and no code.
    return web.json_response({"errors": {"detail": "Not Found"}}, status=404)


async def _receive(
    service: Service, scope: str | None, handler: Handler, request: web.Request
) -> web.StreamResponse:
    """Log a request, and answer it unless a fault says otherwise."""
    call = Call(service, request, fault=due(service.faults, request.method, request.path))
    log = {"method": request.method, "path": request.path, "status": None, "fault": call.fault}
    service.requests.append(log)
    if handler is proxy:
        grant = service.grants.get(call.bearer or "")
        call.proxy_log = dict.fromkeys(["model", "body_keys", "status", "error", "served_model"])
        call.proxy_log.update(metered=False, thread_id=grant.thread_id if grant else None)
        service.proxy_calls.append(call.proxy_log)
    response = await _answer(call, scope, handler)
    if call.fault in ("drop", "hang", "lose_response"):
        call.disconnect()
        return web.Response()
    log["status"] = call.proxy_log["status"] = response.status
    return response


async def _answer(call: Call, scope: str | None, handler: Handler) -> web.StreamResponse:
    try:
        call.body = await _read_body(call.request)
        call.proxy_log.update(model=call.body.get("model"), body_keys=sorted(call.body))
        while call.fault == "hang" and call.request.transport:
            await asyncio.sleep(0.05)
        if call.fault in ("drop", "hang"):
            return web.Response()
        if isinstance(call.fault, int):
            if code := (_PROXY_CODES if handler is proxy else _API_CODES).get(call.fault):
                raise RefusalError(call.fault, code)
            return web.Response(status=call.fault, text=f"Error {call.fault}")
        _negotiate(call.request)
        if scope:
            _authenticate(call, scope)
        return await handler(call)
    except RefusalError as refusal:
        call.proxy_log["error"] = refusal.code
        documentation = call.service.origin + call.service.options.prefix
        envelope = refusal.envelope(uuid.uuid4().hex, documentation)
        body = refusal.for_proxy() if handler is proxy else envelope
        return web.json_response(body, status=refusal.status)
    except web.HTTPError as error:
        return web.Response(status=error.status, text=error.reason)


async def _read_body(request: web.Request) -> Json:
    """Parse the body. One that is not labelled as JSON, or is not an object, holds no fields."""
    try:
        raw = await request.read()
    except ConnectionError:
        raise web.HTTPBadRequest from None
    if len(raw) > _BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(_BODY_BYTES, len(raw))
    if not raw or request.content_type != "application/json":
        return {}
    try:
        body = json.loads(raw.decode(), parse_constant=_refuse_constant)
        if _SURROGATE.search(raw):
            compact(body).encode()  # Python's parser alone lets half a surrogate pair through.
    except (ValueError, RecursionError):
        raise web.HTTPBadRequest from None
    return body if isinstance(body, dict) else {}


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _negotiate(request: web.Request) -> None:
    accepted = request.headers.get("Accept", "*/*").lower().split(",")
    if not {kind.partition(";")[0].strip() for kind in accepted} & {"*/*", "application/json"}:
        raise web.HTTPNotAcceptable


def _authenticate(call: Call, scope: str) -> None:
    access = call.service.access(call.bearer)
    if access is None or scope not in access.scopes:
        raise RefusalError(401, "unauthenticated")
    if scope == _FORGE and not access.operator:
        raise RefusalError(403, "not_operator")
    call.account = access.account
