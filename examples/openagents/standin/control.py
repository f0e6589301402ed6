"""The routes through which a test reads and changes the stand-in."""

from typing import Annotated, Literal

import msgspec
from aiohttp import web

from .catalog import Catalog, Entry
from .faults import Fault
from .service import Access, Service

_Limit = Literal["max_calls", "max_total_tokens", "max_cost_microusd", "lifetime_s"]


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    catalog: Annotated[list[Entry], msgspec.Meta(min_length=1)] | None = None
    tokens: dict[str, Access] | None = None
    credit_microusd: int | None = None
    limits: dict[_Limit, int | None] | None = None
    metering_lag_ms: float | None = None
    faults: list[Fault] | None = None


def control_routes(service: Service) -> list[web.RouteDef]:
    """Route `/health`, `/_standin/state` and `/_standin/set`, which no fault touches."""

    async def health(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def state(_: web.Request) -> web.Response:
        threads = [
            {
                **thread.view(newest=True),
                "lane": thread.lane,
                "model": thread.model,
                "events": thread.events,
                "grants": [{"token": g.token, **g.view(newest=True)} for g in thread.grants],
            }
            for thread in service.threads.values()
        ]
        return web.json_response(
            {
                "threads": threads,
                "gym": list(service.gym.values()),
                "proxy_calls": service.proxy_calls,
                "upstream_bodies": service.upstream_bodies,
                "requests": service.requests,
            }
        )

    async def change(request: web.Request) -> web.Response:
        try:
            settings = msgspec.json.decode(await request.read(), type=_Settings)
        except msgspec.DecodeError as error:
            return web.json_response({"error": str(error)}, status=400)
        for name, value in msgspec.structs.asdict(settings).items():
            if value is not None:
                setattr(service, name, Catalog(value) if name == "catalog" else value)
        return web.json_response({"status": "ok"})

    return [
        web.get("/health", health),
        web.get("/_standin/state", state),
        web.post("/_standin/set", change),
    ]
