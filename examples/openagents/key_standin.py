"""A stand-in for OpenAgents' key API, in front of a server such as `abreast simulate`.

    OPENAGENTS_TOKEN=oak_... python examples/openagents/key_standin.py UPSTREAM

It follows the service's published source, was never compared with the live one, and shares no code
with the client that it judges. It relays streams as they come, where the service translates them.
It listens on loopback and prints its origin first.

`GET /_standin` returns `state`, below, and `POST /_standin` replaces the parts that it is sent.
"""

import json
import math
import os
import secrets
import socket
import sys
import time
from decimal import Decimal

from aiohttp import ClientSession, web

MARGIN, MILLION = Decimal("1.05"), 10**6
KINDS = ("input", "cached_input", "output")


def offer(upstream, vendor_id, *listed, zero_retention=True):
    """Return a model at one upstream, with a dearer price that is not yet in force."""

    def row(kind, times):
        rates = (times * Decimal(usd) for usd in listed)
        amounts = ({"list_usd": f"{usd}", "price_usd": f"{usd * MARGIN}"} for usd in rates)
        return {"kind": kind, **dict(zip(KINDS, amounts, strict=True))}

    about = {"upstream": upstream, "vendor_id": vendor_id, "zero_retention": zero_retention}
    return about | {"context": 128_000, "prices": [row("scheduled", 2), row("list", 1)]}


state = {
    "models": {
        "sim/small": [offer("zai", "sim-small", "0.15", "0.03", "0.5")],
        "sim/large": [
            offer("vercel", "sim-large", "0.9", "0.2", "4", zero_retention=False),
            offer("vertex", "sim-large", "0.75", "0.075", "3.75"),
        ],
    },
    "limits": {},  # `requests_per_minute` is enforced, and the others only shown
    "workspace": None,  # if set, every request has to name it
    "balance_usd": 10,
    "free_requests": 0,
    "surcharge": 1,  # a factor on what is charged
    "usage_status": 200,  # with another, that is all that /usage answers
    "usage": {},
    "calls": [],  # each one's time, `openagents` field, and other fields' names
}


def refusal(status, kind, message):
    """Return an error in the service's shape."""
    error = {"type": kind, "code": None, "param": None, "message": message}
    return web.json_response({"error": error}, status=status)


@web.middleware
async def authenticate(request, handler):
    """Let only the catalog be read without the key."""
    if request.path not in ("/_standin", "/api/v1/models"):
        if request.headers.get("authorization") != f"Bearer {os.environ['OPENAGENTS_TOKEN']}":
            return refusal(401, "unauthorized", "Unknown key.")
        if request.headers.get("x-workspace-id") != state["workspace"]:
            return refusal(400, "invalid_request", "Name the key's workspace.")
    return await handler(request)


async def control(request):
    """Show or change the state."""
    state.update(await request.json() if request.can_read_body else {})
    return web.json_response(state)


async def models(_):
    """List the models, and a router."""
    data = [{"id": name, "openagents": {"providers": p}} for name, p in state["models"].items()]
    router = {"id": "openagents/auto", "openagents": {"router": True}}
    return web.json_response({"object": "list", "data": [*data, router]})


async def key(_):
    """Show the key's limits and its balance."""
    balance = {"currency": "USD", "available": f"{state['balance_usd']:.6f}"}
    return web.json_response({"limits": state["limits"], "spend_cap": None, "balance": balance})


async def usage(request):
    """Show what one request used."""
    found, status = state["usage"].get(request.match_info["id"]), state["usage_status"]
    if found and status == 200:
        return web.json_response(found)
    return refusal(status if found else 404, "not_found", "No record of it.")


async def call(request):
    """Admit a call, relay it to the first upstream that it may use, and charge for it."""
    size, body, now = len(await request.read()), await request.json(), time.time()
    options, name = body.pop("openagents", {}), body["model"]
    state["calls"].append({"at": now, "openagents": options, "fields": list(body)})
    most = state["limits"].get("requests_per_minute", math.inf)
    if sum(each["at"] > now - 60 for each in state["calls"]) > most:
        return refusal(403, "limit_reached", f"The key's cap is {most} requests a minute.")
    limit = sum(body.get(f"max_{field}tokens", 0) for field in ("", "completion_", "output_"))
    usable = [
        each
        for each in state["models"].get(name, ())
        if each["upstream"] in options.get("route", {}).get("only", [each["upstream"]])
        if each["zero_retention"] or options.get("privacy") == "standard"
        if size / 4 + limit <= each["context"]
    ]
    if not usable:
        return refusal(503, "no_route", "No upstream can take this request.")
    chosen, is_free = usable[0], state["free_requests"] > 0
    if not is_free and price(chosen, size + 4096, 0, limit) > state["balance_usd"]:
        return refusal(402, "insufficient_balance", "The balance does not cover the worst case.")
    state["free_requests"] -= is_free

    url = f"{sys.argv[1]}/v1/{request.match_info['api']}"
    async with request.app["client"].post(url, json=body | {"model": chosen["vendor_id"]}) as reply:
        headers = {
            "x-request-id": f"req_{secrets.token_hex(8)}",
            "content-type": reply.content_type,
        }
        await (out := web.StreamResponse(status=reply.status, headers=headers)).prepare(request)
        async for line in reply.content:
            if b"_tokens" in line and b'"usage"' in line:
                event = json.loads(line.removeprefix(b"data:"))
                counts = event.get("response", event)["usage"]
                state["usage"][headers["x-request-id"]] = settle(name, chosen, counts, is_free)
            await out.write(line.replace(f'"{chosen["vendor_id"]}"'.encode(), f'"{name}"'.encode()))
    return out


def price(chosen, *tokens):
    """Return the dollars for fresh, cached and output tokens. Each kind is rounded up."""
    rows = {row["kind"]: row for row in chosen["prices"]}
    row = rows.get("promotion") or rows["list"]
    parts = (n * Decimal(row[kind]["price_usd"]) for n, kind in zip(tokens, KINDS, strict=True))
    return sum(map(math.ceil, parts)) / MILLION


def settle(name, chosen, counts, is_free):
    """Charge for a reply's usage, and return its record."""
    asked, said = ("prompt", "completion") if "prompt_tokens" in counts else ("input", "output")
    whole, output = counts[f"{asked}_tokens"], counts[f"{said}_tokens"]
    cached = counts.get(f"{asked}_tokens_details", {}).get("cached_tokens", 0)
    listed = price(chosen, whole - cached, cached, output)
    state["balance_usd"] -= (taken := 0 if is_free else listed * state["surcharge"])
    return {
        "model": name,
        "upstream": chosen["upstream"],
        "tokens": {"input": whole, "cached_input": cached, "output": output},
        "cost": {"price_usd": f"{listed:.6f}"},
        "charged": {
            "free": is_free,
            "usd": f"{taken:.6f}",
            "settlement": "free" if is_free else "settled",
        },
    }


async def client(app):
    """Hold the connections to the upstream."""
    async with ClientSession() as app["client"]:
        yield


if __name__ == "__main__":
    app = web.Application(middlewares=[authenticate], client_max_size=1 << 20)
    app.cleanup_ctx.append(client)
    app.router.add_route("*", "/_standin", control)
    app.router.add_get("/api/v1/models", models)
    app.router.add_get("/api/v1/key", key)
    app.router.add_get("/api/v1/usage/{id}", usage)
    app.router.add_post("/api/v1/{api:chat/completions|responses}", call)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, print=None, shutdown_timeout=0.1)
