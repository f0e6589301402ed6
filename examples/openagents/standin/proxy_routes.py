"""The inference proxy's door: who may call, and which model they get."""

import asyncio
import re

from aiohttp import web

from .catalog import Catalog, Entry
from .delivery import Delivery
from .errors import RefusalError
from .grants import Grant
from .rewriting import text_of
from .service import Call
from .values import Json, objects

_ENDED = {
    "revoked": (403, "grant_revoked"),
    "expired": (403, "grant_expired"),
    "exhausted": (429, "grant_exhausted"),
}
_TRIVIAL = re.compile(r"\W*(hi|hello|hey|ping|ok|okay|thanks|thank you)\W*", re.IGNORECASE)


async def proxy(call: Call) -> web.StreamResponse:
    """Answer `POST /api/inference/proxy`."""
    catalog, deployment = call.service.catalog, call.service.options.deployment
    grant = _usable_grant(call)
    # The buffered proxy never looks at `model`: the grant alone decides.
    requested = None if deployment == "buffered" else call.body.get("model")
    if not isinstance(call.body.get("messages"), list) or not isinstance(requested, str | None):
        raise RefusalError(400, "invalid_request")
    granted = catalog.get(grant.model)
    if granted is None or granted.availability == "unavailable":
        raise RefusalError(503, "model_unavailable")
    if requested is not None:
        _check_requested(requested, granted, catalog)

    is_default = granted is catalog.default
    pinned = deployment == "buffered" or requested is not None or not is_default
    trivial = deployment == "relay" and is_default and _looks_trivial(call.body)
    chosen = granted
    if trivial or not pinned:
        chosen = next(iter(catalog.alternatives(granted)), granted)
    delivery = Delivery(call, grant, chosen, pinned=pinned)
    await asyncio.sleep(call.service.options.delay_ms / 1000)
    return await delivery.run()


def _usable_grant(call: Call) -> Grant:
    if call.bearer is None:
        raise RefusalError(401, "missing_grant")
    grant = call.service.grants.get(call.bearer)
    if grant is None:
        raise RefusalError(401, "invalid_grant")
    if grant.status in _ENDED:
        raise RefusalError(*_ENDED[grant.status])
    if grant.at_ceiling:
        raise RefusalError(429, "grant_budget_reached")
    return grant


def _check_requested(requested: str, granted: Entry, catalog: Catalog) -> None:
    if requested in (granted.id, granted.vendor_id):
        return
    details = {"requested": requested, "served": [entry.id for entry in catalog.entries]}
    if catalog.resolve(requested) is None:
        raise RefusalError(422, "model_not_served", **details)
    raise RefusalError(422, "model_mismatch", **details, granted=granted.id)


def _looks_trivial(body: Json) -> bool:
    asked = [message for message in objects(body["messages"]) if message.get("role") == "user"]
    return bool(asked and _TRIVIAL.fullmatch(text_of(asked[-1].get("content"))))
